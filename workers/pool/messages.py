"""What the pool, the scheduler and the workers say to each other."""

from __future__ import annotations

import pickle
from collections.abc import Hashable
from typing import Any, NamedTuple

from workers.executor import WorkerFailure
from workers.shm.packing import Layout


class InboxSpan(NamedTuple):
    """Where a large job's bytes are in the inbox."""

    offset: int
    nbytes: int


class SegmentSpan(NamedTuple):
    """The first bytes of a segment."""

    number: int
    nbytes: int


class Verdict(NamedTuple):
    """The scheduler's decision to give up task `slot` of a job. The worker runs only those before it."""

    slot: int
    failure: WorkerFailure


class RunJob(NamedTuple):
    """A job to run, from pool to scheduler and on to a worker. `allowance` has an `Allowance`'s fields."""

    ticket: int
    worker_id: int | None
    layout: Layout
    blob: bytearray | InboxSpan
    allowance: tuple[Hashable, int, bool] | None = None
    overlaps: bool = False
    verdict: Verdict | None = None


class CancelJob(NamedTuple):
    """A job to drop: from pool to scheduler, and on to a worker that has it as an overlapping job."""

    ticket: int


class Ping(NamedTuple):
    """The pool's check that the scheduler answers. The scheduler sends it back."""


class WorkerStarted(NamedTuple):
    """The scheduler's news of a new worker. It comes with the descriptor of that worker's result channel."""


class Report(NamedTuple):
    """A failure, and the task that was running if there was one."""

    failure: WorkerFailure
    ticket: int | None = None
    slot: int = 0


class WorkerReplaced(NamedTuple):
    """The scheduler's news that it replaced a worker.

    It has no report if that worker retired or its task was given up.
    """

    report: Report | None


class WorkerSlow(NamedTuple):
    """The scheduler's news that a worker has been busy with one thing for long."""

    report: Report


class WorkerDeadlocked(NamedTuple):
    """Scheduler to pool: a worker waits for a lock that none of its threads can release."""

    report: Report


class SchedulerFailed(NamedTuple):
    """The scheduler's news that it cannot go on."""

    error: Exception


class JobDone(NamedTuple):
    """A worker's news to the scheduler that it has finished a job."""

    ticket: int
    retires: bool


class NewSegment(NamedTuple):
    """A worker's news to the pool of a new segment of shared memory. It comes with the descriptor."""

    number: int
    capacity: int


class Results(NamedTuple):
    """Worker to pool: a layout for each task's result, and the segments that the worker has dropped."""

    ticket: int
    seconds: float
    layouts: list[Layout]
    blob: bytearray | SegmentSpan
    dropped: list[int]


# Every job takes these. They travel as plain tuples, since a class costs more to pickle than all its fields.
_FREQUENT: tuple[type, ...] = (RunJob, JobDone, Results)


def encode(message: Any) -> bytes:
    """Pickle a message."""
    if type(message) in _FREQUENT:
        message = _FREQUENT.index(type(message)), tuple(message)
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def decode(data: bytearray) -> object:
    """Undo `encode`."""
    message = pickle.loads(data)
    return tuple.__new__(_FREQUENT[message[0]], message[1]) if type(message) is tuple else message
