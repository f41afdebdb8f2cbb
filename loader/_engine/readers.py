"""Readers, which turn row references into rows. A fused stage is a tree of them.

A row that a reader returns is borrowed: it may be overwritten by the next read, and must not be changed.
Whoever keeps it, or hands it to user code, calls `ensure_owned` first.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, TypeVar, cast

import numpy as np

from loader._core.columnar import Column, weigh
from loader._core.columns import (
    Row,
)
from loader._core.compiled import row_loops
from loader._core.errors import DataError, DatasetError, Origin, library_error, user_error
from loader._core.randomness import Draws
from loader._engine.refs import Block, LoadedRow, Refs, RowRef
from loader._engine.timing import Stopwatch
from loader._execution.concurrency.calls import CallGroup
from loader._execution.failures import logger
from loader._execution.retries import RetryCount
from loader._plan import nodes
from loader._plan.source import IndexedSource, Source
from loader._plan.user_source import plain_data_of
from workers.executor import TaskStatus

T = TypeVar("T")

Layouts = dict[tuple[int, int], list[tuple[str, int]]]
"""The type and rank of each column, by concat and part."""


Rows = Iterator[Row | None]
"""Rows that are made as they are asked for. It goes on after one has raised."""


class Context(Draws):
    """What the readers of one task share.

    Attributes:
        groups: The task's concurrent calls, by stage.
        calls_of: How many earlier calls of this chunk were for the same stage and row.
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
    )
    stopwatch: Stopwatch
    retries: RetryCount
    groups: dict[int, CallGroup]
    calls_of: dict[tuple[int, int], int]

    def __init__(
        self, seed: object, status: TaskStatus, draw_ids: Sequence[int] = (), reads_in_bulk: bool = True
    ) -> None:
        """`draw_ids` has that of each node of the plan."""
        super().__init__(seed, lambda: draw_ids[status.stage])
        self.status, self.reads_in_bulk = status, reads_in_bulk
        self.layouts: Layouts = {}
        self.largest_row = 0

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
    """Rows from a stream, a barrier or an earlier fused stage."""

    def read(self, ref: RowRef, context: Context) -> Row | None:
        assert isinstance(ref, LoadedRow)
        context.note_row(ref.origin)
        return ref.row and ref.row.copy()

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        if not as_batch:
            return super().read_many(refs, context)
        if isinstance(refs, Block) and refs.is_private:
            return refs
        if isinstance(refs, Block):
            copies = [column.copy() if type(column) is np.ndarray else column for column in refs.columns]
            return Block(copies, refs.origins)
        rows = [ref.row for ref in refs if isinstance(ref, LoadedRow) and ref.row]
        return Block(list(map(list, zip(*rows, strict=True))), [None] * len(rows))


class WeighingReader(Reader):
    """Stands in front of another reader, and notes the size of its largest row."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self, ref: RowRef, context: Context) -> Row | None:
        row = self._reader.read(ref, context)
        context.largest_row = max(context.largest_row, sum(map(weigh, row or ())))
        return row

    def describe_row(self, ref: RowRef) -> str:
        return self._reader.describe_row(ref)


class SourceReader(Reader):
    """Rows of an indexed source."""

    def __init__(self, node: nodes.Read, stage: int) -> None:
        assert isinstance(node.source, IndexedSource)
        self.source = node.source
        self.label, self.stage = node.label, stage
        self._bulk = BulkCall(self.label, stage)

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, int)
        status = context.status
        status.stage = self.stage
        status.row = ref
        try:
            return self.source.read(ref)
        except (Exception, SystemExit) as error:
            self.fail(error, ref)

    def fail(self, error: BaseException, index: int) -> NoReturn:
        """Raise the error for an exception from the source."""
        raise source_error(error, self.source, self.label, index, self.describe_row(index)) from error

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        indices = cast(list[int], refs)
        by_row = self._by_row(refs, context)
        if len(indices) == 1 and not as_batch:
            return by_row
        columns = self._bulk.attempt(lambda: self._in_bulk(indices, as_batch, context), context)
        if not isinstance(columns, list):
            return self._bulk.instead(by_row, len(indices), columns)
        block = Block(columns, cast(list[Origin], indices))
        return (
            block if as_batch else map(self._noted, indices, block.rows(), itertools.repeat(context.status))
        )

    def describe_row(self, ref: RowRef) -> str:
        return self.source.describe(ref) if isinstance(ref, int) else ""

    def _by_row(self, refs: Refs, context: Context) -> Rows:
        if row_loops:
            return row_loops.SourceRows(self, refs, context, plain_data_of(self.source))
        return map(self.read, refs, itertools.repeat(context))

    def _in_bulk(self, indices: list[int], as_batch: bool, context: Context) -> list[Column] | None:
        return self.source.read_many(indices, as_batch)

    def _noted(self, index: int, row: Row, status: TaskStatus) -> Row:
        status.stage, status.row = self.stage, index
        return row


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
                logger.warning(message, self._label, exc_info=error)
            return row

        return map(counted, rows)


def source_error(
    error: BaseException, source: Source, stage: str, index: int, place: str = ""
) -> DatasetError:
    """Build the error for a source that raised. `place` is where the row is stored."""
    if source.user_code and not isinstance(error, DataError):
        return user_error(error, stage, index, advice=came_from(place))
    return library_error(error, stage, index, advice=came_from("" if place in str(error) else place))


def came_from(place: str) -> str:
    return place and f"The row comes from {place}."
