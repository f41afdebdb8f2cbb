"""Samplers as the plan holds them: immutable rules that pick positions out of `n` rows."""

from __future__ import annotations

import dataclasses
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import SYNTAX_HEADLINE, pipeline_error
from loader._core.randomness import generator_for
from loader._operators.base.computed_orders import ComputedDraws, ComputedPermutation, is_computed
from loader._operators.sample.weighted_draws import WeightedDraws, weighted_order

IndexMap = Callable[[Array], Array]
"""Maps positions in a sampler's output to positions in its input."""

# Resuming on another shard count follows every old shard, and they all share one permutation.
_permutations: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()


def permutation(n: int, seed: object) -> IndexMap:
    """The random order of `n` rows that belongs to `seed`."""
    if is_computed(n, seed):
        return ComputedPermutation(n, seed)
    order = _permutations.get((n, seed))
    if order is None:
        order = np.arange(n, dtype=np.int32 if n < 2**31 else np.int64)
        generator_for(seed).shuffle(order)
        _permutations[n, seed] = order
    return lambda positions: order[positions].astype(np.int64)


@dataclass(frozen=True, kw_only=True, eq=False)
class IndexSampler(ABC):
    """A built-in sampler. `limit` is its `num_samples`."""

    limit: int | None = None

    def count(self, n: int) -> int:
        """How many rows it picks. Raises if it cannot pick from `n` rows."""
        available = self._available(n)
        return available if self.limit is None else min(available, self.limit)

    @abstractmethod
    def _available(self, n: int) -> int: ...

    @abstractmethod
    def pick(self, n: int, seed: object) -> IndexMap:
        """One pass's picks. `seed` decides whatever is random."""

    @property
    def is_random(self) -> bool:
        """Whether its picks differ from pass to pass."""
        return bool(getattr(self, "shuffle", True))

    def as_stored(self) -> IndexSampler:
        """This sampler as a migrated state has counted its picks."""
        return self

    @property
    def picks_from_streams(self) -> bool:
        """Whether it can pick from rows of unknown number without keeping them."""
        return False

    @property
    @abstractmethod
    def signature(self) -> str:
        """What stored states know it by, so it must never change. Shard numbers are left out."""

    def __str__(self) -> str:
        return self.signature


@dataclass(frozen=True, kw_only=True, eq=False)
class Span(IndexSampler):
    """A run of rows from `start`, in order or, with `shuffle`, in a new order in each pass."""

    start: int = 0
    shuffle: bool = False

    def _available(self, n: int) -> int:
        if self.start and not 0 <= self.start < n:
            raise pipeline_error(f"start_index must be from 0 to {n - 1}, the last row, got {self.start}.")
        return n - self.start

    def pick(self, n: int, seed: object) -> IndexMap:
        order = permutation(self.count(n), seed) if self.shuffle else np.asarray
        return lambda positions: order(positions) + self.start

    def as_stored(self) -> IndexSampler:
        return dataclasses.replace(self, shuffle=False)

    @property
    def picks_from_streams(self) -> bool:
        return not self.shuffle

    @property
    def signature(self) -> str:
        return f"in order from {self.start}" if self.start else "in order"


@dataclass(frozen=True, kw_only=True, eq=False)
class Scattered(IndexSampler):
    """A part of a split of `total` rows, in their stored order.

    It has the rows that a random permutation puts in the run of `limit` places from `start`. So a row's
    number alone says which part it is in.
    """

    total: int
    start: int
    seed: int
    shuffle = False

    def _available(self, n: int) -> int:
        return n

    def includes(self, rows: Array) -> Array:
        """Which of these rows it has."""
        places = self._permutation(np.minimum(rows, self.total - 1)) - self.start
        included: Array = (places >= 0) & (places < self.count(self.total))
        return included

    @cached_property
    def _permutation(self) -> IndexMap:
        return ComputedPermutation(self.total, ("split", self.seed))

    def pick(self, n: int, seed: object) -> IndexMap:
        return np.flatnonzero(self.includes(np.arange(n))).take

    @property
    def picks_from_streams(self) -> bool:
        return True

    @property
    def signature(self) -> str:
        return f"{self.limit} of {self.total} rows from {self.start}, seed {self.seed}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Shuffled(IndexSampler):
    """All rows in a random order, or as many random draws."""

    replacement: bool = False

    def _available(self, n: int) -> int:
        return n

    def pick(self, n: int, seed: object) -> IndexMap:
        if not self.replacement:
            return permutation(n, seed)
        if is_computed(self.count(n), seed):
            return ComputedDraws(n, seed)
        return generator_for(seed).integers(n or 1, size=self.count(n)).take

    @property
    def signature(self) -> str:
        return "random with replacement" if self.replacement else "shuffled"


