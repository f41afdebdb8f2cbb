"""Which worker this process is, if it is one."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from loader._core.randomness import seed_globals

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's `id`, from 0, and the `num_workers` in its pool. A replacement keeps the id."""

    id: int
    num_workers: int


_current: WorkerInfo | None = None
_is_alone = ContextVar("is_alone", default=False)


def get_worker_info() -> WorkerInfo | None:
    """Return this worker's `WorkerInfo`, or None in the trainer process."""
    return WorkerInfo(0, 1) if _current and _is_alone.get() else _current


def as_only_worker(work: Callable[..., T], *arguments: object) -> T:
    """Call code that no other worker runs, to which this worker is the only one."""
    token = _is_alone.set(True)
    try:
        return work(*arguments)
    finally:
        _is_alone.reset(token)


def enter_worker(worker_id: int, worker_count: int) -> None:
    """Mark this process as a worker."""
    global _current
    _current = WorkerInfo(worker_id, worker_count)
    # Set-up code runs outside any task, and would otherwise draw the same numbers in every worker.
    seed_globals(secrets.randbits(128))
