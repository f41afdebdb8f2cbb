"""The epochs of a map-style dataset: the sampler runs here, and any free worker makes the next batch."""

from __future__ import annotations

import itertools
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from loader._core.checksums import chained
from loader._core.errors import DatasetError
from loader._core.randomness import globals_preserved
from loader._core.settings import Settings
from loader._runtime.failures import replay_differs
from loader._runtime.runner import Runner
from loader.torch import generators, internals
from loader.torch.cursor import Cursor
from loader.torch.failures import Failure
from loader.torch.fetchers import IndexedFetcher, IndexedTask
from loader.torch.steps import Batches, Step, Steps

Holders = Mapping[str, Any]


def sampled(sampler: Iterator[Any], cursor: Cursor, holders: Holders) -> Iterator[IndexedTask]:
    """Yield the tasks of a new epoch, and note in `cursor` what it takes to draw them again."""
    tasks = _tasks(sampler, cursor)
    with generators.recording(holders) as cursor.drawing:
        first = next(tasks, None)
    if first is not None:
        cursor.first_checksum = first.checksum
        yield first
        yield from tasks


def replayed(
    sampler: Iterable[Any], cursor: Cursor, holders: Holders, settings: Settings
) -> Iterator[IndexedTask]:
    """Yield the tasks that are left of an epoch. Only the sampler runs again, not the dataset."""
    holders = {**generators.GLOBALS, **holders}
    count, consumed = cursor.counts[0], set(cursor.ahead)
    with globals_preserved():
        generators.restore(holders, cursor.opening)
        tasks = _tasks(iter(sampler), cursor)
        generators.restore(holders, cursor.drawing)
        border = list(itertools.islice(tasks, max(0, count - 1), count + 1))
    expected = cursor.checksums[0] if count else cursor.first_checksum
    if expected and not (border and border[0].checksum == expected):
        replay_differs(settings, "The sampler", "Let it draw from a generator that is one of its attributes.")
    for task in itertools.chain(border, tasks):
        if task.number >= count and task.number not in consumed:
            yield task


class IndexedEpoch:
    """One epoch of a map-style dataset.

    The sampler is kept a fixed number of batches ahead, so that its draws never depend on timing.
    """

    def __init__(
        self,
        runner: Runner,
        fetcher: IndexedFetcher,
        loader: Any,
        tasks: Iterator[IndexedTask],
        consumed: int,
    ) -> None:
        self._tasks: Iterator[IndexedTask] | None = tasks
        self._ready: deque[IndexedTask] = deque()
        self._failure: Failure | None = None
        self._delivered = self._drawn = consumed
        self._lead = loader._prefetch * loader._worker_count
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
            yield Step(0, task.number, task.checksum, notes.rows, batch, failure)
            self._keep_ahead_of(self._delivered + 1)
        if self._failure is not None:
            yield Step(0, self._drawn, 0, 0, None, self._failure)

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
                self._ready.append(next(self._tasks))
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


def _tasks(sampler: Iterator[Any], cursor: Cursor) -> Iterator[IndexedTask]:
    checksum = 0
    for number, indices in enumerate(sampler):
        if type(indices) is list or isinstance(indices, Iterator):
            indices = list(indices)  # a batch sampler may refill its list
        fingerprint = _fingerprint(indices)
        checksum = chained(checksum, fingerprint)
        yield IndexedTask(cursor.passes, number, fingerprint, checksum, indices)


def _fingerprint(index: Any) -> int:
    """A hash of a batch's first index that is the same in every process, or 0."""
    while isinstance(index, list | tuple | range) and index:
        index = index[0]
    if isinstance(index, torch.Tensor | np.ndarray):
        index = str(index.reshape(-1)[:1].tolist())
    return zlib.crc32(str(index).encode(errors="replace")) if isinstance(index, int | np.integer | str) else 0
