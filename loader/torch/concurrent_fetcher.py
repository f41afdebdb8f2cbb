"""The fetcher of a map-style dataset whose reads overlap."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Sequence
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from loader._core.errors import stuck_error
from loader._core.items import Item
from loader._core.operation import is_async
from loader._core.randomness import globals_preserved
from loader._execution.concurrency.callers import Call
from loader._execution.concurrency.calls import CallGroup, CallOptions, CallPool, CallTimedOut
from loader._execution.results import TaskResult
from loader._operators.base.node import ASYNC_CONCURRENCY
from loader._operators.source.user_source import has_own_getitems
from loader.torch import seeding
from loader.torch.fetchers import (
    COLLATING,
    READING_BATCH,
    READING_ROW,
    BatchNotes,
    Fetched,
    IndexedFetcher,
    IndexedTask,
    Work,
)
from workers.executor import Pause, Steps, TaskStatus, Wake
from workers.overlap import each_step_within, without_pauses
from workers.window import Waits


def concurrency_of(loader: Any) -> int | None:
    """How many reads of a loader's dataset may be under way at once, if they overlap."""
    return loader.concurrency or (ASYNC_CONCURRENCY if _awaits(loader.dataset) else None)


def _awaits(dataset: Any) -> bool:
    """Whether `dataset[index]` is awaitable. PyTorch's `Subset` and `ConcatDataset` only pass it on."""
    if isinstance(dataset, Subset) and _awaits(dataset.dataset):
        return True
    if isinstance(dataset, ConcatDataset) and any(map(_awaits, dataset.datasets)):
        return True
    return is_async(getattr(dataset, "__getitem__", None))


class ConcurrentFetcher(IndexedFetcher):
    """Reads each row in a call of its own or, from a dataset with `__getitems__`, each batch."""

    def __init__(self, work: Work, concurrency: int, retries: int) -> None:
        super().__init__(work)
        awaits = _awaits(work.dataset)
        # Such a method may return a finished batch, so it cannot be left out.
        self._reads_batches = work.batched and not awaits and has_own_getitems(work.dataset)
        self.reads_rows = work.batched and not self._reads_batches
        label = f"dataset({type(work.dataset).__name__})"
        self.pool = CallPool(CallOptions(label, concurrency, retries, awaits, work.settings))
        self.waits = Waits(concurrency, concurrency, self._count_calls)

    def start(self, worker_id: int, worker_count: int) -> None:
        super().start(worker_id, worker_count)
        self.pool.share_with(worker_id, worker_count)

    def steps(self, task: IndexedTask, status: TaskStatus, wake: Wake | None) -> Steps[Fetched]:
        """Like `run`, with a pause before the reads start and another until they have ended."""
        if self._set_up_failure is not None:
            return self._set_up_failure
        yield Pause(lambda: True, self.pool.has_room)
        with contextlib.closing(CallGroup(self.pool, wake)) as group:
            read = self._await if self.pool.options.awaits else self._read
            indices = enumerate(task.indices if self.reads_rows else [task.indices])
            seed = task.seeds[:2], task.name
            group.add(
                [Call(functools.partial(read, index), (seed, place), index) for place, index in indices]
            )
            yield Pause(group.is_ready)
            seeding.seed_batch(task.seeds, task.name)
            fetched = self._collated(task, group.calls, status)
            assert fetched.notes is not None
            retries = sum(call.retries for call in group.calls)
            return fetched._replace(notes=fetched.notes._replace(retries=retries))

    def steps_here(self, task: IndexedTask, wake: Wake) -> Steps[Fetched]:
        """The same in the trainer process."""
        return each_step_within(globals_preserved, self.steps(task, TaskStatus(), wake))

    def _fetch(self, task: IndexedTask, status: TaskStatus) -> Fetched:
        return without_pauses(self.steps(task, status, None))

    def _count_calls(self, task: IndexedTask) -> int:
        return len(task.indices) if self.reads_rows else 1

    def _read(self, index: Any) -> Item:
        """Wrapped, so that the pool can weigh it whatever it holds."""
        dataset = self.work.dataset
        return Item(dataset.__getitems__(index) if self._reads_batches else dataset[index])

    async def _await(self, index: Any) -> Item:
        row = self.work.dataset[index]
        return Item(await row if inspect.isawaitable(row) else row)

    def _collated(self, task: IndexedTask, calls: Sequence[Call], status: TaskStatus) -> Fetched:
        try:
            status.stage = READING_ROW if self.reads_rows else READING_BATCH
            results = []
            for status.row, call in enumerate(calls):
                results.append(self.pool.take(call, status).value)
            status.stage = COLLATING
            batch = self._collate(results if self.reads_rows else results[0])
            return TaskResult([batch], None, BatchNotes(len(task.indices) if self.work.batched else 1))
        except CallTimedOut as late:
            place = self.locate(task, status)
            error = stuck_error(f"{late}.", late.stack, place.stage, place.origin)
            return TaskResult([], error, BatchNotes())
        except Exception as error:
            return self._failed(error, task, status)
