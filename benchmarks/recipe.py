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
        source: Has a length, and gives a tuple with one value for each of `columns`.
        transform: A function of the first column.
        collate: Replaces stacking. It is a `per_batch_map`: it takes a list per column and a BatchInfo
            (None from other loaders), and returns an array for each of `output_columns`.
        boundaries: If given, rows are bucketed by the length of the first column, which is padded with 0.
        keep: A predicate on the transformed first column; for recipes with `boundaries`.
    """

    source: Any
    columns: Sequence[str]
    batch_size: int
    transform: Callable[[Any], Any] | None = None
    collate: Callable[..., Columns] | None = None
    output_columns: Sequence[str] = ()
    boundaries: Sequence[int] = ()
    keep: Callable[[Any], bool] | None = None

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Row:
        row = self.source[index]
        return row if self.transform is None else (self.transform(row[0]), *row[1:])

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
        return self.batches([self[index] for index in indices])

    def batches(self, rows: Sequence[Row]) -> list[Columns]:
        """The batches of one task's rows: a single one, unless they are bucketed."""
        if self.boundaries:
            return [_pad(group) for group in self._buckets(rows)]
        columns = [list(column) for column in zip(*rows, strict=True)]
        if self.collate is not None:
            return [self.collate(*columns, None)]
        # np.array stacks small rows about twice as fast as np.stack, and large ones as fast.
        return [tuple(np.array(column) for column in columns)]

    def _buckets(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        buckets: list[list[Row]] = [[] for _ in range(len(self.boundaries) + 1)]
        for row in rows:
            if self.keep is None or self.keep(row[0]):
                buckets[bisect.bisect_right(self.boundaries, len(row[0]))].append(row)
        for bucket in buckets:
            for start in range(0, len(bucket), self.batch_size):
                yield bucket[start : start + self.batch_size]


def _pad(rows: Sequence[Row]) -> Columns:
    sequences, *others = zip(*rows, strict=True)
    padded = np.zeros((len(rows), max(map(len, sequences))), sequences[0].dtype)
    for target, sequence in zip(padded, sequences, strict=True):
        target[: len(sequence)] = sequence
    return (padded, *map(np.array, others))
