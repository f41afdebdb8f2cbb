"""Operations that blank out rectangles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader.vision import arguments
from loader.vision.arguments import LARGEST
from loader.vision.base import ImageOperation
from loader.vision.crops import up_to
from loader.vision.images import cast_like, is_pil


class CutOut(ImageOperation):
    """Set squares at random places to 0. They may lie partly, or just wholly, outside the image.

    Args:
        length: Their side, which is at most the image's.
        num_patches: How many.
        is_hwc: Whether the channels come last. Otherwise the shape is (..., C, H, W).
    """

    random = True
    libraries = ()

    def __init__(self, length: int, num_patches: int = 1, is_hwc: bool = True) -> None:
        self.length = checks.integer("length", length, 1, LARGEST)
        self.num_patches = checks.integer("num_patches", num_patches, 1, LARGEST)
        self.is_hwc = checks.boolean("is_hwc", is_hwc)

    def transform(self, image: Array) -> Array:
        result, rng = image.copy(), self.rng
        planes = np.moveaxis(result, -1, -3) if self.is_hwc and image.ndim > 2 else result
        if self.length > min(planes.shape[-2:]):
            raise DataError(
                f"length {self.length} is bigger than the image: its shape is {image.shape}, which "
                f"is_hwc={self.is_hwc} reads as a (height, width) of {planes.shape[-2:]}."
            )
        for _ in range(self.num_patches):
            bottom, right = (up_to(rng, side + self.length) for side in planes.shape[-2:])
            planes[..., max(bottom - self.length, 0) : bottom, max(right - self.length, 0) : right] = 0
        return result


class RandomErasing(ImageOperation):
    """With probability `prob`, overwrite a random rectangle of a (..., C, H, W) array, as `ToTensor` gives.

    Args:
        scale: The range of its area, as a share of the image's.
        ratio: The range of its width divided by its height.
        value: A level, one for each of 3 channels, or "random" for standard normal noise.
        inplace: Has no effect: the input may belong to the source, so it is never changed.
        max_attempts: After this many rectangles that do not fit, the image is left as it is.
    """

    random = True
    libraries = ()

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: int | str | Sequence[int] = 0,
        inplace: bool = False,
        max_attempts: int = 10,
    ) -> None:
        self.prob = arguments.probability(prob)
        self.scale = arguments.area_range(scale)
        self.ratio = arguments.ratio_range(ratio)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"value must be an int, 3 ints or 'random', got {value!r:.80}.")
        levels = (
            arguments.items("value", value, 3, wrong_length=ValueError)
            if arguments.is_sequence(value)
            else [value]
        )
        self._levels = (
            None if isinstance(value, str) else [checks.integer("value", n, 0, 255) for n in levels]
        )
        checks.boolean("inplace", inplace)
        self.max_attempts = checks.integer("max_attempts", max_attempts, 1, LARGEST)

    def accept(self, value: Any) -> Any:
        if is_pil(value):
            raise DataError("It needs a (C, H, W) array, got a PIL image. Put ToTensor before it.")
        return super().accept(value)

    def transform(self, image: Array) -> Array:
        rng = self.rng
        if rng.random() >= self.prob:
            return image
        height, width = image.shape[-2:]
        for _ in range(self.max_attempts):
            area, ratio = rng.uniform(*self.scale) * height * width, rng.uniform(*self.ratio)
            columns = round(math.sqrt(area * ratio))
            rows = round(columns / ratio)
            if rows < height and columns < width:
                top, left = up_to(rng, height - rows), up_to(rng, width - columns)
                result = image.copy()
                self._fill(result[..., top : top + rows, left : left + columns])
                return result
        return image

    def _fill(self, patch: Array) -> None:
        if self._levels is None:
            patch[...] = cast_like(self.rng.standard_normal(patch.shape), patch)
        elif len(self._levels) == 1 or patch.shape[-3:-2] == (3,):
            patch[...] = np.reshape(self._levels, (-1, 1, 1))
        else:
            raise DataError("A value of 3 levels needs an array of the shape (3, H, W).")
