"""Decoding, alone and fused with the resize and the crop that follow it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Operation, Specs
from loader._formats.images.image import as_bytes, decode_image, decode_with_metadata
from loader._formats.images.image_jpeg import Jpeg, read_jpeg
from loader._formats.images.image_orientation import is_turned, upright
from loader._formats.images.image_pillow import Picture, decode_mask, pillow, read_metadata
from loader.vision import arguments
from loader.vision.arguments import Size
from loader.vision.base import FusedOperation, VisionOperation, blaming
from loader.vision.crops import Box, Cropping, cut
from loader.vision.enums import Inter
from loader.vision.images import UINT8, Image, is_pil
from loader.vision.kinds import IMAGE, MASK, Kinds, check_count, read_kinds
from loader.vision.resampling import is_pillows, resize, sampled_rows, span_read
from loader.vision.resizing import RandomResizedCrop, Resize


class _Decoding(VisionOperation):
    """An operation on the bytes of image files."""

    libraries = ("cv2", "simplejpeg")
    kinds: tuple[str, ...] | None

    def __call__(self, *values: Any) -> Any:
        # A file's bytes need no check, and the result is never a view of them.
        return self.run(*values) if len(values) == 1 and _is_file(values[0]) else super().__call__(*values)

    def check_call(self, value: object) -> None:
        if self.kinds is None and not isinstance(value, Mapping):
            _contents(value)

    def accept(self, value: Any) -> Any:
        return value  # The rest depends on its kind.

    def kinds_of(self, columns: Sequence[Any]) -> Sequence[str]:
        """Return the kind of each column."""
        if self.kinds is None and len(columns) != 1:
            raise DataError(
                f"It got {len(columns)} columns. Say what each is, as in kinds=('image', 'mask')."
            )
        check_count(kinds := self.kinds or (IMAGE,), columns)
        return kinds


class Decode(_Decoding):
    """Turn the bytes of an image file into RGB pixels, (H, W, 3) uint8.

    It also takes the dict of "bytes" and "path" that Hugging Face's Parquet files hold. The first frame is
    decoded, alpha is dropped, and colour profiles are not applied. Samples of another depth are scaled by the
    depth that the file states. Floating-point samples, EPS files and more than 175 million pixels are errors.
    When it is fused with a crop, damage below the crop may go unnoticed.

    Args:
        to_pil: Give a PIL image, whose `info` has the file's metadata.
        min_size: Decode a JPEG at 1/2, 1/4 or 1/8 of its size if its shorter side is then still this long.
            That is faster, and gives other pixels than resizing the whole image does.
        apply_exif: Turn the image upright, as its EXIF orientation says. By default it comes as stored.
        kinds: What each column is. A "mask" keeps the values that its file stores, such as the indices of
            a palette. A mask that is decoded already, "boxes" and "labels" are passed on.
    """

    def __init__(
        self,
        to_pil: bool = False,
        *,
        min_size: int | None = None,
        apply_exif: bool = False,
        kinds: Kinds = None,
    ) -> None:
        self.to_pil = checks.boolean("to_pil", to_pil)
        self.min_size = checks.optional_integer("min_size", min_size, 1, arguments.LARGEST)
        self.apply_exif = checks.boolean("apply_exif", apply_exif)
        self.kinds = read_kinds(kinds)
        if self.min_size and self.kinds and set(self.kinds) != {IMAGE}:
            raise ValueError(
                "min_size must not be given with masks or boxes, which would then not fit the image."
            )

    def apply(self, *columns: Any) -> Any:
        results = tuple(map(self._decode_kind, columns, self.kinds_of(columns)))
        return results[0] if len(results) == 1 else results

    def _decode_kind(self, value: Any, kind: str) -> Any:
        if kind == IMAGE:
            return self.decode(_contents(value))
        if kind != MASK or is_pil(value) or getattr(value, "ndim", 0) >= 2:
            return value
        mask = decode_mask(bytes(_contents(value)))
        pixels = upright(mask).pixels if self.apply_exif else mask.pixels
        return pillow.fromarray(pixels) if self.to_pil else pixels

    def decode(self, data: memoryview) -> Image:
        """Decode one image."""
        picture = self._decode(data, self.to_pil or self.apply_exif)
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

    def infer(self, *specs: ColumnSpec) -> Specs:
        kinds = self.kinds or (IMAGE,)
        given = specs if len(specs) == len(kinds) else [ColumnSpec()] * len(kinds)
        decoded = {IMAGE: ColumnSpec((None, None, 3), UINT8), MASK: ColumnSpec()}
        return tuple(map(decoded.get, kinds, given))

    def fuse(self, following: Operation) -> Operation | None:
        if self.to_pil or self.min_size or self.kinds:
            return None
        if isinstance(following, Resize) and not following.kinds:
            return _PartialDecode(self, following, None)
        return _PartialDecode(self, None, None).fuse(following)


class RandomCropDecodeResize(_Decoding):
    """Decode an image, cut a random rectangle from it, and resize that.

    Of a JPEG, only what is needed is decoded. The other arguments are those of `RandomResizedCrop`.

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
        antialias: bool = False,
        kinds: Kinds = None,
    ) -> None:
        self._crop = RandomResizedCrop(
            size, scale, ratio, interpolation, max_attempts, antialias=antialias, kinds=kinds
        )
        self._decode, self.kinds = Decode(kinds=kinds), self._crop.kinds
        self.reduced_scale = checks.boolean("reduced_scale", reduced_scale)
        if reduced_scale and kinds:
            raise ValueError("reduced_scale must not be given with kinds, since such rows are decoded whole.")

    def on_stream(self, stream: int) -> RandomCropDecodeResize:
        bound = super().on_stream(stream)
        bound._crop = self._crop.on_stream(stream)
        return bound

    def apply(self, *columns: Any) -> Any:
        crop, is_one_image = self._crop, self.kinds_of(columns) == (IMAGE,)
        columns = (_contents(columns[0]),) if is_one_image else columns
        jpeg = read_jpeg(columns[0]) if is_one_image else None
        if jpeg is None:
            decoded = self._decode.apply(*columns)
            return crop.apply(*decoded) if len(columns) > 1 else crop.apply(decoded)
        box = crop.choose(jpeg.height, jpeg.width)
        shrinks = min(box.height / crop.size[0], box.width / crop.size[1])
        reduction = jpeg.reduction(shrinks) if self.reduced_scale else 1
        interpolation, antialias, *_ = crop.sampling
        if reduction > 1 and interpolation is not Inter.NEAREST and is_pillows(interpolation, antialias):
            return self._from_reduced(jpeg, box, reduction)
        edges = (box.top, box.left, box.top + box.height, box.left + box.width)
        top, left, bottom, right = ((edge + reduction // 2) // reduction for edge in edges)
        box = Box(top, left, bottom - top, right - left)
        pixels = jpeg.decode(box.rows, box.columns, reduction, crop.sampled_rows(box))
        return crop.transform(pixels, box, crop.sampling)

    def _from_reduced(self, jpeg: Jpeg, box: Box, reduction: int) -> Image:
        """Pillow's filters take a rectangle that cuts through pixels, so the crop does not move."""
        top, left, height, width = (side / reduction for side in box)
        rows, columns = (range(math.floor(at), math.ceil(at + n)) for at, n in ((top, height), (left, width)))
        pixels = jpeg.decode(rows, columns, reduction)[rows.start : rows.stop, columns.start : columns.stop]
        source = left % 1, top % 1, left % 1 + width, top % 1 + height
        return resize(pixels, self._crop.size, self._crop.sampling.interpolation, True, source=source)

    def infer(self, *specs: ColumnSpec) -> Specs:
        return self._crop.infer(*self._decode.infer(*specs))


class _PartialDecode(FusedOperation):
    """Decodes into memory that is used again, and only what the crop needs. No pixel changes."""

    def __init__(self, decode: Decode, resize: Resize | None, crop: Cropping | None) -> None:
        super().__init__([step for step in (decode, resize, crop) if step])
        self._decode, self._resize, self._crop = decode, resize, crop

    def fuse(self, following: Operation) -> Operation | None:
        if self._crop is None and isinstance(following, Cropping) and not following.kinds:
            return _PartialDecode(self._decode, self._resize, following)
        return None

    def shortcut(self, value: Any) -> Any:
        with blaming(self._decode):
            jpeg = read_jpeg(_contents(value))
        if jpeg is None or (self._decode.apply_exif and is_turned(read_metadata(bytes(jpeg.data)))):
            return None
        resize, crop = self._resize, self._crop
        size = resize.choose(jpeg.height, jpeg.width) if resize else (jpeg.height, jpeg.width)
        if crop is None:
            return self._decode_part(jpeg, size, Box(0, 0, *size))
        with blaming(crop):
            box = crop.choose(*size)
        # Padding may mirror any pixel.
        part = box if box.is_inside(*size) else Box(0, 0, *size)
        image = self._decode_part(jpeg, size, part)
        with blaming(crop):
            result = crop.transform(
                image, box._replace(top=box.top - part.top, left=box.left - part.left), crop.sampling
            )
        return result.copy() if resize is None and np.may_share_memory(result, image) else result

    def _decode_part(self, jpeg: Jpeg, size: Size, part: Box) -> Image:
        """Return part of the image at `size`, of which only what the crop reads need be right."""
        if self._resize is None:
            sampled = self._crop.sampled_rows(part) if self._crop else None
            with blaming(self._decode):
                return cut(jpeg.decode(part.rows, part.columns, sampled=sampled), part)
        interpolation, antialias, *_ = self._resize.sampling
        widens = is_pillows(interpolation, antialias)
        rows = span_read(part.rows, jpeg.height, size[0], widens)
        columns = span_read(part.columns, jpeg.width, size[1], widens)
        sampled = sampled_rows(part.rows, jpeg.height, size[0], interpolation, antialias)
        with blaming(self._decode):
            image = jpeg.decode(rows, columns, sampled=sampled)
        with blaming(self._resize):
            return resize(image, size, interpolation, antialias, part)


def _contents(value: Any) -> memoryview:
    """Return the bytes of an image file, in whichever form a source gives them."""
    if _is_file(value) or type(value) is memoryview:
        return memoryview(value)
    if isinstance(value, bytes | bytearray):
        return as_bytes(value)
    if isinstance(value, Mapping) and ("bytes" in value or "path" in value):
        return _of_hugging_face(value)
    if isinstance(value, np.ndarray):
        if value.size == 1 and value.dtype.kind in "SVO":
            return _contents(value.item()) if value.dtype.hasobject else as_bytes(value)
        if value.ndim == 1 and value.dtype == UINT8:
            return as_bytes(value)
    got = ColumnSpec.of(value) if isinstance(value, np.ndarray) else type(value).__name__
    raise DataError(
        f"It needs the bytes of an image file, as bytes or a 1-d uint8 array, got {got}. "
        "Is the image decoded already?"
    )


def _of_hugging_face(image: Mapping[str, Any]) -> memoryview:
    """Hugging Face's image is {"bytes": ..., "path": ...}. One that was never embedded has no bytes."""
    if image.get("bytes") is not None:
        return _contents(image["bytes"])
    path = image.get("path")
    if path is None or not Path(str(path)).is_file():
        raise DataError(f"The image has no bytes, and its path {path!r:.200} is no file on this machine.")
    return as_bytes(Path(str(path)).read_bytes())


def _is_file(value: object) -> bool:
    """Whether it is a file's contents as the sources give them."""
    return type(value) is np.ndarray and value.dtype is UINT8 and value.strides == (1,)
