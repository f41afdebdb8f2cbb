"""Rows so small that the cost of dispatch decides: scaled one by one, and a batch at a time."""

import numpy as np

from benchmarks.model import Workload, grid
from benchmarks.recipe import Recipe

ROWS = 16384
BATCH_SIZE = 256
COLUMNS = ["image", "label"]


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


class ScaledDigits(Digits):
    """Reads and scales a batch's rows in one call."""

    def __getitem__(self, index):
        return self.__getitems__([index])[0]

    def __getitems__(self, indices):
        indices = np.array(indices)
        return list(zip(scale(self.images[indices % ROWS]), (indices % 10).tolist(), strict=True))


def scale_batch(batch):
    return {"image": scale(batch["image"]), "label": batch["label"]}


def recipe(folder, rows=ROWS):
    return Recipe(Digits(rows), COLUMNS, BATCH_SIZE, transform=scale)


SHORTLIST = {
    "Grain": grid(mode=["threads", "processes"], prefetch=16),
    "MindSpore": grid(mode="processes", unit="batch", prefetch=16),
    "PyTorch": grid(collate="arrays", prefetch=8),
    "SPDL": grid(mode="threads", prefetch=1),
    "SPDL arenas": grid(prefetch=2),
}
BY_BATCH_SHORTLIST = {
    **SHORTLIST,
    "MindSpore": grid(mode=["threads", "processes"], unit="batch", prefetch=16),
    "PyTorch": grid(collate=["tensors", "arrays"], prefetch=8),
}
WORKLOADS = [
    Workload(
        "tiny-rows",
        "28x28 uint8 rows, a map that scales them to float32, batches of 256",
        rows=ROWS,
        recipe=recipe,
        shortlist=SHORTLIST,
        position=1,
    ),
    Workload(
        "tiny-getitems",
        "28x28 uint8 rows, read and scaled by the source's `__getitems__`, batches of 256",
        rows=4 * ROWS,
        recipe=lambda folder: Recipe(ScaledDigits(4 * ROWS), COLUMNS, BATCH_SIZE),
        shortlist=BY_BATCH_SHORTLIST,
        position=1,
    ),
    Workload(
        "tiny-map-batches",
        "28x28 uint8 rows, read one by one and scaled by `map_batches`, batches of 256",
        rows=4 * ROWS,
        recipe=lambda folder: Recipe(Digits(4 * ROWS), COLUMNS, BATCH_SIZE, transform_batch=scale_batch),
        shortlist=BY_BATCH_SHORTLIST,
        position=1,
    ),
]
