"""Times each stage of each row, for the profiler. Ordinary runs have none of this."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, TypeVar

from loader._core.errors import Origin
from loader._execution.concurrency.callers import Call
from loader._operators.base.refs import RowRef

T = TypeVar("T")

# A shorter span is taken to be all computing.
_SHORTEST_WAIT_SECONDS = 50e-6

Span = tuple[int, int | None, float, float, float]
"""`(stage, source row or None, start, end, its own seconds)`."""


class TaskTimes(NamedTuple):
    """One task in one fused stage.

    Attributes:
        calls: The spans of its concurrent calls, each with a number for its thread or coroutine.
        cpu_seconds: The processor time in both kinds of span, by stage.
    """

    pid: int
    thread: int
    spans: list[Span]
    calls: list[tuple[int, Span]]
    cpu_seconds: dict[int, float]


class Stopwatch:
    """Collects one task's spans. The clock is the same in every process of a machine."""

    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._calls: list[tuple[int, Span]] = []
        self._cpu_seconds: dict[int, float] = defaultdict(float)
        self._in_inputs = 0.0
        self.resume()

    def resume(self) -> None:
        """Charge no stage for the processor time that has passed since the last span."""
        self._cpu_charged = time.thread_time()

    def time(self, stage: int, row: int | None, work: Callable[[], T]) -> T:
        """Call `work`, and charge `stage` for the time that its inputs did not take."""
        outer, self._in_inputs = self._in_inputs, 0.0
        start = time.monotonic()
        try:
            return work()
        finally:
            end = time.monotonic()
            own = cpu_seconds = end - start - self._in_inputs
            if own < _SHORTEST_WAIT_SECONDS:  # reading the processor's clock is a system call
                self._cpu_charged += own
            else:
                before, self._cpu_charged = self._cpu_charged, time.thread_time()
                cpu_seconds = max(0.0, min(own, self._cpu_charged - before))
            self._spans.append((stage, row, start, end, own))
            self._cpu_seconds[stage] += cpu_seconds
            # Read again, so that the consumer is not charged for this bookkeeping.
            self._in_inputs = outer + time.monotonic() - start

    def skip(self, work: Callable[[], T]) -> T:
        """Call `work`, and charge no stage for it."""
        start = time.monotonic()
        try:
            return work()
        finally:
            self._in_inputs += time.monotonic() - start

    def add_call(self, stage: int, origin: Origin, call: Call) -> None:
        """Charge `stage` for a concurrent call."""
        row = origin if isinstance(origin, int) else None
        span = stage, row, call.began, call.ended, call.ended - call.began
        self._calls.append((hash(call.caller) % 2**31, span))
        self._cpu_seconds[stage] += call.cpu_seconds

    def finish(self) -> TaskTimes:
        """Everything recorded."""
        return TaskTimes(os.getpid(), threading.get_native_id(), self._spans, self._calls, self._cpu_seconds)


def timed_stream(
    stage: int, refs: Iterator[RowRef], report: Callable[[TaskTimes], None]
) -> Generator[RowRef, None, None]:
    """Time each row of a stream as a task of its own."""
    for index in itertools.count():
        stopwatch = Stopwatch()
        ref = stopwatch.time(stage, index, lambda: next(refs, None))
        if ref is None:
            return
        report(stopwatch.finish())
        yield ref
