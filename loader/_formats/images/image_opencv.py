"""Decodes the images that OpenCV reads and Pillow refuses or misreads. Only TIFF is turned upright."""

from __future__ import annotations

import io
import re
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.extras import LazyModule
from loader._formats.images.image_limits import check_pixels, damage
from loader._formats.images.image_samples import floating_point_error, refuse_if_not_black, stretch, to_8_bits

cv2 = LazyModule("cv2", "vision")
_tiff_plugin = LazyModule("PIL.TiffImagePlugin", "vision")

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Tags and their values, from TIFF 6.0.
_WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC, _PLANAR, _SAMPLE_FORMAT = (
    256,
    257,
    258,
    259,
    262,
    284,
    339,
)
_STRIPS, _TILES = (273, 279), (324, 325)
_SIGNED, _FLOAT = 2, 3
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_LONGEST_PAM_HEADER = 4096


class TiffLayout(NamedTuple):
    """How the first image of a TIFF is stored."""

    height: int
    width: int
    bits: int
    sample_format: int
    photometric: int
    compression: int
    is_planar: bool
    end: int
    """The offset after its last strip or tile."""

    @property
    def is_signed(self) -> bool:
        """Whether the samples are signed integers."""
        return self.sample_format == _SIGNED

    @property
    def white_is_zero(self) -> bool:
        """Whether it is grey, and larger samples are darker."""
        return self.photometric == _WHITE_IS_ZERO


def read_tiff_layout(data: bytes) -> TiffLayout:
    """Read the tags of any TIFF, also of one whose pixels Pillow has no mode for."""
    try:
        # Pillow knows a BigTIFF only by its little-endian start.
        header = b"II+\0" + data[4:16] if b"+" in data[2:4] else data[:8]
        tags, file = _tiff_plugin.ImageFileDirectory_v2(header, data[:2]), io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        starts, sizes = (tags.get(tag, ()) for tag in (_TILES if _TILES[0] in tags else _STRIPS))
        return TiffLayout(
            int(tags[_HEIGHT]),
            int(tags[_WIDTH]),
            int(tags.get(_BITS, [1])[0]),
            int(tags.get(_SAMPLE_FORMAT, [1])[0]),
            int(tags.get(_PHOTOMETRIC, _WHITE_IS_ZERO)),
            int(tags.get(_COMPRESSION, 1)),
            tags.get(_PLANAR) == 2,
            max((int(start) + int(size) for start, size in zip(starts, sizes, strict=False)), default=0),
        )
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise many types.
        raise damage("the TIFF's tags cannot be read") from error


def decode_tiff(data: bytes) -> Array:
    """Decode a TIFF of any depth that OpenCV has."""
    layout = read_tiff_layout(data)
    check_pixels(layout.height, layout.width)
    if layout.sample_format == _FLOAT:
        raise floating_point_error()
    if layout.end > len(data):
        raise damage(f"the TIFF needs {layout.end} bytes, and has {len(data)}")
    pixels = None
    if layout.bits in (8, 16) and not layout.is_signed:
        pixels = decode_scaled(data)
        if pixels is not None and not pixels.any():
            check_black(data)
            pixels = None  # OpenCV gives black, and no error, for a compression that it lacks
    elif layout.photometric in (_BLACK_IS_ZERO, _RGB) and not layout.is_planar:
        # Samples of 10 to 14 bits come in the top of 16.
        samples = _decode(data, cv2.IMREAD_UNCHANGED)
        pixels = None if samples is None else _to_rgb(to_8_bits(_colours(samples)[..., ::-1]))
    if pixels is None:
        raise DataError(
            f"Neither Pillow nor OpenCV decodes this TIFF, which has {layout.bits}-bit samples, the "
            f"photometric interpretation {layout.photometric} and the compression {layout.compression}."
        )
    return pixels


def decode_pam(data: bytes) -> Array:
    """Decode Netpbm's P7 format, whose samples OpenCV hands over as they are stored."""
    header = data[:_LONGEST_PAM_HEADER].partition(b"ENDHDR")[0]
    sizes = dict(re.findall(rb"(?m)^\s*(HEIGHT|WIDTH|MAXVAL)\s+(\d{1,10})", header))
    height, width, white = (int(sizes.get(name, 0)) for name in (b"HEIGHT", b"WIDTH", b"MAXVAL"))
    check_pixels(height, width)
    if white == 1:
        raise DataError("The image is a PAM of 1-bit samples, which OpenCV misreads. Save it as PBM or PNG.")
    if not white or (samples := _decode(data, cv2.IMREAD_UNCHANGED)) is None:
        raise damage("OpenCV cannot read the PAM")
    # OpenCV itself writes BGR, and names no tuple type.
    return _to_rgb(stretch(_colours(samples)[..., :: 1 if b"RGB" in header else -1], white))


def decode_scaled(data: bytes) -> Array | None:
    """Return RGB pixels that OpenCV has scaled to 8 bits, or None if it cannot read the file."""
    pixels = _decode(data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    return None if pixels is None else _to_rgb(pixels[..., ::-1])


def check_black(data: bytes) -> None:
    """Refuse a file that a library has scaled to black if its deeper samples hold a picture."""
    samples = _decode(data, cv2.IMREAD_UNCHANGED)
    if samples is not None and samples.dtype == np.uint16:
        refuse_if_not_black(_colours(samples), 16)


def _decode(data: bytes, flags: int) -> Array | None:
    try:
        samples: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None
    return samples


def _colours(samples: Array) -> Array:
    """Return one channel or three, without alpha."""
    samples = np.atleast_3d(samples)
    return samples[..., : 1 if samples.shape[2] < 3 else 3]


def _to_rgb(pixels: Array) -> Array:
    return np.array(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), order="C")
