"""A few slow reads, which idle the other workers unless the loader looks far enough ahead."""

import time

import numpy as np

from benchmarks.contenders import bare_loop
from benchmarks.model import Contender, Workload, grid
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


def in_any_order(job):
    return bare_loop.of_recipe(recipe(job.folder), job, THREADS // job.workers)


WORKLOADS = [
    Workload(
        "slow-rows-overlapped",
        f"One read in 128 waits 60 ms and the others 0.1 ms, {THREADS} at once and in order",
        rows=ROWS,
        contenders=[
            *_overlapping.contenders(
                recipe,
                ours=grid(threads=THREADS),
                grain=OVERLAPPING,
                spdl=OVERLAPPING,
                pytorch=grid(threads=THREADS, workers=[4, 16, THREADS]),
            ),
            Contender("bare loop", in_any_order, "bare"),
        ],
        winners={
            "PyTorch": {"threads": THREADS, "workers": THREADS},
            "Grain": {"threads": THREADS, "processes": True, "unit": "batch"},
        },
        waits=True,
        position=5,
    ),
]
