"""`GeneratorDataset`: rows from the user's own Python object."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

from loader._core import checks
from loader._core.columns import copy_nested
from loader._core.dtypes import to_dtype
from loader._core.operation import is_async
from loader._core.ranks import check_shards
from loader._core.replay import replayable
from loader._operators.base.node import Node
from loader._operators.batch.node import Batch
from loader._operators.batch.options import Collator
from loader._operators.sample.user_sampler import PassCount, UserSampler
from loader._operators.source.kinds import Source
from loader._operators.source.user_source import Types, UserIterable, UserRows
from loader._plan import arguments
from loader.dataset import Dataset
from loader.samplers import BuiltinSampler, PKSampler, Sampler
from loader.schema import Schema, schema_columns
from loader.sources.base import SourceDataset, choose_sampler
from loader.sources.tables import by_position

logger = logging.getLogger("loader")


class _Default(int):
    """An int that marks a default."""


_ONE_WORKER = _Default(1)


class GeneratorDataset(SourceDataset):
    """A source class over your own Python object, whose rows are tuples with a value for each column.

    A list may stand for the tuple, and a lone value for a row of one column. Numbers, strings, paths, lists,
    CPU tensors and PIL images each become one NumPy array, and `.item()` gives a single value back. A mapping
    is one column that holds a dict. None, other objects, big-endian arrays and arrays with masked values are
    errors. bfloat16 and 8-bit floats need the package `ml_dtypes`.

    An iterable is read in order in the trainer process. A generator object is recorded as it is read, so that
    it can serve every epoch. Pass the generator function for data that is large or endless.

    Args:
        source: An object with `__getitem__` and `__len__`, an iterable, or a function that returns one.
            Only the first kind can shuffle, shard, take a sampler and run in workers.
            With `__getitems__(indices)`, which returns a list of rows, a batch is read in one call.
            A pandas Series or DataFrame is read by position.
        column_names: One name for each value of a row. May be left out if there is a `schema`.
        column_types: The type that each column must have. Nothing is cast.
        schema: A `Schema` or its JSON file, in place of names and types.
        num_samples: The most rows of an epoch, for each shard. 0 or None means all.
        num_parallel_workers: How many worker processes read an indexed source. The default is the
            configured number.
        shuffle: Unless False, an indexed source is read in a new order each epoch. True is an error
            for an iterable.
        sampler: A sampler, or an iterable of indices.
        num_shards: The number of trainers that share the data. Each gets ceil(n / num_shards) rows.
        shard_id: This trainer's number, from 0.
        python_multiprocessing: False uses threads in place of worker processes.
        max_rowsize: No effect: shared memory grows on demand.
        batch_sampler: An iterable of index lists. Each list becomes a batch.
        collate_fn: Makes such a batch from one list of rows per column.
        concurrency: How many calls of `__getitem__` may be under way at once, in all workers together. They
            run on threads or, for `async def`, on an event loop. `__getitems__` is then not used.
        retries: How often a row is read again after an `OSError` or a timeout.
    """

    _default_workers: int | None = None
    """The `num_parallel_workers` of an indexed source for which none is given."""

    def __init__(
        self,
        source: Any,
        column_names: str | Sequence[str] | None = None,
        column_types: Sequence[Any] | None = None,
        schema: Schema | str | os.PathLike[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = _ONE_WORKER,
        shuffle: bool | None = None,
        sampler: BuiltinSampler | Iterable[int] | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        collate_fn: Callable[..., Any] | None = None,
        *,
        concurrency: int | None = None,
        retries: int = 0,
    ) -> None:
        random_access = has_random_access(source)
        if not (random_access or callable(source) or isinstance(source, Iterable)):
            if hasattr(source, "__getitem__"):
                raise RuntimeError("A source with __getitem__ needs __len__ too.")
            raise checks.wrong_type("source", source, "callable, iterable or random-access")
        columns, types = _declared_columns(column_names, column_types, schema)
        if shuffle is not None:
            checks.boolean("shuffle", shuffle)
        if isinstance(sampler, PKSampler):
            raise ValueError(
                "GeneratorDataset does not support PKSampler, since it does not know the labels."
            )
        self._batches = _batches(
            batch_sampler, collate_fn, (num_samples, shuffle, sampler, num_shards, shard_id)
        )
        chosen = None
        rows: Source
        if random_access:
            rows = UserRows(by_position(source, columns), columns, types)
            if batch_sampler is None:
                chosen = choose_sampler(sampler, shuffle, num_samples, num_shards, shard_id)
        else:
            if check_shards(num_shards, shard_id) or sampler is not None or batch_sampler is not None:
                raise ValueError("Samplers and num_shards need a source with __getitem__ and __len__.")
            if shuffle:
                raise ValueError(
                    "shuffle=True needs a source with __getitem__ and __len__: an iterable can only be read "
                    "in order. Leave shuffle out, and call .shuffle(buffer_size) on the dataset."
                )
            arguments.refuse_for_a_stream(concurrency, retries)
            rows = UserIterable(
                source, columns, types, checks.optional_integer("num_samples", num_samples) or None
            )
        processes = checks.boolean("python_multiprocessing", python_multiprocessing)
        if isinstance(num_parallel_workers, _Default):
            overlaps = concurrency is not None or (random_access and is_async(source.__getitem__))
            num_parallel_workers = None if overlaps else self._default_workers if random_access else 1
        super().__init__(
            rows, chosen, num_parallel_workers, processes, max_rowsize, None, concurrency, retries
        )
        if not random_access and (num_parallel_workers or 1) > 1:
            logger.warning(
                "This GeneratorDataset's source is an iterable, which one thread reads in order, so "
                "num_parallel_workers does not speed it up. Move the slow work into .map()."
            )
        self.source = source
        self.column_names = list(columns)

    def _node(self) -> Node:
        rows = super()._node()
        return rows if self._batches is None else Batch((rows,), self._batches[0], collator=self._batches[1])


def has_random_access(source: object) -> bool:
    """Whether to read it by index. Not a pipeline, nor torch's iterables, whose `__getitem__` only raises."""
    if isinstance(source, Dataset):
        return isinstance(source, SourceDataset)
    streams = getattr(sys.modules.get("torch.utils.data"), "IterableDataset", ())
    return hasattr(source, "__getitem__") and isinstance(source, Sized) and not isinstance(source, streams)


