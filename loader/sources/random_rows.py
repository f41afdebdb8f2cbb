"""`RandomDataset`: made-up rows, for trying a pipeline or a model without data."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

import numpy as np

from loader._core import checks, settings
from loader._core.columns import Row
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import SYNTAX_HEADLINE, pipeline_error
from loader._core.operation import Specs
from loader._core.randomness import generator_for
from loader._core.seeds import Seed
from loader._operators.source.kinds import IndexedSource
from loader.cache import DatasetCache
from loader.schema import Schema, schema_columns
from loader.sources.base import SourceDataset, choose_sampler

_MOST_ROWS = 1024
_MOST_COLUMNS = 4
_HIGHEST_RANK = 4
_LARGEST_SIZE = 32
_TYPES = (
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
)
_WORD_LENGTH = 8


class RandomSource(IndexedSource):
    """A source of random rows that depend on a seed and their index alone."""

    def __init__(self, specs: dict[str, ColumnSpec], length: int, seed: int) -> None:
        self.columns = tuple(specs)
        self._specs = tuple(specs.values())
        self._length = length
        self._seed = seed

    def __len__(self) -> int:
        return self._length

    def specs(self) -> Specs:
        return self._specs

    def read(self, index: int) -> Row:
        rng = generator_for(self._seed, "random row", int(index))
        return [_draw(spec, rng) for spec in self._specs]


class RandomDataset(SourceDataset):
    """Random rows, the same in every epoch and, after `config.set_seed`, in every run.

    Integers span their type, floats lie from 0 to 1, and strings are eight letters.

    Args:
        total_rows: The number of rows. By default the schema's "numRows", or enough for `num_samples`,
            or a random number up to 1024.
        schema: A `Schema` or the path of one. A size of -1 is drawn for each row, from 1 to 32.
            By default the types and shapes are random too.
        columns_list: The columns of the schema to give or, without one, the names of the columns.
            By default all, or "c0", "c1" and so on.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that make rows.
        cache: A `DatasetCache` to keep the rows in.
        shuffle: Whether each epoch has a new order. None means False.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
    """

    def __init__(
        self,
        total_rows: int | None = None,
        schema: Schema | str | os.PathLike[str] | None = None,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        cache: DatasetCache | None = None,
        shuffle: bool | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        sampler = choose_sampler(
            None, False if shuffle is None else shuffle, num_samples, num_shards, shard_id
        )
        checks.optional_integer("total_rows", total_rows)
        names = checks.optional_column_names("columns_list", None if columns_list == [] else columns_list)
        seed = Seed(settings.current.seed).value()
        rng = generator_for(seed, "random schema")
        specs, schema_rows = (_draw_specs(names, rng), None) if schema is None else schema_columns(schema)
        if unknown := [name for name in names or () if name not in specs]:
            message = f"columns_list names {unknown}, but the schema's columns are {list(specs)}."
            raise pipeline_error(message, headline=SYNTAX_HEADLINE)
        length = (
            total_rows or schema_rows or (num_samples or 0) * (num_shards or 1) or _up_to(_MOST_ROWS, rng)
        )
        super().__init__(
            RandomSource({name: specs[name] for name in names or specs}, int(length), seed),
            sampler=sampler,
            num_parallel_workers=num_parallel_workers,
            cache=cache,
        )


def _draw_specs(names: Sequence[str] | None, rng: np.random.Generator) -> dict[str, ColumnSpec]:
    specs = {}
    for name in names or [f"c{n}" for n in range(_up_to(_MOST_COLUMNS, rng))]:
        shape = tuple(_up_to(_LARGEST_SIZE, rng) for _ in range(_up_to(_HIGHEST_RANK, rng)))
        specs[name] = ColumnSpec(shape, np.dtype(rng.choice(_TYPES)))
    return specs


def _draw(spec: ColumnSpec, rng: np.random.Generator) -> Array:
    shape = [_up_to(_LARGEST_SIZE, rng) if size is None else size for size in spec.shape or ()]
    dtype, count = np.dtype(spec.dtype), math.prod(shape)
    values: Array
    if dtype.kind == "f":
        values = rng.random(count, np.float64 if dtype == np.float64 else np.float32).astype(
            dtype, copy=False
        )
    elif dtype.kind == "b":
        values = rng.random(count) < 0.5
    elif dtype.kind == "U":
        values = rng.integers(ord("a"), ord("z") + 1, count * _WORD_LENGTH, np.uint32).view(
            f"U{_WORD_LENGTH}"
        )
    else:
        values = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return values.reshape(shape)


def _up_to(most: int, rng: np.random.Generator) -> int:
    return int(rng.integers(1, most + 1))
