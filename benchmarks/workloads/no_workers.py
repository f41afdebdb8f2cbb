"""The drop-in loader with `num_workers=0`, PyTorch's default, where each batch's fixed cost decides."""

import functools
import importlib
import itertools

from benchmarks.model import Contender, Workload
from benchmarks.workloads.tiny_rows import ROWS, Digits, scale

BATCH_SIZE = 32


class ScaledDigits(Digits):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return scale(image), label


def own_class():
    return ScaledDigits(ROWS)


def tensor_dataset():
    import torch

    images = torch.from_numpy(scale(Digits(ROWS).images))
    return torch.utils.data.TensorDataset(images, torch.arange(ROWS) % 10)


def epochs(module, dataset, job):
    yield from itertools.repeat(
        importlib.import_module(module).DataLoader(dataset(), BATCH_SIZE, shuffle=True)
    )


def workload(name, title, dataset):
    contenders = [
        Contender(contender, functools.partial(epochs, module, dataset), role, imports=(module,))
        for contender, module, role in [
            ("loader.torch", "loader.torch", "ours"),
            ("PyTorch", "torch.utils.data", "peer"),
        ]
    ]
    return Workload(name, f"`loader.torch` without workers: {title}", ROWS, contenders=contenders, position=7)


WORKLOADS = [
    workload("no-workers", "28x28 images from a class, in batches of 32", own_class),
    workload("no-workers-tensors", "the same from a `TensorDataset`", tensor_dataset),
]
