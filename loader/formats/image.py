"""Decodes images to RGB: JPEG with libjpeg-turbo, all else with Pillow."""

from __future__ import annotations

import io
from typing import Any, cast

import numpy as np

from loader.dtypes import Array
from loader.errors import DataError
from loader.extras import LazyModule

MAX_PIXELS = 175_000_000
"""Larger images are refused from their header. Pillow's own limit is just above this one."""

Encoded = bytes | bytearray | memoryview | Array

# Pillow knows many more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
# libjpeg only warns when pixels are lost, and Pillow ignores its warnings.
_LOST_PIXELS = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")

pillow = LazyModule("PIL.Image", "vision")
simplejpeg = LazyModule("simplejpeg", "vision")


def decode_image(encoded: Encoded) -> Array:
    """Return an image as a new (height, width, 3) uint8 RGB array. EXIF orientation is not applied.

    Raises DataError if it is damaged, cut off, of an unknown format or larger than `MAX_PIXELS`.
    """
    data = as_bytes(encoded)
    if is_jpeg(data):
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
            check_pixels(height, width)
            if colours not in ("CMYK", "YCCK"):
                return cast(Array, simplejpeg.decode_jpeg(data))
        except (ValueError, KeyError) as error:
            if any(sign in str(error).lower() for sign in _LOST_PIXELS):
                raise DataError(f"The image is damaged or cut off: {error}.") from error
    return _decode_with_pillow(data)


def as_bytes(encoded: Encoded) -> memoryview:
    """View the contents of a file as plain bytes."""
    if isinstance(encoded, np.ndarray):
        encoded = np.ascontiguousarray(encoded).reshape(-1).view(np.uint8)
    return memoryview(cast(bytes, encoded))


def is_jpeg(data: memoryview) -> bool:
    """Whether the data starts as a JPEG does."""
    return bytes(data[:2]) == b"\xff\xd8"


def check_pixels(height: int, width: int) -> None:
    """Refuse an image that is past the pixel limit."""
    if height * width > MAX_PIXELS:
        raise DataError(f"The image is {width}x{height}, which is past the limit of {MAX_PIXELS:,} pixels.")


def _decode_with_pillow(data: memoryview) -> Array:
    try:
        image = pillow.open(io.BytesIO(data), formats=_FORMATS)
        check_pixels(image.height, image.width)
        return _to_rgb(image)
    except (DataError, ImportError, MemoryError):
        raise
    except pillow.DecompressionBombError as error:
        raise DataError(f"The image is past the limit of {MAX_PIXELS:,} pixels.") from error
    except pillow.UnidentifiedImageError as error:
        raise DataError(
            f"The data is damaged, or is not an image in one of the formats {', '.join(_FORMATS)}. "
            f"It has {len(data)} bytes and starts with {bytes(data[:12])!r}."
        ) from error
    except Exception as error:  # Pillow's parsers raise many types.
        raise DataError(f"The image is damaged or cut off: {error}.") from error


def _to_rgb(image: Any) -> Array:
    if image.mode == "F":
        raise DataError("The image has floating-point pixels, whose range is unknown.")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to 255 instead of scaling it.
        image = pillow.fromarray((np.clip(np.asarray(image), 0, 65535) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
