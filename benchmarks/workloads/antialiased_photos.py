"""The training recipe of torchvision and timm, whose bicubic resizing is antialiased, on a folder of JPEGs.

The peers decode with simplejpeg, and use torchvision's v2 operations on uint8. All contenders draw their
crops from one distribution, and decode with libjpeg's accurate DCT and smooth upsampling.
"""

import dataclasses
import functools
import random

import numpy as np

from benchmarks.contenders import bare_loop, grain, pytorch, spdl
from benchmarks.contenders.batchloader import epochs_of
from benchmarks.model import Contender, Workload
from benchmarks.recipe import Recipe
from benchmarks.workloads import photos
from benchmarks.workloads._photos_opencv import SIDE, Files, opencv, random_box


@functools.cache
def torchvision_v2():
    import torch
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    return v2


def crop_and_flip(encoded):
    import simplejpeg
    import torch

    v2, image = torchvision_v2(), simplejpeg.decode_jpeg(encoded)
    top, left, rows, columns = random_box(*image.shape[:2])
    # A contiguous, channels-last input gets torch's fastest kernel.
    crop = torch.from_numpy(np.ascontiguousarray(image[top : top + rows, left : left + columns]))
    crop = v2.functional.resize(crop.permute(2, 0, 1), [SIDE, SIDE], v2.InterpolationMode.BICUBIC)
    # OpenCV moves the channels first several times faster than torch does.
    planes = crop.new_empty(crop.shape)
    opencv().split(crop.permute(1, 2, 0).numpy(), list(planes.numpy()))
    return (v2.functional.horizontal_flip(planes) if random.random() < 0.5 else planes).numpy()


def operations():
    from loader import vision

    crop = vision.RandomCropDecodeResize(SIDE, interpolation=vision.Inter.BICUBIC, antialias=True)
    return [crop, vision.RandomHorizontalFlip(), vision.HWC2CHW()]


def with_loader(job):
    import loader as ds

    data = ds.ImageFolderDataset(str(job.folder), shuffle=True, num_parallel_workers=job.workers)
    yield from epochs_of(data.map(operations(), "image").batch(photos.BATCH_SIZE))


def ceiling(job):
    return bare_loop.of_operations(operations(), photos.contents(job), photos.BATCH_SIZE, job)


def with_torchvision(peer):
    """A standard contender in an environment of its own: torchvision needs the CUDA build of torch."""

    def epochs(job, **settings):
        job.recipe = Recipe(Files(job.folder), ["image", "label"], photos.BATCH_SIZE, crop_and_flip)
        return peer.epochs(job, **settings)

    imports = (*peer.imports, "torchvision")
    return dataclasses.replace(peer, epochs=epochs, imports=imports, environment="torchvision")


WORKLOADS = [
    Workload(
        "imagenet-bicubic",
        "500x375 JPEGs: antialiased bicubic crop to 224, flip, uint8",
        photos.SMALL_ROWS,
        prepare=photos.small,
        contenders=[
            Contender("batchloader", with_loader, role="ours", imports=("loader",)),
            *map(with_torchvision, [*pytorch.CONTENDERS, *spdl.CONTENDERS, *grain.CONTENDERS]),
            Contender("bare loop", ceiling, role="bare", imports=("loader",)),
        ],
        winners={
            "Grain": {"mode": "processes", "prefetch": 2},
            "SPDL arenas": {"prefetch": 2},
            "PyTorch": {"collate": "default", "prefetch": 2},
        },
        burst=2 * photos.BATCH_SIZE,
        position=21,
    )
]
