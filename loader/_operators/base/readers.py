"""Readers, which turn row references into rows. A fused stage is a tree of them.

A row that a reader returns is borrowed: it may be overwritten by the next read, and must not be changed.
Whoever keeps it, or hands it to user code, calls `ensure_owned` first.
"""

from __future__ import annotations

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from loader._core.columns import Deferred, Row, copy_nested
from loader._core.compiled import row_loops
from loader._core.dtypes import Array
from loader._core.errors import DataError, Origin, user_error
from loader._core.randomness import Draws
from loader._core.settings import ErrorSamplesMode
from loader._core.table import Table
from loader._operators.base.refs import Block, LoadedRow, Refs, RowRef, origin_of
from workers.executor import TaskStatus

T = TypeVar("T")


Layouts = dict[tuple[int, int], list[tuple[str, int]]]
"""The type and rank of each column, by concat and part."""


Rows = Iterator[Row | None]
"""Rows that are made as they are asked for. It goes on after one has raised."""


Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array]


class ReaderSetup(NamedTuple):
    """What a reader is built with.

    Attributes:
        allocate: Makes the arrays that rows are stacked into.
        scan: The number of its node among the plan's scans, if it is one.
    """

    allocate: Allocate
    mode: ErrorSamplesMode
    scan: int


class Context(Draws):
    """What the readers of one task share.

    Attributes:
        groups: The task's concurrent calls, by stage.
        calls_of: How many earlier calls of this chunk were for the same stage and row.
        weighs_rows: Whether every stage notes the size of its rows in `largest_row`.
        unrepeatable: Counts the rows that may be made otherwise next time, so that no cache keeps them.
    """

    __slots__ = (
        "calls_of",
        "groups",
        "largest_row",
        "layouts",
        "reads_in_bulk",
        "retries",
        "status",
        "stopwatch",
        "unrepeatable",
        "weighs_rows",
    )
    # These belong to the readers that `_execution` puts in front of the operators' own.
    stopwatch: Any
    retries: Any
    groups: dict[int, Any]
    calls_of: dict[tuple[int, int], int]

    def __init__(self, seed: object, status: TaskStatus, reads_in_bulk: bool = True) -> None:
        super().__init__(seed, lambda: status.stage)
        self.status, self.reads_in_bulk = status, reads_in_bulk
        self.layouts: Layouts = {}
        self.weighs_rows = False
        self.largest_row = self.unrepeatable = 0

    def note_row(self, origin: Origin) -> None:
        """Mark the source row that the next stages work on."""
        if type(origin) is int:
            self.status.row = origin


class Reader(ABC):
    """Makes the rows of one node."""

    @abstractmethod
    def read(self, ref: RowRef, context: Context) -> Row | None:
        """Return a new list of borrowed columns, or None for a row that a filter dropped."""

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        """The rows of `refs`, by the quickest way. Only `as_batch` gives a block, in arrays of its own."""
        return map(self.read, refs, itertools.repeat(context))

    def rows(self, refs: Refs, context: Context) -> Rows:
        """The rows of `refs`, one by one."""
        return cast(Rows, self.read_many(refs, context))

    def describe_row(self, ref: RowRef) -> str:
        """Where a row came from, such as its file, if its source says."""
        return ""


class LoadedReader(Reader):
    """The reader of rows that exist already, from an iterable, a barrier or an earlier fused stage."""

    stage = -1  # the compiled loops ask every reader for one

    def read(self, ref: RowRef, context: Context) -> Row | None:
        assert isinstance(ref, LoadedRow)
        context.note_row(ref.origin)
        return ref.row and ref.row.copy()

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        if row_loops and not as_batch:
            return row_loops.LoadedRows(self, refs, context)
        if not as_batch:
            return super().read_many(refs, context)
        if isinstance(refs, Block) and refs.is_private:
            return refs
        if isinstance(refs, Block):
            return Block(list(map(_with_own_arrays, refs.columns)), refs.origins)
        rows = [ref.row for ref in refs if isinstance(ref, LoadedRow) and ref.row]
        return Block(list(map(list, zip(*rows, strict=True))), [None] * len(rows))


def _with_own_arrays(column: Any) -> Any:
    if isinstance(column, Table):
        return type(column)({key: _with_own_arrays(field) for key, field in column.fields.items()})
    return column.copy() if type(column) is np.ndarray else column


class Wrapper(Reader):
    """The base of readers that stand in front of another, and give its rows."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def describe_row(self, ref: RowRef) -> str:
        return self._reader.describe_row(ref)


class RowWiseReader(Reader):
    """The base of readers that work on their one input's row."""

    def __init__(self, label: str, stage: int, source: Reader) -> None:
        self.label, self.stage = label, stage
        self.input = source

    @abstractmethod
    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        """Make this node's row from its input's."""

    def read(self, ref: RowRef, context: Context) -> Row | None:
        return self.apply(ref, self.input.read(ref, context), context)

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        refs = list(refs)
        return self._applied(refs, self.input.rows(refs, context), context)

    def describe_row(self, ref: RowRef) -> str:
        return self.input.describe_row(ref)

    def fail(self, error: BaseException, ref: RowRef) -> NoReturn:
        """Raise the error for an exception from the user's function."""
        advice = came_from(self.describe_row(ref))
        raise user_error(error, self.label, origin_of(ref), advice=advice) from error

    def _applied(self, refs: Refs, rows: Rows, context: Context) -> Rows:
        return map(self.apply, refs, rows, itertools.repeat(context))


class BulkCall:
    """A stage's call on many rows at once. If it raises, they are made one by one, to name the bad one."""

    def __init__(self, label: str, stage: int) -> None:
        self._label, self._stage = label, stage
        self._has_warned = False

    def attempt(self, call: Callable[[], T], context: Context) -> T | Exception | None:
        """The call's result or exception. None if the task must go row by row."""
        if not context.reads_in_bulk:
            return None
        status = context.status
        status.stage, status.in_bulk = self._stage, True
        try:
            return call()
        except Exception as error:
            return error
        finally:
            status.in_bulk = False

    def instead(self, rows: Rows, count: int, error: Exception | None) -> Rows:
        """Pass `count` rows on, and report the call's `error` if none of them turns out to be its cause."""
        if error is None or isinstance(error, DataError) or self._has_warned:
            return rows
        good = itertools.count(1)

        def counted(row: Row | None) -> Row | None:
            if next(good) == count:
                self._has_warned = True
                message = "%s failed on many rows at once but on none alone, so they are read one by one."
                logging.getLogger("loader").warning(message, self._label, exc_info=error)
            return row

        return map(counted, rows)


def came_from(place: str) -> str:
    """The sentence of an error that says where a row is stored, if that is known."""
    return place and f"The row comes from {place}."


def borrowed(row: Row, position: int) -> Any:
    """A column's value, computed if it is deferred, and not copied."""
    value = row[position]
    return value.compute() if type(value) is Deferred else value


def copied(row: Row, position: int) -> Any:
    """A copy for a function that only looks at a row, so that nothing it does can change the row."""
    value = row[position] = borrowed(row, position)
    return value.copy() if type(value) is np.ndarray else copy_nested(value)
