"""The loops that stand in for a trainer: one that only reads batches, and one that is bound by Python."""

from __future__ import annotations

import mmap
import statistics
import time
from collections.abc import Iterable, Iterator

import numpy as np

from benchmarks.model import Batch

WARM_UP_SECONDS = 0.3
STEP_SECONDS = 0.02
SETTLING_STEPS, TIMED_STEPS = 25, 150
# Like a small torch call, a NumPy call on this many items lets go of the interpreter lock.
_WEIGHTS = np.ones(1024, np.float32)


def read(batch: Batch) -> int:
    """Read an item from every page of the batch, and return its number of rows."""
    for column in batch:
        items = np.asarray(column).ravel("K")
        items[:: max(1, mmap.PAGESIZE // items.itemsize)].copy()
    return len(batch[0])


def step() -> None:
    """Make small calls until this thread has had 20 ms of CPU time. Any more on the clock was lost."""
    end = time.thread_time() + STEP_SECONDS
    while time.thread_time() < end:
        for _ in range(10):
            np.multiply(_WEIGHTS, _WEIGHTS)


class Consumer:
    """Reads a contender's epochs as one stream of batches."""

    def __init__(self, epochs: Iterator[Iterable[Batch]], epoch_rows: int) -> None:
        self._epoch_rows = epoch_rows
        self.row_counts = self._read_all(epochs)

    def warm_up(self) -> float:
        """Build the loader and read one epoch at least. Return the seconds until the first batch."""
        start = time.perf_counter()
        rows = next(self.row_counts)
        first_batch = time.perf_counter()
        while rows <= self._epoch_rows or time.perf_counter() < first_batch + WARM_UP_SECONDS:
            rows += next(self.row_counts)
        return first_batch - start

    def train(self, steps_per_batch: int) -> dict[str, float]:
        """Time steps together with their batches. Return the mean and the worst, in seconds."""
        times = []
        for number in range(SETTLING_STEPS + TIMED_STEPS):
            start = time.perf_counter()
            if number % steps_per_batch == 0:
                next(self.row_counts)
            step()
            times.append(time.perf_counter() - start)
        timed = times[SETTLING_STEPS:]
        return {"mean": statistics.mean(timed), "worst": max(timed), "steps_per_batch": steps_per_batch}

    def _read_all(self, epochs: Iterator[Iterable[Batch]]) -> Iterator[int]:
        for epoch in epochs:
            total = 0
            for batch in epoch:
                rows = read(batch)
                total += rows
                yield rows
            if total != self._epoch_rows:
                raise RuntimeError(f"An epoch had {total} rows, not {self._epoch_rows}.")
