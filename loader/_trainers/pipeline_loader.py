"""The `torch.utils.data.DataLoader` that `Dataset.to_torch` returns."""

from __future__ import annotations

import functools
import itertools
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from loader import _trainers
from loader._checkpoint.counts import SourceCounts
from loader._checkpoint.state import Cursor
from loader._execution import probes
from loader._execution.distributed_checkpoint import for_caller
from loader._execution.job import current_job
from loader._execution.stats import IteratorStats
from loader._operators.base.node import ENDLESS, shards_of
from loader._trainers.resumable import Mark, Resumable, State

# These ask for a length only to see whether there is one, and some then end every epoch at it.
_PROBERS = (
    "accelerate",
    "lightning",
    "lightning_fabric",
    "loader",
    "pytorch_lightning",
    "tqdm",
    "transformers",
)


class Batches(torch.utils.data.IterableDataset[Any]):
    """A pipeline's iterator as a dataset of batches. Trainers leave an iterable dataset's order alone."""

    def __init__(self, iterator: Any) -> None:
        self.iterator, self.progress = iterator, iterator._progress
        self.first_batch = 0
        self.repeated_rows: int | None = 0  # at the end of the latest batch, or None if all of it is
        self.before_latest: Cursor | None = None
        self._chosen_epoch: int | None = None
        self._stays = True  # whether the next loop starts where the iterator stands
        self._is_restored = self._has_failed = False

    @property
    def is_endless(self) -> bool:
        """Whether its one epoch never ends."""
        return bool(self.progress.root.length == ENDLESS)

    @property
    def length(self) -> int | None:
        """The steps of an epoch, if they are known beforehand."""
        length: int | None = self.progress.length
        return None if length == ENDLESS else length

    def __iter__(self) -> Iterator[Any]:
        # This runs at the first batch, since Lightning calls `iter` first and `set_epoch` afterwards.
        self._begin()
        skipped, self.first_batch = max(0, self.first_batch - self.progress.mark().position), 0
        yield from itertools.islice(self._rest_of_epoch(), skipped, None)

    @functools.cached_property
    def count(self) -> int:
        """What `len()` of the pipeline gives, which may take a pass over it."""
        root = probes.one_pass(self.progress.root)
        return probes.count_rows(root) if root.length is None else root.length

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop, unless it resumes from a state or the pipeline is endless."""
        self._chosen_epoch = epoch

    def load(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], strict: bool) -> list[str]:
        """Have the next loop go on from `state`, and return what has changed."""
        changes: list[str] = self.iterator.load_state_dict(state, strict)
        self.before_latest, self._is_restored = None, True
        return changes

    def next_start(self) -> Cursor:
        """Where the next loop starts."""
        start = self.after_break()
        if self._is_restored or self.is_endless or self._chosen_epoch in (None, start.epoch):
            return start
        return self._start_of(self._chosen_epoch, self.progress.mark())

    def after_break(self) -> Cursor:
        """Where a loop would start, if no epoch were chosen."""
        cursor: Cursor = self.progress.mark()
        stays = self._stays or self._is_restored or self.is_endless
        return cursor if stays else self._start_of(cursor.epoch + 1, cursor)

    def _begin(self) -> None:
        if torch.utils.data.get_worker_info() is not None:
            raise RuntimeError(
                "The dataset of to_torch() was put in another DataLoader with workers, each of which would "
                "give every batch. Use the loader that to_torch() returns: it has workers of its own."
            )
        if current_job() is not None and not shards_of(self.progress.root):
            raise ValueError(
                "The pipeline behind to_torch() has no shard(), and no trainer divides its batches, so every "
                "rank would read every row. Add shard() before batch(), or shard(1, 0) if this rank is meant "
                "to read them all."
            )
        start, now = self.next_start(), self.progress.mark()
        if self._has_failed or (start.epoch, start.position) != (now.epoch, now.position):
            self.iterator._move_to(start)
        self._chosen_epoch, self._is_restored, self._has_failed = None, False, False

    def _rest_of_epoch(self) -> Iterator[Any]:
        iterator, self._stays = iter(self.iterator), False
        length, is_last = self.length, False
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
            self.before_latest, self.repeated_rows = before, self.progress.repeated_rows(length)
            # A trainer that counts its batches never asks for the end, and saves its checkpoint before it.
            if is_last := before.position + 1 == length and self.progress.end_if_used_up():
                self._stays = True
            yield batch

    def _start_of(self, epoch: int, now: Cursor) -> Cursor:
        later, root = max(0, epoch - now.epoch), self.progress.plan.root
        start = now.following(root) if later == 1 else now.at_epoch(epoch, root)
        start.epochs_done, start.sampler_passes = (
            now.epochs_done + later,
            [n + later for n in now.sampler_passes],
        )
        return start


class PipelineLoader(torch.utils.data.DataLoader[Any], Resumable):
    """A `DataLoader` over a pipeline's finished batches, which `Dataset.to_torch` makes.

    Each loop is an epoch, and after a `break` the next loop starts the next epoch. An endless pipeline goes
    on where it was. The workers last for all epochs. `len()` is that of the pipeline. Where that takes a
    pass over the data, or the pipeline is endless, trainers and progress bars are told that it has none.
    """

    dataset: Batches
    _makes_own_batches = True

    def __init__(self, dataset: Batches, num_workers: int = 0, **copied: object) -> None:
        """Not for users. To predict, Lightning calls it again with the attributes that it has `copied`."""
        super().__init__(dataset, batch_size=None)
        # Lightning tells a loader the epoch through its sampler.
        self.__dict__.update(num_workers=num_workers, sampler=dataset)
        self._counts_for_trainers = False
        self._is_spare: bool | None = None
        _trainers.connect()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dataset)

    def __len__(self) -> int:
        if self.dataset.length is not None:
            return self.dataset.length
        callers = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name != "__len__")
        package = next((frame.f_globals.get("__name__", "") for frame in callers), "").partition(".")[0]
        if package in _PROBERS and (self.dataset.is_endless or not self._counts_for_trainers):
            raise TypeError("This pipeline is endless, or its length is not known without reading it.")
        return self.dataset.count

    def __bool__(self) -> bool:
        return True  # or `if loader:` would ask for its length

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop, unless it resumes from a state or the pipeline is endless."""
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest loop has got: an iterator's state, with `"epoch"` and `"batches"`."""
        return for_caller(self._mark()(), self.dataset.progress.binding.team)

    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], strict: bool = True
    ) -> list[str]:
        """Have the next loop go on from `state`, or from the states of all ranks of an earlier run.

        `strict`, the result and the errors are those of an iterator's `load_state_dict`.
        """
        return self.dataset.load(state, strict)

    def stats(self) -> IteratorStats:
        """Rows, time spent waiting, how busy the workers are, and so on, over all epochs."""
        stats: IteratorStats = self.dataset.iterator.stats()
        return stats

    def counts(self) -> dict[str | int, SourceCounts]:
        """The rows, tokens and passes of each source that this rank has delivered."""
        counts: dict[str | int, SourceCounts] = self.dataset.iterator.counts()
        return counts

    def close(self) -> None:
        """End the workers and yield nothing more. They also end when the loader is dropped."""
        self.dataset.iterator.close()

    def _mark(self, one_back: bool = False) -> Mark:
        cursor = (one_back and self.dataset.before_latest) or self.dataset.progress.mark()
        return functools.partial(self._dump, cursor)

    def _state_after_break(self) -> State:
        return self._dump(self.dataset.after_break())

    def _next_epoch(self) -> int:
        return self.dataset.next_start().epoch

    def _skip_to(self, batch: int) -> None:
        self.dataset.first_batch = batch

    def _evaluates(self, gathers: bool) -> None:
        """Give each row once. If the trainer `gathers`, ranks that have run out repeat a batch."""
        binding = self.dataset.progress.binding
        binding.evaluates, binding.keeps_step = True, gathers

    def _repeated_in_gathering(self, repeated: int | None) -> int | None:
        """Hear that the ranks gather each batch. Return how many of its rows this one must hold back."""
        self.dataset.progress.keep_step()
        if self._is_spare is None:  # the ranks of one copy of the model have the same rows
            own = shards_of(self.dataset.progress.root)
            shards = [own] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(shards, own)
            self._is_spare = own in shards[: torch.distributed.get_rank()]
        return None if self._is_spare else repeated

    def _state_among(self, states: Sequence[State]) -> Any:
        shards = {tuple(state.get("shard_ids") or [rank]): state for rank, state in enumerate(states)}
        return list(shards.values()) if states[0]["num_shards"] else states[0]  # a model's ranks share one

    def _dump(self, cursor: Cursor) -> State:
        return {**self.dataset.progress.save(cursor), "batches": cursor.position}
