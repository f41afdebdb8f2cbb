"""The epochs of a map-style dataset: the sampler runs here, and any free worker makes the next batch."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from loader._core.errors import DatasetError
from loader._execution.runner import Runner
from loader.torch import internals
from loader.torch.concurrent_fetcher import ConcurrentFetcher
from loader.torch.failures import Failure
from loader.torch.fetchers import IndexedFetcher, IndexedTask
from loader.torch.sampling import Drawn
from loader.torch.steps import Batches, Step, Steps


class IndexedEpoch:
    """One epoch of a map-style dataset.

    The sampler is kept a fixed number of batches ahead, so that its draws never depend on timing.
    """

    def __init__(
        self,
        runner: Runner,
        fetcher: IndexedFetcher,
        loader: Any,
        tasks: Iterator[Drawn],
        consumed: int,
    ) -> None:
        self._tasks: Iterator[Drawn] | None = tasks
        self._states: dict[int, str] = {}
        self._ready: deque[IndexedTask] = deque()
        self._failure: Failure | None = None
        self._delivered = self._drawn = consumed
        self._lead = loader._prefetch * max(loader._worker_count, _batches_being_read(loader, fetcher))
        self._pytorchs_lead = (loader.prefetch_factor or 0) * loader._worker_count
        # At its end a RandomSampler draws once more, which after a `break` decides the next epoch's order.
        # So with a generator that lasts, the end is reached no sooner than PyTorch would reach it.
        sampler = loader.sampler
        lasting = type(sampler) is torch.utils.data.RandomSampler and sampler.generator is not None
        self._held_back = len(internals.index_sampler(loader)) - 1 if lasting else sys.maxsize
        self._batches = Batches(runner, fetcher, self._feed, loader._prefetch, in_order=loader.in_order)

    def start(self) -> None:
        """Set the sampler and the workers going."""
        self._keep_ahead_of(self._delivered)
        self._batches.start()

    def steps(self) -> Steps:
        """Yield the epoch's batches. An exception of the sampler's follows the batches before it."""
        self._keep_ahead_of(self._delivered + 1)
        while fetched := self._batches.next():
            task, batch, failure, notes = fetched
            self._delivered += 1
            state = self._states.pop(task.number)
            yield Step(0, task.number, task.checksum, notes.rows, batch, failure, state)
            self._keep_ahead_of(self._delivered + 1)
        if self._failure is not None:
            yield Step(0, self._drawn, 0, 0, None, self._failure)

    def has_step_ready(self) -> bool:
        """Whether the workers have already made the next step. The sampler moves on either way."""
        self._keep_ahead_of(self._delivered + 1)
        return self._batches.is_ready()

    def ends_after(self, consumed: int) -> bool:
        """Whether the epoch has no more than so many batches."""
        self._draw_until(consumed + 1)
        return self._drawn == consumed and self._failure is None

    def close(self) -> None:
        """Leave the workers free for another epoch."""
        self._batches.close()

    def _keep_ahead_of(self, count: int) -> None:
        self._draw_until(max(min(count + self._lead, self._held_back), count + self._pytorchs_lead))

    def _draw_until(self, count: int) -> None:
        while self._tasks is not None and self._drawn < count:
            try:
                task, state = next(self._tasks)
                self._states[task.number] = state
                self._ready.append(task)
                self._drawn += 1
            except StopIteration:
                self._tasks = None
            except DatasetError:
                raise  # the replay differs
            except Exception as error:
                self._tasks, self._failure = None, Failure.of(error, "sampler")

    def _feed(self, count: int, wait: bool) -> list[IndexedTask] | None:
        ready = self._ready
        if not ready and self._tasks is None:
            return None
        # Sending each task as it is drawn would keep jobs from ever growing.
        if len(ready) < count and not wait and self._tasks is not None and self._drawn < self._held_back:
            return []
        return [ready.popleft() for _ in range(min(count, len(ready)))]


def _batches_being_read(loader: Any, fetcher: IndexedFetcher) -> int:
    """How many it takes to keep all of a concurrent fetcher's calls going."""
    if not isinstance(fetcher, ConcurrentFetcher):
        return 0
    rows = getattr(loader.batch_sampler, "batch_size", None) if fetcher.reads_rows else 1
    return math.ceil(fetcher.waits.most / (rows or 1))
