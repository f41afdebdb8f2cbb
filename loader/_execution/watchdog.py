"""Notices user code that hangs on threads of the trainer process, as the scheduler does for workers."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from loader._core.settings import Settings
from loader._execution import failures
from loader._execution.results import Locate, options_for
from loader._execution.stacks import stack_of
from workers.executor import TaskStatus, WorkerFailure
from workers.fork import fork_gate


class Watch:
    """A context around user code on a thread. It is timed, and no pool is forked in the middle of it."""

    __slots__ = ("_outermost", "_running", "place", "since", "status", "task", "warned")

    def __init__(self, running: dict[int | None, Watch], task: object, status: TaskStatus) -> None:
        self._running, self.task, self.status = running, task, status

    def __enter__(self) -> None:
        self._outermost = fork_gate.enter()
        self.place: tuple[int, ...] | None = None
        self.since, self.warned = 0.0, False
        self._running[threading.get_ident()] = self

    def __exit__(self, *exception: object) -> None:
        self._running.pop(threading.get_ident(), None)
        if self._outermost:
            fork_gate.leave()


class Watchdog:
    """Notices user code that hangs on a thread. It has none of its own: whoever waits calls `check`."""

    def __init__(self, settings: Settings, locate: Locate) -> None:
        self._options, self._locate = options_for(settings, 0), locate
        self._running: dict[int | None, Watch] = {}

    def watching(self, task: object, status: TaskStatus) -> Watch:
        """Return a context, which may be entered again and again."""
        return Watch(self._running, task, status)

    def check(self, threads: Sequence[threading.Thread]) -> None:
        """Warn once of a slow task on these threads, and raise for one that is past the timeout."""
        timeout, warn_after = self._options.task_timeout, self._options.warn_after
        for thread in threads:
            if (watch := self._running.get(thread.ident)) is None:
                continue
            status = watch.status.copy()
            place = status.item, status.row if self._options.times_each_row else 0, status.beats
            if place != watch.place:
                watch.place, watch.since, watch.warned = place, time.monotonic(), False
            seconds = time.monotonic() - watch.since
            if timeout is not None and seconds > timeout:
                failure = _failure(f"A thread timed out: a task ran for more than {timeout:g} s", thread)
                raise failures.error_for(failure, self._locate(watch.task, status))
            if warn_after is not None and seconds > warn_after and not watch.warned:
                watch.warned = True
                failure = _failure(f"A thread has been on one task for {seconds:.1f} s", thread)
                failures.warn_of(failure, self._locate(watch.task, status))


def _failure(message: str, thread: threading.Thread) -> WorkerFailure:
    return WorkerFailure(message, stack_of(thread.ident or 0))
