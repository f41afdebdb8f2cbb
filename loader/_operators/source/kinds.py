"""What the engine needs from the data behind a source dataset."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from loader._core.columnar import Column
from loader._core.columns import Row
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Specs
from loader._formats.corpus import Corpus


class Source(ABC):
    """The base of the data behind a source dataset. Built-in sources raise `DataError` for bad data."""

    columns: tuple[str, ...]

    user_code = False
    """Whether reading runs a function of the user's, whose exceptions then take the user-code layout."""

    def specs(self) -> Specs:
        """What is known of each column without reading a row."""
        return (ColumnSpec(),) * len(self.columns)


class IndexedSource(Source):
    """A source whose rows can be read in any order, from any thread, after a fork or after pickling."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int) -> Row:
        """Return a new list of columns. They may be read-only, and need last only until the next read."""

    def read_many(self, indices: Sequence[int], as_batch: bool) -> list[Column] | None:
        """Return the columns of these rows, in new arrays, or None if reading each is as quick.

        `as_batch` says that they will be stacked, and that no stage will see a single row. After an
        exception the engine reads them one by one, and so finds the row at fault.
        """
        return None

    def describe(self, index: int) -> str:
        """Say where a row comes from, such as its file, for errors in any later stage."""
        return ""

    def place(self, index: int) -> tuple[str | None, int]:
        """A row's file, if it has one, and its number there."""
        return None, index

    def classes(self, column: str) -> Array:
        """Return every row's class, for `PKSampler`."""
        raise DataError(f"PKSampler needs a dataset whose column '{column}' holds class labels.")


class IterableSource(Source):
    """A source that can only be read in order, as an iterable is. One worker, or the trainer, reads it."""

    shards: tuple[int, int] | None = None
    """`(num_shards, shard_id)`, if this is one shard of the data."""

    @abstractmethod
    def rows(self, rng: np.random.Generator, is_last: bool) -> Iterator[Row]:
        """Yield one pass, as `IndexedSource.read` returns rows.

        All shards get the same `rng`. `is_last` says that the iterator will ask for no other pass.
        """

    def as_corpus(self) -> Corpus | None:
        """The corpus by which a worker reads it, or None if it must stay in the trainer process."""
        return None

    def length(self) -> int | None:
        """The rows in a pass, or None if they must be counted."""
        return None