@dataclass(frozen=True, kw_only=True, eq=False)
class Shard(IndexSampler):
    """Every `num_shards`-th row. Without an offset it wraps round, so that all shards are equally long."""

    num_shards: int
    shard_id: int
    shuffle: bool = False
    offset: int = -1

    def of(self, shard: tuple[int, int]) -> Self:
        """The same for another `(num_shards, shard_id)`."""
        return dataclasses.replace(self, num_shards=shard[0], shard_id=shard[1])

    @property
    def first(self) -> int:
        """The position of its first row."""
        if not 0 <= self.shard_id < self.num_shards or self.offset > self.num_shards:
            raise pipeline_error(
                "A shard needs 0 <= shard_id < num_shards and offset <= num_shards, got "
                f"shard_id {self.shard_id}, num_shards {self.num_shards} and offset {self.offset}.",
                headline=SYNTAX_HEADLINE,
            )
        return (self.shard_id - max(self.offset, 0)) % self.num_shards

    def _available(self, n: int) -> int:
        first = self.first
        return -(-(n if self.offset < 0 else n - first) // self.num_shards)

    def pick(self, n: int, seed: object) -> IndexMap:
        order = permutation(n, seed) if self.shuffle else np.asarray
        first = self.first
        return lambda positions: order((first + positions * self.num_shards) % n)

    @property
    def picks_from_streams(self) -> bool:
        return not self.shuffle and self.offset >= 0

    @property
    def signature(self) -> str:
        return ("shuffled shard" if self.shuffle else "shard") + (
            f", offset {self.offset}" if self.offset >= 0 else ""
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Share(Shard):
    """The sampler of `Dataset.shard`: one rank's rows.

    Attributes:
        even: "pad", "drop" or None.
        is_found: Whether its numbers are the job's, and not the user's.
        group: The process group that it was given. It stays in the trainer process.
    """

    even: str | None
    is_found: bool = False
    group: Any = None
    lanes: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "group": None}

    def _available(self, n: int) -> int:
        if self.even == "drop":
            return n // self.num_shards
        return -(-(n if self.even else n - self.shard_id) // self.num_shards)

    @property
    def picks_from_streams(self) -> bool:
        return True

    @property
    def signature(self) -> str:
        return f"shard, even={self.even}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Listed(IndexSampler):
    """The rows that the user listed."""

    indices: Array
    shuffle: bool = False

    def _available(self, n: int) -> int:
        outside = self.indices[(self.indices < 0) | (self.indices >= n)]
        if outside.size:
            raise out_of_range(int(outside[0]), n)
        return len(self.indices)

    def pick(self, n: int, seed: object) -> IndexMap:
        order = permutation(len(self.indices), seed) if self.shuffle else np.asarray
        return lambda positions: self.indices[order(positions)]

    @property
    def signature(self) -> str:
        return "shuffled subset" if self.shuffle else "subset"


@dataclass(frozen=True, kw_only=True, eq=False)
class Weighted(IndexSampler):
    """Random rows, each as likely as its weight says."""

    weights: Array
    replacement: bool = True

    @cached_property
    def _weights_are_valid(self) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            largest = self.weights.sum() if self.replacement else self.weights.max(initial=0)
        return bool(0 < largest < np.inf and self.weights.min() >= 0)

    @cached_property
    def _draws(self) -> WeightedDraws:
        return WeightedDraws(self.weights)

    def _available(self, n: int) -> int:
        weights = self.weights
        if not self._weights_are_valid:
            raise pipeline_error(
                "weights must be finite and not negative, and not all zero, with a finite sum.",
                headline=SYNTAX_HEADLINE,
            )
        if len(weights) > n:
            raise pipeline_error(f"There are {len(weights)} weights for only {n} rows.")
        if not self.replacement and len(weights) < min(n, self.limit or n):
            raise pipeline_error(
                f"Without replacement, {len(weights)} weights cannot give {min(n, self.limit or n)} rows."
            )
        return n

    def pick(self, n: int, seed: object) -> IndexMap:
        if self.replacement:
            return self._draws.pick(self.count(n), seed)
        return weighted_order(self.weights, seed)

    @property
    def signature(self) -> str:
        return "weighted" + (" with replacement" if self.replacement else "")


@dataclass(frozen=True, kw_only=True, eq=False)
class PerClass(IndexSampler):
    """`per_class` random rows of every class, repeated if it has fewer. `shuffle` orders the classes."""

    classes: Array
    per_class: int
    shuffle: bool = False

    def _available(self, n: int) -> int:
        if self.per_class < 1:
            raise pipeline_error(f"num_val must be positive, got {self.per_class}.", headline=SYNTAX_HEADLINE)
        return len(np.unique(self.classes)) * self.per_class

    def pick(self, n: int, seed: object) -> IndexMap:
        rng = generator_for(seed)
        rows = rng.permutation(n)
        rows = rows[np.argsort(self.classes[rows], kind="stable")]
        _, starts, sizes = np.unique(self.classes[rows], return_index=True, return_counts=True)
        by_class = rows[starts[:, None] + np.arange(self.per_class) % sizes[:, None]]
        picks: Array = (rng.permutation(by_class) if self.shuffle else by_class).ravel()
        return picks.take

    @property
    def signature(self) -> str:
        return f"{self.per_class} per class" + (", shuffled" if self.shuffle else "")


def out_of_range(index: object, n: int) -> Exception:
    """Build the error for a sampler's index that names no row."""
    return pipeline_error(f"The sampler gave the index {index!r}, which is out of range for {n} rows.")
