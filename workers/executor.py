"""The interface between whoever has tasks and whatever runs them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from workers.remote_error import RemoteError

MARK_COUNT = 3

Marks = Any
"""`MARK_COUNT` assignable ints in which a task notes how far it got. They outlive a crash."""


class Handler(Protocol):
    """The work. Every worker has its own copy, and a task may be run more than once."""

    def start(self, worker_id: int, worker_count: int) -> None:
        """Prepare a new worker."""

    def run(self, task: Any, marks: Marks) -> Any:
        """Return the task's result."""


@dataclass(frozen=True)
class Options:
    """How workers are started and supervised. Times are in seconds."""

    size: int
    spawn: bool = False
    shared_memory: bool = True
    task_timeout: float | None = None
    warn_after: float | None = None
    memory_limit: int | None = None


@dataclass(frozen=True)
class Incident:
    """A worker died or hung. As a task's result it means that the task was given up."""

    message: str
    stack: str = ""
    marks: tuple[int, ...] = ()


@dataclass(frozen=True)
class Raised:
    """The result of a task whose outcome could not be delivered: an exception outside the task's own care."""

    during: str
    error: RemoteError


IncidentListener = Callable[[Incident, Any], None]
"""Hears of an incident that did not stop the work, and of the task that was running, or None."""


class Finished(NamedTuple):
    """What came of a job. The results end early after an `Incident`: the remaining tasks were not run."""

    ticket: int
    results: deque[Any]
    seconds: float
    nbytes: int


class ExecutorError(RuntimeError):
    """The executor cannot go on."""


class Executor(ABC):
    """Runs jobs, each a few tasks for one worker. Any thread may call any method."""

    size: int
    job_seconds = 0.02
    """How long a job should take: enough that its messages cost a few percent, and no more."""
    restarts = 0
    busy_seconds = 0.0
    """The workers' time on the jobs that a `Window` has collected."""

    @property
    def shared_bytes(self) -> int:
        """The shared memory that the workers have in use."""
        return 0

    @abstractmethod
    def submit(self, tasks: Sequence[Any]) -> int:
        """Queue a job and return its ticket."""

    @abstractmethod
    def collect(self, tickets: Sequence[int]) -> Finished:
        """Wait until one of these jobs is finished, and return the first in the list that is."""

    @abstractmethod
    def cancel(self, ticket: int) -> None:
        """Forget a job that will not be collected."""

    @abstractmethod
    def close(self) -> None:
        """Stop the workers. Waiting calls raise `ExecutorError`; results already collected stay valid."""


Launcher = Callable[[Handler, Options, IncidentListener], Executor]
"""Starts an executor. A handler that cannot be pickled where it must be raises pickle's own error."""
