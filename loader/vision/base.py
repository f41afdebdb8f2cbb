"""The base classes of image operations."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader import checks
from loader.columns import to_column
from loader.dtypes import ColumnSpec
from loader.errors import DataError
from loader.operation import Operation, Specs, settle
from loader.vision.arguments import Size
from loader.vision.images import Image, extent, is_pil


class VisionOperation(Operation):
    """An operation on columns of images."""

    keeps_pil = False
    """Whether it is given PIL images as they are. Otherwise they become arrays first."""

    def __call__(self, *values: Any) -> Any:
        for value in values:
            self.check_call(value)
        return super().__call__(*values)

    def check_call(self, value: object) -> None:
        """Raise TypeError if the operation cannot be called on `value`."""
        if not isinstance(value, np.ndarray) and not is_pil(value):
            raise checks.wrong_type(f"The input of {self.name}", value, "a NumPy array or a PIL image")

    def accept(self, value: Any) -> Image:
        if self.keeps_pil and is_pil(value):
            return value
        image = settle(to_column(value))
        if isinstance(image, dict):
            raise DataError("An image must be an array, got a dict.")
        extent(image)
        if image.dtype.kind not in "biuf":
            raise DataError(f"An image must hold real numbers, got {image.dtype}.")
        return image

    def infer(self, *specs: ColumnSpec) -> Specs:
        return tuple(map(self.infer_image, specs))

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        """State one output's shape and type."""
        return spec


class ImageOperation(VisionOperation):
    """An operation on one column."""

    def apply(self, *columns: Image) -> Any:
        if len(columns) != 1:
            raise DataError(f"It takes one column, got {len(columns)}. Use a map for each.")
        return self.transform(columns[0])

    @abstractmethod
    def transform(self, image: Image) -> Any:
        """Compute the result."""


def common_extent(images: Sequence[Image]) -> Size:
    """Return the height and the width of images that share one random crop."""
    extents = [extent(image) for image in images]
    if len(set(extents)) != 1:
        raise DataError(f"Images that are cropped together need the same height and width, got {extents}.")
    return extents[0]


def one_or_tuple(results: Sequence[Image]) -> Any:
    """Pack results as `Operation.apply` returns them."""
    return results[0] if len(results) == 1 else tuple(results)
