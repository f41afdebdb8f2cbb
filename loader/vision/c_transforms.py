"""The `c_transforms` module that programs for MindSpore 1 import. `Decode` and `CenterCrop` differ."""

from __future__ import annotations

from typing import Any

from loader import vision
from loader._core import checks
from loader._core.operation import Operation
from loader.vision.crops import Box
from loader.vision.images import Image, cv2, extent, is_pil
from loader.vision.unbuilt import refuse

__all__ = vision.__all__


class Decode(vision.Decode):
    """Decode to an RGB array or, with `rgb=False`, a BGR one."""

    def __init__(self, rgb: bool = True) -> None:
        super().__init__()
        self.rgb = checks.boolean("rgb", rgb)

    def decode(self, data: memoryview) -> Image:
        pixels = super().decode(data)
        return pixels if self.rgb else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)

    def fuse(self, following: Operation) -> Operation | None:
        return super().fuse(following) if self.rgb else None


class CenterCrop(vision.CenterCrop):
    """Cut a rectangle from the middle, at MindSpore's place: for an array, half a pixel is rounded down."""

    def choose(self, height: int, width: int) -> Box:
        return Box((height - self.size[0]) // 2, (width - self.size[1]) // 2, *self.size)

    def choose_for(self, image: Image) -> Box:
        height, width = extent(image)
        if not is_pil(image):
            return self.choose(height, width)
        return Box(round((height - self.size[0]) / 2), round((width - self.size[1]) / 2), *self.size)


__path__: list[str] = []  # see `ExplainingFinder`


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise refuse(__name__, name)
    return getattr(vision, name)
