"""The `py_transforms` module that programs written for MindSpore 1 import: PIL images, then (C, H, W)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loader import vision
from loader.vision.unbuilt import refuse

__all__ = [*vision.__all__, "Cutout"]


class Decode(vision.Decode):
    """Decode to a PIL image."""

    def __init__(self) -> None:
        super().__init__(to_pil=True)


class Normalize(vision.Normalize):
    """Normalize a (C, H, W) array."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(mean, std, is_hwc=False)


class NormalizePad(vision.NormalizePad):
    """Normalize a (C, H, W) array, and add a channel of zeros."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], dtype: str = "float32") -> None:
        super().__init__(mean, std, dtype, is_hwc=False)


class Cutout(vision.CutOut):
    """Set random squares of a (C, H, W) array to 0."""

    def __init__(self, length: int, num_patches: int = 1) -> None:
        super().__init__(length, num_patches, is_hwc=False)


__path__: list[str] = []  # see `ExplainingFinder`


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise refuse(__name__, name)
    return getattr(vision, name)
