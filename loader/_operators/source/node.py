"""The operator that reads a source."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, TypeVar, cast

import numpy as np

from loader._core.checksums import checksum_of
from loader._core.columnar import Column
from loader._core.columns import Row, ensure_row_owned
from loader._core.compiled import row_loops
from loader._core.errors import DataError, DatasetError, Origin, library_error, pipeline_error, user_error
from loader._core.operation import Specs, is_async
from loader._core.randomness import generator_for
from loader._operators.base.node import Engine, Stage
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.readers import BulkCall, Context, Reader, ReaderSetup, Rows, came_from
from loader._operators.base.refs import Block, LoadedRow, Refs, RowRef
from loader._operators.source.kinds import IndexedSource, IterableSource, Source
from loader._operators.source.user_source import plain_data_of
from workers.executor import TaskStatus

T = TypeVar("T")


# A replay is compared on so many first rows of a generator, and then on every so many.
_FIRST_ROWS_CHECKED, _CHECK_EVERY = 64, 16


@dataclass(frozen=True, eq=False)
class Read(Stage):
    """The node that gives the rows of a source, in their stored order."""

    source: Source
    name: str

    @property
    def label(self) -> str:
        return f"source({self.name})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self._ask(lambda: self.source.columns)

    @cached_property
    def specs(self) -> Specs:
        return self._ask(self.source.specs)

    @cached_property
    def length(self) -> int | None:
        if isinstance(self.source, IterableSource):
            return self._ask(self.source.length)
        assert isinstance(self.source, IndexedSource)
        length = self._ask(self.source.__len__)
        if self.user_code and not length:
            raise pipeline_error("The source is empty: its len() is 0.", self.label)
        return length

    @cached_property
    def indexed(self) -> bool:
        return isinstance(self.source, IndexedSource)

    @property
    def user_code(self) -> bool:
        return self.source.user_code

    @property
    def awaits(self) -> bool:
        return self.indexed and is_async(getattr(getattr(self.source, "data", None), "__getitem__", None))

    @property
    def signature(self) -> str:
        return f"source({self.name})"

    @property
    def details(self) -> list[object]:
        return [self.length] if self.indexed else []

    @property
    def users_objects(self) -> Sequence[object]:
        return [getattr(self.source, "data", self.source)]

    @property
    def shard(self) -> tuple[int, int] | None:
        return self.source.shards if isinstance(self.source, IterableSource) else None

    @property
    def is_replayed(self) -> bool:
        return not self.indexed

    def order(self, current: Pass) -> Order:
        return np.ndarray.tolist

    def replay(self, current: Pass, engine: Engine) -> Generator[RowRef, None, None]:
        source, stage = self.source, engine.stage_of(self)
        assert isinstance(source, IterableSource)
        context = Context((current.seed, "stream", stage), TaskStatus(stage))
        watch = engine.watching(context.status)
        rows = None

        def next_row() -> Row | None:
            nonlocal rows
            with watch:
                rows = rows or source.rows(generator_for(self.shuffle_seed(current)), current.is_last)
                if (row := next(rows, None)) is not None:
                    ensure_row_owned(row)
                return row

        for index in itertools.count():
            context.status.row = index
            try:
                if (row := context.run(next_row)) is None:
                    return
            except (Exception, SystemExit) as error:
                raise source_error(error, source, self.label, index) from error
            is_checked = index < _FIRST_ROWS_CHECKED or index % _CHECK_EVERY == 0
            yield LoadedRow(index, row, checksum_of(row) if is_checked else index)

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return SourceReader(self, stage)

    def _ask(self, question: Callable[[], T]) -> T:
        try:
            return question()  # a source may open its files only now
        except (DataError, OSError) as error:
            raise library_error(error, self.label) from error


class SourceReader(Reader):
    """The reader that loads the rows of an indexed source."""

    def __init__(self, node: Read, stage: int) -> None:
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


def source_error(
    error: BaseException, source: Source, stage: str, index: int, place: str = ""
) -> DatasetError:
    """Build the error for a source that raised. `place` is where the row is stored."""
    if source.user_code and not isinstance(error, DataError):
        return user_error(error, stage, index, advice=came_from(place))
    return library_error(error, stage, index, advice=came_from("" if place in str(error) else place))
