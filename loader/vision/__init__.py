"""Image operations. Most need the `vision` extra, which is imported when the first is created."""

from __future__ import annotations

import importlib
from typing import Any

from loader.transforms import not_random
from loader.vision.boxes import (
    BoundingBoxAugment,
    RandomCropWithBBox,
    RandomHorizontalFlipWithBBox,
    RandomResizedCropWithBBox,
    RandomResizeWithBBox,
    RandomVerticalFlipWithBBox,
    ResizeWithBBox,
)
from loader.vision.colour import (
    AutoContrast,
    Equalize,
    GaussianBlur,
    Invert,
    RandomColor,
    RandomColorAdjust,
    RandomLighting,
    RandomPosterize,
    RandomSharpness,
    RandomSolarize,
)
from loader.vision.conversion import ConvertColor, Grayscale, RandomGrayscale, ToNumpy, ToPIL, ToType
from loader.vision.crops import CenterCrop, Crop, Pad, RandomCrop
from loader.vision.decoding import Decode, RandomCropDecodeResize
from loader.vision.enums import AutoAugmentPolicy, Border, ConvertMode, ImageBatchFormat, Inter
from loader.vision.erasing import CutOut, RandomErasing
from loader.vision.flips import HorizontalFlip, RandomHorizontalFlip, RandomVerticalFlip, VerticalFlip
from loader.vision.grid import draw_grid
from loader.vision.mixing import CutMixBatch, MixUpBatch
from loader.vision.policies import AutoAugment, RandAugment, TrivialAugmentWide
from loader.vision.repeating import RepeatedAugmentationSampler
from loader.vision.resizing import RandomResizedCrop, Resize
from loader.vision.scaling import HWC2CHW, Normalize, NormalizePad, Rescale, ToTensor
from loader.vision.unbuilt import refuse
from loader.vision.utils import get_image_num_channels, get_image_size
from loader.vision.warps import RandomAffine, RandomPerspective, RandomRotation, Rotate

__all__ = [
    "HWC2CHW",
    "AutoAugment",
    "AutoAugmentPolicy",
    "AutoContrast",
    "Border",
    "BoundingBoxAugment",
    "CenterCrop",
    "ConvertColor",
    "ConvertMode",
    "Crop",
    "CutMixBatch",
    "CutOut",
    "Decode",
    "Equalize",
    "GaussianBlur",
    "Grayscale",
    "HorizontalFlip",
    "ImageBatchFormat",
    "Inter",
    "Invert",
    "MixUpBatch",
    "Normalize",
    "NormalizePad",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomColor",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomCropWithBBox",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomHorizontalFlipWithBBox",
    "RandomLighting",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResizeWithBBox",
    "RandomResizedCrop",
    "RandomResizedCropWithBBox",
    "RandomRotation",
    "RandomSharpness",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomVerticalFlipWithBBox",
    "RepeatedAugmentationSampler",
    "Rescale",
    "Resize",
    "ResizeWithBBox",
    "Rotate",
    "ToNumpy",
    "ToPIL",
    "ToTensor",
    "ToType",
    "TrivialAugmentWide",
    "VerticalFlip",
    "draw_grid",
    "get_image_num_channels",
    "get_image_size",
    "not_random",
]

_ALIASES = ("c_transforms", "py_transforms", "transforms")


def __getattr__(name: str) -> Any:
    if name in _ALIASES:
        return importlib.import_module(f"{__name__}.{name}")
    raise refuse(__name__, name)
