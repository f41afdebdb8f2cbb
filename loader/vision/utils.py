"""The choices that image operations take, and two questions about an image."""

from __future__ import annotations

from typing import Any

import numpy as np

from loader._core import checks
from loader.vision.enums import AutoAugmentPolicy, Border, ConvertMode, ImageBatchFormat, Inter
from loader.vision.images import Image, channels, extent, is_pil
from loader.vision.unbuilt import refuse

__all__ = [
    "AutoAugmentPolicy",
    "Border",
    "ConvertMode",
    "ImageBatchFormat",
    "Inter",
    "get_image_num_channels",
    "get_image_size",
]


def get_image_size(image: Image) -> list[int]:
    """Return [height, width] of an array or a PIL image."""
    if not is_pil(image) and not isinstance(image, np.ndarray):
        raise checks.wrong_type("image", image, "a NumPy array or a PIL image")
    return list(extent(image))


def get_image_num_channels(image: Image) -> int:
    """Return the number of channels of an array or a PIL image."""
    get_image_size(image)
    return len(image.getbands()) if is_pil(image) else channels(image)


__path__: list[str] = []  # see `ExplainingFinder`


def __getattr__(name: str) -> Any:
    raise refuse(__name__, name)
