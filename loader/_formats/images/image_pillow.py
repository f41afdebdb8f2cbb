"""Decodes images with Pillow, and leaves to OpenCV those that Pillow refuses or misreads."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.extras import LazyModule
from loader._formats.images import image_opencv
from loader._formats.images.image_limits import MAX_PIXELS, check_pixels, damage
from loader._formats.images.image_samples import floating_point_error, stretch, to_8_bits

pillow = LazyModule("PIL.Image", "vision")

Metadata = dict[str, Any]
"""The `info` of a PIL image: EXIF, XMP, the colour profile, text and so on."""

# These need no import of all of Pillow's plugins.
_COMMON_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
# Pillow starts Ghostscript for EPS, which IPTC may wrap. The others it only recognises.
_REFUSED_FORMATS = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_PNG_START, _JPEG_2000_CODESTREAM = b"\x89PNG\r\n\x1a\n", b"\xff\x4f\xff\x51"
_KNOWN_STARTS = (b"\xff\xd8", _PNG_START, b"GIF87a", b"GIF89a", b"\0\0\0\x0cjP  ", _JPEG_2000_CODESTREAM)
_FLOATING_POINT_STARTS = (b"#?RADIANCE", b"#?RGBE", b"PF\n", b"v/1\x01")
_BIG_ENDIAN_BIGTIFF = b"MM\0+"
# LZMA, Zstandard and WebP. A build of Pillow that lacks one fails as it does on damage.
_OPTIONAL_TIFF_COMPRESSIONS = (34925, 50000, 50001)


class Picture(NamedTuple):
    """A decoded image: its pixels, and the metadata that is still true of them."""

    pixels: Array
    metadata: Metadata


def decode_picture(data: bytes) -> Picture:
    """Decode a file of any format. A JPEG that has lost data is filled in."""
    try:
        return _decode(data)
    except DataError:
        # Pillow refuses a whole PNG for a large or damaged note or colour profile.
        if not data.startswith(_PNG_START) or (bare := _without_png_notes(data)) == data:
            raise
    return _decode(bare)


def decode_mask(data: bytes) -> Picture:
    """Return the values that the file stores: a palette's indices, grey of any depth, or colours."""
    with _pillow_errors():
        image = _open(data)
        if image is None:
            raise DataError(f"The mask is not in a format that Pillow decodes. It starts with {data[:12]!r}.")
        check_pixels(image.height, image.width)
        # Pillow stretches grey of 2 or 4 bits over 256 levels. The depth is in a PNG's header.
        step = 255 // (2 ** data[24] - 1) if image.format == "PNG" and image.mode == "L" else 1
        values = np.array(image.getchannel(0) if image.mode in ("LA", "PA") else image)
        dtype = np.uint8 if image.mode == "1" else values.dtype.newbyteorder("=")
        return Picture((values // step if step > 1 else values).astype(dtype, copy=False), _metadata(image))


def read_metadata(data: bytes) -> Metadata:
    """Return the metadata in a file's header, without decoding. It is empty if Pillow cannot parse it."""
    with contextlib.suppress(DataError), _pillow_errors():
        if image := _open(data):
            return _metadata(image)
    return {}


def _decode(data: bytes) -> Picture:
    with _pillow_errors():
        image = _open(data)
        if image is None:
            return Picture(_decode_unknown(data), {})
        check_pixels(image.height, image.width)
        if image.format == "TIFF":
            pixels = _tiff_pixels(image, data)
        elif image.format == "JPEG2000":
            pixels = _jpeg_2000_pixels(image, data)
        else:
            # Pillow stretches the deep grey of a PGM to 16 bits, and holds it in 32.
            pixels = _pixels(image, "u2" if image.format == "PPM" else None)
        may_be_deep = image.format in ("PNG", "TIFF", "PPM", "JPEG2000") and image.mode in ("RGB", "RGBA")
        if may_be_deep and not (pixels[-1].any() or pixels.any()):
            image_opencv.check_black(data)
        return Picture(pixels, _metadata(image))


@contextlib.contextmanager
def _pillow_errors() -> Iterator[None]:
    try:
        yield
    except (DataError, ImportError, MemoryError):
        raise
    except pillow.DecompressionBombError as error:
        raise DataError(f"The image is past the limit of {MAX_PIXELS:,} pixels.") from error
    except Exception as error:  # Pillow's parsers raise many types.
        if isinstance(error, NotImplementedError) or str(error).lower().startswith("unsupported"):
            raise DataError(f"Pillow does not decode this variant of the image's format: {error}.") from error
        raise damage(error) from error


def _open(data: bytes) -> Any:
    if data.startswith(_BIG_ENDIAN_BIGTIFF):
        return None  # Pillow misreads its header, and warns of corrupt data
    with contextlib.suppress(pillow.UnidentifiedImageError):
        return pillow.open(io.BytesIO(data), formats=_COMMON_FORMATS)
    pillow.init()
    others = [name for name in pillow.ID if name not in _COMMON_FORMATS + _REFUSED_FORMATS]
    with contextlib.suppress(pillow.UnidentifiedImageError):
        return pillow.open(io.BytesIO(data), formats=others)
    return None


def _decode_unknown(data: bytes) -> Array:
    """Decode what Pillow cannot open, or say why nothing can."""
    if data.startswith(image_opencv.TIFF_STARTS):
        return image_opencv.decode_tiff(data)
    if data.startswith(b"P7\n"):
        return image_opencv.decode_pam(data)
    if data.startswith(_FLOATING_POINT_STARTS):
        raise floating_point_error()
    is_avif = data[4:12] in (b"ftypavif", b"ftypavis")
    if is_avif and (pixels := image_opencv.decode_scaled(data)) is not None:  # Pillow before 11.3
        check_pixels(*pixels.shape[:2])
        return pixels
    if data.startswith(_KNOWN_STARTS) or data[8:12] == b"WEBP" or (is_avif and "AVIF" in pillow.ID):
        raise damage("its header cannot be read")
    raise DataError(
        "The data is not an image in a format that the installed Pillow or OpenCV decodes by itself. "
        f"It has {len(data)} bytes and starts with {data[:12]!r}."
    )


def _pixels(image: Any, sample_type: str | None = None, bits: int | None = None) -> Array:
    """Convert to RGB. Pillow would clip deep grey to 255, so that is scaled here, as `sample_type`."""
    if image.mode == "F" or image.mode.startswith("I"):
        samples = np.asarray(image)
        if sample_type and image.mode != "F":
            samples = samples.astype(sample_type, copy=False)
        return _from_grey(to_8_bits(samples, bits))
    image.load()
    image.info.pop("transparency", None)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _from_grey(grey: Array) -> Array:
    return np.stack([grey] * 3, -1)


def _tiff_pixels(image: Any, data: bytes) -> Array:
    layout = image_opencv.read_tiff_layout(data)
    # Pillow reads uncompressed planes as 8-bit, whatever their depth.
    has_deep_planes = (
        layout.is_planar and layout.bits > 8 and layout.compression == 1 and len(image.getbands()) > 1
    )
    if has_deep_planes:
        return image_opencv.decode_tiff(data)
    if layout.compression in _OPTIONAL_TIFF_COMPRESSIONS:
        try:
            image.load()
        except OSError:
            return image_opencv.decode_tiff(data)
    if layout.is_signed and image.mode == "L":
        return _from_grey(to_8_bits(np.asarray(image).view(np.int8)))
    pixels = _pixels(image, "i4" if layout.is_signed else "u4", layout.bits)
    return ~pixels if layout.white_is_zero and layout.bits > 8 else pixels


def _jpeg_2000_pixels(image: Any, data: bytes) -> Array:
    # The first component's depth, from the SIZ segment (table A.9 of ITU-T T.800).
    bits = (data[data.index(_JPEG_2000_CODESTREAM) + 42] & 0x7F) + 1
    if bits > (16 if image.mode == "I;16" else 8):
        # Pillow rounds the brightest of these up to 256, which wraps round to black. It still reads the
        # file first, since damage can crash OpenCV 4.
        image.load()
        if (pixels := image_opencv.decode_scaled(data)) is None:
            raise DataError(
                f"Neither Pillow nor OpenCV scales the {bits}-bit samples of this JPEG 2000 image."
            )
        return pixels
    pixels = _pixels(image)
    return stretch(pixels >> (8 - bits), 2**bits - 1) if bits < 8 and image.mode[0] != "P" else pixels


def _metadata(image: Any) -> Metadata:
    metadata = dict(image.info)
    if image.mode not in ("RGB", "RGBA", "P"):
        metadata.pop("icc_profile", None)  # it describes other colours than those of the result
    return metadata


def _without_png_notes(data: bytes) -> bytes:
    """Leave out the optional chunks, except EXIF."""
    kept, position = [_PNG_START], len(_PNG_START)
    while position + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, position)
        if name == b"eXIf" or not name[:1].islower():
            kept.append(data[position : position + size + 12])
        position += size + 12
    return b"".join(kept)
