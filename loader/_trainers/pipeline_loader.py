"""The `torch.utils.data.DataLoader` that `Dataset.to_torch` returns."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from loader import _trainers
from loader._checkpoint.state import Cursor
from loader._execution.failures import logger
from loader._execution.stats import IteratorStats
from loader._operators.base.node import ENDLESS, shards_of
from loader._trainers.resumable import Mark, Resumable, State


class Batches(torch.utils.data.IterableDataset[Any]):
    """A pipeline's iterator as a dataset of batches. Trainers leave an iterable dataset's order alone."""

    def __init__(self, iterator: Any) -> None:
        self.iterator, self.progress = iterator, iterator._progress
        length = self.progress.root.length
        self.is_endless = length == ENDLESS
        self.length: int | None = None if self.is_endless else length
        self.first_batch = 0
        self.before_latest: Cursor = self.progress.mark()
        self._chosen_epoch: int | None = None
        self._stays = True  # whether the next loop starts where the iterator stands
        self._is_restored = self._has_failed = False

    def __iter__(self) -> Iterator[Any]:
        # This runs at the first batch, since Lightning calls `iter` first and `set_epoch` afterwards.
        self._begin()
        skipped, self.first_batch = max(0, self.first_batch - self.progress.mark().position), 0
        yield from itertools.islice(self._rest_of_epoch(), skipped, None)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop, unless it resumes from a state or the pipeline is endless."""
        self._chosen_epoch = epoch

    def load(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Have the next loop go on from `state`."""
        self.iterator.load_state_dict(state)
        self.before_latest, self._is_restored = self.progress.mark(), True

    def next_start(self) -> Cursor:
        """Where the next loop starts."""
        start = self.after_break()
        if self._is_restored or self.is_endless or self._chosen_epoch in (None, start.epoch):
            return start
        return _start_of(self._chosen_epoch, self.progress.mark())

    def after_break(self) -> Cursor:
        """Where a loop would start, if no epoch were chosen."""
        cursor: Cursor = self.progress.mark()
        stays = self._stays or self._is_restored or self.is_endless
        return cursor if stays else _start_of(cursor.epoch + 1, cursor)

    def _begin(self) -> None:
        if torch.utils.data.get_worker_info() is not None:
            raise RuntimeError(
                "The dataset of to_torch() was put in another DataLoader with workers, each of which would "
                "give every batch. Use the loader that to_torch() returns: it has workers of its own."
            )
        start, now = self.next_start(), self.progress.mark()
        if self._has_failed or (start.epoch, start.position) != (now.epoch, now.position):
            self.iterator.load_state_dict(self.progress.save(start))
        self._chosen_epoch, self._is_restored, self._has_failed = None, False, False

    def _rest_of_epoch(self) -> Iterator[Any]:
        iterator, self._stays = iter(self.iterator), False
        is_last = False
        while not is_last:
            before = self.progress.mark()
            try:
                batch = next(iterator)
            except StopIteration:
                self._stays = True
                return
            except Exception:
                self._has_failed = True
                raise
            self.before_latest = before
            # A trainer that counts its batches never asks for the end, and saves its checkpoint before it.
            is_last = before.position + 1 == self.length
            if is_last:
                next(iterator, None)
                self._stays = True
            yield batch


def _start_of(epoch: int, now: Cursor) -> Cursor:
    later = max(0, epoch - now.epoch)
    passes = [count + later for count in now.sampler_passes]
    return Cursor(now.seed, now.seeded, epoch, now.epochs_done + later, sampler_passes=passes)


class PipelineLoader(torch.utils.data.DataLoader[Any], Resumable):
    """A `DataLoader` over a pipeline's finished batches, which `Dataset.to_torch` makes.

    Each loop is an epoch, and after a `break` the next loop starts the next epoch. An endless pipeline goes
    on where it was. The workers last for all epochs. `len()` raises TypeError unless the number of batches is
    known without reading them.
    """

    dataset: Batches
    _makes_own_batches = True

    def __init__(self, dataset: Batches, num_workers: int = 0, **copied: object) -> None:
        """Not for users. To predict, Lightning calls it again with the attributes that it has `copied`."""
        super().__init__(dataset, batch_size=None)
        # Lightning tells a loader the epoch through its sampler.
        self.__dict__.update(num_workers=num_workers, sampler=dataset)
        self._has_checked_shards = False
        _trainers.connect()

    def __iter__(self) -> Iterator[Any]:
        if not self._has_checked_shards:
            self._has_checked_shards = True
            self._warn_if_not_sharded()
        return iter(self.dataset)

    def __len__(self) -> int:
        if self.dataset.length is None:
            raise TypeError("This pipeline is endless, or its length is not known without reading it.")
        return self.dataset.length

    def __bool__(self) -> bool:
        return True  # or `if loader:` would ask for its length

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop, unless it resumes from a state or the pipeline is endless."""
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest loop has got: an iterator's state, with `"epoch"` and `"batches"`."""
        return self._mark()()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Have the next loop go on from `state`, or from the states of all ranks of an earlier run.

        Raises ValueError for a state that is damaged, newer or from another pipeline.
        """
        self.dataset.load(state)

    def stats(self) -> IteratorStats:
        """Rows, time spent waiting, how busy the workers are, and so on, over all epochs."""
        stats: IteratorStats = self.dataset.iterator.stats()
        return stats

    def close(self) -> None:
        """End the workers and yield nothing more. They also end when the loader is dropped."""
        self.dataset.iterator.close()

    def _mark(self, one_back: bool = False) -> Mark:
        cursor = self.dataset.before_latest if one_back else self.dataset.progress.mark()
        return functools.partial(self._dump, cursor)

    def _state_after_break(self) -> State:
        return self._dump(self.dataset.after_break())

    def _next_epoch(self) -> int:
        return self.dataset.next_start().epoch

    def _skip_to(self, batch: int) -> None:
        self.dataset.first_batch = batch

    def _state_among(self, states: Sequence[State]) -> Any:
        return states if states[0]["num_shards"] else states[0]

    def _dump(self, cursor: Cursor) -> State:
        return {**self.dataset.progress.save(cursor), "batches": cursor.position}

    def _warn_if_not_sharded(self) -> None:
        distributed = torch.distributed
        ranks = (
            distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1
        )
        if ranks > 1 and not shards_of(self.dataset.progress.root):
            logger.warning(
                "The pipeline behind to_torch() has no shard(), and no trainer divides its batches. Unless "
                "each of the %d ranks builds it from other data, they all read every row.",
                ranks,
            )
