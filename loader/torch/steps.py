"""A loader's batches on their way from the workers to the loop."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from loader._execution.runner import Runner
from loader.torch.concurrent_fetcher import ConcurrentFetcher
from loader.torch.failures import Failure
from loader.torch.fetchers import BatchNotes, Fetcher
from workers.window import Feed, OverlappingWindow, Window

T = TypeVar("T")


class Step(NamedTuple):
    """What one step of the loop gets: a batch or a failure, at place `number` of stream `stream`.

    A map-style dataset is stream 0. `checksum` covers the stream up to here, or is 0 if unknown. `state`
    is the sampler's or the dataset's own state after this step, or is empty. `worker_state` is the same
    for the copy of a map-style dataset that made the batch.
    """

    stream: int
    number: int
    checksum: int
    rows: int
    batch: Any
    failure: Failure | None
    state: str = ""
    worker_state: str = ""


Steps = Generator[Step, None, None]


class Epoch(Protocol):
    """One epoch of either kind of dataset."""

    def steps(self) -> Steps:
        """Yield the epoch's batches."""

    def has_step_ready(self) -> bool:
        """Whether the workers have already made the next step."""


class Batches(Generic[T]):
    """An iterator of a fetcher's results. Its tasks run in the pool, or without one in the calling thread."""

    def __init__(
        self,
        runner: Runner,
        fetcher: Fetcher[T],
        feed: Feed[T],
        prefetch: int,
        *,
        worker_id: int | None = None,
        in_order: bool = True,
    ) -> None:
        self._runner, self._fetcher, self._feed = runner, fetcher, feed
        self.window: Window[Any] | None = None
        if isinstance(fetcher, ConcurrentFetcher):
            executor = runner.pool or runner.inline(fetcher.steps_here)
            self.window = OverlappingWindow(executor, feed, prefetch, fetcher.waits, in_order=in_order)
        elif runner.pool is not None:
            self.window = Window(
                runner.pool, feed, prefetch, prefetch, worker_id=worker_id, in_order=in_order
            )

    def next(self) -> tuple[T, Any, Failure | None, BatchNotes] | None:
        """The next task, with its batch or its failure. None at the end."""
        if self.window is None:
            tasks = self._feed(1, True)
            done = (tasks[0], self._fetcher.run_here(tasks[0])) if tasks else None
        else:
            done = next(self.window, None)
        if done is None:
            return None
        task = done[0]
        batches, error, notes = self._runner.result_of(*done)
        if notes is None:
            cause = None if error is None else error.__cause__
            notes = BatchNotes(
                error_type=type(cause) if isinstance(cause, Exception) else None, ends_stream=True
            )
        self._runner.retries.total += notes.retries
        failure = None if error is None else Failure(error, notes.error_type)
        return task, batches[0] if batches else None, failure, notes

    def is_ready(self) -> bool:
        """Whether `next` would return without waiting for a worker."""
        assert self.window is not None and self._runner.pool is not None
        self.window.fill()
        ticket = self.window.awaited()
        return ticket is None or self._runner.pool.is_finished(ticket)

    def start(self) -> None:
        """Set the workers going."""
        if self.window is not None:
            self.window.fill()

    def close(self) -> None:
        """Forget the tasks that are under way."""
        if self.window is not None:
            self.window.close()
