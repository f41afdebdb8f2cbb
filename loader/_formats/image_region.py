"""Decodes a rectangle of a JPEG with the TurboJPEG 3 library that the `jpeg-regions` extra installs.

Its wheel's own module has no call for that, so the library is called directly.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from pathlib import Path

import numpy as np

from loader._core.dtypes import Array

# From turbojpeg.h.
_INIT_DECOMPRESS, _RGB = 1, 0

# A region must start where a unit of blocks does. The few layouts with wider units are declined.
_UNIT_WIDTH = 16
# Colour is not interpolated across the sides of a region, nor at all in one of 4 columns or fewer.
_CONTEXT_COLUMNS = 4


class _Region(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("x", "y", "w", "h")]


def decode_region(data: memoryview, rows: range, columns: range, image: Array) -> bool:
    """Write some pixels to their place in `image`, a contiguous RGB array of the JPEG's size.

    False if the extra is not installed, or if the library declines the file or finds any fault in it.
    """
    library = turbojpeg()
    if library is None:
        return False
    left = max(columns.start - _CONTEXT_COLUMNS, 0) // _UNIT_WIDTH * _UNIT_WIDTH
    target = image[rows.start : rows.stop, left : columns.stop + _CONTEXT_COLUMNS]
    region = _Region(left, rows.start, target.shape[1], target.shape[0])
    source = np.frombuffer(data, np.uint8).ctypes.data, len(data)
    # A handle remembers tables, which a file that lacks its own would then be decoded with.
    handle = library.tj3Init(_INIT_DECOMPRESS)
    try:
        # To the library, an empty region is the whole image.
        return target.size > 0 and not (
            library.tj3DecompressHeader(handle, *source)
            or library.tj3SetCroppingRegion(handle, region)
            or library.tj3Decompress8(handle, *source, target.ctypes.data, image.strides[0], _RGB)
        )
    finally:
        library.tj3Destroy(handle)


@functools.cache
def turbojpeg() -> ctypes.CDLL | None:
    """Load the library, if the extra is installed."""
    spec = importlib.util.find_spec("turbojpeg")
    if spec is None or spec.origin is None:
        return None
    path = next(Path(spec.origin).parent.glob("turbojpeg.libs/libturbojpeg-*"), None)
    if path is None:  # PyTurboJPEG's module has the same name
        return None
    library = ctypes.CDLL(str(path))
    pointer, size, integer = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    library.tj3Init.restype = pointer
    library.tj3DecompressHeader.argtypes = [pointer, pointer, size]
    library.tj3SetCroppingRegion.argtypes = [pointer, _Region]
    library.tj3Decompress8.argtypes = [pointer, pointer, size, pointer, integer, integer]
    library.tj3Destroy.argtypes, library.tj3Destroy.restype = [pointer], None
    return library
