"""Changing the size of an image, with OpenCV's filters or with Pillow's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from loader._core.dtypes import Array
from loader._formats.images.image_limits import check_pixels
from loader._formats.images.image_pillow import pillow
from loader._native import import_compiled
from loader.vision.arguments import Size
from loader.vision.crops import Box, cut
from loader.vision.enums import OPENCV_FILTERS, PILLOW_FILTERS, Inter
from loader.vision.images import (
    FLOAT32,
    UINT8,
    Image,
    cast_like,
    compiled,
    cv2,
    extent,
    is_pil,
    per_frame,
    with_opencv,
)

if TYPE_CHECKING:
    from loader._native import resampling as compiled_filters
else:
    compiled_filters = compiled and import_compiled("loader._native.resampling")

Edges = tuple[float, float, float, float]
"""The (left, top, right, bottom) of a rectangle that may cut through pixels."""

# No filter reads further than this from the pixel that it maps to, unless antialiasing widens it.
_FILTER_REACH = 3


def is_pillows(interpolation: Inter, antialias: bool) -> bool:
    """Whether an array is resized with one of Pillow's filters."""
    return interpolation in PILLOW_FILTERS and (antialias or interpolation not in OPENCV_FILTERS)


def resize(
    image: Image,
    size: Size,
    interpolation: Inter,
    antialias: bool = False,
    part: Box | None = None,
    source: Edges | None = None,
) -> Image:
    """Resize the image, and return `part` of the result, or all of it.

    With a filter of Pillow's that blends, `source` may name the rectangle of an array that is resized.
    """
    check_pixels(*size)
    if is_pil(image):
        resized = image.resize(size[::-1], PILLOW_FILTERS[interpolation])
    elif not is_pillows(interpolation, antialias):
        resized = _with_opencv_filter(image, size, interpolation)
    elif interpolation is Inter.NEAREST:
        resized = _nearest(image, size)
    else:
        height, width = extent(image)
        kind, edges, box = (
            PILLOW_FILTERS[interpolation],
            source or (0, 0, width, height),
            part or Box(0, 0, *size),
        )
        return per_frame(lambda frame: _antialiased(frame, kind, size, edges, box), image)
    return cut(resized, part) if part else resized


def sampled_rows(
    rows: range, height: int, new_height: int, interpolation: Inter, antialias: bool = False
) -> Array | None:
    """Return the rows of an RGB image from which `resize` makes these, if it passes over others."""
    if interpolation is Inter.LINEAR and not antialias and compiled and height > 2 * new_height:
        return compiled.rows_read(height, new_height, rows.start, rows.stop)
    return None


def span_read(span: range, length: int, new_length: int, widens: bool) -> range:
    """Return the rows or columns that those of `span` are computed from. Pillow's filters widen."""
    scale = length / new_length
    reach = _FILTER_REACH * (max(scale, 1) if widens else 1)
    return range(
        max(math.floor(span.start * scale - reach), 0), min(math.ceil(span.stop * scale + reach), length)
    )


def _with_opencv_filter(image: Array, size: Size, interpolation: Inter) -> Array:
    if interpolation is Inter.LINEAR and compiled and compiled.takes(image):
        return compiled.resize_linear(image, *size)
    flag = OPENCV_FILTERS[interpolation]
    return with_opencv(lambda frame: cv2.resize(frame, size[::-1], interpolation=flag), image)


def _nearest(image: Array, size: Size) -> Array:
    """Take the pixel under each centre. It suits any type, and so any label."""
    for axis, (length, new_length) in enumerate(
        zip(extent(image), size, strict=True), max(image.ndim - 3, 0)
    ):
        # Adding the steps up, as Pillow does, decides a centre that lies on an edge in its way.
        steps = np.full(new_length, length / new_length)
        steps[0] /= 2
        image = image.take(steps.cumsum().astype(np.intp), axis, mode="clip")
    return image


def _antialiased(image: Array, kind: int, size: Size, source: Edges, part: Box) -> Array:
    if compiled_filters and image.dtype == UINT8 and image.shape[2:] == (3,):
        return _compiled_antialiased(image, kind, size, source, part)
    samples = image if image.dtype == UINT8 else image.astype(FLOAT32, copy=False)

    def with_pillow(pixels: Array) -> Array:
        return np.array(pillow.fromarray(pixels).resize(size[::-1], kind, source))

    if samples.ndim == 2 or (samples.dtype == UINT8 and samples.shape[2] == 3):
        resized = with_pillow(samples)
    else:
        # Pillow would take a second or a fourth channel for alpha, and weigh the others by it.
        resized = np.dstack([with_pillow(plane) for plane in np.moveaxis(samples, 2, 0)])
    result: Array = cut(resized if resized.dtype == image.dtype else cast_like(resized, image), part)
    return result


def _compiled_antialiased(image: Array, kind: int, size: Size, source: Edges, part: Box) -> Array:
    lost_rows, lost_columns = image.shape[0] - size[0], image.shape[1] - size[1]
    if lost_rows <= max(2 * lost_columns, 0):
        rows = image if compiled.takes(image) else image.copy()
        return compiled_filters.resize(rows, kind, size, source, part.rows, part.columns)
    # Here Pillow 13 resizes down before across. The order shows where the first pass is clipped.
    left, top, right, bottom = source
    turned = compiled_filters.resize(
        cv2.transpose(image), kind, size[::-1], (top, left, bottom, right), part.columns, part.rows
    )
    result: Array = cv2.transpose(turned)
    return result
