"""Turns a picture as its EXIF orientation says."""

from __future__ import annotations

from typing import Any

import numpy as np

from loader._core.extras import LazyModule
from loader._formats.images.image_pillow import Metadata, Picture, pillow

_image_ops = LazyModule("PIL.ImageOps", "vision")

_ORIENTATION_TAG = 0x0112
_TURNED = range(2, 9)


def is_turned(metadata: Metadata) -> bool:
    """Whether the stored pixels are turned or mirrored. EXIF that cannot be parsed counts as upright."""
    try:
        return _carrier(metadata).getexif().get(_ORIENTATION_TAG) in _TURNED
    except Exception:  # Pillow's parsers raise many types.
        return False


def upright(picture: Picture) -> Picture:
    """Return the picture as a viewer shows it, with metadata that asks for no further turn."""
    if not is_turned(picture.metadata):
        return picture
    image = pillow.fromarray(picture.pixels)
    image.info = dict(picture.metadata)
    try:
        _image_ops.exif_transpose(image, in_place=True)
    except Exception:
        # Pillow has turned the pixels by then, and failed to write the other tags back.
        image.info = {}
    return Picture(np.array(image), image.info)


def _carrier(metadata: Metadata) -> Any:
    image = pillow.new("RGB", (1, 1))
    image.info = metadata
    return image
