"""The readers of maps, filters, lengths, projections, zips and concats."""

from __future__ import annotations

import inspect
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn, cast

import numpy as np

from loader._core import checks
from loader._core.columnar import Column, values_of
from loader._core.columns import (
    Deferred,
    Row,
    copy_nested,
    ensure_owned,
    ensure_row_owned,
    is_empty_list,
    to_column,
)
from loader._core.compiled import row_loops
from loader._core.errors import DataError, library_error, pipeline_error, user_error
from loader._core.operation import Operation, OperationError
from loader._engine.readers import BulkCall, Context, Reader, Rows, came_from
from loader._engine.refs import Block, ConcatRef, Refs, RowRef, ZipRef, origin_of
from loader._engine.stacking import type_name
from loader._plan import nodes
from loader._plan.batching import Measure
from loader._plan.item_steps import OnItem


class RowWiseReader(Reader):
    """The base of readers that work on their one input's row."""

    def __init__(self, node: nodes.Node, stage: int, source: Reader) -> None:
        self.label, self.stage = node.label, stage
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


class MapReader(RowWiseReader):
    """Runs a map's steps. A tuple from one is spread into the next, and anything else is passed on raw."""

    _PREFIX = "map operation: [PyFunc] failed. "

    def __init__(self, node: nodes.Map, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._steps = node.steps
        self._mapping = node.mapping
        self._bulk = BulkCall(self.label, stage)
        self._take = (
            ensure_owned if node.user_code and not all(map(_copies_its_input, node.steps)) else _borrow
        )
        # Only the last step's result may stay deferred.
        last = node.steps[-1]
        self.calls = (*node.steps[:-1], last.run if isinstance(last, Operation) else last)
        in_place = len(self._mapping.inputs) == len(self._mapping.outputs) == 1
        self.position = self._mapping.inputs[0] if in_place else None

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        if row is None:
            return None
        context.status.stage = self.stage
        position = self.position
        call = None
        try:
            if position is None:
                value: Any = tuple(self._take(row, position) for position in self._mapping.inputs)
            else:
                value = self._take(row, position)
            for call in self.calls:
                value = call(*value) if isinstance(value, tuple) else call(value)
        except (Exception, SystemExit) as error:
            self.fail(error, ref, call)
        results = self.to_columns(value, ref)
        if position is None:
            return self._mapping.arrange(row, results)
        row[position] = results[0]
        return row

    async def apply_async(self, ref: RowRef, row: Row) -> Row:
        """Like `apply`, and it awaits the steps that are `async def`."""
        call = None
        try:
            value: Any = tuple(self._take(row, position) for position in self._mapping.inputs)
            for call in self.calls:
                value = call(*value) if isinstance(value, tuple) else call(value)
                if inspect.isawaitable(value):
                    value = await value
        except (Exception, SystemExit) as error:
            self.fail(error, ref, call)
        return self._mapping.arrange(row, self.to_columns(value, ref))

    def to_columns(self, value: Any, ref: RowRef) -> Row:
        """Convert the last step's result."""
        try:
            results = list(map(to_column, value)) if isinstance(value, tuple) else [to_column(value)]
        except Exception as error:
            self.fail(error, ref)
        if len(results) != len(self._mapping.outputs):
            raise pipeline_error(
                f"map returned {len(results)} values for the {len(self._mapping.outputs)} output columns "
                f"{list(self._mapping.outputs)}. Return a tuple with one value for each of output_columns.",
                self.label,
                origin_of(ref),
            )
        return results

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        step, mapping = self._steps[0], self._mapping
        takes_batches = len(self._steps) == 1 and isinstance(step, Operation) and step.takes_batches
        if not (as_batch and takes_batches and context.reads_in_bulk):
            return super().read_many(refs, context)
        rows = [ensure_row_owned(row or []) for row in self.input.rows(refs, context)]
        columns: list[Column] = list(map(list, zip(*rows, strict=True)))
        given = [values_of(columns[position]) for position in mapping.inputs]
        results = self._bulk.attempt(lambda: cast(Operation, step).apply_batch(*given), context)
        if isinstance(results, Sequence) and len(results) == len(mapping.outputs):
            return Block(mapping.arrange(columns, results), [None] * len(rows))

        def apart(ref: RowRef, row: Row) -> Row | None:
            context.note_row(origin_of(ref))
            return self.apply(ref, row, context)

        error = results if isinstance(results, Exception) else None
        return self._bulk.instead(map(apart, refs, rows), len(rows), error)

    def fail(self, error: BaseException, ref: RowRef, call: Any = None) -> NoReturn:
        """Raise the error for an exception from `call` or, without one, from converting the result."""
        origin, advice = origin_of(ref), came_from(self.describe_row(ref))
        cause = _cause_of(error, call)
        if cause is not error:
            assert isinstance(error, OperationError)
            raise library_error(cause, self.label, origin, prefix=error.prefix, advice=advice) from cause
        if isinstance(error, DataError):
            raise library_error(error, self.label, origin, advice=advice) from error
        raise user_error(error, self.label, origin, prefix=self._PREFIX, advice=advice) from error

    def _applied(self, refs: Refs, rows: Rows, context: Context) -> Rows:
        if row_loops and self.position is not None and self._take is ensure_owned:
            return row_loops.MappedRows(self, refs, context, rows)
        return super()._applied(refs, rows, context)


def _cause_of(error: BaseException, call: Any) -> BaseException:
    """Unwrap a built-in operation's failure, unless it was a function of the user's that called it."""
    is_built_in = isinstance(getattr(call, "__self__", call), Operation)
    return error.__cause__ or error if is_built_in and isinstance(error, OperationError) else error


def _copies_its_input(step: object) -> bool:
    return isinstance(step, OnItem) and step.copies_its_input


def _borrow(row: Row, position: int) -> Any:
    value = row[position]
    return value.compute() if type(value) is Deferred else value


class FilterReader(RowWiseReader):
    """Turns the rows that the predicate rejects into None."""

    def __init__(self, node: nodes.Filter, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self.predicate, self.positions = node.predicate, node.positions

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        if row is None:
            return None
        context.status.stage = self.stage
        try:
            return row if self.predicate(*_copies(row, self.positions)) else None
        except (Exception, SystemExit) as error:
            self.fail(error, ref)

    def _applied(self, refs: Refs, rows: Rows, context: Context) -> Rows:
        if row_loops:
            return row_loops.FilteredRows(self, refs, context, rows)
        return super()._applied(refs, rows, context)


class MeasureReader(RowWiseReader):
    """Appends each row's length."""

    def __init__(self, node: Measure, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._function, self._positions = node.function, node.positions

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        if row is None:
            return None
        context.status.stage = self.stage
        if self._function is None:
            shape = getattr(row[self._positions[0]], "shape", ())
            row.append(shape[0] if shape else 0)
            return row
        try:
            length = to_column(self._function(*_copies(row, self._positions)))
            row.append(checks.integer("The result of element_length_function", length.item()))
        except (Exception, SystemExit) as error:
            self.fail(error, ref)
        return row


def _copies(row: Row, positions: Sequence[int]) -> list[Any]:
    """Copies for a function that only looks at a row, so that nothing it does can change the row."""
    copies = []
    for position in positions:
        value = row[position] = _borrow(row, position)
        copies.append(value.copy() if type(value) is np.ndarray else copy_nested(value))
    return copies


class ProjectReader(RowWiseReader):
    """Picks columns."""

    def __init__(self, node: nodes.Project, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._positions = node.positions

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        return row and [row[position] for position in self._positions]

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        rows = self.input.read_many(refs, context, as_batch)
        if isinstance(rows, Block):
            return Block([rows.columns[position] for position in self._positions], rows.origins)
        return map(self.apply, refs, rows, itertools.repeat(context))


class ZipReader(Reader):
    """Joins one row of each input."""

    def __init__(self, inputs: Sequence[Reader]) -> None:
        self._inputs = inputs

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, ZipRef)
        row: Row = []
        for reader, part in zip(self._inputs, ref.rows, strict=True):
            # The next input may read from the same source, and refill its buffer.
            ensure_row_owned(row).extend(reader.read(part, context) or ())
        return row

    def describe_row(self, ref: RowRef) -> str:
        return self._inputs[0].describe_row(ref.rows[0]) if isinstance(ref, ZipRef) else ""


class ConcatReader(Reader):
    """Reads from the part that a ref names, and notes each part's layout for the trainer to compare."""

    def __init__(self, stage: int, inputs: Sequence[Reader]) -> None:
        self.stage = stage
        self._inputs = inputs

    def read(self, ref: RowRef, context: Context) -> Row | None:
        assert isinstance(ref, ConcatRef)
        part, inner = ref
        row: Row | None = self._inputs[part].read(inner, context)
        if row is not None and (self.stage, part) not in context.layouts and not any(map(is_empty_list, row)):
            context.layouts[self.stage, part] = [
                (type_name(value), len(getattr(value, "shape", ()))) for value in row
            ]
        return row

    def describe_row(self, ref: RowRef) -> str:
        return self._inputs[ref.part].describe_row(ref.row) if isinstance(ref, ConcatRef) else ""


class TimedReader(Reader):
    """Stands in front of another reader, for the profiler."""

    def __init__(self, stage: int, reader: Reader, batched: bool) -> None:
        self._stage, self._reader, self._batched = stage, reader, batched

    def read(self, ref: RowRef, context: Context) -> Row | None:
        return context.stopwatch.time(self._stage, self._index(ref), lambda: self._reader.read(ref, context))

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        time = context.stopwatch.time
        rows = time(self._stage, None, lambda: self._reader.read_many(refs, context, as_batch))
        if isinstance(rows, Block):
            return rows
        return map(lambda ref: time(self._stage, self._index(ref), rows.__next__), refs)  # noqa: C417

    def describe_row(self, ref: RowRef) -> str:
        return self._reader.describe_row(ref)

    def _index(self, ref: RowRef) -> int | None:
        origin = None if self._batched else origin_of(ref)
        return origin if isinstance(origin, int) else None


class UntimedReader(Reader):
    """Stands in front of a reader whose calls time themselves, so that awaiting them is charged to none."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self, ref: RowRef, context: Context) -> Row | None:
        return context.stopwatch.skip(lambda: self._reader.read(ref, context))

    def describe_row(self, ref: RowRef) -> str:
        return self._reader.describe_row(ref)
