"""An executor for tasks that pause, which runs them on the thread that waits for their results."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from workers.executor import Executor, ExecutorError, Job, JobResult, Steps, Thrift, Wake
from workers.overlap import LOOK_SECONDS, JobSteps, Overlap, in_lockstep


class Inline(Executor[None]):
    """The executor without workers, in which all jobs overlap.

    One thread at a time may use it, and any may `stop` it.
    """

    threads = ()

    def __init__(self, steps: Callable[[Any, Wake], Steps[object]], weigh: Callable[[Any], int]) -> None:
        """`weigh` gives a result's bytes."""
        super().__init__(1)
        self._steps, self._weigh = steps, weigh
        self._overlap, self._thrift = Overlap(), Thrift()
        self._is_asleep = False
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()

    def stop(self) -> None:
        """Have the thread that waits raise."""
        self._fail(ExecutorError("The iterator is closed."))
        self._wake()

    def _pack(self, tasks: Sequence[object]) -> None:
        return None

    def _send(self, job: Job[None]) -> None:
        self._overlap.add(job.ticket, self._job_steps(job))

    def _withdraw(self, ticket: int) -> None:
        self._overlap.drop(ticket)

    def _wait_for_news(self, news: threading.Lock, seconds: float) -> None:
        self._is_asleep = True  # before looking, so that no wake-up is lost
        if (ticket := self._overlap.next_ready()) is not None:
            self._is_asleep = False
            self._overlap.resume(ticket)
        else:
            with contextlib.suppress(queue.Empty):
                self._alarm.get(timeout=min(seconds, LOOK_SECONDS))
        self._news.ring()  # only this thread listens

    def _stop(self) -> None:
        self.stop()

    def _wake(self) -> None:
        if self._is_asleep:
            self._is_asleep = False
            self._alarm.put(None)

    def _job_steps(self, job: Job[None]) -> JobSteps:
        results: deque[object] = deque()
        nbytes = 0

        def accept(result: object) -> None:
            nonlocal nbytes
            results.append(result)
            nbytes += (size := self._weigh(result))
            self._thrift.note(job.allowance, size)

        yield from in_lockstep(
            [self._steps(task, self._wake) for task in job.tasks],
            lambda slot: self._thrift.allows(job.allowance, len(results), nbytes),
            accept,
        )
        self._deliver(JobResult(job.ticket, results, 0.0, nbytes))
