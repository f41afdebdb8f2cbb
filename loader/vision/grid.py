"""Draws what a pipeline gives, so that people can look at it."""

from __future__ import annotations

import colorsys
import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array
from loader._core.extras import LazyModule
from loader._core.items import fields_by_name
from loader._formats.images.image_pillow import pillow
from loader.vision.decoding import Decode
from loader.vision.enums import Inter
from loader.vision.images import Image, is_pil
from loader.vision.resampling import resize

_drawing = LazyModule("PIL.ImageDraw", "vision")

Key = str | int | None

_USUAL_NAMES = {
    "image": ("image", "images", "img", "pixel_values", "jpg", "png", 0),
    "mask": ("mask", "masks", "target", "annotation", "label", "labels", 1),
    "boxes": ("boxes", "bbox", "bboxes"),
    "label": ("label", "labels", "category_id", "cls", "target", "caption", 1),
}
_GAP, _CAPTION = 4, 14
_IGNORED_LABEL = 255
# Normalized values stay below this, and pictures on a scale of 255 do not.
_LARGEST_NORMALIZED = 16


class _Scene(NamedTuple):
    image: Any
    mask: Any
    boxes: Any
    label: Any


def draw_grid(
    data: Iterable[Any],
    path: str | os.PathLike[str] | None = None,
    *,
    count: int = 16,
    columns: int = 4,
    side: int = 224,
    image: Key = None,
    mask: Key = None,
    boxes: Key = None,
    label: Key = None,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
) -> Image:
    """Draw the first images of a pipeline, with their masks, boxes and labels. A notebook shows the result.

    Args:
        data: A dataset, a PyTorch loader or any other iterable, of rows or of batches. Images may be encoded,
            have their channels first or last, and be normalized, in which case their range is stretched.
        path: A file to save the grid to, in the format that its extension names.
        count: How many images.
        columns: How many of them side by side.
        side: The pixels that each is scaled to fit in.
        image: The name, or in a tuple the position, of the images. By default the usual names are tried.
        mask: Likewise. The class 0 is left clear, and 255 is white.
        boxes: Likewise, for rows of `x, y, width, height` and perhaps a class.
        label: Likewise: a class or a text for each image or box, or shares of classes, as MixUp gives.
        class_names: What to write in place of the classes' numbers.

    Returns:
        The grid, as a PIL image.
    """
    for name, number in (("count", count), ("columns", columns), ("side", side)):
        checks.integer(name, number, 1, 4096)
    keys = {"image": image, "mask": mask, "boxes": boxes, "label": label}
    with _rows_of(data, count) as rows:
        scenes = itertools.islice((scene for row in rows for scene in _scenes(row, keys)), count)
        names = class_names if isinstance(class_names, Mapping) else dict(enumerate(class_names or ()))
        tiles = [_tile(scene, side, names) for scene in scenes]
    if not tiles:
        raise ValueError("data must hold an image, but it is empty.")
    width, height, columns = side + _GAP, side + _CAPTION + _GAP, min(columns, len(tiles))
    grid = pillow.new("RGB", (columns * width - _GAP, -(-len(tiles) // columns) * height - _GAP), "white")
    for number, tile in enumerate(tiles):
        grid.paste(tile, (number % columns * width, number // columns * height))
    if path is not None:
        grid.save(path)
    return grid


def _rows_of(data: Any, count: int) -> contextlib.AbstractContextManager[Iterable[Any]]:
    is_dataset = hasattr(data, "explain") and hasattr(data, "iterator")
    return data.take(count).iterator(1) if is_dataset else contextlib.nullcontext(data)


def _scenes(row: Any, keys: Mapping[str, Key]) -> Iterator[_Scene]:
    """Find the parts of a row, or of each row of a batch."""
    fields: dict[Any, Any] = dict(
        fields_by_name(row) or enumerate(row if isinstance(row, tuple | list) else [row])
    )

    for name, value in fields.items():
        if isinstance(value, Mapping) and isinstance(value.get("bytes"), list):  # Hugging Face's, batched
            fields[name] = value["bytes"]

    def take(part: str) -> Any:
        key = keys[part]
        if key is not None and key not in fields:
            raise ValueError(f"{part} must be one of {list(fields)!r:.400}, got {key!r}.")
        if key is None:
            free = [name for name in _USUAL_NAMES[part] if name in fields and name not in keys.values()]
            key = next((name for name in free if part != "mask" or _is_mask(fields[name], is_batch)), None)
        return fields.pop(key, None)

    if (images := take("image")) is None:
        raise ValueError(f"image must name the column of the images, among {list(fields)!r:.400}.")
    is_batch = _is_batch(images)
    scene = _Scene(images, take("mask"), take("boxes"), take("label"))
    if not is_batch:
        yield scene
        return
    for number in range(len(images)):
        yield _Scene(*(None if part is None else part[number] for part in scene))


def _is_batch(images: Any) -> bool:
    if isinstance(images, list | tuple):
        return True
    shape: Sequence[int] = getattr(images, "shape", ())
    return len(shape) > 3 or (len(shape) == 3 and shape[0] not in (1, 3) and shape[2] > 4)


def _is_mask(value: Any, is_batch: bool) -> bool:
    """Tell a mask from a label of the same name, which is a number, a vector or a single column."""
    value = value[0] if is_batch else value
    return is_pil(value) or _is_encoded(value) or sum(side > 1 for side in np.shape(value)) >= 2


def _is_encoded(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == np.uint8 and value.ndim == 1 and value.size > 32 and value.max() > 1
    return isinstance(value, bytes) or (isinstance(value, Mapping) and "bytes" in value)


def _array(value: Any, kind: str = "image") -> Array:
    """Convert an image or a mask to (H, W, C)."""
    if _is_encoded(value):
        value = Decode(kinds=kind)(value)
    array = np.asarray(value.convert("RGB") if is_pil(value) and kind == "image" else value)
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf":
        raise ValueError(f"The {kind} must be a picture, got {array.dtype} of the shape {array.shape}.")
    has_planes = array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]
    return np.moveaxis(array, 0, 2) if has_planes else np.atleast_3d(array)


def _as_rgb(image: Array) -> Array:
    image = image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, 2)
    if image.dtype == np.uint8:
        return image
    values = np.nan_to_num(image.astype(np.float32))
    low, high = values.min(), values.max()
    if low >= 0 and high <= 1:
        values *= 255
    elif low < 0 or not _LARGEST_NORMALIZED < high <= 255:
        values = (values - low) * (255 / ((high - low) or 1))
    return values.round().astype(np.uint8)


def _tile(scene: _Scene, side: int, names: Mapping[int, str]) -> Image:
    pixels = _as_rgb(_array(scene.image))
    scale = side / max(pixels.shape[:2])
    size = max(round(pixels.shape[0] * scale), 1), max(round(pixels.shape[1] * scale), 1)
    pixels = resize(pixels, size, Inter.BILINEAR if scale < 1 else Inter.NEAREST, antialias=True)
    if scene.mask is not None:
        pixels = _under_mask(pixels, resize(_array(scene.mask, "mask"), size, Inter.NEAREST, antialias=True))
    tile = pillow.new("RGB", (side, side + _CAPTION), "white")
    tile.paste(pillow.fromarray(pixels), (0, _CAPTION))
    pen = _drawing.Draw(tile)

    labels = np.empty(0) if scene.label is None else np.asarray(scene.label)
    if scene.boxes is not None:
        boxes = np.atleast_2d(np.asarray(scene.boxes, float))
        if labels.ndim and labels.size == len(boxes):
            classes, labels = labels.ravel().tolist(), np.empty(0)
        else:
            classes = [int(box[4]) if len(box) > 4 else "" for box in boxes]
        for box, name in zip(boxes[:, :4] * scale, classes, strict=True):
            _draw_box(pen, box, name, names)
    pen.text((0, 0), _caption(labels, names), "black")
    return tile


def _under_mask(pixels: Array, mask: Array) -> Array:
    if mask.shape[2] == 3 and mask.dtype == np.uint8:
        colours = mask
    else:
        # Each channel of a stack is one object.
        labels = mask[..., 0] if mask.shape[2] == 1 else mask.any(2) * (mask.argmax(2) + 1)
        found, places = np.unique(np.rint(labels).astype(int), return_inverse=True)
        palette = np.array([_colour(label) if label else (0, 0, 0) for label in found.tolist()], np.uint8)
        colours = palette[places.reshape(labels.shape)]
    return np.where(colours.any(2, keepdims=True), pixels // 2 + colours // 2, pixels)


def _draw_box(pen: Any, box: Array, label: Any, names: Mapping[int, str]) -> None:
    if len(box) == 4 and min(box[2:]) > 0:  # Others are padding, or have left the image.
        left, top, colour = box[0], box[1] + _CAPTION, _colour(label if isinstance(label, int) else 0)
        pen.rectangle((left, top, left + box[2], top + box[3]), outline=colour, width=2)
        if text := _name(label, names):
            pen.rectangle(pen.textbbox((left + 2, top), text), colour)
            pen.text((left + 2, top), text, "black")


def _caption(labels: Array, names: Mapping[int, str]) -> str:
    values = labels.ravel()
    is_shares = (
        values.dtype.kind in "iuf" and len(values) > 1 and values.min() >= 0 and abs(values.sum() - 1) < 1e-2
    )
    if not is_shares:
        return ", ".join(_name(value, names) for value in values[:8].tolist())
    largest = np.argsort(-values.astype(float))[:2].tolist()
    return ", ".join(f"{_name(n, names)} {values[n]:.0%}" for n in largest if values[n] >= 0.01)


def _name(label: Any, names: Mapping[int, str]) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return str(names.get(label, label) if isinstance(label, int) else label).replace("\n", " ")


def _colour(label: int) -> tuple[int, ...]:
    """Steps of the golden ratio round the colour wheel keep neighbouring classes apart."""
    saturation = 0 if label == _IGNORED_LABEL else 0.85
    return tuple(round(255 * share) for share in colorsys.hsv_to_rgb(label * 0.618 % 1, saturation, 1))
