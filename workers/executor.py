"""The interface between whoever has tasks and whatever runs them."""

from __future__ import annotations

import ctypes
import itertools
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from workers.doorbell import Doorbell
from workers.locks import new_lock
from workers.remote_error import RemoteError

P = TypeVar("P")
T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 3600.0


class TaskStatus(ctypes.Structure):
    """How far a running task has got. A worker's is in shared memory, so it can be read after a crash.

    Attributes:
        stage: The handler's number for the code that is running, or -1.
        item: Which of the task's items it is on. Each has the whole task timeout to itself.
        row: The row that it is on.
        in_bulk: Whether it is working on many rows in one call, so that `row` names none of them.
        beats: Counts up while it waits for something that keeps its own time. Each starts the timeout again.
    """

    _fields_ = tuple((name, ctypes.c_int64) for name in ("stage", "item", "row", "in_bulk", "beats"))
    stage: int
    item: int
    row: int
    in_bulk: int
    beats: int

    def __init__(self, stage: int = -1) -> None:
        self.stage = stage

    def beat(self) -> None:
        """Show that whoever waits still gets its turns at the interpreter."""
        self.beats += 1

    def copy(self) -> TaskStatus:
        """A snapshot."""
        return TaskStatus.from_buffer_copy(self)


class Handler(Protocol):
    """The object that runs tasks. Every worker has its own copy, and a task may be run more than once."""

    def start(self, worker_id: int, worker_count: int) -> None:
        """Prepare a new worker."""

    def run(self, task: Any, status: TaskStatus) -> object:
        """Return the task's result."""


class Pause(NamedTuple):
    """What a task waits for before its next step.

    Attributes:
        has_room: Only for a step that starts something new to wait for: whether that is wanted yet.
    """

    is_over: Callable[[], bool]
    has_room: Callable[[], bool] | None = None


Steps = Generator[Pause, None, T]
"""A task that pauses. It returns its result."""

Wake = Callable[[], None]
"""Says, from any thread, that a pause may be over."""


class PausingHandler(Handler, Protocol):
    """A handler for overlapping jobs. After crashes their tasks are given to `run`, to find the culprit."""

    def steps(self, task: Any, status: TaskStatus, wake: Wake) -> Steps[object]:
        """Like `run`, with pauses in which the worker goes on with other tasks."""


@dataclass(frozen=True)
class Options:
    """How workers are started and supervised. Times are in seconds.

    Attributes:
        times_each_row: Whether the task timeout starts again with each row, and not only with each item.
        overlaps: Whether there will be jobs that overlap.
    """

    size: int
    spawn: bool = False
    shared_memory: bool = True
    task_timeout: float | None = None
    times_each_row: bool = False
    warn_after: float | None = None
    memory_limit: int | None = None
    overlaps: bool = False

    @property
    def watch_seconds(self) -> float:
        """How often to look at whatever is being waited for."""
        return min([0.5, *(limit / 8 for limit in (self.task_timeout, self.warn_after) if limit)])


@dataclass(frozen=True)
class WorkerFailure:
    """The error of a worker that died, hung or raised outside its handler.

    In place of a task's result, it says that the task was given up.

    Attributes:
        stack: The worker's Python stack, or the exception's traceback.
        status: Where the task stood, if the worker died or hung in one.
        error: The exception, if there was one.
        timed_out: Whether the task was past its timeout.
    """

    message: str
    stack: str = ""
    status: TaskStatus | None = None
    error: RemoteError | None = None
    timed_out: bool = False

    @classmethod
    def raised(cls, during: str, error: BaseException) -> WorkerFailure:
        """The failure for an exception."""
        captured = RemoteError.capture(error)
        return cls(f"An exception was raised while {during}", captured.text, error=captured)


FailureListener = Callable[[WorkerFailure, Any], None]
"""Hears of a failure that did not stop the work, and of the task that was running, or None."""


class ExecutorError(RuntimeError):
    """The error of an executor that cannot go on."""


class Allowance(NamedTuple):
    """The bytes that a job's results may take. Tasks that seem too large are sent back without being run.

    Attributes:
        kind: Tasks of one kind are expected to be as large as the last that the worker ran.
        is_urgent: Whether its first task must be run all the same.
    """

    kind: Hashable
    nbytes: int
    is_urgent: bool


class Thrift:
    """A worker's check that a job's results stay within their `Allowance` of bytes."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, int] = {}

    def allows(self, allowance: Allowance | None, done: int, nbytes: int) -> bool:
        """Whether a job that has made `nbytes` in `done` tasks may run another."""
        if allowance is None or (allowance.is_urgent and not done):
            return True
        return nbytes + self._latest.get(allowance.kind, 0) <= allowance.nbytes

    def note(self, allowance: Allowance | None, nbytes: int) -> None:
        """Hear the size of a task's result."""
        if allowance is not None:
            self._latest[allowance.kind] = nbytes


class Job(NamedTuple, Generic[P]):
    """A few tasks for one worker, with the form in which they travel. `worker_id` None means any worker."""

    ticket: int
    tasks: Sequence[object]
    payload: P
    worker_id: int | None
    allowance: Allowance | None
    overlaps: bool


