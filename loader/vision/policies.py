"""Augmentation policies: random picks from one set of changes, each with a range of magnitudes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from loader._core import checks
from loader._core.dtypes import Array
from loader._core.foreign import enum_member
from loader.vision import adjustments, arguments, warps
from loader.vision.arguments import LARGEST, Colour
from loader.vision.base import ImageOperation
from loader.vision.crops import up_to
from loader.vision.enums import AutoAugmentPolicy, Inter
from loader.vision.images import UINT8, Image, extent, require_channels, require_type
from loader.vision.policy_tables import POLICIES

_PLAIN = {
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


class _Policy(ImageOperation):
    random = True
    _highest_threshold = 255
    _strongest = _Strongest(
        shear=0.3, shift_share=150 / 331, shift_pixels=0, degrees=30, blend=0.9, dropped_bits=4
    )

    def __init__(self, num_magnitude_bins: int, interpolation: Inter, fill_value: int | Colour) -> None:
        self.num_magnitude_bins = checks.integer("num_magnitude_bins", num_magnitude_bins, 2, LARGEST)
        self.interpolation = arguments.warp_interpolation("interpolation", interpolation)
        self.fill_value = arguments.fill(fill_value)

    def accept(self, value: Any) -> Array:
        # Otherwise only some draws would fail.
        return require_channels(require_type(super().accept(value), UINT8), 1, 3)

    def _change_at_random(self, image: Array, magnitude: int) -> Image:
        return self._change(image, _UNLEARNED[up_to(self.rng, len(_UNLEARNED) - 1)], magnitude)

    def _change(self, image: Array, change: str, magnitude: int) -> Image:
        strength, strongest = magnitude / (self.num_magnitude_bins - 1), self._strongest
        if change in _PLAIN:
            return _PLAIN[change](image)
        if change == "Posterize":
            return adjustments.posterize(image, 8 - round(strength * strongest.dropped_bits))
        if change == "Solarize":
            return adjustments.solarize(image, self._highest_threshold * (1 - strength))
        if self.rng.random() < 0.5:
            strength = -strength
        if change in _BLENDS:
            return _BLENDS[change](image, 1 + strength * strongest.blend)
        if change == "Rotate":
            return warps.rotate(image, strength * strongest.degrees, self.interpolation, self.fill_value)
        x, y = (strength, 0.0) if change.endswith("X") else (0.0, strength)
        if change.startswith("Shear"):
            shear = math.degrees(x * strongest.shear), math.degrees(y * strongest.shear)
            return warps.affine(image, self.interpolation, self.fill_value, shear=shear)
        height, width = (side * strongest.shift_share + strongest.shift_pixels for side in extent(image))
        return warps.affine(image, self.interpolation, self.fill_value, shift=(x * width, y * height))


class AutoAugment(_Policy):
    """Apply one of 25 learned pairs of changes to a uint8 image.

    Args:
        policy: The dataset that they were learned on.
        interpolation: The filter of rotations, shears and shifts.
        fill_value: A grey level or (R, G, B), for what those uncover.
    """

    _highest_threshold = 256

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Inter = Inter.NEAREST,
        fill_value: int | Colour = 0,
    ) -> None:
        self.policy = enum_member("policy", policy, AutoAugmentPolicy)
        super().__init__(10, interpolation, fill_value)

    def transform(self, image: Array) -> Array:
        pairs = POLICIES[self.policy]
        for change, probability, magnitude in pairs[up_to(self.rng, len(pairs) - 1)]:
            if self.rng.random() < probability:
                image = self._change(image, change, magnitude)
        return image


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
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill_value)
        self.num_ops = checks.integer("num_ops", num_ops, 0, LARGEST)
        self.magnitude = checks.integer("magnitude", magnitude, 0, num_magnitude_bins - 1)

    def transform(self, image: Array) -> Array:
        for _ in range(self.num_ops):
            image = self._change_at_random(image, self.magnitude)
        return image


class TrivialAugmentWide(_Policy):
    """Apply one random change of a random magnitude to a uint8 image. See `AutoAugment` for the rest.

    Args:
        num_magnitude_bins: How many magnitudes there are, from none to the strongest.
    """

    _strongest = _Strongest(
        shear=0.99, shift_share=0, shift_pixels=32, degrees=135, blend=0.99, dropped_bits=6
    )

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Inter = Inter.NEAREST, fill_value: int | Colour = 0
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill_value)

    def transform(self, image: Array) -> Image:
        return self._change_at_random(image, up_to(self.rng, self.num_magnitude_bins - 1))
