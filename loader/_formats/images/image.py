"""Decodes images to RGB: JPEG with libjpeg-turbo, all else with Pillow or OpenCV."""

from __future__ import annotations

from typing import cast

import numpy as np

from loader._core.dtypes import Array
from loader._core.extras import LazyModule
from loader._formats.images.image_limits import check_pixels, damage
from loader._formats.images.image_pillow import Picture, decode_picture, read_metadata
from loader._formats.images.jpeg_markers import strip_jpeg

Encoded = bytes | bytearray | memoryview | Array

PADDED_END = "extraneous bytes before marker 0xd9"
"""libjpeg's warning for data that is left over when the last pixel has been decoded."""

# libjpeg only warns when pixels are lost, and Pillow ignores its warnings.
_LOST_PIXELS = ("premature end of data", "bad huffman code", "bad arithmetic code", "instead of rst")

simplejpeg = LazyModule("simplejpeg", "vision")


def decode_image(encoded: Encoded) -> Array:
    """Return an image as a new (height, width, 3) uint8 RGB array. EXIF orientation is not applied.

    Raises DataError if it is damaged, cut off, of an unknown format or larger than `MAX_PIXELS`.
    """
    data = as_bytes(encoded)
    return _decode_jpeg(data) if is_jpeg(data) else decode_picture(bytes(data)).pixels


def decode_with_metadata(data: memoryview) -> Picture:
    """Like `decode_image`, with the file's metadata."""
    if is_jpeg(data):
        return Picture(_decode_jpeg(data), read_metadata(bytes(data)))
    return decode_picture(bytes(data))


def as_bytes(encoded: Encoded) -> memoryview:
    """View the contents of a file as plain bytes."""
    if isinstance(encoded, np.ndarray):
        encoded = np.ascontiguousarray(encoded).reshape(-1).view(np.uint8)
    return memoryview(cast(bytes, encoded))


def is_jpeg(data: memoryview) -> bool:
    """Whether the data starts as a JPEG does."""
    return bytes(data[:2]) == b"\xff\xd8"


def _decode_jpeg(data: memoryview) -> Array:
    result = _decode_strictly(data)
    if not isinstance(result, str):
        return result
    # Only the first warning is reported, so another may hide behind a harmless one.
    stripped = strip_jpeg(bytes(data))
    plain = stripped.plain()
    if PADDED_END not in result and plain != data:
        result = _decode_strictly(plain)
        if not isinstance(result, str):
            return result
    pixels = decode_picture(plain).pixels
    noisy = None if PADDED_END in result else stripped.with_noise()
    if noisy and not np.array_equal(decode_picture(noisy).pixels, pixels):
        raise damage("the JPEG's data ends before its pixels do")
    return pixels


def _decode_strictly(data: bytes | memoryview) -> Array | str:
    """Return the pixels of a JPEG that libjpeg finds no fault in, or else why Pillow must decode it."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        check_pixels(height, width)
        return colours if colours in ("CMYK", "YCCK") else cast(Array, simplejpeg.decode_jpeg(data))
    except (ValueError, KeyError) as error:
        if any(sign in str(error).lower() for sign in _LOST_PIXELS):
            raise damage(error) from error
        return str(error)
