"""Work that holds the interpreter lock, so that only processes help."""

import timeit

import numpy as np

from benchmarks.model import Workload
from benchmarks.recipe import Recipe

ROWS = 1024
SECONDS_PER_ROW = 0.0005


def churn(value, steps):
    for step in range(steps):
        value = (value * 31 + step) % 65521
    return value


def calibrate(folder):
    """Find once how many steps take half a millisecond here, so that every contender does the same work."""
    seconds = min(timeit.repeat(lambda: churn(1, 10_000), number=1, repeat=200))
    (folder / "steps").write_text(str(round(10_000 * SECONDS_PER_ROW / seconds)))


class Computed:
    def __init__(self, steps):
        self.steps = steps

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return np.full(64, churn(int(index), self.steps), np.float32), index % 10


def recipe(folder):
    return Recipe(Computed(int((folder / "steps").read_text())), ["features", "label"], batch_size=32)


WINNERS = {
    "Grain": {"mode": "pipes", "prefetch": 16, "tuned": True},
    "SPDL arenas": {"prefetch": 8, "tuned": True},
    "PyTorch": {"collate": "arrays", "prefetch": 8, "tuned": True},
}
WORKLOADS = [
    Workload(
        "pure-python",
        "0.5 ms of pure Python for each row",
        rows=ROWS,
        recipe=recipe,
        prepare=calibrate,
        winners=WINNERS,
        position=4,
    )
]
