"""The base class of built-in operations, and what the planner may ask of one."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from loader._core.columns import Deferred, to_column
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DatasetError, library_error
from loader._core.randomness import current_generator

Specs = tuple[ColumnSpec, ...]

Transform = Callable[..., Any]
"""One step of a map: a built-in operation or a function of the user's."""


class Operation(ABC):
    """A built-in operation: pass it to `map`, or call it on values."""

    random = False
    """Whether it draws random numbers. It must take them from `self.rng`."""

    reads_epoch = False
    """Whether it asks for `current_epoch`."""

    _stream: int | None = None

    def __call__(self, *values: Any) -> Any:
        """Apply the operation now. One result comes alone, several as a tuple."""
        result = self.run(*values)
        return tuple(map(materialize, result)) if type(result) is tuple else materialize(result)

    def __repr__(self) -> str:
        return self.name

    @property
    def signature(self) -> str:
        """What stored states know it by, so it must never change."""
        return type(self).__name__

    @property
    def name(self) -> str:
        """The name in errors and in `explain()`."""
        return self.signature

    @property
    def rng(self) -> np.random.Generator:
        """The generator to draw from."""
        return current_generator(self._stream)

    @property
    def members(self) -> Sequence[Callable[..., Any]]:
        """The operations and user functions that this one calls, if it is a container."""
        return ()

    def run(self, *values: Any) -> Any:
        """Like a call, but a result may be `Deferred`."""
        try:
            return self.apply(*map(self.accept, values))
        except DatasetError:
            raise
        except Exception as error:
            if runs_user_code(self.members):
                raise
            raise OperationError(self.name, error) from error

    def accept(self, value: Any) -> Any:
        """Convert one input for `apply`. User functions earlier in a list may pass on anything."""
        return to_column(value)

    @abstractmethod
    def apply(self, *columns: Any) -> Any:
        """Compute one value or a tuple. Never change the inputs; views of them may be returned."""

    @abstractmethod
    def infer(self, *specs: ColumnSpec) -> Specs | None:
        """State the outputs' shapes and types from the inputs'. None if even their number is unknown."""

    @property
    def takes_batches(self) -> bool:
        """Whether it has an `apply_batch`, which a batch that follows then calls in place of `apply`."""
        return type(self).apply_batch is not Operation.apply_batch

    def apply_batch(self, *columns: list[Any]) -> Sequence[Any] | None:
        """Compute the stacked results of many rows, given a list per column. None sends them one by one."""
        return None

    def flatten(self) -> Sequence[Callable[..., Any]]:
        """Return steps that do the same when run one after another."""
        return (self,)

    def fuse(self, following: Operation) -> Operation | None:
        """Return one operation that does this one and then `following` with less work, if there is one."""
        return None

    def on_stream(self, stream: int) -> Self:
        """Return a copy with random numbers of its own, which fusion and placement then cannot change."""
        bound = copy.copy(self)
        bound._stream = stream
        return bound


class OperationError(DatasetError):
    """A built-in operation failed. The engine raises it again with the stage and the row."""

    def __init__(self, name: str, cause: BaseException | None = None) -> None:
        self.prefix = f"map operation: [{name}] failed. "
        super().__init__(name if cause is None else str(library_error(cause, prefix=self.prefix)))


def materialize(value: Any) -> Any:
    """Compute `value` if it is `Deferred`."""
    return value.compute() if type(value) is Deferred else value


def name_of(function: object) -> str:
    """The short name of an operation, a function, a partial or a callable object."""
    if isinstance(function, Operation):
        return function.name
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def is_async(function: object) -> bool:
    """Whether it is an `async def` function, a partial of one, or an object whose `__call__` is one."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def runs_user_code(steps: Iterable[Callable[..., Any]]) -> bool:
    """Whether any of `steps` is, or contains, a function of the user's."""
    return any(not isinstance(step, Operation) or runs_user_code(step.members) for step in steps)


def reads_epoch(steps: Iterable[Callable[..., Any]]) -> bool:
    """Whether any of `steps` is, or contains, an operation that depends on the epoch."""
    operations = (step for step in steps if isinstance(step, Operation))
    return any(step.reads_epoch or reads_epoch(step.members) for step in operations)


def infer_steps(steps: Iterable[Callable[..., Any]], specs: Specs | None) -> Specs | None:
    """Chain inference through `steps`. None if the number of outputs is unknown."""
    for step in steps:
        # After a user function nothing is known, but a cast still fixes the type of its one input.
        specs = step.infer(*(specs or (ColumnSpec(),))) if isinstance(step, Operation) else None
    return specs
