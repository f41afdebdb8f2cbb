"""Errors that are a `DatasetError` and also of the type that the user's code raised."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from loader._core.errors import DatasetError, shortened, user_error


class Failure(NamedTuple):
    """An error that is still to be raised, and its cause's type, which outlasts any pickling."""

    error: DatasetError
    kind: type[BaseException] | None = None

    @classmethod
    def of(cls, cause: Exception, stage: str) -> Failure:
        """The failure for an exception in the trainer process."""
        return cls(user_error(cause, stage), type(cause))

    def exception(self) -> BaseException:
        """Return what both `except DatasetError` and `except kind` catch, with the attributes of the cause.

        It is a new object. One that the iterator held would, by its traceback, keep the workers alive.
        """
        error, kind = shortened(self.error), self.kind
        cause = error.__cause__
        # A StopIteration from a map-style dataset would pass for the end of the epoch.
        if kind is None or isinstance(error, kind) or issubclass(kind, StopIteration):
            both: BaseException = DatasetError()
        else:
            try:
                both = kind.__new__(_joined(kind))  # type: ignore[arg-type]
            except Exception:  # the type cannot be subclassed, or made without its arguments
                if cause is None:
                    return error
                cause.add_note(str(error))
                return cause
            for name in dir(cause):
                with contextlib.suppress(Exception):
                    if not name.startswith("__") and not callable(value := getattr(cause, name)):
                        setattr(both, name, value)
            vars(both)["_failure"] = self
        vars(both).update(vars(error))
        both.args, both.__cause__ = error.args, cause
        if isinstance(both, SyntaxError):
            both.msg = str(error)  # a traceback shows this in place of its text
        return both


@functools.lru_cache
def _joined(kind: type[BaseException]) -> type[Any]:
    members = {
        "__module__": "loader",
        "__str__": lambda self: str(self.args[0]),
        "__reduce__": lambda self: (_rejoined, (kind, *self._failure.error.__reduce__())),
    }
    return type(f"DatasetError[{kind.__name__}]", (kind, DatasetError), members)


def _rejoined(
    kind: type[BaseException], rebuild: Callable[..., DatasetError], arguments: Any
) -> BaseException:
    return Failure(rebuild(*arguments), kind).exception()
