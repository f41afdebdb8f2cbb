"""What all source datasets share: the sampler arguments, and reading a row by its index."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from loader._core import checks
from loader._core.ranks import ArgumentConflict, check_shards
from loader._operators.base.node import Node
from loader._operators.source.kinds import IndexedSource, Source
from loader._operators.source.node import Read
from loader._plan import arguments
from loader.cache import DatasetCache, cached
from loader.dataset import SampledDataset
from loader.samplers import (
    BuiltinSampler,
    DistributedSampler,
    IterSampler,
    RandomSampler,
    SequentialSampler,
    Shuffle,
    own_sampler,
    shuffles,
)


def choose_sampler(
    sampler: Any,
    shuffle: bool | Shuffle | None,
    num_samples: int | None,
    num_shards: int | None,
    shard_id: int | None,
) -> BuiltinSampler:
    """Check the sampling arguments of an indexed source, which shuffles unless it is told not to."""
    num_samples = checks.optional_integer("num_samples", num_samples)
    shuffled = shuffle is None or shuffles(shuffle)
    has_options = any(value is not None for value in (shuffle, num_samples, num_shards, shard_id))
    # With options, a user's subclass of MindSpore's Sampler counts as any other iterable does.
    if not (has_options and isinstance(sampler, Iterable)):
        sampler = own_sampler(sampler)
    if isinstance(sampler, BuiltinSampler):
        if has_options:
            raise ArgumentConflict(
                "sampler cannot be combined with shuffle, num_samples, num_shards or shard_id. "
                "Give those to the sampler."
            )
        return sampler
    shards = check_shards(num_shards, shard_id)
    if sampler is not None:
        if shards:
            raise ArgumentConflict("sampler cannot be combined with num_shards and shard_id.")
        if shuffle is not None and shuffled:
            raise ArgumentConflict(
                "sampler cannot be combined with shuffle=True, since it gives the order. To shuffle a list "
                "of indices, use SubsetRandomSampler."
            )
        return IterSampler(sampler, num_samples)
    chosen: BuiltinSampler
    if shards:
        chosen = DistributedSampler(*shards, shuffled, num_samples)
    else:
        chosen = RandomSampler(num_samples=num_samples) if shuffled else SequentialSampler(None, num_samples)
    chosen._is_default = shuffle is None
    return chosen


class SourceDataset(SampledDataset):
    """The base of the datasets that start a pipeline. By default it has the configured worker count."""

    def __init__(
        self,
        source: Source,
        sampler: BuiltinSampler | None = None,
        num_parallel_workers: int | None = None,
        python_multiprocessing: bool | None = None,
        max_rowsize: int | None = None,
        cache: DatasetCache | None = None,
        concurrency: int | None = None,
        retries: int = 0,
    ) -> None:
        request = arguments.request(
            num_parallel_workers, python_multiprocessing, max_rowsize, concurrency, retries
        )
        # Named after the library's class, so that a user's subclass resumes from the same states.
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("loader."))
        super().__init__((), partial(Read, source=source, name=name, request=request), sampler)
        self._source = source
        self._cache = None if cache is None else cached(None, cache)

    def _rows(self) -> Node:
        """The plan without the cache. A subclass that adds stages of its own overrides this."""
        return super()._node()

    def _node(self) -> Node:
        return self._rows() if self._cache is None else self._cache((self._rows(),))

    def _stack_sampler(self, new_sampler: BuiltinSampler, below: BuiltinSampler | None) -> None:
        if not isinstance(self._source, IndexedSource):
            raise ValueError("A sampler needs a source that can be read by index.")
        super()._stack_sampler(new_sampler, below)