class JobResult(NamedTuple):
    """What came of a job. The results may end early, after a `WorkerFailure` or at its allowance."""

    ticket: int
    results: deque[Any]
    seconds: float
    nbytes: int

    def open(self) -> JobResult:
        """Itself: it needs no unpacking."""
        return self

    def discard(self) -> None:
        """Nothing: it holds no shared memory."""


class Delivery(Protocol):
    """A finished job whose results may still be packed."""

    @property
    def ticket(self) -> int: ...

    def open(self) -> JobResult: ...

    def discard(self) -> None: ...


class Executor(ABC, Generic[P]):
    """The base of whatever runs jobs. It keeps their tickets and the first failure, for any thread."""

    job_seconds = 0.02
    """How long a job should take: enough that its messages cost a few percent, and no more."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.restarts = 0
        self.busy_seconds = 0.0
        self._pid = os.getpid()
        self._tickets = itertools.count()
        self._unfinished: dict[int, Job[P]] = {}
        self._delivered: dict[int, Delivery] = {}
        self._failure: ExecutorError | None = None
        self._lock = new_lock()
        self._news = Doorbell()

    @property
    def shared_bytes(self) -> int:
        """The shared memory that the workers have in use."""
        return 0

    def submit(
        self,
        tasks: Sequence[object],
        worker_id: int | None = None,
        allowance: Allowance | None = None,
        overlaps: bool = False,
    ) -> int:
        """Queue a job and return its ticket. Jobs for one `worker_id` run there, in order.

        A worker takes on many jobs that `overlaps` at once, through its handler's `steps`. They have no
        `worker_id`.
        """
        payload = self._pack(tasks)
        with self._lock:
            self._raise_failure()
            job = Job(next(self._tickets), tasks, payload, worker_id, allowance, overlaps)
            self._unfinished[job.ticket] = job
            self._send(job)
        return job.ticket

    def wait(self, tickets: Sequence[int]) -> int:
        """Wait until one of these jobs is finished, and return the first in the list that is."""
        ticket = self.poll(tickets, math.inf)
        assert ticket is not None
        return ticket

    def poll(self, tickets: Sequence[int], seconds: float) -> int | None:
        """Like `wait`, but None if no job is finished within `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            with self._lock:
                for ticket in tickets:
                    if ticket in self._delivered:
                        return ticket
                self._raise_failure()
                if seconds <= 0:
                    return None
                news = self._news.listen()
            self._wait_for_news(news, min(seconds, _LONGEST_WAIT_SECONDS))
            seconds = deadline - time.monotonic()

    def is_finished(self, ticket: int) -> bool:
        """Whether `wait` would return this job at once."""
        with self._lock:
            return ticket in self._delivered

    def collect(self, tickets: Sequence[int]) -> JobResult:
        """Like `wait`, and take that job's results."""
        ticket = self.wait(tickets)
        with self._lock:
            if ticket not in self._delivered:
                self._raise_failure()  # closed in the meantime
            result = self._delivered.pop(ticket).open()
            self.busy_seconds += result.seconds
            return result

    def cancel(self, ticket: int) -> None:
        """Forget a job that will not be collected."""
        if os.getpid() != self._pid:
            return  # a fork must not free what its parent waits for, and may have inherited the lock held
        with self._lock:
            if ticket in self._delivered:
                self._delivered.pop(ticket).discard()
            elif self._unfinished.pop(ticket, None) and self._failure is None:
                self._withdraw(ticket)

    def close(self) -> None:
        """Stop the workers. Waiting calls raise `ExecutorError`; results already collected stay valid."""
        if os.getpid() == self._pid:
            self._fail(ExecutorError("The pool is closed."))
            self._stop()
            self._unfinished.clear()
            self._delivered.clear()

    @abstractmethod
    def _pack(self, tasks: Sequence[object]) -> P:
        """Turn tasks into what is sent. The lock is not held."""

    @abstractmethod
    def _send(self, job: Job[P]) -> None:
        """Pass a job on, without waiting. The lock is held."""

    def _withdraw(self, ticket: int) -> None:
        """Hear that a job is no longer wanted. The lock is held."""

    def _wait_for_news(self, news: threading.Lock, seconds: float) -> None:
        """Return once `news` can be acquired, or after `seconds`, or sooner."""
        news.acquire(timeout=seconds)

    @abstractmethod
    def _stop(self) -> None:
        """End the workers. It may be called more than once."""

    def _deliver(self, delivery: Delivery) -> None:
        with self._lock:
            # It was cancelled, or run twice because its worker died just after shipping it.
            if self._unfinished.pop(delivery.ticket, None) is None:
                delivery.discard()
            else:
                self._delivered[delivery.ticket] = delivery
                self._news.ring()

    def _fail(self, failure: ExecutorError) -> None:
        self._failure = self._failure or failure
        with self._lock:
            self._news.ring()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            # A new one each time: the traceback of one that is kept would keep its callers alive.
            raise ExecutorError(*self._failure.args) from self._failure.__cause__


Launcher = Callable[[Handler, Options, FailureListener], Executor[Any]]
"""Starts an executor. A handler that cannot be pickled where it must be raises pickle's own error."""
