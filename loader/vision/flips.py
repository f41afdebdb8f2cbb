"""Mirror images."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from loader._core.columns import Deferred
from loader._core.operation import Operation
from loader.vision import arguments
from loader.vision.arguments import Size
from loader.vision.base import FusedOperation
from loader.vision.geometry import GeometricOperation, Move, Sampling
from loader.vision.images import FLOAT32, UINT8, Image, cv2, is_pil, per_frame, region
from loader.vision.kinds import Kinds
from loader.vision.scaling import HWC2CHW, FusedScaling


class _Flip(GeometricOperation[bool]):
    horizontal: bool
    needs_one_size = False

    def transform(self, image: Image, choice: bool, sampling: Sampling) -> Image:
        if not choice:
            return image
        if is_pil(image):
            return image.transpose(0 if self.horizontal else 1)
        if not self.horizontal:
            return region(image, slice(None, None, -1), slice(None))
        if image.dtype in (UINT8, FLOAT32) and (image.ndim == 2 or image.shape[-1] <= 4):
            # NumPy would copy a mirrored view one pixel at a time, thirty times slower.
            return per_frame(lambda frame: cv2.flip(frame, 1), image)
        return region(image, slice(None), slice(None, None, -1))

    def moves(self, choice: bool, size: Size) -> Iterable[Move]:
        if choice and self.horizontal:
            yield Move.stretch(size, (-1, 1), (size[1], 0))
        elif choice:
            yield Move.stretch(size, (1, -1), (0, size[0]))

    def fuse(self, following: Operation) -> Operation | None:
        if self.horizontal and self.kinds is None and isinstance(following, FusedScaling | HWC2CHW):
            return _MirroredScaling(self, following)
        return None


class _MirroredScaling(FusedOperation):
    """A horizontal flip that the change of layout after it does, by reading each row backwards."""

    def __init__(self, flip: _Flip, scaling: FusedScaling | HWC2CHW) -> None:
        super().__init__([flip, scaling])
        self._flip, self._scaling = flip, scaling

    def fuse(self, following: Operation) -> Operation | None:
        scaling = self._scaling.fuse(following)
        return scaling and self._flip.fuse(scaling)

    def shortcut(self, value: Any) -> Deferred | None:
        if not self._scaling.is_compiled_for(value):
            return None
        return self._scaling.compiled_planes(value, mirrored=self._flip.choose_for(value))


class _CertainFlip(_Flip):
    keeps_pil = False

    def __init__(self, *, kinds: Kinds = None) -> None:
        super().__init__(kinds)

    def choose(self, height: int, width: int) -> bool:
        return True


class _RandomFlip(_Flip):
    random = True

    def __init__(self, prob: float = 0.5, *, kinds: Kinds = None) -> None:
        super().__init__(kinds)
        self.prob = arguments.probability(prob)

    def choose(self, height: int, width: int) -> bool:
        return self.rng.random() < self.prob


class HorizontalFlip(_CertainFlip):
    """Swap left and right. `kinds` is as for `RandomCrop`."""

    horizontal = True


class VerticalFlip(_CertainFlip):
    """Swap top and bottom. `kinds` is as for `RandomCrop`."""

    horizontal = False


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right with probability `prob`. `kinds` is as for `RandomCrop`."""

    horizontal = True


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom with probability `prob`. `kinds` is as for `RandomCrop`."""

    horizontal = False
