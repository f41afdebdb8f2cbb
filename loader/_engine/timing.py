"""Times each stage of each row, for the profiler. Ordinary runs have none of this."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from loader._engine.refs import LoadedRow

T = TypeVar("T")


class TaskTimes(NamedTuple):
    """One task in one fused stage. A span is `(stage, source row or None, start, end, its own seconds)`."""

    pid: int
    thread: int
    cpu_seconds: float
    spans: list[tuple[int, int | None, float, float, float]]


class Stopwatch:
    """Collects one task's spans. The clock is the same in every process of a machine."""

    def __init__(self) -> None:
        self._spans: list[tuple[int, int | None, float, float, float]] = []
        self._in_inputs = 0.0
        self._cpu_at_start = time.thread_time()

    def time(self, stage: int, row: int | None, work: Callable[[], T]) -> T:
        """Call `work`, and charge `stage` for the time that its inputs did not take."""
        outer, self._in_inputs = self._in_inputs, 0.0
        start = time.monotonic()
        try:
            return work()
        finally:
            end = time.monotonic()
            self._spans.append((stage, row, start, end, end - start - self._in_inputs))
            # Read again, so that the consumer is not charged for this bookkeeping.
            self._in_inputs = outer + time.monotonic() - start

    def finish(self) -> TaskTimes:
        """Everything recorded."""
        cpu_seconds = time.thread_time() - self._cpu_at_start
        return TaskTimes(os.getpid(), threading.get_native_id(), cpu_seconds, self._spans)


def timed_stream(
    stage: int, refs: Iterator[LoadedRow], report: Callable[[TaskTimes], None]
) -> Iterator[LoadedRow]:
    """Time each row of a stream as a task of its own."""
    for index in itertools.count():
        stopwatch = Stopwatch()
        ref = stopwatch.time(stage, index, lambda: next(refs, None))
        if ref is None:
            return
        report(stopwatch.finish())
        yield ref
