"""An executor on threads of the calling process, for work that must share its state."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from workers.executor import Executor, ExecutorError, Finished, Raised
from workers.remote_error import RemoteError

JOIN_SECONDS = 1.0
WATCH_SECONDS = 0.1


class Threads(Executor):
    """Daemon threads, since those of `concurrent.futures` would let one stuck task block the exit."""

    def __init__(
        self, size: int, run: Callable[[Any], Any], weigh: Callable[[Any], int], watch: Callable[[], None]
    ) -> None:
        """`weigh` gives a result's bytes. `watch` is called now and then during a wait, and may raise."""
        self.size = size
        self._run, self._weigh, self._watch = run, weigh, watch
        self._tickets = itertools.count()
        self._waiting: dict[int, Sequence[Any]] = {}
        self._so_far: dict[int, deque[Any]] = {}  # the results of each unfinished job that is still wanted
        self._alarm: Exception | None = None
        self._finished: dict[int, Finished] = {}
        self._closed = False
        lock = threading.RLock()
        self._has_job, self._has_result = threading.Condition(lock), threading.Condition(lock)
        self.threads = [threading.Thread(target=self._serve, name="loader", daemon=True) for _ in range(size)]
        for thread in self.threads:
            thread.start()

    def submit(self, tasks: Sequence[Any]) -> int:
        with self._has_job:
            ticket = next(self._tickets)
            self._waiting[ticket] = tasks
            self._so_far[ticket] = deque()
            self._has_job.notify()
        return ticket

    def collect(self, tickets: Sequence[int]) -> Finished:
        with self._has_result:
            while not self._closed:
                for ticket in tickets:
                    if ticket in self._finished:
                        return self._finished.pop(ticket)
                if self._alarm is not None:
                    # The tasks before a hung one in its job are done, and come before the error.
                    if done := self._so_far.pop(tickets[0], None):
                        return Finished(tickets[0], done.copy(), 0.0, 0)
                    raise self._alarm
                self._has_result.wait(WATCH_SECONDS)
                try:
                    self._watch()
                except Exception as error:
                    self._alarm = error
        raise ExecutorError("The threads are closed.")

    def cancel(self, ticket: int) -> None:
        with self._has_job:
            self._so_far.pop(ticket, None)
            self._waiting.pop(ticket, None)
            self._finished.pop(ticket, None)

    def close(self) -> None:
        self.stop()
        join_briefly(self.threads)

    def stop(self) -> None:
        """Have each thread end after the task that it is on."""
        with self._has_job:
            self._closed = True
            self._has_job.notify_all()
            self._has_result.notify_all()

    def _serve(self) -> None:
        while True:
            with self._has_job:
                self._has_job.wait_for(lambda: (self._waiting and not self._alarm) or self._closed)
                if self._closed:
                    return
                ticket = next(iter(self._waiting))
                tasks, results = self._waiting.pop(ticket), self._so_far[ticket]
            self._run_job(ticket, tasks, results)

    def _run_job(self, ticket: int, tasks: Sequence[Any], results: deque[Any]) -> None:
        began = time.perf_counter()
        nbytes = 0
        for task in tasks:
            if self._closed:
                return
            try:
                results.append(self._run(task))
                nbytes += self._weigh(results[-1])
            except BaseException as error:
                results.append(Raised("running a task", RemoteError.capture(error)))
        with self._has_result:
            if self._so_far.pop(ticket, None) is not None:
                self._finished[ticket] = Finished(ticket, results, time.perf_counter() - began, nbytes)
                self._has_result.notify_all()


def join_briefly(threads: Sequence[threading.Thread]) -> None:
    """Wait for threads that were asked to stop. One that is stuck in a task is left behind."""
    deadline = time.monotonic() + JOIN_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))
