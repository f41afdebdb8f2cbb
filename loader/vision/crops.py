"""Crops and padding. They need only NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError, ShapeError
from loader._core.foreign import enum_member
from loader._formats.images.image_limits import check_pixels
from loader.vision import arguments
from loader.vision.arguments import Colour, Size
from loader.vision.enums import Border
from loader.vision.geometry import GeometricOperation, Move, Sampling
from loader.vision.images import (
    Image,
    channels,
    extent,
    fill_for,
    is_pil,
    region,
    spec_extent,
    via_array,
    whole_row,
    with_extent,
)
from loader.vision.kinds import Kinds


class Box(NamedTuple):
    """A rectangle of pixels. It may reach outside the image."""

    top: int
    left: int
    height: int
    width: int

    @property
    def rows(self) -> range:
        """The rows that it covers."""
        return range(self.top, self.top + self.height)

    @property
    def columns(self) -> range:
        """The columns that it covers."""
        return range(self.left, self.left + self.width)

    def is_inside(self, height: int, width: int) -> bool:
        """Whether it lies within an image of this size."""
        return 0 <= self.top <= height - self.height and 0 <= self.left <= width - self.width


def up_to(rng: np.random.Generator, last: int) -> int:
    """Draw an integer from 0 to `last`, in a fraction of the time that `rng.integers` takes."""
    return int(rng.random() * (last + 1))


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
        out[...] = whole_row(fill_for(channels(image), fill), out)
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


class Cropping(GeometricOperation[Box]):
    """Cuts a box that depends only on the size of the image, so that decoding can leave out the rest."""

    libraries: tuple[str, ...] = ()
    size: Size
    padding_mode = Border.CONSTANT

    def sampled_rows(self, box: Box) -> Array | None:
        """Return the rows of an RGB image that the result depends on, if they are fewer than the box's."""
        return None

    def transform(self, image: Image, choice: Box, sampling: Sampling) -> Image:
        return cut(image, choice, sampling.fill, self.padding_mode)

    def moves(self, choice: Box, size: Size) -> Iterable[Move]:
        return [Move.stretch((choice.height, choice.width), (1, 1), (-choice.left, -choice.top))]

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return with_extent(spec, *self.size)


class Crop(Cropping):
    """Cut a fixed rectangle, which must lie within the image.

    Args:
        coordinates: Its (top, left).
        size: The side of a square, or (height, width).
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
    """

    keeps_pil = False

    def __init__(self, coordinates: Sequence[int], size: int | Sequence[int], *, kinds: Kinds = None) -> None:
        super().__init__(kinds)
        corner = arguments.items("coordinates", coordinates, 2)
        top, left = (checks.integer("coordinates", n, 0, checks.INT32_MAX) for n in corner)
        self.coordinates = top, left
        self.size = arguments.size(size)

    def choose(self, height: int, width: int) -> Box:
        box = Box(*self.coordinates, *self.size)
        if not box.is_inside(height, width):
            raise DataError(
                f"A crop of size {self.size} at {self.coordinates} reaches outside the image, "
                f"whose (height, width) is {height, width}."
            )
        return box


class CenterCrop(Cropping):
    """Cut a rectangle from the middle, at torchvision's place. A smaller image is padded with 0.

    Args:
        size: The side of a square, or (height, width).
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
        mask_fill: The label of what a mask gains from outside its edges.
    """

    def __init__(self, size: int | Sequence[int], *, kinds: Kinds = None, mask_fill: int = 0) -> None:
        super().__init__(kinds, mask_fill)
        self.size = arguments.size(size)

    def choose(self, height: int, width: int) -> Box:
        # Half a pixel is cut to the even side, and padded at the end.
        spares = height - self.size[0], width - self.size[1]
        top, left = (round(spare / 2) if spare > 0 else -(-spare // 2) for spare in spares)
        return Box(top, left, *self.size)


class RandomCrop(Cropping):
    """Cut a rectangle from a random place.

    Args:
        size: The side of a square, or (height, width).
        padding: Added first: one width, (left and right, top and bottom) or (left, top, right, bottom).
        pad_if_needed: Pad an image that is still too small, on both sides, instead of failing.
        fill_value: A grey level or (R, G, B), for `Border.CONSTANT`.
        padding_mode: What the padding holds.
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
        mask_fill: The label of what a mask gains from outside its edges.
    """

    random = True

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill_value: int | Colour = 0,
        padding_mode: Border = Border.CONSTANT,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(kinds, mask_fill, Sampling(fill=arguments.fill(fill_value)))
        self.size = arguments.size(size)
        self.padding = arguments.padding(0 if padding is None else padding)
        self.pad_if_needed = checks.boolean("pad_if_needed", pad_if_needed)
        self.padding_mode = enum_member("padding_mode", padding_mode, Border)

    def choose(self, height: int, width: int) -> Box:
        left, top, right, bottom = self.padding
        padded = (height + top + bottom, width + left + right)
        spare_rows, spare_columns = padded[0] - self.size[0], padded[1] - self.size[1]
        if min(spare_rows, spare_columns) < 0 and not self.pad_if_needed:
            raise ShapeError(
                f"The crop size {self.size} is bigger than the image, whose (height, width) with padding is "
                f"{padded}. Resize the image first, or pass pad_if_needed=True."
            )
        return Box(self._offset(spare_rows) - top, self._offset(spare_columns) - left, *self.size)

    def _offset(self, spare: int) -> int:
        return min(spare, 0) + up_to(self.rng, abs(spare))


class Pad(Cropping):
    """Add a border.

    Args:
        padding: One width, (left and right, top and bottom) or (left, top, right, bottom).
        fill_value: A grey level or (R, G, B), for `Border.CONSTANT`.
        padding_mode: What the border holds.
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
        mask_fill: The label of what a mask gains from outside its edges.
    """

    def __init__(
        self,
        padding: int | Sequence[int],
        fill_value: int | Colour = 0,
        padding_mode: Border = Border.CONSTANT,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(kinds, mask_fill, Sampling(fill=arguments.fill(fill_value)))
        self.padding = arguments.padding(padding)
        self.padding_mode = enum_member("padding_mode", padding_mode, Border)

    def choose(self, height: int, width: int) -> Box:
        left, top, right, bottom = self.padding
        return Box(-top, -left, top + height + bottom, left + width + right)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        height, width = spec_extent(spec)
        left, top, right, bottom = self.padding
        return with_extent(spec, height and top + height + bottom, width and left + width + right)
