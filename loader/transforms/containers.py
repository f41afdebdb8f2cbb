"""Operations that call other operations and user functions."""

from __future__ import annotations

import contextlib
import enum
import functools
import itertools
import sys
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from loader._core import checks
from loader._core.columns import to_column
from loader._core.dtypes import ColumnSpec
from loader._core.operation import Operation, Specs, Transform, infer_steps

F = TypeVar("F", bound=Transform)

# Inference visits every subset of a RandomOrder's members.
_MOST_ORDERED_MEMBERS = 10
_PILLOW_OPERATIONS = {
    "Grayscale",
    "RandomErasing",
    "RandomGrayscale",
    "RandomOrder",
    "RandomPerspective",
    "ToNumpy",
    "ToPIL",
}


class Implementation(enum.IntEnum):
    """MindSpore's mark on an operation: PY if it belongs to a chain of Pillow images, else C."""

    C = 0
    PY = 1


class Container(Operation):
    """An operation made of a list of others. In a `map`, values reach them as they are."""

    def __init__(self, transforms: list[Transform]) -> None:
        if not checks.instance("transforms", transforms, list):
            raise ValueError("transforms must not be an empty list.")
        for position, step in enumerate(transforms):
            checks.function(f"transforms[{position}]", step)
            if isinstance(step, type):
                raise ValueError(f"transforms[{position}] is a class. Did you mean {step.__name__}(...)?")
        self.transforms = list(transforms)

    def __call__(self, *values: Any) -> Any:
        """Apply it now. As in MindSpore, a call on arrays gives arrays, unless it is a chain for Pillow."""
        is_direct = self._stream is None  # the planner gives a stream to each container that a map calls
        if is_direct and any(isinstance(value, np.ndarray) for value in values) and not _is_pillow_step(self):
            results = tuple(map(_as_array, self._run_on_arrays(values)))
            return results[0] if len(results) == 1 else results
        return super().__call__(*values)

    @abstractmethod
    def pick(self) -> Sequence[Transform]:
        """Choose the members to run this time, in their order."""

    def apply(self, *columns: Any) -> Any:
        for step in self.pick():
            columns = _as_tuple(
                Operation.__call__(step, *columns) if isinstance(step, Container) else step(*columns)
            )
        return columns[0] if len(columns) == 1 else tuple(columns)

    def _run_on_arrays(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Like `apply`, but a PIL image becomes an array: at once or, after a `ToPIL`, at the end."""
        wants_pillow = False
        for step in self.pick():
            wants_pillow = wants_pillow or _is_pillow_step(step)
            if isinstance(step, Container):
                values = _as_tuple(step.run(*values)) if wants_pillow else step._run_on_arrays(values)
            else:
                values = _as_tuple(step(*values))
            values = values if wants_pillow else _without_pillow(values)
        return _without_pillow(values)

    @property
    def members(self) -> Sequence[Transform]:
        return self.transforms

    def accept(self, value: Any) -> Any:
        return value

    def on_stream(self, stream: int) -> Self:
        bound = super().on_stream(stream)
        bound.transforms = [
            step.on_stream(stream) if isinstance(step, Operation) else step for step in self.transforms
        ]
        return bound


class Compose(Container):
    """Run operations and functions one after another. A tuple is spread over the next one's arguments.

    As in MindSpore, a direct call returns a tuple even for one result if it is given a Pillow image,
    or if a member is one of the Pillow operations, such as `ToPIL`.

    Args:
        transforms: A list of operations and functions, not empty.
    """

    def __init__(self, transforms: list[Transform]) -> None:
        super().__init__(transforms)
        self.random = any(isinstance(step, Operation) and step.random for step in self.transforms)

    def __call__(self, *values: Any) -> Any:
        result = super().__call__(*values)
        if not isinstance(result, tuple) and (
            (len(values) == 1 and _is_pillow_image(values[0])) or _is_pillow_step(self)
        ):
            return (result,)
        return result

    def pick(self) -> Sequence[Transform]:
        return self.transforms

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return infer_steps(self.transforms, specs)

    def flatten(self) -> Sequence[Transform]:
        return [
            part
            for step in self.transforms
            for part in (step.flatten() if isinstance(step, Operation) else (step,))
        ]


class RandomApply(Container):
    """Run all of a list of operations, or none of them.

    Args:
        transforms: A list of operations and functions, not empty.
        prob: The probability that they run.
    """

    random = True

    def __init__(self, transforms: list[Transform], prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = checks.number("prob", prob, 0, 1)

    def pick(self) -> Sequence[Transform]:
        return self.transforms if self.rng.random() < self.prob else ()

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        skipped = [specs] if self.prob < 1 else []
        applied = [infer_steps(self.transforms, specs)] if self.prob > 0 else []
        return any_of([*skipped, *applied])


class RandomChoice(Container):
    """Run one of a list of operations, each with the same probability.

    Args:
        transforms: A list of operations and functions, not empty.
    """

    random = True

    def pick(self) -> Sequence[Transform]:
        return [self.transforms[self.rng.integers(len(self.transforms))]]

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return any_of(infer_steps([step], specs) for step in self.transforms)


class RandomOrder(Container):
    """Run each of a list of operations once, in a random order.

    Args:
        transforms: A list of operations and functions, not empty.
    """

    random = True

    def pick(self) -> Sequence[Transform]:
        return [self.transforms[i] for i in self.rng.permutation(len(self.transforms))]

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        if len(self.transforms) > _MOST_ORDERED_MEMBERS:
            return None

        @functools.cache
        def after(done: frozenset[int]) -> Specs | None:
            if not done:
                return specs
            before = {last: after(done - {last}) for last in done}
            return any_of(
                known and infer_steps([self.transforms[last]], known) for last, known in before.items()
            )

        return after(frozenset(range(len(self.transforms))))


def not_random(function: F) -> F:
    """Mark a function as free of randomness, so that a cache keeps its results without a check."""
    function.random = False  # type: ignore[attr-defined]
    return function


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _without_pillow(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(np.array(value) if _is_pillow_image(value) else value for value in values)


def _as_array(value: Any) -> Any:
    """Convert numbers, text and lists of them. What no array can hold stays as it is."""
    if isinstance(value, int | float | str | bytes | list | np.generic):
        with contextlib.suppress(TypeError, ValueError):
            return to_column(value)
    return value


def any_of(outcomes: Iterable[Specs | None]) -> Specs | None:
    """The shapes and types that all of several possible outputs have in common."""
    common, *others = outcomes
    for other in others:
        if common is None or other is None or len(other) != len(common):
            return None
        common = tuple(itertools.starmap(ColumnSpec.either, zip(common, other, strict=True)))
    # One wholly unknown column is also what stands in for a user function's results, however many.
    return None if common == (ColumnSpec(),) else common


def _is_pillow_image(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _is_pillow_step(step: Transform) -> bool:
    """Whether MindSpore would mark `step` as `Implementation.PY`."""
    mark = getattr(step, "implementation", None)
    if isinstance(mark, enum.Enum) and mark.value == Implementation.PY:
        return True
    if not isinstance(step, Operation):
        return False
    if step.name in _PILLOW_OPERATIONS or getattr(step, "to_pil", False):
        return True
    if not isinstance(step, Container) or not any(map(_is_pillow_step, step.members)):
        return False
    # An operation that serves both kinds of image has no mark there.
    return isinstance(step, Compose) or all(
        _is_pillow_step(member) or getattr(member, "keeps_pil", False) for member in step.members
    )
