"""Operations that change colour, tone and sharpness."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array, ColumnSpec
from loader._formats.images.image_pillow import pillow
from loader.vision import adjustments, arguments
from loader.vision.arguments import LARGEST, Range
from loader.vision.base import ImageOperation
from loader.vision.images import (
    UINT8,
    Image,
    cv2,
    is_pil,
    require_channels,
    with_channels,
    with_opencv,
)

# The principal components of ImageNet's colours, as columns, times their eigenvalues on a scale of 255.
_LIGHTING = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_LIGHTING *= (55.46, 4.794, 1.148)


class RandomColorAdjust(ImageOperation):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    Args:
        brightness: The range of the factor, or a number d for (max(0, 1 - d), 1 + d).
        contrast: Likewise.
        saturation: Likewise.
        hue: The range of the share of a full turn, within (-0.5, 0.5), or a number d for (-d, d).
    """

    random = True
    keeps_pil = True

    def __init__(
        self,
        brightness: float | Sequence[float] = (1, 1),
        contrast: float | Sequence[float] = (1, 1),
        saturation: float | Sequence[float] = (1, 1),
        hue: float | Sequence[float] = (0, 0),
    ) -> None:
        self.brightness = _around("brightness", brightness, 1, 0, LARGEST)
        self.contrast = _around("contrast", contrast, 1, 0, LARGEST)
        self.saturation = _around("saturation", saturation, 1, 0, LARGEST)
        self.hue = _around("hue", hue, 0, -0.5, 0.5)

    def transform(self, image: Image) -> Image:
        rng = self.rng
        steps = [
            (adjustments.brightness, self.brightness, 1),
            (adjustments.contrast, self.contrast, 1),
            (adjustments.saturation, self.saturation, 1),
            (adjustments.hue, self.hue, 0),
        ]
        for position in rng.permutation(len(steps)):
            adjust, amounts, neutral = steps[position]
            if amounts != (neutral, neutral):
                image = adjust(image, rng.uniform(*amounts))
        return image


def _around(name: str, value: object, neutral: float, low: float, high: float) -> Range:
    if arguments.is_sequence(value):
        return arguments.interval(name, value, low, high)
    distance = checks.number(name, value, 0, high - neutral)
    return max(neutral - distance, low), neutral + distance


class _RandomBlend(ImageOperation):
    random = True
    keeps_pil = True

    def __init__(self, degrees: Sequence[float] = (0.1, 1.9)) -> None:
        self.degrees = arguments.interval("degrees", degrees, wrong_length=ValueError)


class RandomColor(_RandomBlend):
    """Change saturation by a factor from the range `degrees`: 0 is grey, 1 changes nothing."""

    def transform(self, image: Image) -> Image:
        return adjustments.saturation(image, self.rng.uniform(*self.degrees))


class RandomSharpness(_RandomBlend):
    """Change sharpness by a factor from the range `degrees`: 0 blurs, 1 changes nothing, 2 sharpens."""

    def transform(self, image: Image) -> Image:
        return adjustments.sharpness(image, self.rng.uniform(*self.degrees))


class RandomPosterize(ImageOperation):
    """Keep only the highest bits of a uint8 image.

    Args:
        bits: How many, from 1 to 8, or the range (min, max) to draw that from.
    """

    random = True

    def __init__(self, bits: int | Sequence[int] = (8, 8)) -> None:
        self.bits = _levels("bits", bits if arguments.is_sequence(bits) else (bits, bits), 1, 8, TypeError)

    def transform(self, image: Array) -> Array:
        return adjustments.posterize(image, int(self.rng.integers(*self.bits, endpoint=True)))


class RandomSolarize(ImageOperation):
    """Invert the values between two levels drawn from `threshold`, or from there up if they are equal."""

    random = True

    def __init__(self, threshold: tuple[int, int] = (0, 255)) -> None:
        self.threshold = _levels(
            "threshold", checks.instance("threshold", threshold, tuple), 0, 255, ValueError
        )

    def transform(self, image: Array) -> Array:
        low, high = sorted(self.rng.integers(*self.threshold, size=2, endpoint=True).tolist())
        return adjustments.solarize(image, low, 255 if low == high else high)


