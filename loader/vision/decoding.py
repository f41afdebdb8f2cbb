"""Decoding, alone and fused with the resize and the crop that follow it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Operation
from loader._formats.images.image import as_bytes, decode_image, decode_with_metadata
from loader._formats.images.image_jpeg import Jpeg, read_jpeg
from loader._formats.images.image_orientation import is_turned, upright
from loader._formats.images.image_pillow import Picture, pillow, read_metadata
from loader.vision import arguments
from loader.vision.arguments import Size
from loader.vision.base import FusedOperation, ImageOperation, blaming
from loader.vision.crops import Box, Cropping
from loader.vision.enums import OPENCV_FILTERS, Inter
from loader.vision.images import UINT8, Image, extent
from loader.vision.resizing import RandomResizedCrop, Resize, resize, sampled_rows

# OpenCV's filters read this many pixels past the one that they map to.
_FILTER_REACH = 3


class _Decoding(ImageOperation):
    """An operation on the bytes of an image file."""

    libraries = ("cv2", "simplejpeg")

    def __call__(self, *values: Any) -> Any:
        # A file's bytes need no check, and the result is never a view of them.
        return self.run(*values) if len(values) == 1 and _is_file(values[0]) else super().__call__(*values)

    def check_call(self, value: object) -> None:
        self.accept(value)

    def accept(self, value: Any) -> memoryview:
        if _is_file(value):
            return memoryview(value)
        if isinstance(value, bytes | bytearray):
            return as_bytes(value)
        if isinstance(value, np.ndarray):
            if value.size == 1 and value.dtype.kind in "SVO":
                return self.accept(value.item()) if value.dtype.hasobject else as_bytes(value)
            if value.ndim == 1 and value.dtype == UINT8:
                return as_bytes(value)
        got = ColumnSpec.of(value) if isinstance(value, np.ndarray) else type(value).__name__
        raise DataError(
            f"It needs the bytes of an image file, as bytes or a 1-d uint8 array, got {got}. "
            "Is the image decoded already?"
        )


class Decode(_Decoding):
    """Turn the bytes of an image file into RGB pixels, (H, W, 3) uint8.

    Args:
        to_pil: Give a PIL image, whose `info` has the file's metadata.
        min_size: Decode a JPEG at 1/2, 1/4 or 1/8 of its size if its shorter side is then still this long.
            That is faster, and gives other pixels than resizing the whole image does.
        apply_exif: Turn the image upright, as its EXIF orientation says. By default it comes as stored.
    """

    def __init__(
        self, to_pil: bool = False, *, min_size: int | None = None, apply_exif: bool = False
    ) -> None:
        self.to_pil = checks.boolean("to_pil", to_pil)
        self.min_size = checks.optional_integer("min_size", min_size, 1, arguments.LARGEST)
        self.apply_exif = checks.boolean("apply_exif", apply_exif)

    def transform(self, image: memoryview) -> Image:
        picture = self._decode(image, self.to_pil or self.apply_exif)
        pixels, metadata = upright(picture) if self.apply_exif else picture
        if not self.to_pil:
            return pixels
        result = pillow.fromarray(pixels)
        result.info = metadata
        return result

    def _decode(self, data: memoryview, with_metadata: bool) -> Picture:
        if self.min_size and (jpeg := read_jpeg(data)):
            reduction = jpeg.reduction(min(jpeg.height, jpeg.width) / self.min_size)
            metadata = read_metadata(bytes(data)) if with_metadata else {}
            return Picture(jpeg.decode(reduction=reduction).copy(), metadata)
        return decode_with_metadata(data) if with_metadata else Picture(decode_image(data), {})

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return ColumnSpec((None, None, 3), UINT8)

    def fuse(self, following: Operation) -> Operation | None:
        if self.to_pil or self.min_size:
            return None
        if isinstance(following, Cropping):
            return _PartialDecode(self, None, following)
        if isinstance(following, Resize) and following.interpolation in OPENCV_FILTERS:
            return _PartialDecode(self, following, None)
        return None


class RandomCropDecodeResize(_Decoding):
    """`Decode` and then `RandomResizedCrop`, which has the other arguments, but decoding less of a JPEG.

    Args:
        reduced_scale: Decode a JPEG at 1/2, 1/4 or 1/8 of its size if the crop then still covers `size`.
            That is faster, and gives other pixels than resizing the whole crop does.
    """

    random = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
        *,
        reduced_scale: bool = False,
    ) -> None:
        self._crop = RandomResizedCrop(size, scale, ratio, interpolation, max_attempts)
        self.reduced_scale = checks.boolean("reduced_scale", reduced_scale)

    def on_stream(self, stream: int) -> RandomCropDecodeResize:
        bound = super().on_stream(stream)
        bound._crop = self._crop.on_stream(stream)
        return bound

    def transform(self, image: memoryview) -> Image:
        crop = self._crop
        jpeg = read_jpeg(image)
        if jpeg is None:
            pixels = decode_image(image)
            return crop.transform(pixels, crop.choose(*extent(pixels)))
        box, reduction = crop.choose(jpeg.height, jpeg.width), 1
        if self.reduced_scale:
            reduction = jpeg.reduction(min(box.height / crop.size[0], box.width / crop.size[1]))
            edges = (box.top, box.left, box.top + box.height, box.left + box.width)
            top, left, bottom, right = ((edge + reduction // 2) // reduction for edge in edges)
            box = Box(top, left, bottom - top, right - left)
        pixels = jpeg.decode(box.rows, box.columns, reduction, crop.sampled_rows(box))
        top, left, height, width = box
        return resize(pixels[top : top + height, left : left + width], crop.size, crop.interpolation)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        return ColumnSpec((*self._crop.size, 3), UINT8)


class _PartialDecode(FusedOperation):
    """Decodes into memory that is used again, and only what the crop needs. No pixel changes."""

    def __init__(self, decode: Decode, resize: Resize | None, crop: Cropping | None) -> None:
        super().__init__([step for step in (decode, resize, crop) if step])
        self._decode, self._resize, self._crop = decode, resize, crop

    def fuse(self, following: Operation) -> Operation | None:
        if self._crop is None and isinstance(following, Cropping):
            return _PartialDecode(self._decode, self._resize, following)
        return None

    def shortcut(self, value: Any) -> Any:
        with blaming(self._decode):
            jpeg = read_jpeg(self._decode.accept(value))
        if jpeg is None or (self._decode.apply_exif and is_turned(read_metadata(bytes(jpeg.data)))):
            return None
        resize, crop = self._resize, self._crop
        size = resize.size_for(jpeg.height, jpeg.width) if resize else (jpeg.height, jpeg.width)
        if crop is None:
            return self._decode_part(jpeg, size, Box(0, 0, *size))
        with blaming(crop):
            box = crop.choose(*size)
        # Padding may mirror any pixel.
        image = self._decode_part(jpeg, size, box if box.is_inside(*size) else Box(0, 0, *size))
        with blaming(crop):
            result = crop.transform(image, box)
        return result.copy() if resize is None and np.may_share_memory(result, image) else result

    def _decode_part(self, jpeg: Jpeg, size: Size, box: Box) -> Image:
        """Return the image at `size`, of which only what the crop reads of `box` need be right."""
        resize = self._resize
        if resize is None:
            rows, columns = box.rows, box.columns
            sampled = self._crop.sampled_rows(box) if self._crop else None
        else:
            rows = _before_resize(box.rows, jpeg.height, size[0])
            columns = _before_resize(box.columns, jpeg.width, size[1])
            sampled = sampled_rows(box.rows, jpeg.height, size[0], resize.interpolation)
        with blaming(self._decode):
            image = jpeg.decode(rows, columns, sampled=sampled)
        return resize.run(image) if resize else image


def _is_file(value: object) -> bool:
    """Whether it is a file's contents as the sources give them."""
    return type(value) is np.ndarray and value.dtype is UINT8 and value.strides == (1,)


def _before_resize(span: range, length: int, new_length: int) -> range:
    """Return the rows or columns that those of `span` are computed from."""
    scale = length / new_length
    start, stop = math.floor(span.start * scale), math.ceil(span.stop * scale)
    return range(max(start - _FILTER_REACH, 0), min(stop + _FILTER_REACH, length))
