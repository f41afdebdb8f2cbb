"""What a task gives back, and how a worker is set up to run tasks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from loader._core import forked_jax, settings, worker_info
from loader._core.errors import DatasetError, Origin
from loader._core.settings import ErrorSamplesMode, Settings
from workers.executor import Options, TaskStatus

V = TypeVar("V")
N = TypeVar("N")


class TaskResult(NamedTuple, Generic[V, N]):
    """What came of a task.

    Attributes:
        values: A value for each of the task's items that was finished.
        error: What stopped it after those.
        notes: Whatever else its front end wants to know. None if the task was given up.
    """

    values: list[V]
    error: DatasetError | None = None
    notes: N | None = None


class Location(NamedTuple):
    """Where in a pipeline something went wrong. `source` says where the row is stored, if that is known."""

    stage: str | None = None
    origin: Origin = None
    source: str = ""


Locate = Callable[[Any, TaskStatus | None], Location]
"""Finds the location from a task and its status. Either may be None."""


def start_worker(adopted: Settings, worker_id: int, worker_count: int) -> None:
    """Make this process a worker under the trainer's settings, and call the user's set-up hook."""
    settings.current = adopted
    worker_info.enter_worker(worker_id, worker_count)
    forked_jax.refuse_to_compile()
    if adopted.worker_init_fn is not None:
        adopted.worker_init_fn(worker_id)


def options_for(settings: Settings, size: int) -> Options:
    """How the settings want a pool of `size` workers to be run."""
    return Options(
        size=size,
        spawn=settings.multiprocessing_start_method == "spawn",
        shared_memory=settings.enable_shared_mem,
        task_timeout=settings.task_timeout,
        # A mode that leaves rows out must blame only a row that hung, not the last of many slow ones.
        times_each_row=settings.error_samples_mode is not ErrorSamplesMode.RETURN,
        warn_after=settings.multiprocessing_timeout_interval if settings.enable_watchdog else None,
        memory_limit=settings.worker_memory_limit,
    )
