"""Counters that every iterator keeps. They cost two clock readings per step."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from loader._execution.retries import RetryCount
from workers.executor import Executor


@dataclass(frozen=True)
class IteratorStats:
    """What an iterator has done since its first step.

    Attributes:
        steps: The batches, or single rows, that it has yielded.
        rows: The rows in those.
        seconds: The time from the start of the first step to the end of the last.
        wait_seconds: How much of that the trainer spent waiting for data.
        workers: The number of worker processes.
        worker_utilization: The share of the workers' time that was spent on tasks, from 0 to 1.
        shared_bytes: The shared memory that the workers hold now, with the rows on their way to them.
        restarts: How often a worker or the scheduler was replaced.
        skipped_rows: The rows that the error mode left out.
        buffered_bytes: The rows that wait in the trainer process now, for a worker or for the loop.
        retries: How often a row was tried again, after an `OSError` or a timeout.
    """

    steps: int
    rows: int
    seconds: float
    wait_seconds: float
    workers: int
    worker_utilization: float
    shared_bytes: int
    restarts: int
    skipped_rows: int
    buffered_bytes: int = 0
    retries: int = 0


class Meter:
    """The counters behind `stats()`. Call `step` after each wait for data, and `watch` with each executor."""

    def __init__(self) -> None:
        self._steps = self._rows = 0
        self._first = self._last = self.wait_seconds = 0.0
        self._executors: list[Executor[Any]] = []
        self._retries: set[RetryCount] = set()

    @property
    def seconds(self) -> float:
        """From the start of the first step to the end of the last."""
        return self._last - self._first

    def step(self, began: float, rows: int | None) -> None:
        """Count a wait since `began`, a `perf_counter()` reading. `rows` is None if it yielded nothing."""
        self._last = time.perf_counter()
        self._first = self._first or began
        self.wait_seconds += self._last - began
        if rows is not None:
            self._steps += 1
            self._rows += rows

    def watch(self, executor: Executor[Any] | None) -> None:
        """Include an executor's counters, also after it is closed."""
        if executor is not None and executor not in self._executors:
            self._executors.append(executor)

    def count(self, retries: RetryCount) -> None:
        """Include a runner's retries."""
        self._retries.add(retries)

    def read(self, workers: int, skipped_rows: int = 0, buffered_bytes: int = 0) -> IteratorStats:
        """The counters as they stand, for an iterator with so many `workers`."""
        seconds = self.seconds
        busy = sum(executor.busy_seconds for executor in self._executors)
        return IteratorStats(
            steps=self._steps,
            rows=self._rows,
            seconds=seconds,
            wait_seconds=self.wait_seconds,
            workers=workers,
            worker_utilization=min(1.0, busy / (seconds * workers)) if seconds and workers else 0.0,
            shared_bytes=sum(executor.shared_bytes for executor in self._executors),
            restarts=sum(executor.restarts for executor in self._executors),
            skipped_rows=skipped_rows,
            buffered_bytes=buffered_bytes,
            retries=sum(count.total for count in self._retries.copy()),
        )
