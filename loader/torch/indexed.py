"""The epochs of a map-style dataset: the sampler runs here, and the workers make the batches."""

from __future__ import annotations

import functools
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
from loader.torch.cursor import Cursor
from loader.torch.failures import Failure
from loader.torch.fetchers import IndexedFetcher, IndexedTask
from loader.torch.sampling import Drawn
from loader.torch.steps import Batches, Step, Steps


class IndexedEpoch:
    """One epoch of a map-style dataset.

    The sampler is kept a fixed number of batches ahead, so that its draws never depend on timing. Where
    the workers' copies of the dataset may differ, as by a generator of their own, they take the batches in
    turn, as in PyTorch. Otherwise whichever is free takes the next, which is faster.
    """

    def __init__(
        self,
        runner: Runner,
        fetcher: IndexedFetcher,
        loader: Any,
        tasks: Iterator[Drawn],
        cursor: Cursor,
    ) -> None:
        self._tasks: Iterator[Drawn] | None = tasks
        self._states: dict[int, str] = {}
        self._failure: Failure | None = None
        self._delivered = self._drawn = cursor.consumed
        prefetch = loader._prefetch()
        self._lead = prefetch * max(loader._worker_count, _batches_being_read(loader, fetcher))
        self._pytorchs_lead = (loader.prefetch_factor or 0) * loader._worker_count
        # At its end a RandomSampler draws once more, which after a `break` decides the next epoch's order.
        # So with a generator that lasts, the end is reached no sooner than PyTorch would reach it.
        sampler = loader.sampler
        lasting = type(sampler) is torch.utils.data.RandomSampler and sampler.generator is not None
        self._held_back = len(internals.index_sampler(loader)) - 1 if lasting else sys.maxsize
        worker_ids = (
            range(loader._worker_count) if loader._deals_in_turn and fetcher.copies_may_differ else [None]
        )
        self._cursor = cursor
        if len(cursor.worker_states) != len(worker_ids):
            cursor.worker_states = [""] * len(worker_ids)
        self._unsent: list[deque[IndexedTask]] = [deque() for _ in worker_ids]
        self._turns: deque[int] = deque()  # for each task that is drawn, its place in the two lists
        self._batches = [
            Batches(
                runner,
                fetcher,
                functools.partial(self._feed, turn),
                prefetch,
                worker_id=worker_id,
                in_order=loader.in_order,
            )
            for turn, worker_id in enumerate(worker_ids)
        ]

    def start(self) -> None:
        """Set the sampler and the workers going."""
        self._keep_ahead_of(self._delivered)
        for batches in self._batches:
            batches.start()

    def steps(self) -> Steps:
        """Yield the epoch's batches. An exception of the sampler's follows the batches before it."""
        self._keep_ahead_of(self._delivered + 1)
        while self._turns and (fetched := self._batches[self._turns.popleft()].next()):
            task, batch, failure, notes = fetched
            self._delivered += 1
            state = self._states.pop(task.number)
            yield Step(0, task.number, task.checksum, notes.rows, batch, failure, state, notes.state)
            self._keep_ahead_of(self._delivered + 1)
        if self._failure is not None:
            yield Step(0, self._drawn, 0, 0, None, self._failure)

    def has_step_ready(self) -> bool:
        """Whether the workers have already made the next step. The sampler moves on either way."""
        self._keep_ahead_of(self._delivered + 1)
        return not self._turns or self._batches[self._turns[0]].is_ready()

    def ends_after(self, consumed: int) -> bool:
        """Whether the epoch has no more than so many batches."""
        self._draw_until(consumed + 1)
        return self._drawn == consumed and self._failure is None

    def finish_drawn(self) -> None:
        """Have the workers make every batch that is drawn, so that timing does not decide where they stop."""
        self._tasks = None
        while self._turns:
            self._batches[self._turns.popleft()].next()

    def close(self) -> None:
        """Leave the workers free for another epoch."""
        for batches in self._batches:
            batches.close()

    def _keep_ahead_of(self, count: int) -> None:
        self._draw_until(max(min(count + self._lead, self._held_back), count + self._pytorchs_lead))

    def _draw_until(self, count: int) -> None:
        while self._tasks is not None and self._drawn < count:
            try:
                task, state = next(self._tasks)
                self._states[task.number] = state
                turn = task.number % len(self._unsent)
                self._unsent[turn].append(task)
                self._turns.append(turn)
                self._drawn += 1
            except StopIteration:
                self._tasks = None
            except DatasetError:
                raise  # the replay differs
            except Exception as error:
                self._tasks, self._failure = None, Failure.of(error, "sampler")

    def _feed(self, turn: int, count: int, wait: bool) -> list[IndexedTask] | None:
        ready = self._unsent[turn]
        if not ready and self._tasks is None:
            return None
        # Sending each task as it is drawn would keep jobs from ever growing.
        if len(ready) < count and not wait and self._tasks is not None and self._drawn < self._held_back:
            return []
        tasks = [ready.popleft() for _ in range(min(count, len(ready)))]
        state = self._cursor.worker_states[turn]
        return [task._replace(worker_state=state) for task in tasks] if state else tasks


def _batches_being_read(loader: Any, fetcher: IndexedFetcher) -> int:
    """How many it takes to keep all of a concurrent fetcher's calls going."""
    if not isinstance(fetcher, ConcurrentFetcher):
        return 0
    rows = getattr(loader.batch_sampler, "batch_size", None) if fetcher.reads_rows else 1
    return math.ceil(fetcher.waits.most / (rows or 1))
