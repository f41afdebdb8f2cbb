"""Changes of colour as plain functions, which the colour operations and the policies share.

Arrays and PIL images each get MindSpore's arithmetic for them, which differs slightly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loader._core.dtypes import Array
from loader._core.extras import LazyModule
from loader._formats.images.image_pillow import pillow
from loader.vision.images import (
    FLOAT32,
    UINT8,
    Image,
    channels,
    cv2,
    is_pil,
    per_frame,
    require_channels,
    require_type,
    with_opencv,
)

_enhance = LazyModule("PIL.ImageEnhance", "vision")
_pillow_ops = LazyModule("PIL.ImageOps", "vision")

_LEVELS = np.arange(256)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def brightness(image: Image, factor: float) -> Image:
    """Blend with black: 0 gives black, 1 the image."""
    if is_pil(image):
        return _enhance.Brightness(image).enhance(factor)
    return with_opencv(lambda frame: cv2.addWeighted(frame, factor, frame, 0, 0), image)


def contrast(image: Image, factor: float) -> Image:
    """Blend with the mean grey."""
    if is_pil(image):
        return _enhance.Contrast(image).enhance(factor)

    def adjust(frame: Array) -> Any:
        grey = frame if channels(frame) == 1 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        return cv2.addWeighted(frame, factor, frame, 0, cv2.mean(grey)[0] * (1 - factor))

    return _on_colours(adjust, image)


def saturation(image: Image, factor: float) -> Image:
    """Blend with the image in grey."""
    if is_pil(image):
        return _enhance.Color(image).enhance(factor)

    def adjust(frame: Array) -> Any:
        grey = cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return cv2.addWeighted(frame, factor, grey, 1 - factor, 0)

    return image if channels(image) == 1 else _on_colours(adjust, image)


def hue(image: Image, turn: float) -> Image:
    """Turn the colour wheel by a share of a full turn."""
    steps = np.uint8(int(turn * 255) % 256)
    if is_pil(image):
        if len(image.getbands()) < 3:
            return image
        hues, *others = image.convert("HSV").split()
        return pillow.merge("HSV", [pillow.fromarray(np.asarray(hues) + steps), *others]).convert(image.mode)

    def adjust(frame: Array) -> Any:
        hsv = cv2.cvtColor(frame, cv2.COLOR_RGB2HSV_FULL)
        # OpenCV counts hue in 256 steps for bytes and in degrees for floats.
        hsv[..., 0] = hsv[..., 0] + steps if hsv.dtype == UINT8 else (hsv[..., 0] + turn * 360) % 360
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)

    return image if channels(image) == 1 else _on_colours(adjust, require_type(image, UINT8, FLOAT32))


def _on_colours(function: Callable[[Array], Array], image: Array) -> Array:
    require_type(image, UINT8, np.dtype(np.uint16), FLOAT32)
    return per_frame(function, require_channels(image, 1, 3))


def sharpness(image: Image, factor: float) -> Image:
    """Blend with the smoothed image. The outermost pixels stay as they are."""
    if is_pil(image):
        return _enhance.Sharpness(image).enhance(factor)

    def adjust(frame: Array) -> Any:
        smooth = cv2.filter2D(frame, -1, _SMOOTHING).reshape(frame.shape)
        smooth[[0, -1]], smooth[:, [0, -1]] = frame[[0, -1]], frame[:, [0, -1]]
        return cv2.addWeighted(frame, factor, smooth, 1 - factor, 0)

    return with_opencv(adjust, image)


def posterize(image: Array, bits: int) -> Array:
    """Keep the highest `bits` bits."""
    return require_type(image, UINT8) & np.uint8(256 - (256 >> bits))


def solarize(image: Array, low: float, high: float = 255) -> Array:
    """Invert the values from `low` to `high`."""
    if image.dtype != UINT8:
        return np.where((image >= low) & (image <= high), invert(image), image)
    table = solarize(_LEVELS, low, high).astype(UINT8)
    return per_frame(lambda frame: cv2.LUT(frame, table), image)


def invert(image: Image) -> Image:
    """Compute 255 - image."""
    if is_pil(image):
        return _pillow_ops.invert(image)
    return ~image if image.dtype == bool else (np.uint8(255) - image).astype(image.dtype, copy=False)


def equalize(image: Image) -> Image:
    """Flatten each channel's histogram."""
    return _pillow_ops.equalize(image) if is_pil(image) else _per_channel(cv2.equalizeHist, image)


def auto_contrast(image: Image, cutoff: float = 0, ignore: Sequence[int] = ()) -> Image:
    """Stretch each channel over the whole range."""
    if is_pil(image):
        return _pillow_ops.autocontrast(image, cutoff, list(ignore))

    def stretch(plane: Array) -> Any:
        counts = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel().astype(np.int64)
        counts[list(ignore)] = 0
        cut = int(counts.sum() * cutoff / 100)
        low = int(np.searchsorted(counts.cumsum(), cut, "right"))
        high = 255 - int(np.searchsorted(counts[::-1].cumsum(), cut, "right"))
        if low >= high:
            return plane
        return cv2.LUT(plane, np.clip((_LEVELS - low) * 255 // (high - low), 0, 255).astype(UINT8))

    return _per_channel(stretch, image)


def _per_channel(function: Callable[[Array], Array], image: Array) -> Array:
    require_channels(require_type(image, UINT8), 1, 3)
    return per_frame(lambda frame: cv2.merge([function(plane) for plane in cv2.split(frame)]), image)
