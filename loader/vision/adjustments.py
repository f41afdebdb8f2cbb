"""Changes of colour as plain functions, which the colour operations and the policies share.

Arrays and PIL images each get MindSpore's arithmetic for them, which differs slightly.
"""

from __future__ import annotations

import math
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
    compiled,
    cv2,
    is_pil,
    per_frame,
    require_channels,
    require_type,
    whole_row,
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
    if image.dtype == UINT8:
        return per_frame(lambda frame: cv2.convertScaleAbs(frame, alpha=factor), image)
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
    steps = int(turn * 255) % 256
    if is_pil(image):
        if len(image.getbands()) < 3:
            return image
        hues, *others = image.convert("HSV").split()
        return pillow.merge("HSV", [pillow.fromarray(np.asarray(hues) + np.uint8(steps)), *others]).convert(
            image.mode
        )

    def adjust(frame: Array) -> Any:
        hsv = cv2.cvtColor(frame, cv2.COLOR_RGB2HSV_FULL)
        # OpenCV counts hue in 256 steps for bytes and in degrees for floats.
        if hsv.dtype == UINT8:
            hsv += whole_row((steps, 0, 0), hsv)
        else:
            hsv[..., 0] = (hsv[..., 0] + turn * 360) % 360
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)

    return image if channels(image) == 1 else _on_colours(adjust, require_type(image, UINT8, FLOAT32))


def _on_colours(function: Callable[[Array], Array], image: Array) -> Array:
    require_type(image, UINT8, np.dtype(np.uint16), FLOAT32)
    return per_frame(function, require_channels(image, 1, 3))


def sharpness(image: Image, factor: float) -> Image:
    """Blend with the smoothed image. The outermost pixels stay as they are."""
    if is_pil(image):
        return _enhance.Sharpness(image).enhance(factor)

    return with_opencv(lambda frame: cv2.addWeighted(frame, factor, _smoothed(frame), 1 - factor, 0), image)


def _smoothed(image: Array) -> Array:
    if compiled and compiled.takes(image):
        return compiled.smooth(image)
    smooth: Array = cv2.filter2D(image, -1, _SMOOTHING).reshape(image.shape)
    smooth[[0, -1]], smooth[:, [0, -1]] = image[[0, -1]], image[:, [0, -1]]
    return smooth


def posterize(image: Array, bits: int) -> Array:
    """Keep the highest `bits` bits."""
    return require_type(image, UINT8) & np.uint8(256 - (256 >> bits))


def solarize(image: Array, low: float, high: float = 255) -> Array:
    """Invert the values from `low` to `high`."""
    if image.dtype != UINT8:
        return np.where((image >= low) & (image <= high), invert(image), image)
    chosen = image >= math.ceil(low)
    if high < 255:
        chosen &= image <= math.floor(high)
    # To invert a byte is to flip its bits, and -1 has all of them set.
    return image ^ -chosen.view(UINT8)


def invert(image: Image) -> Image:
    """Compute 255 - image."""
    if is_pil(image):
        return _pillow_ops.invert(image)
    return ~image if image.dtype == bool else (np.uint8(255) - image).astype(image.dtype, copy=False)


def equalize(image: Image) -> Image:
    """Flatten each channel's histogram."""
    if is_pil(image):
        return _pillow_ops.equalize(image)
    return per_frame(
        lambda frame: cv2.merge(list(map(cv2.equalizeHist, cv2.split(frame)))), _colour_bytes(image)
    )


def auto_contrast(image: Image, cutoff: float = 0, ignore: Sequence[int] = ()) -> Image:
    """Stretch each channel over the whole range."""
    if is_pil(image):
        return _pillow_ops.autocontrast(image, cutoff, list(ignore))

    def stretch(frame: Array) -> Any:
        low, high = _ranges(frame.reshape(*frame.shape[:2], -1), cutoff, ignore)
        levels = _LEVELS[:, None]
        tables = np.where(low < high, (levels - low) * 255 // np.maximum(high - low, 1), levels)
        return cv2.LUT(frame, tables.clip(0, 255).astype(UINT8)[None])

    return per_frame(stretch, _colour_bytes(image))


def _ranges(image: Array, cutoff: float, ignore: Sequence[int]) -> tuple[Array, Array]:
    """Return the lowest and the highest level of each channel, without the extremes that may be clipped."""
    if not cutoff and not ignore:
        # NumPy is fast along rows, and slow across channels.
        return image.min(0).min(0).astype(int), image.max(0).max(0).astype(int)
    histograms = [cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel() for plane in cv2.split(image)]
    counts = np.array(histograms, np.int64)
    counts[:, list(ignore)] = 0
    cut = (counts.sum(1, keepdims=True) * cutoff / 100).astype(int)
    return (counts.cumsum(1) <= cut).sum(1), 255 - (counts[:, ::-1].cumsum(1) <= cut).sum(1)


def _colour_bytes(image: Array) -> Array:
    return require_channels(require_type(image, UINT8), 1, 3)
