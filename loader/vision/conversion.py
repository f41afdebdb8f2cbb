"""Conversions between arrays and PIL images, types and colour spaces."""

from __future__ import annotations

import numpy as np

from loader._core import checks
from loader._core.columns import to_column
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.foreign import enum_member
from loader._core.operation import materialize
from loader.transforms.values import TypeCast
from loader.vision import arguments
from loader.vision.base import ImageOperation
from loader.vision.enums import ConvertMode
from loader.vision.images import (
    FLOAT32,
    UINT8,
    Image,
    cv2,
    is_pil,
    require_channels,
    require_type,
    to_pil,
    with_channels,
    with_pillow,
)

_CHANNELS = {"GRAY": 1, "BGR": 3, "RGB": 3, "BGRA": 4, "RGBA": 4}


class ToPIL(ImageOperation):
    """Turn an array into a PIL image: (H, W), or (H, W, C) with up to 4 channels of uint8."""

    keeps_pil = True
    libraries = ("PIL.Image",)

    def transform(self, image: Image) -> Image:
        return image if is_pil(image) else to_pil(image)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        shape = spec.shape
        if shape is not None and len(shape) == 3 and shape[2] in (1, None):
            shape = shape[:2] if shape[2] else None
        # Pillow stores the other types as one of its own.
        return ColumnSpec(
            shape, spec.dtype if spec.dtype is not None and spec.dtype in (UINT8, FLOAT32) else None
        )


class ToNumpy(ImageOperation):
    """Turn a PIL image into an array. Anything else becomes an array as it would in a column."""

    libraries = ()

    def check_call(self, value: object) -> None:
        pass

    def accept(self, value: object) -> Array:
        return np.array(value) if is_pil(value) else materialize(to_column(value))

    def transform(self, image: Array) -> Array:
        return image


class ToType(TypeCast):
    """Cast to `data_type`: another name for `transforms.TypeCast`."""


class ConvertColor(ImageOperation):
    """Convert one uint8, uint16 or float32 image between RGB, BGR, their alpha forms and grey (H, W)."""

    def __init__(self, convert_mode: ConvertMode) -> None:
        self.convert_mode = enum_member("convert_mode", convert_mode, ConvertMode)
        spaces = self.convert_mode.name.removeprefix("COLOR_").split("2")
        self._channels_in, self._channels_out = (_CHANNELS[space] for space in spaces)

    def transform(self, image: Array) -> Image:
        if image.ndim > 3:
            raise DataError(f"It takes one image, (H, W) or (H, W, C), got the shape {image.shape}.")
        require_type(image, UINT8, np.dtype(np.uint16), FLOAT32)
        # OpenCV ignores a fourth channel that the mode does not name.
        require_channels(image, *((1,) if self._channels_in == 1 else (3, 4)))
        return cv2.cvtColor(image, self.convert_mode)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return with_channels(spec, self._channels_out, spec.dtype)


class Grayscale(ImageOperation):
    """Convert one image to grey.

    Args:
        num_output_channels: 1 for the shape (H, W), or 3 for three equal channels.
    """

    keeps_pil = True
    libraries = ("PIL.Image",)

    def __init__(self, num_output_channels: int = 1) -> None:
        self.num_output_channels = checks.integer("num_output_channels", num_output_channels)
        if num_output_channels not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, got {num_output_channels}.")

    def transform(self, image: Image) -> Image:
        grey = (image if is_pil(image) else to_pil(require_type(image, UINT8))).convert("L")
        result = grey if self.num_output_channels == 1 else grey.convert("RGB")
        return result if is_pil(image) else np.array(result)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return with_channels(spec, self.num_output_channels, UINT8)


class RandomGrayscale(ImageOperation):
    """Make the image grey with probability `prob`. It keeps its number of channels."""

    random = True
    keeps_pil = True
    libraries = ("PIL.Image",)

    def __init__(self, prob: float = 0.1) -> None:
        self.prob = arguments.probability(prob)

    def transform(self, image: Image) -> Image:
        if self.rng.random() >= self.prob:
            return image
        return with_pillow(lambda frame: frame.convert("LA").convert(frame.mode), image)
