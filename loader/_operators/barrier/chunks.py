"""Chunks: the runs of rows before a barrier that share their random numbers, and how many go into a task.

Where a chunk starts decides seeded draws. How many make a task decides nothing.
"""

from __future__ import annotations

import numpy as np

from loader._core.dtypes import Array

FIRST_ROWS = 8
"""These are a chunk each. If one of them is large at any stage, so is every later row."""

LARGE_ROW_BYTES = 640 << 10

LARGEST = 64
_TASK_SECONDS = 0.04
_TASK_BYTES = 4 << 20
_MOST_TASK_ROWS = 4096


def _growing_starts() -> Array:
    """Chunks start small, so that a short dataset still spreads over the workers."""
    starts = [0]
    while (size := 1 + starts[-1] // FIRST_ROWS) < LARGEST:
        starts.append(starts[-1] + size)
    return np.array(starts)


_STARTS = _growing_starts()


def chunk_starts(positions: Array, single: bool) -> Array:
    """Where the chunk of each position starts. With `single`, each row is a chunk."""
    if single:
        return positions
    late: Array = positions - ((positions - _STARTS[-1]) & (LARGEST - 1))  # far faster than `%`
    if positions.min() >= _STARTS[-1]:
        return late
    return np.where(positions < _STARTS[-1], _STARTS[_STARTS.searchsorted(positions, "right") - 1], late)


def chunks_of(positions: Array, single: bool) -> list[tuple[int, int]]:
    """The start of each chunk that these positions reach, with how many of them it has."""
    starts = chunk_starts(positions, single)
    edges = [0, *(np.flatnonzero(starts[1:] != starts[:-1]) + 1).tolist(), len(starts)]
    return list(zip(starts[edges[:-1]].tolist(), np.diff(edges).tolist(), strict=True))


def rows_to_fill(positions: Array, rows: int, single: bool) -> int:
    """How many of these positions it takes to have `rows`, and the rest of the last one's chunk."""
    starts = chunk_starts(positions[rows - 1 :], single)
    return rows - 1 + int(starts.searchsorted(starts[0], "right"))


class Pace:
    """Chooses how many rows go into each task before a barrier, by what earlier rows have cost."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._rows_per_task = 1
        self._rows = 0

    def rows_for_a_task(self, rows_left: int | None, rows_asked: int) -> int:
        """Tasks are shorter where a pass starts, for its first batch, and ends, so no worker idles."""
        share = rows_asked if rows_left is None else min(rows_asked, rows_left // (2 * self._workers))
        return max(1, self._rows_per_task // 4, min(self._rows_per_task, share))

    def note(self, rows: int, seconds: float, nbytes: int) -> None:
        """Hear what a task cost. Tasks grow with the rows delivered, so that a short run wastes little."""
        self._rows += rows
        if rows < self._rows_per_task // 4 and seconds < _TASK_SECONDS and nbytes < _TASK_BYTES:
            return  # the fixed costs of a pass's first and last tasks would make its rows look dear
        # Any task can stall, so one slow task only halves the next.
        by_time = max(rows * _TASK_SECONDS / (seconds or 1e-9), self._rows_per_task / 2)
        fitting = min(by_time, rows * _TASK_BYTES / (nbytes or 1))
        self._rows_per_task = max(1, min(int(fitting), self._rows // FIRST_ROWS, _MOST_TASK_ROWS))
