"""Operations that call other operations and user functions."""

from __future__ import annotations

import enum
import functools
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeVar

from loader._core import checks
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
    """An operation made of a list of others. Values reach them as they are."""

    def __init__(self, transforms: list[Transform]) -> None:
        if not checks.instance("transforms", transforms, list):
            raise ValueError("transforms must not be an empty list.")
        for position, step in enumerate(transforms):
            checks.function(f"transforms[{position}]", step)
            if isinstance(step, type):
                raise ValueError(f"transforms[{position}] is a class. Did you mean {step.__name__}(...)?")
        self.transforms = list(transforms)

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
        if not isinstance(result, tuple) and (_is_pillow_image(values) or _is_pillow_step(self)):
            return (result,)
        return result

    def apply(self, *columns: Any) -> Any:
        return _chain(self.transforms, columns)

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

    def apply(self, *columns: Any) -> Any:
        return _chain(self.transforms if self.rng.random() < self.prob else (), columns)

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        skipped = [specs] if self.prob < 1 else []
        applied = [infer_steps(self.transforms, specs)] if self.prob > 0 else []
        return _any_of([*skipped, *applied])


class RandomChoice(Container):
    """Run one of a list of operations, each with the same probability.

    Args:
        transforms: A list of operations and functions, not empty.
    """

    random = True

    def apply(self, *columns: Any) -> Any:
        return _chain([self.transforms[self.rng.integers(len(self.transforms))]], columns)

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return _any_of(infer_steps([step], specs) for step in self.transforms)


class RandomOrder(Container):
    """Run each of a list of operations once, in a random order.

    Args:
        transforms: A list of operations and functions, not empty.
    """

    random = True

    def apply(self, *columns: Any) -> Any:
        return _chain([self.transforms[i] for i in self.rng.permutation(len(self.transforms))], columns)

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        if len(self.transforms) > _MOST_ORDERED_MEMBERS:
            return None

        @functools.cache
        def after(done: frozenset[int]) -> Specs | None:
            if not done:
                return specs
            before = {last: after(done - {last}) for last in done}
            return _any_of(
                known and infer_steps([self.transforms[last]], known) for last, known in before.items()
            )

        return after(frozenset(range(len(self.transforms))))


def not_random(function: F) -> F:
    """Mark a function as free of randomness, as MindSpore's cache requires. Nothing here needs the mark."""
    function.random = False  # type: ignore[attr-defined]
    return function


def _chain(steps: Iterable[Transform], values: tuple[Any, ...]) -> Any:
    for step in steps:
        result = step(*values)
        values = result if isinstance(result, tuple) else (result,)
    return values[0] if len(values) == 1 else tuple(values)


def _any_of(outcomes: Iterable[Specs | None]) -> Specs | None:
    """The shapes and types that all of several possible outputs have in common."""
    common, *others = outcomes
    for other in others:
        if common is None or other is None or len(other) != len(common):
            return None
        common = tuple(itertools.starmap(ColumnSpec.either, zip(common, other, strict=True)))
    # One wholly unknown column is also what stands in for a user function's results, however many.
    return None if common == (ColumnSpec(),) else common


def _is_pillow_image(values: tuple[Any, ...]) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and len(values) == 1 and isinstance(values[0], pillow.Image)


def _is_pillow_step(step: Transform) -> bool:
    """Whether MindSpore would mark `step` as `Implementation.PY`."""
    if getattr(step, "implementation", None) is Implementation.PY:
        return True
    if not isinstance(step, Operation):
        return False
    if step.name in _PILLOW_OPERATIONS or getattr(step, "to_pil", False):
        return True
    for_pillow = [_is_pillow_step(member) for member in step.members]
    return any(for_pillow) if isinstance(step, Compose) else bool(for_pillow) and all(for_pillow)
