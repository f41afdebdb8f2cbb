"""Rows so small that the cost of dispatch decides."""

import numpy as np

from benchmarks.model import Workload, grid
from benchmarks.recipe import Recipe

ROWS = 16384


class Digits:
    """Any number of rows, over a fixed store of images."""

    def __init__(self, rows):
        self.rows = rows
        self.images = np.random.default_rng(0).integers(0, 256, (ROWS, 28, 28), np.uint8)

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        return self.images[index % ROWS], index % 10


def scale(image):
    return image.astype(np.float32) / 255


def recipe(folder, rows=ROWS):
    return Recipe(Digits(rows), ["image", "label"], batch_size=256, transform=scale)


SHORTLIST = {
    "Grain": grid(mode="threads", prefetch=2),
    "MindSpore": grid(mode="processes", unit="batch", prefetch=16),
    "PyTorch": grid(collate="arrays", prefetch=8),
    "SPDL": grid(mode="threads", prefetch=1),
    "SPDL arenas": grid(prefetch=2),
}
WORKLOADS = [
    Workload(
        "tiny-rows",
        "28x28 uint8 rows, a map that scales them to float32, batches of 256",
        rows=ROWS,
        target=3,
        recipe=recipe,
        shortlist=SHORTLIST,
        position=1,
    )
]
