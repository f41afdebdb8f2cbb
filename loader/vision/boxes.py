"""Operations on an image and its bounding boxes together."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from loader._core import checks
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Operation, Specs, Transform, materialize
from loader.vision.arguments import Colour
from loader.vision.base import VisionOperation
from loader.vision.crops import Box, RandomCrop
from loader.vision.enums import OPENCV_FILTERS, Border, Inter
from loader.vision.flips import RandomHorizontalFlip, RandomVerticalFlip
from loader.vision.geometry import GeometricOperation, Sampling, infer_boxes
from loader.vision.images import cast_like, extent, region
from loader.vision.kinds import checked_boxes
from loader.vision.resampling import resize
from loader.vision.resizing import RandomResizedCrop, Resize

_RANDOM_FILTERS = tuple(OPENCV_FILTERS)


class _BoxOperation(VisionOperation):
    """An operation on two columns: an image, and rows of `x, y, width, height` with any further values."""

    random = True

    def check_call(self, value: object) -> None:
        if not isinstance(value, list | tuple):
            super().check_call(value)

    def accept(self, value: Any) -> Array:
        return self.accept_numbers(value)

    def apply(self, *columns: Array) -> tuple[Array, Array]:
        if len(columns) != 2:
            raise DataError(
                f"It takes two columns, the image and its boxes, got {len(columns)}. Check input_columns."
            )
        image, boxes = columns
        return self.transform(image, checked_boxes(boxes, *extent(image)))

    def infer(self, *specs: ColumnSpec) -> Specs:
        if len(specs) != 2:
            return (ColumnSpec(),) * 2
        return self.infer_image(specs[0]), infer_boxes(specs[1])

    @abstractmethod
    def transform(self, image: Array, boxes: Array) -> tuple[Array, Array]:
        """Compute the results. `boxes` is a float32 copy, which may be changed."""


class _Wrapping(_BoxOperation):
    """A box operation whose pixels and draws are those of an operation on images alone."""

    _plain: GeometricOperation[Any]

    def on_stream(self, stream: int) -> Self:
        bound = super().on_stream(stream)
        bound._plain = self._plain.on_stream(stream)
        return bound

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return self._plain.infer_image(spec)

    def transform(self, image: Array, boxes: Array) -> tuple[Array, Array]:
        plain, size = self._plain, extent(image)
        choice = plain.choose(*size)
        boxes = _touching(boxes, choice) if isinstance(choice, Box) else boxes
        return plain.transform(image, choice, self._sampling()), plain.move_boxes(boxes, choice, size)

    def _sampling(self) -> Sampling:
        return self._plain.sampling


class RandomHorizontalFlipWithBBox(_Wrapping):
    """Swap left and right of an image and its boxes, with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        self._plain = RandomHorizontalFlip(prob)


class RandomVerticalFlipWithBBox(_Wrapping):
    """Swap top and bottom of an image and its boxes, with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        self._plain = RandomVerticalFlip(prob)


class ResizeWithBBox(_Wrapping):
    """Resize an image and its boxes.

    Args:
        size: The shorter side, with the proportions kept, or (height, width).
        interpolation: The filter.
    """

    random = False

    def __init__(self, size: int | Sequence[int], interpolation: Inter = Inter.LINEAR) -> None:
        self._plain = Resize(size, interpolation)


class RandomResizeWithBBox(_Wrapping):
    """Resize an image and its boxes with a random filter: nearest, linear, cubic or area.

    Args:
        size: The shorter side, with the proportions kept, or (height, width).
    """

    def __init__(self, size: int | Sequence[int]) -> None:
        self._plain = Resize(size)

    def _sampling(self) -> Sampling:
        return Sampling(_RANDOM_FILTERS[self.rng.integers(len(_RANDOM_FILTERS))])


class RandomCropWithBBox(_Wrapping):
    """Cut a rectangle from a random place. Boxes are clipped to it, and those outside are dropped.

    Args:
        size: The side of a square, or (height, width).
        padding: Added first: one width, (left and right, top and bottom) or (left, top, right, bottom).
        pad_if_needed: Pad an image that is still too small, on both sides, instead of failing.
        fill_value: A grey level or (R, G, B), for `Border.CONSTANT`.
        padding_mode: What the padding holds.
    """

    libraries = ()

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill_value: int | Colour = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        self._plain = RandomCrop(size, padding, pad_if_needed, fill_value, padding_mode)


class RandomResizedCropWithBBox(_Wrapping):
    """Cut a rectangle of random area and proportions, and resize it. Boxes outside it are dropped.

    Args:
        size: The side of a square, or (height, width).
        scale: The range of the rectangle's area, as a share of the image's.
        ratio: The range of its width divided by its height.
        interpolation: The filter.
        max_attempts: After this many rectangles that do not fit, the middle of the image is taken.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        self._plain = RandomResizedCrop(size, scale, ratio, interpolation, max_attempts)


class BoundingBoxAugment(_BoxOperation):
    """Apply an operation to the pixels inside some of the boxes. The boxes stay as they are.

    Args:
        transform: An operation or a function of an image. A result of another size is resized to fit.
        ratio: The probability for each box.
    """

    def __init__(self, transform: Transform, ratio: float = 0.3) -> None:
        self._augment = checks.function("transform", transform)
        self.ratio = checks.number("ratio", ratio, 0, 1)

    @property
    def members(self) -> Sequence[Transform]:
        return (self._augment,)

    def on_stream(self, stream: int) -> Self:
        bound = super().on_stream(stream)
        if isinstance(self._augment, Operation):
            bound._augment = self._augment.on_stream(stream)
        return bound

    def transform(self, image: Array, boxes: Array) -> tuple[Array, Array]:
        chosen = boxes[self.rng.random(len(boxes)) < self.ratio, :4]
        image = image.copy() if len(chosen) else image
        for left, top, width, height in chosen.astype(int).tolist():
            pixels = region(image, slice(top, top + height), slice(left, left + width))
            if pixels.size:
                pixels[...] = self._augmented(pixels)
        return image, boxes

    def _augmented(self, pixels: Array) -> Array:
        result = materialize(self._augment(pixels.copy()))
        result = self.accept_numbers(result[0] if isinstance(result, tuple) else result)
        if extent(result) != extent(pixels):
            result = resize(result, extent(pixels), Inter.LINEAR)
        if result.shape != pixels.shape:
            raise DataError(f"transform must keep the channels, but made {result.shape} of {pixels.shape}.")
        return result if result.dtype == pixels.dtype else cast_like(result, pixels)


def _touching(boxes: Array, crop: Box) -> Array:
    """As in MindSpore, a box that only touches the crop is kept, with no area."""
    starts = boxes[:, :2] - (crop.left, crop.top)
    kept: Array = boxes[((starts <= (crop.width, crop.height)) & (starts + boxes[:, 2:4] >= 0)).all(1)]
    return kept
