"""The epochs of a map-style dataset: the sampler runs here, and any free worker makes the next batch."""

from __future__ import annotations

import contextlib
import itertools
import sys
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from loader.randomness import globals_preserved
from loader.torch import generators
from loader.torch.crew import Crew, Line, Step, Steps
from loader.torch.cursor import Cursor
from loader.torch.failures import Failure

Task = tuple[tuple[int, int, int], Any]
"""`((passes, number, witness), indices)`. The witness gives ranks with other rows other draws."""


def sampled(sampler: Iterator[Any], cursor: Cursor, holders: Mapping[str, Any]) -> Iterator[Task]:
    """Yield the tasks of a new epoch, and note in `cursor` what it takes to draw them again."""
    with generators.recording(holders) as cursor.drawing:
        first = list(itertools.islice(sampler, 1))
    if first:
        yield from _tasks(itertools.chain(first, sampler), cursor)


def replayed(sampler: Iterable[Any], cursor: Cursor, holders: Mapping[str, Any]) -> Iterator[Task]:
    """Yield the tasks that are left of a stored epoch. Only the sampler runs again, not the dataset."""
    holders = {**generators.GLOBALS, **holders}
    count, witness, consumed = cursor.counts[0], cursor.witnesses[0], set(cursor.ahead)
    with globals_preserved():
        generators.restore(holders, cursor.opening)
        tasks = _tasks(iter(sampler), cursor)
        generators.restore(holders, cursor.drawing)
        border = list(itertools.islice(tasks, max(0, count - 1), count + 1))
    if witness and not (border and border[0][0][2] == witness):
        warnings.warn(
            "The sampler does not give the order that it gave before the state was saved, so this epoch may "
            "repeat or miss rows. Let it draw from a generator that is one of its attributes.",
            RuntimeWarning,
            stacklevel=2,
        )
    for task in itertools.chain(border, tasks):
        if task[0][1] >= count and task[0][1] not in consumed:
            yield task


class IndexedEpoch:
    """The sampler is kept a fixed number of batches ahead, so that its draws never depend on timing."""

    def __init__(self, line: Line, crew: Crew, loader: Any, tasks: Iterator[Task], consumed: int) -> None:
        self._line, self._in_order = line, loader.in_order
        self._tasks: Iterator[Task] | None = tasks
        self._ready: deque[Task] = deque()
        self._failure: Failure | None = None
        self._delivered = self._drawn = consumed
        self._lead = crew.prefetch * crew.workers
        self._pytorchs_lead = (loader.prefetch_factor or 0) * crew.workers
        # At its end a RandomSampler draws once more, which after a `break` decides the next epoch's order.
        # So with a generator that lasts, the end is reached no sooner than PyTorch would reach it.
        sampler = loader.sampler
        lasting = type(sampler) is torch.utils.data.RandomSampler and sampler.generator is not None
        self._held_back = len(loader._index_sampler) - 1 if lasting else sys.maxsize

    def prime(self) -> None:
        """Set the sampler and the workers going."""
        self._keep_ahead_of(self._delivered)
        self._line.prime(self._feed)

    def steps(self) -> Steps:
        """Yield the epoch's batches. An exception of the sampler's follows the batches before it."""
        self._keep_ahead_of(self._delivered + 1)
        with contextlib.closing(self._line.run(self._feed, self._in_order)) as results:
            for ((_, number, witness), _), (batch, failure, note) in results:
                self._delivered += 1
                yield Step(0, number, witness, note.rows, batch, failure)
                self._keep_ahead_of(self._delivered + 1)
        if self._failure is not None:
            yield Step(0, self._drawn, 0, 0, None, self._failure)

    def ends_after(self, consumed: int) -> bool:
        """Whether the epoch has no more than so many batches."""
        self._draw_until(consumed + 1)
        return self._drawn == consumed and self._failure is None

    def abandon(self) -> None:
        """Leave the workers free for another epoch."""
        self._line.cancel()

    def _keep_ahead_of(self, count: int) -> None:
        self._draw_until(max(min(count + self._lead, self._held_back), count + self._pytorchs_lead))

    def _draw_until(self, count: int) -> None:
        while self._tasks is not None and self._drawn < count:
            try:
                self._ready.append(next(self._tasks))
                self._drawn += 1
            except StopIteration:
                self._tasks = None
            except Exception as error:
                self._tasks, self._failure = None, Failure.of(error, "sampler")

    def _feed(self, count: int, wait: bool) -> list[Task] | None:
        ready = self._ready
        if not ready and self._tasks is None:
            return None
        # Sending each task as it is drawn would keep jobs from ever growing.
        if len(ready) < count and not wait and self._tasks is not None and self._drawn < self._held_back:
            return []
        return [ready.popleft() for _ in range(min(count, len(ready)))]


def _tasks(sampler: Iterator[Any], cursor: Cursor) -> Iterator[Task]:
    for number, indices in enumerate(sampler):
        if type(indices) is list or isinstance(indices, Iterator):
            indices = list(indices)  # a batch sampler may refill its list
        yield (cursor.passes, number, _witness(indices)), indices


def _witness(key: Any) -> int:
    """A number for the first index of a batch that is the same in every process, or 0."""
    while isinstance(key, list | tuple | range) and key:
        key = key[0]
    if isinstance(key, torch.Tensor | np.ndarray):
        key = str(key.reshape(-1)[:1].tolist())
    return zlib.crc32(str(key).encode(errors="replace")) if isinstance(key, int | np.integer | str) else 0
