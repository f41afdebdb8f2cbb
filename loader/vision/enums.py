"""The choices that image operations take as arguments."""

from enum import IntEnum, StrEnum


class Inter(IntEnum):
    """The filter by which pixels are interpolated.

    On an array, NEAREST, BILINEAR and BICUBIC are OpenCV's, or Pillow's with `antialias=True`. AREA is
    OpenCV's mean of the covered pixels. ANTIALIAS is Pillow's Lanczos filter, and PILCUBIC its bicubic one.
    """

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5


class Border(StrEnum):
    """What padding holds.

    To the left of the pixels `abc`, CONSTANT puts the fill value, EDGE `aa`, REFLECT `cb` and SYMMETRIC `ba`.
    """

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class ConvertMode(IntEnum):
    """The conversions of `ConvertColor`. The values are OpenCV's."""

    COLOR_BGR2BGRA = COLOR_RGB2RGBA = 0
    COLOR_BGRA2BGR = COLOR_RGBA2RGB = 1
    COLOR_BGR2RGBA = COLOR_RGB2BGRA = 2
    COLOR_RGBA2BGR = COLOR_BGRA2RGB = 3
    COLOR_BGR2RGB = COLOR_RGB2BGR = 4
    COLOR_BGRA2RGBA = COLOR_RGBA2BGRA = 5
    COLOR_BGR2GRAY = 6
    COLOR_RGB2GRAY = 7
    COLOR_GRAY2BGR = COLOR_GRAY2RGB = 8
    COLOR_GRAY2BGRA = COLOR_GRAY2RGBA = 9
    COLOR_BGRA2GRAY = 10
    COLOR_RGBA2GRAY = 11


class ImageBatchFormat(IntEnum):
    """The order of the dimensions in a batch of images."""

    NHWC = 0
    NCHW = 1


class AutoAugmentPolicy(StrEnum):
    """The dataset that an `AutoAugment` policy was learned on."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


# Each library's number for a filter.
OPENCV_FILTERS = {Inter.NEAREST: 0, Inter.BILINEAR: 1, Inter.BICUBIC: 2, Inter.AREA: 3}
PILLOW_FILTERS = {
    Inter.NEAREST: 0,
    Inter.ANTIALIAS: 1,
    Inter.BILINEAR: 2,
    Inter.BICUBIC: 3,
    Inter.PILCUBIC: 3,
}
