"""Crops and padding. They need only NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loader import checks
from loader.dtypes import Array, ColumnSpec
from loader.errors import ShapeError
from loader.formats.image import check_pixels
from loader.vision import arguments
from loader.vision.arguments import Colour
from loader.vision.base import VisionOperation, common_extent, one_or_tuple
from loader.vision.enums import Border
from loader.vision.images import Image, channels, extent, fill_for, is_pil, region, via_array, with_extent


class Box(NamedTuple):
    """A rectangle of pixels. It may reach outside the image."""

    top: int
    left: int
    height: int
    width: int

    def is_inside(self, height: int, width: int) -> bool:
        """Whether it lies within an image of this size."""
        return 0 <= self.top <= height - self.height and 0 <= self.left <= width - self.width


def cut(image: Image, box: Box, fill: Colour = (0, 0, 0), mode: Border = Border.CONSTANT) -> Image:
    """Return the pixels of `box`, padded where it reaches outside the image."""
    top, left, height, width = box
    if not box.is_inside(*extent(image)):
        check_pixels(height, width)
        return via_array(lambda array: _cut_padded(array, box, fill, mode), image)
    if is_pil(image):
        return image.crop((left, top, left + width, top + height))
    return region(image, slice(top, top + height), slice(left, left + width))


def _cut_padded(image: Array, box: Box, fill: Colour, mode: Border) -> Array:
    height, width = extent(image)
    if mode is not Border.CONSTANT:
        axis = max(image.ndim - 3, 0)
        rows = image.take(_fold(box.top, box.height, height, mode), axis)
        return rows.take(_fold(box.left, box.width, width, mode), axis + 1)
    out = np.zeros((*image.shape[:-3], box.height, box.width, *image.shape[2:][-1:]), image.dtype)
    if any(fill):
        out[...] = np.array(fill_for(channels(image), fill))
    source_rows, target_rows = _overlap(box.top, box.height, height)
    source_columns, target_columns = _overlap(box.left, box.width, width)
    region(out, target_rows, target_columns)[...] = region(image, source_rows, source_columns)
    return out


def _overlap(start: int, length: int, limit: int) -> tuple[slice, slice]:
    """Return the part of a span that lies in the image, in the image's and in the span's coordinates."""
    first = max(start, 0)
    last = max(min(start + length, limit), first)
    return slice(first, last), slice(first - start, last - start)


def _fold(start: int, length: int, limit: int, mode: Border) -> Array:
    """Map a span of positions to the pixels that they repeat."""
    positions = np.arange(start, start + length)
    if mode is Border.EDGE or limit == 1:
        return np.minimum(np.maximum(positions, 0), limit - 1)
    if mode is Border.REFLECT:
        positions %= 2 * limit - 2
        return np.minimum(positions, 2 * limit - 2 - positions)
    positions %= 2 * limit
    return np.minimum(positions, 2 * limit - 1 - positions)


class RandomCrop(VisionOperation):
    """Cut a rectangle from a random place. Several columns get the same place.

    Args:
        size: The side of a square, or (height, width).
        padding: Added first: one width, (left and right, top and bottom) or (left, top, right, bottom).
        pad_if_needed: Pad an image that is still too small, on both sides, instead of failing.
        fill_value: A grey level or (R, G, B), for `Border.CONSTANT`.
        padding_mode: What the padding holds.
    """

    random = True
    keeps_pil = True

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill_value: int | Colour = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        self.size = arguments.size(size)
        self.padding = arguments.padding(0 if padding is None else padding)
        self.pad_if_needed = checks.boolean("pad_if_needed", pad_if_needed)
        self.fill_value = arguments.fill(fill_value)
        self.padding_mode = checks.instance("padding_mode", padding_mode, Border)

    def apply(self, *columns: Image) -> Any:
        height, width = common_extent(columns)
        left, top, right, bottom = self.padding
        padded = (height + top + bottom, width + left + right)
        spare_rows, spare_columns = padded[0] - self.size[0], padded[1] - self.size[1]
        if min(spare_rows, spare_columns) < 0 and not self.pad_if_needed:
            raise ShapeError(
                f"The crop size {self.size} is bigger than the image, whose (height, width) with padding is "
                f"{padded}. Resize the image first, or pass pad_if_needed=True."
            )
        box = Box(self._offset(spare_rows) - top, self._offset(spare_columns) - left, *self.size)
        return one_or_tuple([cut(image, box, self.fill_value, self.padding_mode) for image in columns])

    def _offset(self, spare: int) -> int:
        return min(spare, 0) + int(self.rng.random() * (abs(spare) + 1))

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return with_extent(spec, *self.size)