def _levels(name: str, value: object, low: int, high: int, wrong_length: type[Exception]) -> tuple[int, int]:
    pair = arguments.items(name, value, 2, wrong_length=wrong_length)
    first, second = (checks.integer(name, item, low, high) for item in pair)
    arguments.interval(name, pair)
    return first, second


class RandomLighting(ImageOperation):
    """Add AlexNet's lighting noise to an RGB image on a scale of 0 to 255.

    Args:
        alpha: The standard deviation of the weight of each principal component.
    """

    random = True
    keeps_pil = True

    def __init__(self, alpha: float = 0.05) -> None:
        self.alpha = checks.number("alpha", alpha, 0, LARGEST)

    def transform(self, image: Image) -> Image:
        if is_pil(image):
            return pillow.fromarray(self.transform(np.asarray(image.convert("RGB"))))
        shifts = (_LIGHTING @ self.rng.normal(0, self.alpha, 3)).astype(np.float32)
        shifted = require_channels(image, 3) + np.tile(shifts, (image.shape[-2], 1))
        return np.clip(shifted, 0, 255, out=shifted).astype(image.dtype, copy=False)

    def infer_image(self, spec: ColumnSpec) -> ColumnSpec:
        # A PIL image of any mode is converted to RGB.
        if spec.shape is None or len(spec.shape) > 3:
            return spec
        return with_channels(spec, 3, spec.dtype if len(spec.shape) == 3 else UINT8)


class AutoContrast(ImageOperation):
    """Stretch each channel of a uint8 image over the whole range.

    Args:
        cutoff: The percentage of the darkest and of the lightest pixels that may be clipped, below 50.
        ignore: Levels to leave out of the count, such as that of a background.
    """

    keeps_pil = True

    def __init__(self, cutoff: float = 0.0, ignore: int | Sequence[int] | None = None) -> None:
        self.cutoff = checks.number("cutoff", cutoff, 0, 50)
        if cutoff == 50:
            raise ValueError("cutoff must be below 50, got 50.")
        levels = [] if ignore is None else ignore if isinstance(ignore, list | tuple) else [ignore]
        self.ignore = [checks.integer("ignore", level, 0, 255) for level in levels]

    def transform(self, image: Image) -> Image:
        return adjustments.auto_contrast(image, self.cutoff, self.ignore)


class Equalize(ImageOperation):
    """Flatten the histogram of each channel of a uint8 image."""

    keeps_pil = True

    def transform(self, image: Image) -> Image:
        return adjustments.equalize(image)


class Invert(ImageOperation):
    """Compute `255 - image`."""

    keeps_pil = True

    def transform(self, image: Image) -> Image:
        return adjustments.invert(image)


class GaussianBlur(ImageOperation):
    """Blur with a Gaussian kernel.

    Args:
        kernel_size: Its odd side, or (width, height).
        sigma: Its standard deviation, or (x, y). None or 0 means `0.15 * kernel_size + 0.35`.
    """

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] | None = None
    ) -> None:
        self.kernel_size = arguments.size(kernel_size, "kernel_size")
        if not all(side % 2 for side in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, got {kernel_size}.")
        given = (
            arguments.items("sigma", sigma, 2)
            if arguments.is_sequence(sigma)
            else [0 if sigma is None else sigma]
        )
        sigmas = [
            checks.number("sigma", value, 0, LARGEST) or 0.15 * side + 0.35
            for value, side in zip(given, self.kernel_size, strict=False)
        ]
        self.sigma = sigmas[0], sigmas[-1]

    def transform(self, image: Array) -> Array:
        along_x, along_y = self.sigma
        return with_opencv(
            lambda frame: cv2.GaussianBlur(frame, self.kernel_size, along_x, sigmaY=along_y), image
        )
