"""A few slow reads, which idle the other workers unless the loader looks far enough ahead."""

import time

import numpy as np

from benchmarks.model import Workload, grid
from benchmarks.recipe import Recipe

ROWS = 1024


class UnevenStorage:
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        time.sleep(0.06 if index % 128 == 0 else 0.0001)
        return np.full(64, index, np.float32), index % 10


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
        recipe=lambda folder: Recipe(UnevenStorage(), ["features", "label"], batch_size=16),
        shortlist=SHORTLIST,
        waits=True,
        position=5,
    )
]
