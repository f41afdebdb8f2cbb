"""A pipeline as plain Python functions, which any loader can be given."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Row = tuple[Any, ...]
Columns = tuple[np.ndarray, ...]

# Loaders with no bucketing of their own sort this many rows into buckets at a time, in the worker.
BUCKET_POOL = 512


@dataclass(frozen=True)
class Recipe:
    """Shuffle `source`, apply `transform`, drop the rows that fail `keep`, and batch.

    It is also a PyTorch-style dataset: `recipe[i]` is a transformed row, and `recipe.batches(rows)`
    turns the rows of one task into batches.

    Attributes:
        source: Has a length, and gives a tuple with one value for each of `columns`. Without a `transform`
            it may have `__getitems__`, which every contender then calls for each batch.
        transform: A function of the first column.
        transform_batch: A function from a dict of stacked columns to another, as for `map_batches`.
        collate: Replaces stacking. It is a `per_batch_map`: it takes a list per column and a BatchInfo
            (None from other loaders), and returns an array for each of `output_columns`.
        boundaries: If given, rows are bucketed by the length of the first column, which is padded with 0.
        keep: A predicate on the transformed first column; for recipes with `boundaries`.
        dicts: The rows of `source` as dicts, for recipes with `transform_batch` or `boundaries`.
    """

    source: Any
    columns: Sequence[str]
    batch_size: int
    transform: Callable[[Any], Any] | None = None
    transform_batch: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]] | None = None
    collate: Callable[..., Columns] | None = None
    output_columns: Sequence[str] = ()
    boundaries: Sequence[int] = ()
    keep: Callable[[Any], bool] | None = None
    dicts: Any = None

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Row:
        row = self.source[index]
        return row if self.transform is None else (self.transform(row[0]), *row[1:])

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[Row]] | None:
        return getattr(self.source, "__getitems__", None)

    @property
    def only_stacks(self) -> bool:
        """Whether a batch is just its rows, stacked."""
        return not (self.transform_batch or self.collate or self.boundaries)

    @property
    def task_size(self) -> int:
        """The source rows that a worker takes at a time."""
        return BUCKET_POOL if self.boundaries else self.batch_size

    @property
    def tasks_per_epoch(self) -> int:
        return -(-len(self) // self.task_size)

    def tasks(self) -> Iterator[list[int]]:
        """The indices of each task, epoch after epoch, shuffled anew."""
        for epoch in itertools.count():
            order = np.random.default_rng(epoch).permutation(len(self)).tolist()
            for start in range(0, len(order), self.task_size):
                yield order[start : start + self.task_size]

    def load(self, indices: Sequence[int]) -> list[Columns]:
        """Run one task from start to end."""
        in_bulk = self.__getitems__
        return self.batches(in_bulk(indices) if in_bulk else [self[index] for index in indices])

    def batches(self, rows: Sequence[Row]) -> list[Columns]:
        """The batches of one task's rows: a single one, unless they are bucketed."""
        if self.boundaries:
            return [_pad(group) for group in self._buckets(rows)]
        columns = [list(column) for column in zip(*rows, strict=True)]
        if self.collate is not None:
            return [self.collate(*columns, None)]
        # np.array stacks small rows about twice as fast as np.stack, and large ones as fast.
        batch = tuple(np.array(column) for column in columns)
        if self.transform_batch is not None:
            batch = tuple(self.transform_batch(dict(zip(self.columns, batch, strict=True))).values())
        return [batch]

    def _buckets(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        buckets: list[list[Row]] = [[] for _ in range(len(self.boundaries) + 1)]
        for row in rows:
            if self.keep is None or self.keep(row[0]):
                buckets[bisect.bisect_right(self.boundaries, len(row[0]))].append(row)
        for bucket in buckets:
            for start in range(0, len(bucket), self.batch_size):
                yield bucket[start : start + self.batch_size]


class WholeTasks:
    """A source whose items are the batches of a task, which spares a loader its cost for each row."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.tasks = list(itertools.islice(recipe.tasks(), recipe.tasks_per_epoch))

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, number: int) -> list[Columns]:
        return self.recipe.load(self.tasks[number])


def _pad(rows: Sequence[Row]) -> Columns:
    sequences, *others = zip(*rows, strict=True)
    padded = np.zeros((len(rows), max(map(len, sequences))), sequences[0].dtype)
    for target, sequence in zip(padded, sequences, strict=True):
        target[: len(sequence)] = sequence
    return (padded, *map(np.array, others))
