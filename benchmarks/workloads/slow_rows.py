"""A few slow reads, which idle the other workers unless the loader looks far enough ahead."""

import time

import numpy as np

from benchmarks.model import Workload, grid
from benchmarks.recipe import Recipe
from benchmarks.workloads import _overlapping

ROWS = 1024


class UnevenStorage:
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        time.sleep(0.06 if index % 128 == 0 else 0.0001)
        return np.full(64, index, np.float32), index % 10


def recipe(folder):
    return Recipe(UnevenStorage(), ["features", "label"], batch_size=16)


THREADS = 64
OVERLAPPING = grid(threads=THREADS, processes=[False, True], unit=["row", "batch"])
SHORTLIST = {
    "Grain": grid(mode="threads", prefetch=16),
    "MindSpore": grid(mode="processes", unit="batch", prefetch=16),
    "PyTorch": grid(collate="arrays", prefetch=8),
    "SPDL": [*grid(mode="threads", prefetch=2), *grid(mode="processes", prefetch=8)],
    "SPDL arenas": grid(prefetch=8),
}
WORKLOADS = [
    Workload(
        "slow-rows",
        "one row in 128 sleeps 60 ms, the others 0.1 ms, batches of 16",
        rows=ROWS,
        recipe=recipe,
        shortlist=SHORTLIST,
        waits=True,
        position=5,
    ),
    Workload(
        "slow-rows-overlapped",
        f"`slow-rows` with {THREADS} reads at once and in order, batches of 16",
        rows=ROWS,
        contenders=_overlapping.contenders(
            recipe,
            ours=grid(threads=THREADS),
            grain=OVERLAPPING,
            spdl=OVERLAPPING,
            pytorch=grid(threads=THREADS, workers=[4, 16, THREADS]),
        ),
        waits=True,
        position=5,
    ),
]