def _declared_columns(names: object, types: object, schema: Any) -> tuple[tuple[str, ...], Types | None]:
    if schema is not None:
        specs, _ = schema_columns(schema)
        return checks.column_names("The schema's columns", list(specs)), [
            spec.dtype for spec in specs.values()
        ]
    if names is None:
        raise ValueError("Give column_names or a schema.")
    columns = checks.column_names("column_names", names)
    if types is None:
        return columns, None
    listed = types if isinstance(types, list | tuple) else [types]
    if len(listed) != len(columns):
        raise ValueError(f"column_types has {len(listed)} types for {len(columns)} columns.")
    return columns, [None if kind is None else to_dtype("Each of column_types", kind) for kind in listed]


def _batches(
    batch_sampler: object, collate_fn: object, sampling: Sequence[object]
) -> tuple[UserSampler, Collator | None] | None:
    if batch_sampler is None:
        if collate_fn is not None:
            raise ValueError("collate_fn needs a batch_sampler here. Otherwise give it to batch().")
        return None
    if not isinstance(batch_sampler, Iterable):
        raise checks.wrong_type("batch_sampler", batch_sampler, "an iterable of index lists")
    if any(value is not None for value in sampling):
        raise ValueError("batch_sampler cannot be combined with num_samples, shuffle, sampler or shards.")
    sampler = UserSampler(
        replayable(batch_sampler, copy_nested), PassCount(), is_sampler=isinstance(batch_sampler, Sampler)
    )
    if collate_fn is None:
        return sampler, None
    return sampler, Collator(checks.function("collate_fn", collate_fn), "collate_fn", takes_info=False)
