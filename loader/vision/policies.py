"""Augmentation policies: random picks from one set of changes, each with a range of magnitudes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from loader._core import checks
from loader._core.dtypes import Array
from loader._core.foreign import enum_member
from loader.vision import adjustments, arguments, warps
from loader.vision.arguments import LARGEST, Colour, Size
from loader.vision.crops import up_to
from loader.vision.enums import AutoAugmentPolicy, Inter
from loader.vision.geometry import GeometricOperation, Move, Sampling
from loader.vision.images import UINT8, Image, require_channels, require_type
from loader.vision.kinds import Kinds
from loader.vision.policy_tables import POLICIES

_PLAIN: dict[str, Callable[[Array], Image]] = {
    "Identity": lambda image: image,
    "AutoContrast": adjustments.auto_contrast,
    "Equalize": adjustments.equalize,
    "Invert": adjustments.invert,
}
_BLENDS = {
    "Brightness": adjustments.brightness,
    "Color": adjustments.saturation,
    "Contrast": adjustments.contrast,
    "Sharpness": adjustments.sharpness,
}
_WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_UNLEARNED = ("Identity", "AutoContrast", "Equalize", "Posterize", "Solarize", *_BLENDS, *_WARPS)


class _Strongest(NamedTuple):
    """What the highest magnitude does."""

    shear: float
    shift_share: float
    shift_pixels: float
    degrees: float
    blend: float
    dropped_bits: int


_Change = Move | Callable[[Array], Image]
"""A move of all columns, or a change of colour, which only images get."""


class _Policy(GeometricOperation[list[_Change]]):
    random = True
    keeps_pil = False
    treats_masks_as_images = False
    _highest_threshold = 255
    _strongest = _Strongest(
        shear=0.3, shift_share=150 / 331, shift_pixels=0, degrees=30, blend=0.9, dropped_bits=4
    )

    def __init__(
        self,
        num_magnitude_bins: int,
        interpolation: Inter,
        fill_value: int | Colour,
        kinds: Kinds,
        mask_fill: int,
    ) -> None:
        self.num_magnitude_bins = checks.integer("num_magnitude_bins", num_magnitude_bins, 2, LARGEST)
        interpolation = arguments.warp_interpolation("interpolation", interpolation)
        super().__init__(kinds, mask_fill, Sampling(interpolation, fill=arguments.fill(fill_value)))

    def transform(self, image: Array, choice: list[_Change], sampling: Sampling) -> Array:
        if not sampling.is_mask:
            require_channels(require_type(image, UINT8), 1, 3)  # Otherwise only some draws would fail.
        for change in choice:
            if isinstance(change, Move):
                image = warps.warp(image, change, sampling)
            elif not sampling.is_mask:
                image = change(image)
        return image

    def moves(self, choice: list[_Change], size: Size) -> Iterable[Move]:
        return [change for change in choice if isinstance(change, Move)]

    def _any_change(self, size: Size, magnitude: int) -> _Change:
        return self._change(size, _UNLEARNED[up_to(self.rng, len(_UNLEARNED) - 1)], magnitude)

    def _change(self, size: Size, change: str, magnitude: int) -> _Change:
        strength, strongest = magnitude / (self.num_magnitude_bins - 1), self._strongest
        if change in _PLAIN:
            return _PLAIN[change]
        if change == "Posterize":
            return lambda image: adjustments.posterize(image, 8 - round(strength * strongest.dropped_bits))
        if change == "Solarize":
            return lambda image: adjustments.solarize(image, self._highest_threshold * (1 - strength))
        if self.rng.random() < 0.5:
            strength = -strength
        if change in _BLENDS:
            return lambda image: _BLENDS[change](image, 1 + strength * strongest.blend)
        if change == "Rotate":
            return warps.affine(size, -strength * strongest.degrees)
        x, y = (strength, 0.0) if change.endswith("X") else (0.0, strength)
        if change.startswith("Shear"):
            return warps.affine(
                size, shear=(math.degrees(x * strongest.shear), math.degrees(y * strongest.shear))
            )
        height, width = (side * strongest.shift_share + strongest.shift_pixels for side in size)
        return warps.affine(size, shift=(round(x * width), round(y * height)))


class AutoAugment(_Policy):
    """Apply one of 25 learned pairs of changes to a uint8 image.

    Args:
        policy: The dataset that they were learned on.
        interpolation: The filter of rotations, shears and shifts.
        fill_value: A grey level or (R, G, B), for what those uncover.
        kinds: What each column is: "image", "mask", "boxes" or their "labels". All get the same draw.
        mask_fill: The label of what a mask gains from outside its edges.
    """

    _highest_threshold = 256

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Inter = Inter.NEAREST,
        fill_value: int | Colour = 0,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        self.policy = enum_member("policy", policy, AutoAugmentPolicy)
        super().__init__(10, interpolation, fill_value, kinds, mask_fill)

    def choose(self, height: int, width: int) -> list[_Change]:
        pairs = POLICIES[self.policy]
        return [
            self._change((height, width), change, magnitude)
            for change, probability, magnitude in pairs[up_to(self.rng, len(pairs) - 1)]
            if self.rng.random() < probability
        ]


class RandAugment(_Policy):
    """Apply `num_ops` random changes of one magnitude to a uint8 image. See `AutoAugment` for the rest.

    Args:
        magnitude: From 0 to `num_magnitude_bins - 1`.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Inter = Inter.NEAREST,
        fill_value: int | Colour = 0,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill_value, kinds, mask_fill)
        self.num_ops = checks.integer("num_ops", num_ops, 0, LARGEST)
        self.magnitude = checks.integer("magnitude", magnitude, 0, num_magnitude_bins - 1)

    def choose(self, height: int, width: int) -> list[_Change]:
        return [self._any_change((height, width), self.magnitude) for _ in range(self.num_ops)]


class TrivialAugmentWide(_Policy):
    """Apply one random change of a random magnitude to a uint8 image. See `AutoAugment` for the rest.

    Args:
        num_magnitude_bins: How many magnitudes there are, from none to the strongest.
    """

    _strongest = _Strongest(
        shear=0.99, shift_share=0, shift_pixels=32, degrees=135, blend=0.99, dropped_bits=6
    )

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Inter = Inter.NEAREST,
        fill_value: int | Colour = 0,
        *,
        kinds: Kinds = None,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill_value, kinds, mask_fill)

    def choose(self, height: int, width: int) -> list[_Change]:
        return [self._any_change((height, width), up_to(self.rng, self.num_magnitude_bins - 1))]
