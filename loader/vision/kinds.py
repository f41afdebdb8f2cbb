"""The kinds of column that move together: images, masks, boxes and the labels of the boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader.vision.arguments import Size
from loader.vision.images import FLOAT32, Image, channels, is_pil

IMAGE, MASK, BOXES, LABELS = _KINDS = ("image", "mask", "boxes", "labels")

Kinds = str | Sequence[str] | None
"""The argument `kinds`: what each column is."""

_MASK_MODES = ("1", "P", "I")


def read_kinds(value: object) -> tuple[str, ...] | None:
    """Read the argument `kinds`."""
    if value is None:
        return None
    kinds = (value,) if isinstance(value, str) else value
    if not isinstance(kinds, list | tuple):
        raise checks.wrong_type("kinds", value, "a str or a tuple of str")
    if not all(isinstance(kind, str) and kind in _KINDS for kind in kinds):
        raise ValueError(f"kinds must each be one of {_KINDS}, got {value!r:.80}.")
    if IMAGE not in kinds and MASK not in kinds:
        raise ValueError(f"kinds must name an 'image' or a 'mask', which gives the size, got {value!r:.80}.")
    if LABELS in kinds and kinds.count(BOXES) != 1:
        raise ValueError(f"kinds must name one column of 'boxes' for 'labels' to follow, got {value!r:.80}.")
    return tuple(kinds)


def check_count(kinds: Sequence[str], columns: Sequence[object]) -> None:
    """Refuse columns that `kinds` does not describe one by one."""
    if len(kinds) != len(columns):
        raise DataError(f"kinds is {tuple(kinds)}, but it got {len(columns)} columns. Check input_columns.")


def holds_labels(image: Image) -> bool:
    """Whether its type shows that it is a mask: no picture is one channel of bools or wide integers."""
    if is_pil(image):
        return image.mode in _MASK_MODES
    dtype = image.dtype
    return channels(image) == 1 and (dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize > 2))


def guess_kinds(images: Sequence[Image], is_harmless: bool) -> list[str]:
    """Tell images from masks where `kinds` is not given. `is_harmless` says that both are treated alike."""
    could_be_masks = list(map(_is_one_integer_channel, images))
    first_image = next((n for n, could in enumerate(could_be_masks) if not could), None)
    if first_image is None:
        first_image = next((n for n, image in enumerate(images) if not holds_labels(image)), None)
    kinds = [MASK if could and n != first_image else IMAGE for n, could in enumerate(could_be_masks)]
    if kinds.count(IMAGE) > 1 and not is_harmless:
        raise DataError(
            "It cannot tell whether these columns are images or masks, whose values must not be blended. "
            "Say what each is, as in kinds=('image', 'mask') or kinds=('image', 'image')."
        )
    return kinds


def _is_one_integer_channel(image: Image) -> bool:
    if is_pil(image):
        return len(image.getbands()) == 1 and image.mode != "F"
    return channels(image) == 1 and image.dtype.kind != "f"


def check_mask_fill(mask: Image, fill: int) -> None:
    """Refuse a fill that would wrap round to another label."""
    dtype = np.asarray(mask.crop((0, 0, 1, 1))).dtype if is_pil(mask) else mask.dtype
    if np.array(fill).astype(dtype) != fill:
        raise DataError(f"A mask of the type {dtype} cannot hold mask_fill={fill}. Cast it to a wider type.")


def checked_boxes(boxes: Array, height: int, width: int) -> Array:
    """Return rows of `x, y, width, height` and any further values as float32, if they lie in the image."""
    if boxes.shape == (0,):
        return np.empty((0, 4), FLOAT32)
    if boxes.ndim != 2 or boxes.shape[1] < 4:
        raise DataError(f"The boxes must be rows of x, y, width and height, got the shape {boxes.shape}.")
    copy = boxes.astype(FLOAT32, order="C")
    # Annotations and resizing round, so less than a pixel too far is let through, as in MindSpore.
    ends_inside = (copy[:, :2] + copy[:, 2:4] < (width + 1, height + 1)).all(1)
    if not (inside := ends_inside & (copy[:, :4] >= 0).all(1)).all():
        raise DataError(
            f"The box {copy[~inside][0, :4].tolist()} does not lie in the image, whose width is {width} and "
            f"height {height}. Each box must be x, y, width and height, in pixels."
        )
    return copy


def moved_boxes(boxes: Array, matrix: Array, size: Size) -> Array:
    """Return the boxes round the moved corners of these, clipped to an image of `size`."""
    corners = boxes[:, None, :2] + boxes[:, None, 2:4].astype(float) * [[0, 0], [1, 0], [0, 1], [1, 1]]
    corners = corners @ matrix[:, :2].T + matrix[:, 2]
    corners = corners[..., :2] / corners[..., 2:]
    starts, ends = (np.clip(edges, 0, size[::-1]) for edges in (corners.min(1), corners.max(1)))
    moved = boxes.copy()
    moved[:, :2], moved[:, 2:4] = starts, ends - starts
    if matrix[0, 1] or matrix[1, 0]:
        # Turning would give an area back to the line that a crop has left of a box.
        moved[~has_area(boxes), 2:4] = 0
    return moved


def has_area(boxes: Array) -> Array:
    """Whether each box covers anything."""
    return (boxes[:, 2] > 0) & (boxes[:, 3] > 0)


def kept_labels(labels: Any, kept: Array) -> Any:
    """Return the labels of the boxes that are kept. A list stays one."""
    count = len(labels) if isinstance(labels, list | tuple) or np.ndim(labels) else None
    if count != len(kept):
        raise DataError(f"The labels need a row for each of the {len(kept)} boxes, got {count or 'none'}.")
    if isinstance(labels, list | tuple):
        return [label for label, keep in zip(labels, kept, strict=True) if keep]
    return np.asarray(labels)[kept]
