"""Batches of 37 MiB with no work to do, so that copies and page faults decide."""

import numpy as np

from benchmarks.model import Workload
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


WINNERS = {
    "SPDL": {"mode": "threads", "prefetch": 2, "tuned": True},
    "SPDL arenas": {"prefetch": 2, "tuned": True},
    "PyTorch": {"collate": "default", "prefetch": 8, "tuned": True},
}
WORKLOADS = [
    Workload(
        "large-batches",
        "Ready 3x224x224 float32 rows, in batches of 37 MiB",
        rows=ROWS,
        recipe=lambda folder: Recipe(ReadyImages(), ["image", "label"], batch_size=64),
        winners=WINNERS,
        position=2,
    )
]
