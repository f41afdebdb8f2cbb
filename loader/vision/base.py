"""The base classes of image operations."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from loader._core.columns import to_column
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.extras import require
from loader._core.operation import Operation, OperationError, Specs, infer_steps, materialize
from loader.vision.images import Image, extent, is_pil


class _WrongInputError(OperationError, TypeError):
    """A TypeError to a direct caller, as in MindSpore, and a failed built-in operation to the engine."""


class VisionOperation(Operation):
    """An operation on columns of images."""

    keeps_pil = False
    """Whether it is given PIL images as they are. Otherwise they become arrays first."""

    libraries: tuple[str, ...] = ("cv2",)
    """The modules of the extra that it needs for arrays."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Importing now reports a missing extra at once, and saves every forked worker the time.
        for library in cls.libraries:
            require(library, "vision")
        return super().__new__(cls)

    def __call__(self, *values: Any) -> Any:
        for value in values:
            try:
                self.check_call(value)
            except DataError as error:
                raise _WrongInputError(self.name, error) from error
        result = super().__call__(*values)
        if type(result) is tuple:
            return tuple(map(_detached, result, values))
        return _detached(result, values[0])

    def check_call(self, value: object) -> None:
        """Raise DataError if `value` is the wrong kind of thing altogether."""
        if not hasattr(value, "__array__") and not is_pil(value):
            raise DataError(f"It needs a NumPy array or a PIL image, got {type(value).__name__}.")

    def accept(self, value: Any) -> Image:
        if self.keeps_pil and is_pil(value):
            return value
        image = self.accept_numbers(value)
        extent(image)
        return image

    def accept_numbers(self, value: Any) -> Array:
        """Convert one input to an array of real numbers, of any shape."""
        array: Array = materialize(to_column(value))
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            got = array.dtype if isinstance(array, np.ndarray) else "a dict"
            raise DataError(
                f"It needs an array of real numbers, got {got}. Does the image need a Decode first?"
            )
        return array

    def infer(self, *specs: ColumnSpec) -> Specs:
        return tuple(map(self.infer_image, specs))

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        """State one output's shape and type."""
        return spec


class ImageOperation(VisionOperation):
    """An operation on one column."""

    def apply(self, *columns: Image) -> Any:
        if len(columns) != 1:
            raise DataError(f"It takes one column, got {len(columns)}. Name only the image in input_columns.")
        return self.transform(columns[0])

    @abstractmethod
    def transform(self, image: Image) -> Any:
        """Compute the result."""


class FusedOperation(Operation):
    """Neighbouring operations with a shortcut for their usual input. Other input goes through each."""

    def __init__(self, steps: Sequence[Operation]) -> None:
        self.steps = tuple(steps)
        self.random = any(step.random for step in steps)

    @property
    def name(self) -> str:
        return "+".join(step.name for step in self.steps)

    @property
    def members(self) -> Sequence[Operation]:
        return self.steps

    def accept(self, value: Any) -> Any:
        return materialize(value)

    def apply(self, *columns: Any) -> Any:
        result = self.shortcut(columns[0]) if len(columns) == 1 else None
        if result is None:
            for step in self.steps:
                result = step.run(*columns)
                columns = result if type(result) is tuple else (result,)
        return result

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return infer_steps(self.steps, specs)

    @abstractmethod
    def shortcut(self, value: Any) -> Any:
        """Return what the steps would, or None, before any draw, to leave it to them."""


@contextlib.contextmanager
def blaming(step: Operation) -> Iterator[None]:
    """Report bad data as it would be reported if `step` had run by itself."""
    try:
        yield
    except DataError as error:
        raise OperationError(step.name, error) from error


def _detached(result: Any, value: Any) -> Any:
    """Copy a view of the caller's array, so that changing one does not change the other."""
    are_arrays = isinstance(result, np.ndarray) and isinstance(value, np.ndarray)
    return result.copy() if are_arrays and np.may_share_memory(result, value) else result
