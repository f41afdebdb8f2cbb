"""Operations on images, to pass to `map` or to call. Most need the `vision` extra.

An image is an array of shape (H, W), (H, W, C) or (..., H, W, C), with RGB values from 0 to 255. All frames
of a batch get the same random choice, and no operation changes its input. Most geometric and colour
operations also take a PIL image, and then use Pillow on it.

Geometric operations take several values, such as an image and its mask, and `kinds` says what each is.
Without `kinds`, one channel of bools or of 32- or 64-bit integers is a mask, as is a PIL image of the mode 1,
P or I. So is one channel of narrower integers beside another image. A box that starts outside its image, or
ends a pixel or more past its edge, is an error. The operations named `WithBBox` are MindSpore's, and drop
boxes without dropping the rows of other columns, so put the labels into the boxes' rows.

Fusing neighbours changes no pixel, apart from the rounding of floats. Put flips before `Normalize`, where a
pixel is still 3 bytes. `kinds` keeps operations from fusing.

Compared with torchvision, random operations agree in distribution and not draw by draw. `RandomErasing`'s
`ratio` is width over height, and the policies shear about the middle.

Compared with MindSpore, uint8 results are equal, or within a level for cubic filters, changes of colour and
warps. `RandomColorAdjust` on a PIL image is within 6. These differences are deliberate:

- A mask that is resized with its image takes the nearest pixel, and is not blended.
- `CenterCrop` rounds as torchvision's does, except in `loader.mindspore` and `c_transforms`.
- `RandomErasing` draws tall and wide rectangles alike, and `MixUpBatch` rounds to the nearest level.
- The policies shift by the papers' amounts, and pick all changes and both directions equally often.
- `NormalizePad` takes channels last, and `Rotate` reads `fill_value` as RGB.
- `AutoContrast` keeps the fraction of `cutoff`, and `RandomRotation(360)` turns.
- `RandomAffine` shears a PIL image as it shears an array.
- Operations on boxes copy their input, take any type of number, keep boxes on their pixels under
  `pad_if_needed`, and clip an overhang of less than a pixel.
- WebP and GIF are decoded, and a JPEG that has lost data is an error.
"""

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
