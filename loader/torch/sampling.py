"""Draws an epoch's tasks from the sampler: from its start, from its own state, or by replaying it."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import BatchSampler

from loader._core.checksums import chained
from loader._core.randomness import globals_preserved
from loader._core.settings import Settings
from loader._execution.failures import replay_differs
from loader.torch import generators, internals, own_state
from loader.torch.cursor import Cursor
from loader.torch.fetchers import IndexedTask


class Drawn(NamedTuple):
    """A task, and the sampler's own state just after it, if it keeps one."""

    task: IndexedTask
    state: str


def nested_owners(loader: Any) -> own_state.Owners:
    """The samplers of a loader that keep a state, at any depth."""
    if loader.replay:
        return {}
    samplers = generators.nested(internals.index_sampler(loader))
    return own_state.owners_among(**{str(depth): sampler for depth, sampler in enumerate(samplers)})


class _Watched:
    """A sampler whose latest iterator can be reached, which PyTorch's `BatchSampler` would hide."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self.sampler = sampler
        self.iterator: Iterator[Any] | None = None
        self.state_to_load = ""

    def __iter__(self) -> Iterator[Any]:
        self.iterator = iter(self.sampler)
        state, self.state_to_load = self.state_to_load, ""
        if self.iterator is not self.sampler:
            own_state.load(own_state.owners_among(iterator=self.iterator), state)
        return self.iterator


class Sampling:
    """One epoch of a loader's sampler. It notes in `cursor` what it takes to draw the same tasks again."""

    def __init__(self, loader: Any, cursor: Cursor) -> None:
        self._loader, self._cursor = loader, cursor
        sampler = internals.index_sampler(loader)
        self._holders = generators.holders_of(loader.generator, sampler)
        self._batch_size: int | None = None
        if type(sampler) is BatchSampler:
            self._watched, self._batch_size = _Watched(sampler.sampler), sampler.batch_size
            self._sampler: Iterable[Any] = BatchSampler(self._watched, sampler.batch_size, sampler.drop_last)
        else:
            self._sampler = self._watched = _Watched(sampler)

    def from_start(self, opened: Iterator[Any], restored: bool) -> Iterator[Drawn]:
        """Yield a new epoch's tasks. `opened` is PyTorch's iterator over the sampler."""
        if self._batch_size is None:
            self._watched.iterator = opened
        else:
            opened = iter(self._sampler)  # PyTorch's has not touched the sampler yet
        tasks = self._tasks(self._past_empty_epoch(opened) if restored else opened)
        with generators.recording(self._holders) as self._cursor.drawing:
            first = next(tasks, None)
        if first is not None:
            self._cursor.first_checksum = first.task.checksum
            yield first
            yield from tasks

    def from_cursor(self, settings: Settings) -> Iterator[Drawn]:
        """Yield the tasks that are left of an epoch. No row is read again."""
        cursor = self._cursor
        count, consumed = cursor.counts[0], set(cursor.ahead)
        has_state = cursor.states[0] and not self._loader.replay
        for drawn in self._resumed() if has_state else self._replayed(settings):
            if drawn.task.number >= count and drawn.task.number not in consumed:
                yield drawn

    def _resumed(self) -> Iterator[Drawn]:
        cursor, holders = self._cursor, {**generators.GLOBALS, **self._holders}
        with globals_preserved():
            generators.restore(holders, cursor.opening)
            generators.restore(holders, cursor.drawing)
            own_state.load(own_state.owners_among(sampler=self._watched.sampler), cursor.states[0])
            self._watched.state_to_load = cursor.states[0]
            tasks = self._tasks(iter(self._sampler), cursor.counts[0], cursor.checksums[0])
            first = list(itertools.islice(tasks, 1))
        return itertools.chain(first, tasks)

    def _replayed(self, settings: Settings) -> Iterator[Drawn]:
        cursor, holders = self._cursor, {**generators.GLOBALS, **self._holders}
        count = cursor.counts[0]
        with globals_preserved():
            generators.restore(holders, cursor.opening)
            own_state.load(nested_owners(self._loader), cursor.first_states[0])
            tasks = self._tasks(self._past_empty_epoch(iter(self._sampler)))
            generators.restore(holders, cursor.drawing)
            border = list(itertools.islice(tasks, max(0, count - 1), count + 1))
        expected = cursor.checksums[0] if count else cursor.first_checksum
        if expected and not (border and border[0].task.checksum == expected):
            cure = "Let it draw from a generator that is one of its attributes."
            replay_differs(settings, "The sampler", cure)
        return itertools.chain(border, tasks)

    def _past_empty_epoch(self, opened: Iterator[Any]) -> Iterator[Any]:
        if not self._cursor.first_states[0]:
            yield from opened
            return
        holders = {**generators.GLOBALS, **self._holders}
        before = generators.capture(holders)

        def start_again() -> Iterator[Any]:
            generators.restore(holders, before)  # the empty epoch may have drawn its order
            return iter(self._sampler)

        yield from own_state.or_next_epoch(opened, start_again)

    def _tasks(self, sampler: Iterator[Any], start: int = 0, checksum: int = 0) -> Iterator[Drawn]:
        owners, watched = None, self._watched
        seeds, passes = self._cursor.seeds, self._cursor.passes
        is_checked = bool(checksum) or not start
        for number, indices in enumerate(sampler, start):
            if type(indices) is list or isinstance(indices, Iterator):
                indices = list(indices)  # a batch sampler may refill its list
            if owners is None:
                owners = own_state.owners_among(sampler=watched.sampler, iterator=watched.iterator)
            state = ""
            # After a short batch the sampler has ended, and its state may be that of the next epoch.
            if owners and not self._loader.replay and not self._is_short(indices):
                state = own_state.save(owners)
            fingerprint = _fingerprint(indices)
            checksum = chained(checksum, fingerprint) if is_checked else 0
            yield Drawn(IndexedTask(seeds, passes, number, fingerprint, checksum, indices), state)

    def _is_short(self, indices: Any) -> bool:
        return self._batch_size is not None and len(indices) < self._batch_size


def _fingerprint(index: Any) -> int:
    """A hash of a batch's first index that is the same in every process, or 0."""
    while isinstance(index, list | tuple | range) and index:
        index = index[0]
    if isinstance(index, torch.Tensor | np.ndarray):
        index = str(index.reshape(-1)[:1].tolist())
    return zlib.crc32(str(index).encode(errors="replace")) if isinstance(index, int | np.integer | str) else 0
