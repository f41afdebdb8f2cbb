"""An object store: every read waits, and then takes some Python, so both must be spread out."""

import time

import numpy as np

from benchmarks.contenders import bare_loop
from benchmarks.model import Contender, Workload, grid
from benchmarks.recipe import Recipe
from benchmarks.workloads import _overlapping, pure_python

ROWS = 2048
WAIT_SECONDS = 0.03
COMPUTE_SECONDS = 0.0003


class Computed:
    def __init__(self, folder):
        steps = int((folder / "steps").read_text())
        self.steps = round(steps * COMPUTE_SECONDS / pure_python.SECONDS_PER_ROW)

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return np.full(64, pure_python.churn(int(index), self.steps), np.float32), index % 10


class Remote(Computed):
    def __getitem__(self, index):
        time.sleep(WAIT_SECONDS)
        return super().__getitem__(index)


def recipe(folder, source=Remote):
    return Recipe(source(folder), ["features", "label"], batch_size=256)


def computing_alone(job):
    return bare_loop.of_recipe(recipe(job.folder, Computed), job)


THREADS = [128, 256, 512]
BY_ROW = grid(threads=THREADS, processes=[False, True], unit="row")
WORKLOADS = [
    Workload(
        "remote-rows",
        "Each read waits 30 ms, then takes 0.3 ms of Python",
        rows=ROWS,
        prepare=pure_python.calibrate,
        contenders=[
            *_overlapping.contenders(
                recipe,
                ours=grid(threads=512),
                grain=BY_ROW,
                spdl=BY_ROW,
                pytorch=grid(threads=[256, 512], workers=[2, 4, 8]),
            ),
            Contender("bare loop", computing_alone, "bare"),
        ],
        winners={"PyTorch": {"threads": 256, "workers": 8}},
        burst=ROWS,  # A turn is then so long that a wait which ends between turns hardly counts.
        position=5,
    )
]
