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
    """The scheduler has given up task `slot` of a job. The worker runs those before it, and no more."""

    slot: int
    failure: WorkerFailure


class RunJob(NamedTuple):
    """Pool to scheduler, and scheduler to worker. `allowance` has the fields of an `Allowance`."""

    ticket: int
    worker_id: int | None
    layout: Layout
    blob: bytearray | InboxSpan
    allowance: tuple[Hashable, int, bool] | None = None
    overlaps: bool = False
    verdict: Verdict | None = None


class CancelJob(NamedTuple):
    """Pool to scheduler, and scheduler to the worker that has it as an overlapping job."""

    ticket: int


class Ping(NamedTuple):
    """Pool to scheduler, which sends it back."""


class WorkerStarted(NamedTuple):
    """Scheduler to pool, with the descriptor of the worker's result channel."""


class Report(NamedTuple):
    """A failure, and the task that was running if there was one."""

    failure: WorkerFailure
    ticket: int | None = None
    slot: int = 0


class WorkerReplaced(NamedTuple):
    """Scheduler to pool. There is no report if the worker retired or its task was given up."""

    report: Report | None


class WorkerSlow(NamedTuple):
    """Scheduler to pool."""

    report: Report


class WorkerDeadlocked(NamedTuple):
    """Scheduler to pool: a worker waits for a lock that none of its threads can release."""

    report: Report


class SchedulerFailed(NamedTuple):
    """Scheduler to pool."""

    error: Exception


class JobDone(NamedTuple):
    """Worker to scheduler."""

    ticket: int
    retires: bool


class NewSegment(NamedTuple):
    """Worker to pool, with the segment's descriptor."""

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
