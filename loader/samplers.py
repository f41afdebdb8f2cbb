"""Samplers: which rows of a dataset an epoch reads, and in what order."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.checks import INT64_MAX
from loader._core.dtypes import Array
from loader._core.errors import DataError, library_error, pipeline_error
from loader._core.foreign import mindspore_class, translated
from loader._core.replay import replayable
from loader._operators.base.node import Node
from loader._operators.sample import index_samplers
from loader._operators.sample.node import Sample
from loader._operators.sample.user_sampler import PassCount, UserSampler, indices_of, is_sequence_only
from loader._operators.source.kinds import IndexedSource
from loader._operators.source.node import Read

__all__ = [
    "BuiltinSampler",
    "DistributedSampler",
    "IterSampler",
    "PKSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Shuffle",
    "SubsetRandomSampler",
    "SubsetSampler",
    "WeightedRandomSampler",
]


class Shuffle(str, enum.Enum):  # noqa: UP042 (StrEnum would print differently from MindSpore's)
    """How a source class over files shuffles.

    GLOBAL and ADAPTIVE shuffle all rows, and PARTIAL each million of them. FILES shuffles only the order of
    the files, and INFILE only the rows within each.
    """

    FALSE = "false"
    ADAPTIVE = "adaptive"
    GLOBAL = "global"
    PARTIAL = "partial"
    FILES = "files"
    INFILE = "infile"


class BuiltinSampler(ABC):
    """The base of all samplers, which choose the rows of an epoch and their order.

    Pass one to a source class as `sampler`, in place of `shuffle` and shards. `num_samples` caps the rows of
    an epoch and never lengthens it. 0 or None means all.
    """

    # Class attributes, since subclasses often do not call `__init__`.
    num_samples: int | None = None
    child_sampler: BuiltinSampler | None = None
    _is_default = False  # whether a source made it to shuffle, without being asked

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = checks.optional_integer("num_samples", num_samples)

    def add_child(self, sampler: BuiltinSampler) -> None:
        """Let `sampler` pick first. This sampler then picks from its picks."""
        if self.child_sampler is not None:
            raise RuntimeError("Cannot add a child sampler: this sampler already has a child.")
        sampler = own_sampler(sampler)
        link: BuiltinSampler | None = checks.instance("sampler", sampler, BuiltinSampler)  # type: ignore[type-abstract]
        while link is not None:
            if link is self:
                raise ValueError("A sampler cannot be its own child.")
            link = link.child_sampler
        self.child_sampler = sampler

    def get_child(self) -> BuiltinSampler | None:
        """The sampler that picks before this one."""
        return self.child_sampler

    def get_num_samples(self) -> int | None:
        """The smallest `num_samples` in the chain, or None if the dataset decides."""
        below = None if self.child_sampler is None else self.child_sampler.get_num_samples()
        return min((count for count in (self.num_samples, below) if count is not None), default=None)

    @abstractmethod
    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler | UserSampler:
        """The immutable index sampler that stands for this sampler in a plan over `rows`."""

    @property
    def _limit(self) -> int | None:
        return self.num_samples or None


def sampled(rows: Node, sampler: BuiltinSampler | None) -> Node:
    """Put a chain of samplers on top of a plan."""
    if sampler is None:
        return rows
    rows = sampled(rows, sampler.child_sampler)
    order = sampler._index_sampler(rows)
    picks_all = isinstance(order, index_samplers.Span) and not order.start and order.limit is None
    return rows if picks_all else Sample((rows,), order)


class Sampler(BuiltinSampler):
    """The base of your own samplers. Yield indices from `__iter__`, which may read `self.dataset_size`.

    It is iterated once per epoch, in the trainer process. Define `__len__` to spare `len(dataset)` a count.
    """

    dataset_size = 0

    @abstractmethod
    def __iter__(self) -> Iterator[int]: ...

    def reset(self) -> None:
        """Called after each pass. Override it to prepare the next."""

    def get_num_samples(self) -> int | None:
        """The rows of one pass. Without `num_samples` or `__len__`, a copy of the sampler is iterated."""
        if self.num_samples:
            return super().get_num_samples()
        snapshot = self._snapshot()
        count = snapshot.count(self.dataset_size)
        return sum(1 for _ in snapshot.one_pass(self.dataset_size, dry_run=True)) if count is None else count

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler | UserSampler:
        return self._snapshot()

    def _snapshot(self) -> UserSampler:
        return UserSampler(self, vars(self).setdefault("_pass_count", PassCount()), self._limit, True)


class IterSampler(Sampler):
    """A sampler over indices with `__iter__`, or with `__getitem__` and `__len__`, read once per epoch."""

    def __init__(self, sampler: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        if not isinstance(sampler, Iterable) and not is_sequence_only(sampler):
            raise checks.wrong_type("sampler", sampler, "a sampler or an iterable of indices")
        self.sampler = replayable(sampler)
        self._pass_count = PassCount()

    def __iter__(self) -> Iterator[int]:
        return indices_of(self.sampler)

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler | UserSampler:
        if type(self.sampler) in (list, tuple, range, np.ndarray):
            return index_samplers.Listed(indices=_index_array("sampler", self.sampler), limit=self._limit)
        return self._snapshot()

    def _snapshot(self) -> UserSampler:
        is_sampler = mindspore_class(self.sampler) is not None
        return UserSampler(self.sampler, self._pass_count, self._limit, is_sampler)


class SequentialSampler(BuiltinSampler):
    """Rows in their stored order, from `start_index`."""

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.start_index = checks.optional_integer("start_index", start_index, -INT64_MAX)

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler:
        return index_samplers.Span(start=self.start_index or 0, limit=self._limit)


class RandomSampler(BuiltinSampler):
    """Rows in a new random order each epoch. Every mode of `shuffle` shuffles all rows."""

    def __init__(
        self, replacement: bool = False, num_samples: int | None = None, shuffle: Shuffle = Shuffle.GLOBAL
    ) -> None:
        super().__init__(num_samples)
        self.replacement = checks.boolean("replacement", replacement)
        mode = translated(shuffle, Shuffle)
        if not isinstance(mode, Shuffle) or mode is Shuffle.FALSE:
            raise checks.wrong_type("shuffle", shuffle, "a Shuffle mode other than FALSE")
        self.shuffle = mode

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler:
        return index_samplers.Shuffled(replacement=self.replacement, limit=self._limit)


class DistributedSampler(BuiltinSampler):
    """One rank's share of the rows: every `num_shards`-th of an order that all ranks have in common.

    Short shards wrap round to the first rows, so that all are equally long. An `offset` of 0 or more turns
    that off, and names the shard that gets the first row.
    """

    def __init__(
        self,
        num_shards: int,
        shard_id: int,
        shuffle: bool | Shuffle = True,
        num_samples: int | None = None,
        offset: int = -1,
    ) -> None:
        super().__init__(num_samples)
        self.num_shards = checks.integer("num_shards", num_shards, -INT64_MAX)
        self.shard_id = checks.integer("shard_id", shard_id, -INT64_MAX)
        self.shuffle = shuffles(shuffle)
        self.offset = checks.integer("offset", offset, -INT64_MAX)

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler:
        return index_samplers.Shard(
            num_shards=self.num_shards,
            shard_id=self.shard_id,
            shuffle=self.shuffle,
            offset=self.offset,
            limit=self._limit,
        )


class SubsetSampler(BuiltinSampler):
    """The rows at `indices`, in that order."""

    _shuffle = False

    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.indices: list[int] = _index_array("indices", indices).tolist()

    def get_num_samples(self) -> int:
        """The number of indices, or a smaller `num_samples` in the chain."""
        return min(len(self.indices), super().get_num_samples() or len(self.indices))

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler:
        return index_samplers.Listed(
            indices=np.array(self.indices, np.int64), shuffle=self._shuffle, limit=self._limit
        )


class SubsetRandomSampler(SubsetSampler):
    """The rows at `indices`, in a new random order each epoch."""

    _shuffle = True


class WeightedRandomSampler(BuiltinSampler):
    """As many random rows as the dataset has, row `i` with a chance in proportion to `weights[i]`."""

    def __init__(
        self, weights: Iterable[float], num_samples: int | None = None, replacement: bool = True
    ) -> None:
        super().__init__(num_samples)
        self.weights = _number_array("weights", weights, "iuf").astype(np.float64)
        self.replacement = checks.boolean("replacement", replacement)

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler:
        weights = np.array(self.weights, np.float64)
        return index_samplers.Weighted(weights=weights, replacement=self.replacement, limit=self._limit)


class PKSampler(BuiltinSampler):
    """`num_val` random rows of each class of a labelled dataset. `shuffle` orders the classes."""

    def __init__(
        self,
        num_val: int,
        num_class: int | None = None,
        shuffle: bool = False,
        class_column: str = "label",
        num_samples: int | None = None,
    ) -> None:
        super().__init__(num_samples)
        if num_class is not None:
            raise NotImplementedError("num_class is not supported: PKSampler takes every class.")
        self.num_val = checks.integer("num_val", num_val, -INT64_MAX)
        self.shuffle = checks.boolean("shuffle", shuffle)
        self.class_column = checks.instance("class_column", class_column, str)

    def _index_sampler(self, rows: Node) -> index_samplers.IndexSampler:
        if not (isinstance(rows, Read) and isinstance(rows.source, IndexedSource)):
            raise pipeline_error("PKSampler must pick first, straight from a dataset that knows its labels.")
        try:
            classes = rows.source.classes(self.class_column)
        except DataError as error:
            raise library_error(error, rows.label) from error
        return index_samplers.PerClass(
            classes=classes, per_class=self.num_val, shuffle=self.shuffle, limit=self._limit
        )


# MindSpore's built-in samplers keep these arguments as attributes of the same names.
_COUNTERPARTS: dict[str | None, tuple[Callable[..., BuiltinSampler], tuple[str, ...]]] = {
    "DistributedSampler": (DistributedSampler, ("num_shards", "shard_id", "shuffle", "offset")),
    "PKSampler": (PKSampler, ("num_val", "shuffle", "class_column")),
    "RandomSampler": (RandomSampler, ("replacement",)),
    "SequentialSampler": (SequentialSampler, ("start_index",)),
    "SubsetRandomSampler": (SubsetRandomSampler, ("indices",)),
    "SubsetSampler": (SubsetSampler, ("indices",)),
    "WeightedRandomSampler": (WeightedRandomSampler, ("weights", "replacement")),
}


def own_sampler(sampler: Any) -> Any:
    """Return our counterpart of a chain of MindSpore's samplers, and anything else as it is."""
    name = mindspore_class(sampler)
    if name is None or not name.endswith("Sampler"):
        return sampler
    limit = getattr(sampler, "num_samples", None)
    own: BuiltinSampler
    if name in _COUNTERPARTS and not isinstance(sampler, Iterable):
        kind, arguments = _COUNTERPARTS[name]
        own = kind(num_samples=limit, **{argument: getattr(sampler, argument) for argument in arguments})
    else:
        # There `num_samples` defaults to the length, which is then no limit of the user's.
        own = IterSampler(sampler, None if isinstance(sampler, Sized) and limit == len(sampler) else limit)
    if (child := getattr(sampler, "child_sampler", None)) is not None:
        own.add_child(child)
    return own


def shuffles(shuffle: object) -> bool:
    """Read a `shuffle` argument that may be a bool or a `Shuffle` mode."""
    shuffle = translated(shuffle, Shuffle)
    return (
        shuffle is not Shuffle.FALSE if isinstance(shuffle, Shuffle) else checks.boolean("shuffle", shuffle)
    )


def _index_array(name: str, values: Any) -> Array:
    return _number_array(name, values, "iu").astype(np.int64)


def _number_array(name: str, values: Any, kinds: str) -> Array:
    listed = list(values) if isinstance(values, Iterable) and not hasattr(values, "__array__") else values
    array: Array = np.atleast_1d(listed)
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise checks.wrong_type(name, values, "a flat list of " + ("numbers" if "f" in kinds else "ints"))
    return array
