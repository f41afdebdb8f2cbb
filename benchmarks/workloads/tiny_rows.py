"""Rows so small that the cost of dispatch decides: scaled one by one, and a batch at a time."""

import numpy as np

from benchmarks.contenders.batchloader import ON_COLUMNS
from benchmarks.model import Workload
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


class DigitDicts(Digits):
    def __getitem__(self, index):
        return {"image": self.images[index % ROWS], "label": index % 10}


def scale(image):
    return image.astype(np.float32) / 255


def scale_batch(batch):
    return {"image": scale(batch["image"]), "label": batch["label"]}


def recipe(folder, rows=ROWS):
    return Recipe(Digits(rows), COLUMNS, BATCH_SIZE, transform=scale)


def by_batch(folder):
    source, dicts = Digits(4 * ROWS), DigitDicts(4 * ROWS)
    return Recipe(source, COLUMNS, BATCH_SIZE, transform_batch=scale_batch, dicts=dicts)


WINNERS = {
    "SPDL arenas": {"prefetch": 2},
    "PyTorch": {"collate": "arrays", "prefetch": 8, "tuned": True},
}
BY_BATCH_WINNERS = {
    **WINNERS,
    "SPDL arenas": {"prefetch": 2, "tuned": True},
    "Grain": {"mode": "threads", "prefetch": 16, "tuned": True},
}
WORKLOADS = [
    Workload(
        "tiny-rows",
        "28x28 images, scaled one by one",
        rows=ROWS,
        recipe=recipe,
        contenders=[ON_COLUMNS],
        winners=WINNERS,
        position=1,
    ),
    Workload(
        "tiny-map-batches",
        "28x28 images, scaled a batch at a time",
        rows=4 * ROWS,
        recipe=by_batch,
        contenders=[ON_COLUMNS],
        winners=BY_BATCH_WINNERS,
        position=1,
    ),
]
