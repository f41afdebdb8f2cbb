"""Times each stage of each row, for the profiler. Ordinary runs have none of this."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from loader.columns import Row
from loader.engine.readers import Context, Reader
from loader.engine.refs import LoadedRow, RowRef, origin_of


class TaskTimes(NamedTuple):
    """One task in one phase. A span is `(stage, source row or None, start, end, seconds of its own)`."""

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

    def time(self, stage: int, row: int | None, work: Callable[..., Any], *arguments: Any) -> Any:
        """Call `work`, and charge `stage` for the time that its inputs did not take."""
        outer, self._in_inputs = self._in_inputs, 0.0
        start = time.monotonic()
        try:
            return work(*arguments)
        finally:
            end = time.monotonic()
            self._spans.append((stage, row, start, end, end - start - self._in_inputs))
            # Read again, so that the consumer is not charged for this bookkeeping.
            self._in_inputs = outer + time.monotonic() - start

    def finish(self) -> TaskTimes:
        """Everything recorded."""
        cpu_seconds = time.thread_time() - self._cpu_at_start
        return TaskTimes(os.getpid(), threading.get_native_id(), cpu_seconds, self._spans)


class TimedReader(Reader):
    """Stands in front of another reader."""

    def __init__(self, stage: int, reader: Reader, batched: bool) -> None:
        self._stage, self._reader, self._batched = stage, reader, batched

    def read(self, ref: RowRef, context: Context) -> Row | None:
        index = None if self._batched else origin_of(ref)
        row: Row | None = context.stopwatch.time(self._stage, index, self._reader.read, ref, context)
        return row

    def gather(self, refs: Sequence[RowRef], context: Context) -> Row | None:
        batch: Row | None = context.stopwatch.time(self._stage, None, self._reader.gather, refs, context)
        return batch

    def preload(self, refs: Sequence[RowRef], context: Context) -> None:
        context.stopwatch.time(self._stage, None, self._reader.preload, refs, context)

    def whence(self, ref: RowRef) -> str:
        return self._reader.whence(ref)


def timed_stream(
    stage: int, refs: Iterator[LoadedRow], report: Callable[[TaskTimes], None]
) -> Iterator[LoadedRow]:
    """Time each row of a stream as a task of its own."""
    for index in itertools.count():
        stopwatch = Stopwatch()
        ref = stopwatch.time(stage, index, next, refs, None)
        if ref is None:
            return
        report(stopwatch.finish())
        yield ref
