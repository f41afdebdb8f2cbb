"""Resizing, alone and after a random crop."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array, ColumnSpec
from loader._core.foreign import enum_member
from loader._formats.images.image_limits import check_pixels
from loader.vision import arguments
from loader.vision.arguments import Size
from loader.vision.base import ImageOperation
from loader.vision.crops import Box, Cropping, cut, up_to
from loader.vision.enums import OPENCV_FILTERS, PILLOW_FILTERS, Inter
from loader.vision.images import (
    Image,
    compiled,
    cv2,
    extent,
    is_pil,
    spec_extent,
    with_extent,
    with_opencv,
    with_pillow,
)

# As in MindSpore, these turn a PIL image into an array.
_FOR_ARRAYS = (Inter.AREA, Inter.PILCUBIC)


def resize(image: Image, size: Size, interpolation: Inter) -> Image:
    """Resize with OpenCV or, for PIL images and Pillow's own filters, with Pillow."""
    check_pixels(*size)
    if interpolation is Inter.LINEAR and compiled and compiled.takes(image):
        return compiled.resize_linear(image, *size)
    if is_pil(image) or interpolation not in OPENCV_FILTERS:
        return with_pillow(lambda frame: frame.resize(size[::-1], PILLOW_FILTERS[interpolation]), image)
    flag = OPENCV_FILTERS[interpolation]
    return with_opencv(lambda frame: cv2.resize(frame, size[::-1], interpolation=flag), image)


def sampled_rows(rows: range, height: int, new_height: int, interpolation: Inter) -> Array | None:
    """Return the rows of an RGB image from which `resize` makes these, if it passes over others."""
    if interpolation is Inter.LINEAR and compiled and height > 2 * new_height:
        return compiled.rows_read(height, new_height, rows.start, rows.stop)
    return None


class Resize(ImageOperation):
    """Change the size.

    Args:
        size: The shorter side, with the proportions kept, or (height, width).
        interpolation: The filter.
    """

    def __init__(self, size: int | Sequence[int], interpolation: Inter = Inter.LINEAR) -> None:
        sides = arguments.size(size)
        self.size = sides if arguments.is_sequence(size) else sides[0]
        self.interpolation = enum_member("interpolation", interpolation, Inter)
        self.keeps_pil = self.interpolation not in _FOR_ARRAYS

    def size_for(self, height: int, width: int, pil: bool = False) -> Size:
        """Return the size that an image gets."""
        if isinstance(self.size, tuple):
            return self.size
        # These round as MindSpore does, which can be a pixel short of an exact quotient.
        if pil and min(height, width) == self.size:
            return height, width
        if pil:
            longer = int(self.size / (width / height) if width < height else self.size * (width / height))
        else:
            ratio = np.float32(max(height, width)) / np.float32(min(height, width))
            longer = int(ratio * np.float32(self.size))
        return (longer, self.size) if width < height else (self.size, longer)

    def transform(self, image: Image) -> Image:
        return resize(image, self.size_for(*extent(image), is_pil(image)), self.interpolation)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        if isinstance(self.size, tuple):
            return with_extent(spec, *self.size)
        height, width = spec_extent(spec)
        if not height or not width:
            return with_extent(spec, None, None)
        for_array, for_pil = (with_extent(spec, *self.size_for(height, width, pil)) for pil in (False, True))
        return for_array.either(for_pil)


class RandomResizedCrop(Cropping):
    """Cut a rectangle of random area and proportions, and resize it. Several columns get the same one.

    Args:
        size: The side of a square, or (height, width).
        scale: The range of the rectangle's area, as a share of the image's.
        ratio: The range of its width divided by its height.
        interpolation: The filter.
        max_attempts: After this many rectangles that do not fit, the middle of the image is taken.
    """

    random = True
    libraries: tuple[str, ...] = ("cv2",)

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        self.size = arguments.size(size)
        self.scale = arguments.area_range(scale)
        self.ratio = arguments.ratio_range(ratio)
        self.interpolation = enum_member("interpolation", interpolation, Inter)
        self.max_attempts = checks.integer("max_attempts", max_attempts, 1, checks.INT32_MAX)
        self.keeps_pil = self.interpolation not in _FOR_ARRAYS

    def choose(self, height: int, width: int) -> Box:
        rng = self.rng
        (smallest, largest), (narrowest, widest) = self.scale, self.ratio
        for _ in range(self.max_attempts):
            area = (smallest + (largest - smallest) * rng.random()) * height * width
            ratio = narrowest * (widest / narrowest) ** rng.random()
            columns = round(math.sqrt(area * ratio))
            rows = round(columns / ratio)
            if 0 < rows <= height and 0 < columns <= width:
                return Box(up_to(rng, height - rows), up_to(rng, width - columns), rows, columns)
        rows = max(min(height, round(width / narrowest)), 1)
        columns = max(min(width, round(height * widest)), 1)
        return Box((height - rows) // 2, (width - columns) // 2, rows, columns)

    def sampled_rows(self, box: Box) -> Array | None:
        rows = sampled_rows(range(self.size[0]), box.height, self.size[0], self.interpolation)
        return None if rows is None else box.top + rows

    def transform(self, image: Image, choice: Box) -> Image:
        return resize(cut(image, choice), self.size, self.interpolation)
