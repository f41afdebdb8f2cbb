"""The layout of images: (H, W), or (..., H, W, C) with any leading dimensions, or a PIL image."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError, ShapeError
from loader._core.extras import LazyModule
from loader._formats.images.image_pillow import pillow
from loader._native import import_compiled
from loader.vision.arguments import Colour, Size

if TYPE_CHECKING:
    from loader._native import pixels

    compiled = pixels
else:
    # None where OpenCV has to do the work, with the same results.
    compiled = import_compiled("loader._native.pixels")
    if compiled is not None and not compiled.SUPPORTED:
        compiled = None

Image = Any
"""An array or a PIL image. Pillow is optional, so its type cannot be named."""

UINT8 = np.dtype(np.uint8)
FLOAT32 = np.dtype(np.float32)

cv2 = LazyModule("cv2", "vision")


def is_pil(value: object) -> bool:
    """Whether `value` is a PIL image, without importing Pillow."""
    module = sys.modules.get("PIL.Image")
    return type(value) is not np.ndarray and isinstance(value, getattr(module, "Image", ()))


def extent(image: Image) -> Size:
    """Return the height and the width."""
    if is_pil(image):
        return image.height, image.width
    if image.ndim < 2:
        advice = " If it is an encoded file, Decode it first." if image.dtype == UINT8 else ""
        raise DataError(f"An image needs the shape (H, W) or (..., H, W, C), got {image.shape}.{advice}")
    height, width = image.shape if image.ndim == 2 else image.shape[-3:-1]
    if not image.size:
        raise ShapeError(f"The image is empty: its shape is {image.shape}.")
    return height, width


def channels(image: Array) -> int:
    """Return the number of channels."""
    return 1 if image.ndim == 2 else int(image.shape[-1])


def region(image: Array, rows: slice | Array, columns: slice | Array) -> Array:
    """Index the rows and the columns."""
    return image[rows, columns] if image.ndim == 2 else image[..., rows, columns, :]


def per_frame(function: Callable[[Array], Array], image: Array) -> Array:
    """Apply a function of one image to every image of a batch or video."""
    if image.ndim > 3:
        return np.stack([per_frame(function, frame) for frame in image])
    result = function(image)
    # OpenCV drops a lone channel.
    return result[..., None] if result.ndim < image.ndim else result


def with_opencv(function: Callable[[Array], Array], image: Array) -> Array:
    """Like `per_frame`, for a function that OpenCV has only for some types."""
    if image.dtype in (UINT8, FLOAT32, np.uint16):
        return per_frame(function, image)
    exact = np.float32 if image.dtype.itemsize <= 2 else np.float64
    return cast_like(per_frame(function, image.astype(exact)), image)


def with_pillow(function: Callable[[Image], Image], image: Image) -> Image:
    """Apply a function of PIL images. An array stays one."""
    if is_pil(image):
        return function(image)
    return per_frame(lambda frame: np.array(function(to_pil(frame))), require_type(image, UINT8))


def to_pil(image: Array) -> Image:
    """Convert one image."""
    if image.ndim > 3 or channels(image) > 4:
        raise DataError(f"A PIL image needs the shape (H, W) or (H, W, 1 to 4), got {image.shape}.")
    if channels(image) == 1:
        return pillow.fromarray(image.reshape(image.shape[:2]))
    return pillow.fromarray(require_type(image, UINT8))


def cast_like(values: Array, image: Array) -> Array:
    """Give floats the type of `image`, rounded and kept in range if that holds integers."""
    if image.dtype.kind == "b":
        return values > 0.5
    if image.dtype.kind != "f":
        limits = np.iinfo(image.dtype)
        values = np.clip(np.rint(values), limits.min, limits.max)
    return values.astype(image.dtype, copy=False)


def require_type(image: Array, *dtypes: np.dtype[Any]) -> Array:
    """Return `image` if it has one of `dtypes`."""
    if image.dtype not in dtypes:
        raise DataError(f"The image must be of type {' or '.join(map(str, dtypes))}, got {image.dtype}.")
    return image


def require_channels(image: Array, *counts: int) -> Array:
    """Return `image` if it has one of these numbers of channels."""
    if channels(image) not in counts:
        raise DataError(
            f"The image must have {' or '.join(map(str, counts))} channels, in its last dimension, "
            f"but its shape is {image.shape}."
        )
    return image


def via_array(function: Callable[[Array], Array], image: Image) -> Image:
    """Apply a function of arrays. A PIL image stays one, and keeps its mode."""
    if not is_pil(image):
        return function(image)
    array = function(np.asarray(image))
    if image.mode == "1":
        return pillow.fromarray(array)
    result = pillow.frombytes(image.mode, extent(array)[::-1], array.tobytes())
    if image.mode == "P":
        result.putpalette(image.getpalette())
    return result


def fill_for(count: int, fill: Colour) -> tuple[int, ...]:
    """Return one fill value for each of `count` channels."""
    if count == 3:
        return fill
    if count > 1 and len(set(fill)) > 1:
        raise DataError(f"The fill value {fill} needs an image of 3 channels, got {count}.")
    return fill[:1] * count


def whole_row(values: Sequence[int], image: Array) -> Array:
    """Repeat a value for each channel along a row. NumPy broadcasts that far faster than one pixel."""
    pixel = np.array(values).astype(image.dtype)
    return pixel if image.ndim == 2 else np.tile(pixel, (image.shape[-2], 1))


def spec_extent(spec: ColumnSpec) -> tuple[int | None, int | None]:
    """Return what is known of the height and the width."""
    if spec.shape is None or len(spec.shape) < 2:
        return None, None
    height, width = spec.shape if len(spec.shape) == 2 else spec.shape[-3:-1]
    return height, width


def with_extent(spec: ColumnSpec, height: int | None, width: int | None) -> ColumnSpec:
    """Return `spec` with another height and width."""
    shape = spec.shape
    if shape is None or len(shape) < 2:
        return ColumnSpec(None, spec.dtype)
    return ColumnSpec(
        (height, width) if len(shape) == 2 else (*shape[:-3], height, width, shape[-1]), spec.dtype
    )


def with_channels(spec: ColumnSpec, count: int, dtype: np.dtype[Any] | None) -> ColumnSpec:
    """Describe one image of the same size with other channels. A lone channel gets no dimension."""
    return ColumnSpec(spec_extent(spec) if count == 1 else (*spec_extent(spec), count), dtype)
