"""Starts validation pools while training iterators draw random numbers, multiply, use OpenCV and log."""

import contextlib
import logging
import os
import random
import time

import cv2
import numpy as np

import loader as ds
from tests.processes import Rows, descendants

VALIDATION_ROWS = 6

log = logging.getLogger("soak")


def draws(index):
    return np.random.normal(size=50_000).sum()


def multiplies(index):
    return (np.full((256, 256), float(index)) @ np.ones((256, 256))).sum()


def blurs(index):
    return float(cv2.GaussianBlur(np.full((400, 400), index % 256, np.uint8), (9, 9), 0).sum())


def logs(index):
    log.warning("row %s %s", index, "." * 10_000)
    return float(index)


STAGES = [draws, multiplies, blurs, logs]


def training(stage, threads):
    """Its stage runs on threads of this process. The second column shows that no row is lost."""
    data = ds.GeneratorDataset(Rows(10**7, lambda index: (index, index)), ["x", "index"], shuffle=False)
    data = data.map(stage, num_parallel_workers=threads, python_multiprocessing=False)
    return data.batch(2).create_tuple_iterator(output_numpy=True)


def validation():
    rows = Rows(VALIDATION_ROWS, lambda index: np.array([stage(index) for stage in STAGES]))
    with ds.GeneratorDataset(rows, ["x"], num_parallel_workers=2).batch(2).create_tuple_iterator() as batches:
        return [batch.tolist() for (batch,) in batches], batches.stats().restarts


def run(starts, seed):
    """Return what went wrong."""
    rng, problems = random.Random(seed), []
    ds.config.set_seed(seed)
    log.propagate = False
    with contextlib.ExitStack() as stack:
        log.addHandler(handler := stack.enter_context(contextlib.closing(logging.FileHandler(os.devnull))))
        stack.callback(log.removeHandler, handler)
        undisturbed, _ = validation()
        trainings = {stack.enter_context(training(stage, n)): 0 for stage in STAGES for n in (1, 2)}
        for start in range(starts):
            for batches in rng.sample(list(trainings), 3):
                for _ in range(rng.randrange(1, 12)):
                    if next(batches)[1][0] != trainings[batches]:
                        problems.append(f"a training batch is wrong at start {start}")
                    trainings[batches] += 2
            time.sleep(rng.uniform(0, 0.002))
            found, restarts = validation()
            if found != undisturbed or restarts:
                problems.append(f"start {start} gave {found}, after {restarts} restarts")
    return problems + ["processes were left"] * bool(descendants())
