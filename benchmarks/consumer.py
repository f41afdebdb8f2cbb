"""The loop that stands in for a trainer: it reads every page of every batch, and counts rows."""

from __future__ import annotations

import mmap
import time
from collections.abc import Iterable, Iterator

import numpy as np

from benchmarks.model import Batch

# Untimed at the start of each turn, so that nothing made during the pause is counted.
LEAD_IN_SECONDS = 0.07


def read(batch: Batch) -> int:
    """Read an item from every page of the batch, and return its number of rows."""
    for column in batch:
        items = np.asarray(column).ravel("K")
        items[:: max(1, mmap.PAGESIZE // items.itemsize)].copy()
    return len(batch[0])


class Consumer:
    """Reads a contender's epochs as one stream, a turn at a time."""

    def __init__(self, epochs: Iterator[Iterable[Batch]], epoch_rows: int) -> None:
        self._epoch_rows = epoch_rows
        self._row_counts = self._read_all(epochs)

    def warm_up(self) -> float:
        """Build the loader and read one epoch. Return the seconds until the first batch had been read."""
        start = time.perf_counter()
        rows = next(self._row_counts)
        first_batch = time.perf_counter() - start
        while rows <= self._epoch_rows:
            rows += next(self._row_counts)
        return first_batch

    def run(self, seconds: float) -> dict[str, float]:
        """Time the whole number of epochs' worth of rows that comes nearest to `seconds`."""
        self._lead_in()
        rows = epochs = 0
        elapsed = 0.0
        start, cpu_start = time.perf_counter(), time.process_time()
        while epochs == 0 or elapsed + elapsed / epochs / 2 < seconds:
            epochs += 1
            while rows < epochs * self._epoch_rows:
                rows += next(self._row_counts)
            elapsed = time.perf_counter() - start
        return {"rows_per_second": rows / elapsed, "trainer_cpu": (time.process_time() - cpu_start) / elapsed}

    def _lead_in(self) -> None:
        end = time.perf_counter() + LEAD_IN_SECONDS
        while time.perf_counter() < end:
            next(self._row_counts)
        # A deadline mostly passes during a stall, behind which finished batches queue up. Starting there
        # would count them for free, so a run starts as it ends: at a count of rows.
        rows = 0
        while rows < self._epoch_rows // 3:
            rows += next(self._row_counts)

    def _read_all(self, epochs: Iterator[Iterable[Batch]]) -> Iterator[int]:
        for epoch in epochs:
            total = 0
            for batch in epoch:
                rows = read(batch)
                total += rows
                yield rows
            if total != self._epoch_rows:
                raise RuntimeError(f"An epoch had {total} rows, not {self._epoch_rows}.")
