"""An executor on threads of the calling process, for work that must share its state."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from workers.executor import Executor, ExecutorError, Job, JobResult, Thrift, WorkerFailure
from workers.locks import start_thread

JOIN_SECONDS = 1.0
WATCH_SECONDS = 0.1

Watch = Callable[[Sequence[threading.Thread]], None]
"""Called now and then, with the threads that someone is waiting for. It raises if one of them hangs."""


class Threads(Executor[None]):
    """The executor on threads.

    They are daemons, since one stuck task of `concurrent.futures` would block the exit.
    """

    def __init__(
        self, size: int, run: Callable[[Any], Any], weigh: Callable[[Any], int], watch: Watch
    ) -> None:
        """`weigh` gives a result's bytes."""
        super().__init__(size)
        self._run, self._weigh, self._watch = run, weigh, watch
        self._waiting: queue.SimpleQueue[Job[None] | None] = queue.SimpleQueue()
        self._so_far: dict[int, deque[object]] = {}  # the results of each running job
        self._hang: Exception | None = None
        self._thrift = Thrift()
        self.threads = [threading.Thread(target=self._serve, name="loader", daemon=True) for _ in range(size)]
        for thread in self.threads:
            start_thread(thread)

    def stop(self) -> None:
        """Have each thread end after the task that it is on."""
        self._fail(ExecutorError("The threads are closed."))
        for _ in self.threads:
            self._waiting.put(None)

    def poll(self, tickets: Sequence[int], seconds: float) -> int | None:
        if self._hang is None:
            try:
                return super().poll(tickets, seconds)
            except ExecutorError:
                raise
            except Exception as error:
                self._hang = error
        # The tasks before a hung one in its job are done, and come before the error.
        if done := self._so_far.pop(tickets[0], None):
            self._deliver(JobResult(tickets[0], done.copy(), 0.0, 0))
        if tickets[0] not in self._delivered:
            raise self._hang
        return tickets[0]

    def _pack(self, tasks: Sequence[object]) -> None:
        return None

    def _send(self, job: Job[None]) -> None:
        if self._hang is None:
            self._waiting.put(job)

    def _wait_for_news(self, news: threading.Lock, seconds: float) -> None:
        if not news.acquire(timeout=min(seconds, WATCH_SECONDS)):
            self._watch(self.threads)

    def _stop(self) -> None:
        self.stop()
        join_briefly(self.threads)

    def _serve(self) -> None:
        while (job := self._waiting.get()) is not None:
            if job.ticket in self._unfinished:
                self._run_job(job)
            del job

    def _run_job(self, job: Job[None]) -> None:
        began = time.perf_counter()
        results = self._so_far[job.ticket] = deque()
        nbytes = 0
        for task in job.tasks:
            if self._failure is not None:
                return
            if not self._thrift.allows(job.allowance, len(results), nbytes):
                break
            try:
                results.append(self._run(task))
                nbytes += (size := self._weigh(results[-1]))
                self._thrift.note(job.allowance, size)
            except BaseException as error:
                results.append(WorkerFailure.raised("running a task", error))
        self._deliver(JobResult(job.ticket, results, time.perf_counter() - began, nbytes))
        self._so_far.pop(job.ticket, None)


def join_briefly(threads: Sequence[threading.Thread]) -> None:
    """Wait for threads that were asked to stop. One that is stuck in a task is left behind."""
    deadline = time.monotonic() + JOIN_SECONDS
    for thread in threads:
        if thread is not threading.current_thread() and thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
