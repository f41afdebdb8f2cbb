"""Batches of 37 MiB with no work to do, so that copies and page faults decide."""

import numpy as np

from benchmarks.model import Workload, grid
from benchmarks.recipe import Recipe

ROWS = 1024
DISTINCT_IMAGES = 64


class ReadyImages:
    def __init__(self):
        self.images = np.random.default_rng(0).random((DISTINCT_IMAGES, 3, 224, 224), np.float32)

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return self.images[index % DISTINCT_IMAGES], index % 1000


SHORTLIST = {
    "Grain": grid(mode="threads", prefetch=[2, 16]),
    "MindSpore": grid(mode="threads", unit="batch", prefetch=2),
    "PyTorch": grid(collate="default", prefetch=8),
    "SPDL": grid(mode="threads", prefetch=[1, 2]),
    "SPDL arenas": grid(prefetch=2),
}
WORKLOADS = [
    Workload(
        "large-batches",
        "ready 3x224x224 float32 rows, batches of 64",
        rows=ROWS,
        recipe=lambda folder: Recipe(ReadyImages(), ["image", "label"], batch_size=64),
        shortlist=SHORTLIST,
        position=2,
    )
]
