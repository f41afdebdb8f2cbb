"""Operations that blank out rectangles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columns import Deferred
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader.vision import arguments
from loader.vision.arguments import LARGEST
from loader.vision.base import ImageOperation
from loader.vision.crops import Box, up_to
from loader.vision.images import is_pil

_MOST_COLOURS = 4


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
    """With probability `prob`, overwrite a random rectangle of an array. It is drawn as torchvision's is.

    Args:
        scale: The range of its area, as a share of the image's.
        ratio: The range of its width divided by its height.
        value: A level, one for each of 3 channels, or "random" for noise: standard normal among floats,
            and any level from 0 to 255 among integers.
        inplace: Has no effect: the input may belong to the source, so it is never changed.
        max_attempts: After this many rectangles that do not fit, the image is left as it is.
        is_hwc: Whether the channels come last, or before the height. By default the shape tells.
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
        *,
        is_hwc: bool | None = None,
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
        self.is_hwc = None if is_hwc is None else checks.boolean("is_hwc", is_hwc)

    def accept(self, value: Any) -> Any:
        if is_pil(value):
            raise DataError("It needs an array, got a PIL image. Put ToNumpy or ToTensor before it.")
        return super().accept(value)

    def transform(self, image: Array) -> Array | Deferred:
        shape = image.shape if image.ndim > 2 else (1, *image.shape)
        is_hwc = image.ndim > 2 and self._has_channels_last(shape)
        count, height, width = (shape[-1], *shape[-3:-1]) if is_hwc else shape[-3:]
        if self._levels and len(self._levels) not in (1, count):
            raise DataError(f"A value of 3 levels needs an image of 3 channels, got the shape {image.shape}.")
        box = self._choose(height, width)
        if box is None:
            return image
        place = (..., slice(box.top, box.top + box.height), slice(box.left, box.left + box.width))
        patch = (box.height, box.width, count) if is_hwc else (count, box.height, box.width)
        if self._levels is None:
            values = self._noise((*shape[:-3], *patch), image.dtype)
        else:
            levels = np.resize(self._levels, count).astype(image.dtype)
            values = np.tile(levels, (box.width, 1)) if is_hwc else levels[:, None, None]

        def write(out: Array) -> None:
            out[...] = image
            out[(*place, slice(None)) if is_hwc else place] = values

        return Deferred(image.shape, image.dtype, write)

    def _has_channels_last(self, shape: tuple[int, ...]) -> bool:
        if self.is_hwc is not None:
            return self.is_hwc
        first, middle, last = shape[-3:]
        if first <= _MOST_COLOURS or first <= min(middle, last):
            return False
        if last > _MOST_COLOURS:
            raise DataError(f"The shape {shape} does not show where the channels are. Pass is_hwc.")
        return True

    def _choose(self, height: int, width: int) -> Box | None:
        rng = self.rng
        (smallest, largest), (narrowest, widest) = self.scale, self.ratio
        for _ in range(self.max_attempts if rng.random() < self.prob else 0):
            area = (smallest + (largest - smallest) * rng.random()) * height * width
            ratio = narrowest * (widest / narrowest) ** rng.random()
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if rows < height and columns < width:
                return Box(up_to(rng, height - rows), up_to(rng, width - columns), rows, columns)
        return None

    def _noise(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if dtype.kind == "f":
            return self.rng.standard_normal(shape, np.float32)
        return self.rng.integers(2 if dtype.kind == "b" else 256, size=shape, dtype=np.uint8)
