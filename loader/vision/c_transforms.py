"""The `c_transforms` module that programs written for MindSpore 1 import. Only `Decode` differs."""

from __future__ import annotations

from typing import Any

from loader import vision
from loader._core import checks
from loader._core.operation import Operation
from loader.vision.images import Image, cv2
from loader.vision.unbuilt import refuse

__all__ = vision.__all__


class Decode(vision.Decode):
    """Decode to an RGB array or, with `rgb=False`, a BGR one."""

    def __init__(self, rgb: bool = True) -> None:
        super().__init__()
        self.rgb = checks.boolean("rgb", rgb)

    def transform(self, image: memoryview) -> Image:
        pixels = super().transform(image)
        return pixels if self.rgb else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)

    def fuse(self, following: Operation) -> Operation | None:
        return super().fuse(following) if self.rgb else None


__path__: list[str] = []  # see `ExplainingFinder`


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise refuse(__name__, name)
    return getattr(vision, name)
