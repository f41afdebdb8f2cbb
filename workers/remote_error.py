"""Carries an exception, with its traceback, out of the process that raised it."""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
import traceback
from dataclasses import dataclass
from typing import Any

import cloudpickle
from tblib import Traceback


@dataclass(frozen=True)
class RemoteError:
    """An exception in a form that can always be pickled: its text, and the object itself where possible."""

    text: str
    pickled: bytes | None

    @classmethod
    def capture(cls, error: BaseException) -> RemoteError:
        """Record `error` and the exceptions that it was raised from."""
        stream = io.BytesIO()
        try:
            _ChainPickler(stream).dump(error)
            pickled = stream.getvalue()
        except Exception:
            pickled = None
        return cls("".join(traceback.format_exception(error)), pickled)

    def restore(self) -> BaseException | None:
        """Return the exception with its traceback, or None if it did not survive pickling."""
        if self.pickled is not None:
            with contextlib.suppress(Exception):
                error: BaseException = pickle.loads(self.pickled)
                return error
        return None


class _ChainPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that keeps tracebacks and causes, without tblib's process-wide `install()`."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, BaseException):
            return _by_name_if_inherited(value) or super().reducer_override(value)
        frames = None if value.__traceback__ is None else Traceback(value.__traceback__).to_dict()
        reduced: Any = value.__reduce__()
        rebuild, arguments, *state = reduced
        links = (frames, value.__cause__, value.__context__, value.__suppress_context__)
        return rebuild, arguments, (value.args, state[0] if state else None, links), None, None, _relink


def _by_name_if_inherited(value: Any) -> Any:
    """Send a class of `__main__` by name after a fork, so that the receiver's `isinstance` holds."""
    if isinstance(value, type) and getattr(sys.modules["__main__"], value.__qualname__, None) is value:
        return pickle.loads, (pickle.dumps(value),)
    return None


def _relink(error: BaseException, state: tuple[Any, ...]) -> None:
    error.args, attributes, (frames, error.__cause__, error.__context__, suppress) = state
    error.__suppress_context__ = suppress
    for name, value in (attributes or {}).items():
        setattr(error, name, value)
    if frames is not None:
        error.__traceback__ = Traceback.from_dict(frames).as_traceback()
