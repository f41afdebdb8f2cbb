"""The antialiased recipes in torchvision's v2 operations on uint8, after the faster decoder of simplejpeg."""

import functools
import random

import numpy as np

from benchmarks.workloads._photos_opencv import MEAN, SHORTER_SIDE, SIDE, STD, opencv, random_box

ERASED_SHARE = 0.25


@functools.cache
def v2():
    import torch
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    return v2


@functools.cache
def policy():
    return v2().RandAugment(), v2().RandomErasing(ERASED_SHARE)


def decoded(encoded, **options):
    import simplejpeg

    return simplejpeg.decode_jpeg(encoded, **options)


def resized(image, box):
    """A contiguous, channels-last input gets torch's fastest kernel."""
    import torch

    top, left, rows, columns = box
    crop = torch.from_numpy(np.ascontiguousarray(image[top : top + rows, left : left + columns]))
    return bicubic(crop.permute(2, 0, 1), [SIDE, SIDE])


def bicubic(tensor, size):
    return v2().functional.resize(tensor, size, v2().InterpolationMode.BICUBIC, antialias=True)


def planes(tensor):
    """OpenCV moves the channels first several times faster than torch does."""
    if tensor.is_contiguous():
        return tensor
    result = tensor.new_empty(tensor.shape)
    opencv().split(tensor.permute(1, 2, 0).numpy(), list(result.numpy()))
    return result


def flipped(tensor):
    return v2().functional.horizontal_flip(tensor) if random.random() < 0.5 else tensor


def cropped(encoded):
    image = decoded(encoded)
    return flipped(planes(resized(image, random_box(*image.shape[:2]))))


def crop_and_flip(encoded):
    return cropped(encoded).numpy()


def augment(encoded):
    change, erase = policy()
    return erase(change(cropped(encoded))).numpy()


def evaluate(encoded):
    import torch

    image = bicubic(torch.from_numpy(decoded(encoded)).permute(2, 0, 1), [SHORTER_SIDE])
    floats = planes(v2().functional.center_crop(image, [SIDE, SIDE])).float()
    return v2().functional.normalize(floats, MEAN, STD, inplace=True).numpy()


def crop_at_reduced_scale(encoded):
    """Decode at the smallest of 1/2, 1/4 and 1/8 at which the crop still covers the result."""
    import simplejpeg

    height, width, *_ = simplejpeg.decode_jpeg_header(encoded)
    box = random_box(height, width)
    reduction = next((n for n in (8, 4, 2) if n * SIDE <= min(box[2:])), 1)
    image = decoded(encoded, min_height=-(-height // reduction), min_width=-(-width // reduction))
    return flipped(planes(resized(image, [side // reduction for side in box]))).numpy()
