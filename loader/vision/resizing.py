"""Resizing, alone and after a random crop."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array, ColumnSpec
from loader._core.foreign import enum_member
from loader.vision import arguments
from loader.vision.arguments import Size
from loader.vision.crops import Box, Cropping, cut, up_to
from loader.vision.enums import Inter
from loader.vision.geometry import GeometricOperation, Move, Sampling
from loader.vision.images import Image, extent, is_pil, spec_extent, with_extent
from loader.vision.kinds import Kinds
from loader.vision.resampling import resize, sampled_rows

# As in MindSpore, these turn a PIL image into an array.
_FOR_ARRAYS = (Inter.AREA, Inter.PILCUBIC)


def _filter(interpolation: object, antialias: object) -> Sampling:
    return Sampling(
        enum_member("interpolation", interpolation, Inter), checks.boolean("antialias", antialias)
    )


class Resize(GeometricOperation[Size]):
    """Change the size.

    Args:
        size: The shorter side, with the proportions kept, or (height, width).
        interpolation: The filter.
        antialias: Use Pillow's filters on arrays too. They average all that they shrink, as torchvision's do.
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        interpolation: Inter = Inter.LINEAR,
        *,
        antialias: bool = False,
        kinds: Kinds = None,
    ) -> None:
        super().__init__(kinds, sampling=_filter(interpolation, antialias))
        sides = arguments.size(size)
        self.size = sides if arguments.is_sequence(size) else sides[0]
        self.keeps_pil = self.sampling.interpolation not in _FOR_ARRAYS

    def choose(self, height: int, width: int, pil: bool = False) -> Size:
        if isinstance(self.size, tuple):
            return self.size
        if self.sampling.antialias or (pil and min(height, width) == self.size):
            longer = self.size * max(height, width) // min(height, width)
        # The others round as MindSpore does, which can be a pixel short of an exact quotient.
        elif pil:
            longer = int(self.size / (width / height) if width < height else self.size * (width / height))
        else:
            ratio = np.float32(max(height, width)) / np.float32(min(height, width))
            longer = int(ratio * np.float32(self.size))
        return (longer, self.size) if width < height else (self.size, longer)

    def choose_for(self, image: Image) -> Size:
        return self.choose(*extent(image), is_pil(image))

    def transform(self, image: Image, choice: Size, sampling: Sampling) -> Image:
        return resize(image, choice, sampling.interpolation, sampling.antialias)

    def moves(self, choice: Size, size: Size) -> Iterable[Move]:
        return [Move.stretch(choice, (choice[1] / size[1], choice[0] / size[0]))]

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        if isinstance(self.size, tuple):
            return with_extent(spec, *self.size)
        height, width = spec_extent(spec)
        if not height or not width:
            return with_extent(spec, None, None)
        for_array, for_pil = (with_extent(spec, *self.choose(height, width, pil)) for pil in (False, True))
        return for_array.either(for_pil)


class RandomResizedCrop(Cropping):
    """Cut a rectangle of random area and proportions, and resize it.

    Args:
        size: The side of a square, or (height, width).
        scale: The range of the rectangle's area, as a share of the image's.
        ratio: The range of its width divided by its height.
        interpolation: The filter.
        max_attempts: After this many rectangles that do not fit, the middle of the image is taken.
        antialias: Use Pillow's filters on arrays too. They average all that they shrink, as torchvision's do.
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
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
        *,
        antialias: bool = False,
        kinds: Kinds = None,
    ) -> None:
        super().__init__(kinds, sampling=_filter(interpolation, antialias))
        self.size = arguments.size(size)
        self.scale = arguments.area_range(scale)
        self.ratio = arguments.ratio_range(ratio)
        self.max_attempts = checks.integer("max_attempts", max_attempts, 1, checks.INT32_MAX)
        self.keeps_pil = self.sampling.interpolation not in _FOR_ARRAYS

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
        rows = sampled_rows(
            range(self.size[0]),
            box.height,
            self.size[0],
            self.sampling.interpolation,
            self.sampling.antialias,
        )
        return None if rows is None else box.top + rows

    def transform(self, image: Image, choice: Box, sampling: Sampling) -> Image:
        return resize(cut(image, choice), self.size, sampling.interpolation, sampling.antialias)

    def moves(self, choice: Box, size: Size) -> Iterable[Move]:
        stretch = Move.stretch(self.size, (self.size[1] / choice.width, self.size[0] / choice.height))
        return [*super().moves(choice, size), stretch]
