"""Which worker this process is, if it is one."""

from __future__ import annotations

import secrets
from dataclasses import dataclass

from loader._core.randomness import seed_globals


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number from 0, which its replacement inherits, and the size of its pool."""

    id: int
    num_workers: int


_current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return this worker's `WorkerInfo`, or None in the trainer process."""
    return _current


def enter_worker(worker_id: int, worker_count: int) -> None:
    """Mark this process as a worker."""
    global _current
    _current = WorkerInfo(worker_id, worker_count)
    # Set-up code runs outside any task, and would otherwise draw the same numbers in every worker.
    seed_globals(secrets.randbits(128))
