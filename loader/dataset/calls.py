"""Records each call of an operator for `repr`, and advises on arguments with other loaders' names."""

from __future__ import annotations

import functools
import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar, cast

from loader._core.operation import name_of

F = TypeVar("F", bound=Callable[..., Any])

# Each name's own words here, the likeliest first, and the call that takes it otherwise.
_FOREIGN_NAMES = {
    "num_workers": (["num_parallel_workers"], "iterator(num_workers=...)"),
    "num_proc": (["num_parallel_workers", "num_workers"], "iterator(num_workers=...)"),
    "num_parallel_workers": (["num_workers"], "iterator(num_workers=...)"),
    "drop_last": (["drop_remainder"], "batch(..., drop_remainder=True)"),
    "drop_last_batch": (["drop_remainder"], "batch(..., drop_remainder=True)"),
    "drop_remainder": ([], "batch(..., drop_remainder=True)"),
    "batch_size": ([], "batch(...)"),
    "batched": ([], "map_batches(...)"),
    "shuffle": ([], "shuffle()"),
    "collate_fn": ([], "batch(..., collate_fn=...)"),
}
_MOST_SHOWN = 8
_LONGEST_NESTED = 1000


class Call(str):
    """The text of a call that made a dataset."""

    @classmethod
    def of(cls, name: str, arguments: Iterable[object], named: Mapping[str, object]) -> Call:
        """With functions and large objects shown by name, so that nothing of the user's is run."""
        texts = [*map(_shown, arguments), *(f"{key}={_shown(value)}" for key, value in named.items())]
        return cls(f"{name}({', '.join(texts)})")


class Described:
    """The base of `Dataset` that makes its `repr` the chain of calls which built it."""

    _calls: tuple[Call, ...]

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        check_names(cls.__name__, cls.__init__, named)
        described = super().__new__(cls)
        described._calls = (Call(f"{cls.__name__}(...)"),)
        return described

    def __repr__(self) -> str:
        return "\n  .".join(self._calls)


def check_names(name: str, function: Callable[..., Any], given: Iterable[str]) -> None:
    """Raise a TypeError that gives the right name, for an argument that belongs elsewhere."""
    for wrong in _FOREIGN_NAMES.keys() & given:
        parameters = inspect.signature(function).parameters
        if wrong in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            continue
        own, elsewhere = _FOREIGN_NAMES[wrong]
        right = next((f"{each}=" for each in own if each in parameters), None)
        advice = f"Did you mean {right}?" if right else f"Use {elsewhere}."
        raise TypeError(f"{name}() got an unexpected keyword argument '{wrong}'. {advice}")


def suggests_names(function: F) -> F:
    """Have `check_names` look at each call."""

    @functools.wraps(function)
    def checked(*arguments: Any, **named: Any) -> Any:
        check_names(function.__name__, function, named)
        return function(*arguments, **named)

    return cast(F, checked)


def operator(method: F) -> F:
    """Mark a method that returns a new dataset, which then remembers the call."""

    @functools.wraps(method)
    def recorded(dataset: Any, *arguments: Any, **named: Any) -> Any:
        check_names(method.__name__, method, named)
        result = method(dataset, *arguments, **named)
        result._calls = (*dataset._calls, Call.of(method.__name__, arguments, named))
        return result

    return cast(F, recorded)


def _shown(value: object) -> str:
    if isinstance(value, Described):
        return ".".join(value._calls)[:_LONGEST_NESTED]
    if type(value) in (list, tuple) and isinstance(value, list | tuple):
        shown = [*map(_shown, value[:_MOST_SHOWN]), *["..."] * (len(value) > _MOST_SHOWN)]
        return f"[{', '.join(shown)}]"
    if isinstance(value, str | int | float | None):
        return repr(value)
    return reprlib.repr(value) if type(value) is dict else name_of(value)
