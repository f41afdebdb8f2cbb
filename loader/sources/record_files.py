"""What datasets of record files share: finding a row's file, and shuffling and sharding by file."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array
from loader._core.foreign import translated
from loader._core.randomness import generator_for
from loader._operators.base.computed_orders import is_computed
from loader._operators.base.lazy_tables import from_parts, recently_used
from loader._operators.base.node import Node
from loader._operators.sample import index_samplers
from loader._operators.source.kinds import IndexedSource
from loader.samplers import BuiltinSampler, Shuffle

_PARTIAL_ROWS = 1_000_000

T = TypeVar("T")
Deal = Literal["strides", "runs", "files"]
"""A shard gets every k-th row, one run of rows, or all rows of a source that has only the shard's files."""


class FileRows(IndexedSource):
    """A source over the rows of several files, one file after another."""

    @abstractmethod
    def count_rows(self) -> list[int]:
        """Return the number of rows in each file."""

    @cached_property
    def bounds(self) -> Array:
        """The index of each file's first row, and then the total."""
        return np.cumsum([0, *self.count_rows()])

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def find(self, index: int) -> tuple[int, int]:
        """Return a row's file and its number there."""
        file = int(self.bounds.searchsorted(index, "right")) - 1
        return file, index - int(self.bounds[file])

    def by_file(self, indices: Sequence[int], read: Callable[[int, list[int]], list[T]]) -> list[T]:
        """Call `read(file, numbers)` once for each file that has some of these rows. Keep their order."""
        rows = np.array(indices)
        files = self.bounds.searchsorted(rows, "right") - 1
        if not np.count_nonzero(files != files[0]):
            return read(int(files[0]), (rows - self.bounds[files[0]]).tolist())
        order = files.argsort(kind="stable")
        numbers = (rows - self.bounds[files])[order].tolist()
        items: list[T] = []
        for file, count in sorted(Counter(files.tolist()).items()):
            items += read(file, numbers[len(items) : len(items) + count])
        return [items[position] for position in order.argsort().tolist()]


def shuffle_mode(shuffle: object) -> Shuffle:
    """Read a `shuffle` argument. True and None, like ADAPTIVE, mean GLOBAL."""
    shuffle = translated(shuffle, Shuffle)
    if shuffle is None or shuffle is True or shuffle is Shuffle.ADAPTIVE:
        return Shuffle.GLOBAL
    if shuffle is False:
        return Shuffle.FALSE
    if not isinstance(shuffle, Shuffle):
        raise checks.wrong_type("shuffle", shuffle, "a bool or a Shuffle mode")
    return shuffle


class FileSampler(BuiltinSampler):
    """The sampler of a file dataset: it shuffles as `mode` says, and takes one shard of that order."""

    def __init__(
        self,
        source: FileRows,
        mode: Shuffle,
        num_samples: int | None,
        shards: tuple[int, int] | None,
        deal: Deal = "strides",
    ) -> None:
        super().__init__(num_samples)
        self._source, self._mode, self._shards, self._deal = source, mode, shards, deal

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler:
        order: index_samplers.IndexSampler
        if self._mode is Shuffle.FALSE:
            order = index_samplers.Span()
        elif self._mode is Shuffle.GLOBAL:
            order = index_samplers.Shuffled()
        else:
            order = _ShuffledByFile(source=self._source, mode=self._mode)
        if self._shards is None:
            return dataclasses.replace(order, limit=self._limit)
        num_shards, shard_id = self._shards
        return _FileShard(
            num_shards=num_shards,
            shard_id=shard_id,
            shuffle=self._mode is not Shuffle.FALSE,
            order=order,
            deal=self._deal,
            limit=self._limit,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class _ShuffledByFile(index_samplers.Shuffled):
    """The index sampler that shuffles only the files, or only the rows within each file or million."""

    source: FileRows
    mode: Shuffle

    def pick(self, n: int, seed: object) -> index_samplers.IndexMap:
        rng = generator_for(seed)
        # Rows of padding come after the last file's, and count as a file.
        starts = np.arange(0, n, _PARTIAL_ROWS) if self.mode is Shuffle.PARTIAL else self.source.bounds
        if self.mode is not Shuffle.FILES and is_computed(n, seed):
            return _permuted_within(starts, n, seed)
        if self.mode is not Shuffle.FILES:
            order = np.arange(n)
            for part in np.split(order, starts):
                rng.shuffle(part)
            return order.take
        files = rng.permutation(len(starts))
        sizes = np.diff(starts, append=n)[files]
        ends = sizes.cumsum()
        shifts = starts[files] - (ends - sizes)
        return lambda positions: positions + shifts[ends.searchsorted(positions, "right")]

    @property
    def signature(self) -> str:
        return f"shuffle mode {self.mode.name}"


def _permuted_within(starts: Array, n: int, seed: object) -> index_samplers.IndexMap:
    """Permute each run of rows from one of `starts` to the next, once it is reached."""
    sizes = np.diff(starts, append=n)
    order_of_run = recently_used(lambda run: index_samplers.permutation(int(sizes[run]), (seed, run)))

    def order(positions: Array) -> Array:
        runs = starts.searchsorted(positions, "right") - 1
        rows: Array = starts[runs] + from_parts(order_of_run, runs, positions - starts[runs])
        return rows

    return order


@dataclass(frozen=True, kw_only=True, eq=False)
class _FileShard(index_samplers.Shard):
    """The index sampler that takes one shard of `order`, divided as `deal` says."""

    order: index_samplers.IndexSampler
    deal: Deal

    def _available(self, n: int) -> int:
        return n if self.deal == "files" else super()._available(n)

    def pick(self, n: int, seed: object) -> index_samplers.IndexMap:
        order = self.order.pick(n, seed) if self.shuffle else np.asarray
        if self.deal == "files":
            return order
        if self.deal == "runs":
            first, step = self.shard_id * self._available(n), 1
        else:
            first, step = self.shard_id, self.num_shards
        return lambda positions: order((first + positions * step) % n)

    @property
    def signature(self) -> str:
        # Only strides can be dealt anew to another number of shards, so the others state theirs.
        share = "shard" if self.deal == "strides" else f"{self.deal} dealt {self.num_shards} ways, shard"
        return f"{self.order.signature}, {share}"
