"""Readers turn a ref into a row. A tree of them is the fused form of a phase, and is what a worker runs.

A row that a reader returns is borrowed: it may be overwritten by the next read, and must not be changed.
Whoever keeps it, or hands it to user code, calls `own` first.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader import checks
from loader.columns import Deferred, Row, copy_nested, is_empty_list, own, own_row, to_column
from loader.engine.refs import ConcatRef, LoadedRow, RowRef, ZipRef, origin_of
from loader.engine.stacking import stacked, type_name
from loader.errors import DataError, DatasetError, Origin, library_error, pipeline_error, user_error
from loader.operation import Operation, OperationError
from loader.plan import nodes
from loader.plan.batching import Measure
from loader.plan.source import IndexedSource, Source
from loader.randomness import Draws
from workers.executor import TaskStatus

Layouts = dict[tuple[int, int], list[tuple[str, int]]]
"""The type and rank of each column, by concat and part."""


class Context(Draws):
    """What the readers of one task share."""

    __slots__ = ("layouts", "preloaded", "reads_in_bulk", "status", "stopwatch")
    stopwatch: Any

    def __init__(self, seed: object, status: TaskStatus, reads_in_bulk: bool = True) -> None:
        super().__init__(seed, lambda: status.stage)
        self.status, self.reads_in_bulk = status, reads_in_bulk
        self.layouts: Layouts = {}
        self.preloaded: dict[tuple[int, RowRef], Row] = {}

    def note_row(self, origin: Origin) -> None:
        """Mark the source row that the next stages work on."""
        if type(origin) is int:
            self.status.row = origin


class Reader(ABC):
    """Makes the rows of one node."""

    @abstractmethod
    def read(self, ref: RowRef, context: Context) -> Row | None:
        """Return a new list of borrowed columns, or None for a row that a filter dropped."""

    def gather(self, refs: Sequence[RowRef], context: Context) -> Row | None:
        """Return these rows already stacked, if there is a quicker way than reading each."""
        return None

    def preload(self, refs: Sequence[RowRef], context: Context) -> None:  # noqa: B027
        """Hear of the refs that are about to be read."""

    def whence(self, ref: RowRef) -> str:
        """Where a row came from, such as its file, if its source says."""
        return ""


class LoadedReader(Reader):
    """Rows from a stream, a cut or an earlier phase."""

    def read(self, ref: RowRef, context: Context) -> Row | None:
        assert isinstance(ref, LoadedRow)
        context.note_row(ref.origin)
        return ref.row and ref.row.copy()


class SourceReader(Reader):
    """Rows of an indexed source."""

    def __init__(self, node: nodes.Read, stage: int) -> None:
        assert isinstance(node.source, IndexedSource)
        self.source = node.source
        self.label, self.stage = node.label, stage

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, int)
        status = context.status
        status.stage = self.stage
        status.row = ref
        if context.preloaded and (row := context.preloaded.pop((self.stage, ref), None)):
            return row
        try:
            return self.source.read(ref)
        except (Exception, SystemExit) as error:
            raise source_error(error, self.source, self.label, ref, self.whence(ref)) from error

    def gather(self, refs: Sequence[RowRef], context: Context) -> Row | None:
        return self._in_bulk(self.source.gather, refs, context)

    def preload(self, refs: Sequence[RowRef], context: Context) -> None:
        if rows := self._in_bulk(self.source.read_many, refs, context):
            context.preloaded.update(((self.stage, ref), row) for ref, row in zip(refs, rows, strict=True))

    def whence(self, ref: RowRef) -> str:
        return self.source.describe(ref) if isinstance(ref, int) else ""

    def _in_bulk(self, read: Any, refs: Sequence[RowRef], context: Context) -> list[Any] | None:
        if not context.reads_in_bulk:
            return None
        status = context.status
        status.stage, status.in_bulk = self.stage, True
        try:
            rows: list[Any] | None = read(refs)
        except Exception:
            return None  # reading one by one raises it again, and names the row
        finally:
            status.in_bulk = False
        return rows


def source_error(
    error: BaseException, source: Source, stage: str, index: int, whence: str = ""
) -> DatasetError:
    """Build the error for a source that raised."""
    if source.user_code and not isinstance(error, DataError):
        return user_error(error, stage, index, advice=_came_from(whence))
    return library_error(error, stage, index, advice=_came_from("" if whence in str(error) else whence))


def _came_from(whence: str) -> str:
    return whence and f"The row comes from {whence}."


class RowWiseReader(Reader):
    """The base of readers that work on their one input's row."""

    def __init__(self, node: nodes.Node, stage: int, source: Reader) -> None:
        self.label, self.stage = node.label, stage
        self.input = source

    def preload(self, refs: Sequence[RowRef], context: Context) -> None:
        self.input.preload(refs, context)

    def whence(self, ref: RowRef) -> str:
        return self.input.whence(ref)

    def _user_error(self, error: BaseException, ref: RowRef, prefix: str = "") -> DatasetError:
        return user_error(
            error, self.label, origin_of(ref), prefix=prefix, advice=_came_from(self.whence(ref))
        )


class MapReader(RowWiseReader):
    """Runs a map's steps. A tuple from one is spread into the next, and anything else is passed on raw."""

    _PREFIX = "map operation: [PyFunc] failed. "

    def __init__(self, node: nodes.Map, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._steps = node.steps
        self._wiring = node.wiring
        self._input_names = node.input.columns
        self._take = own if node.user_code else _borrow
        # Only the last step's result may stay deferred.
        last = node.steps[-1]
        self.calls = (*node.steps[:-1], last.run if isinstance(last, Operation) else last)
        in_place = len(self._wiring.inputs) == len(self._wiring.outputs) == 1
        self.position = self._wiring.inputs[0] if in_place else None
        self.is_one_user_function = in_place and len(node.steps) == 1 and not isinstance(last, Operation)

    def read(self, ref: RowRef, context: Context) -> Row | None:
        row = self.input.read(ref, context)
        if row is None:
            return None
        context.status.stage = self.stage
        position = self.position
        call = None
        try:
            if position is None:
                value: Any = tuple(self._take(row, position) for position in self._wiring.inputs)
            else:
                value = self._take(row, position)
            for call in self.calls:
                value = call(*value) if isinstance(value, tuple) else call(value)
        except (Exception, SystemExit) as error:
            raise self.explain(error, ref, call) from _cause_of(error, call)
        results = self.to_columns(value, ref)
        if position is None:
            return self._wiring.arrange(row, results)
        row[position] = results[0]
        return row

    def to_columns(self, value: Any, ref: RowRef) -> Row:
        """Convert the last step's result."""
        try:
            results = list(map(to_column, value)) if isinstance(value, tuple) else [to_column(value)]
        except Exception as error:
            raise self.explain(error, ref, None) from error
        if len(results) != len(self._wiring.outputs):
            raise pipeline_error(
                f"map returned {len(results)} values for the {len(self._wiring.outputs)} output columns "
                f"{list(self._wiring.outputs)}. Return a tuple with one value for each of output_columns.",
                self.label,
                origin_of(ref),
            )
        return results

    def gather(self, refs: Sequence[RowRef], context: Context) -> Row | None:
        step, wiring = self._steps[0], self._wiring
        if (
            len(self._steps) > 1
            or not isinstance(step, Operation)
            or not step.takes_batches
            or not context.reads_in_bulk
        ):
            return None
        self.preload(refs, context)
        columns = list(zip(*(own_row(self.input.read(ref, context) or []) for ref in refs), strict=True))
        context.status.stage, context.status.in_bulk = self.stage, True
        try:
            results = step.apply_batch(*(list(columns[position]) for position in wiring.inputs))
            if results is None or len(results) != len(wiring.outputs):
                return None
            row: Row = [None] * len(columns)
            for position in wiring.untouched:
                row[position] = stacked(self._input_names[position], columns[position])
        except Exception:
            return None  # going row by row raises it again, and names the row
        finally:
            context.status.in_bulk = False
        return wiring.arrange(row, results)

    def explain(self, error: BaseException, ref: RowRef, call: Any) -> DatasetError:
        """Build the error for an exception from `call`, or with None from converting the result."""
        advice = _came_from(self.whence(ref))
        cause = _cause_of(error, call)
        if cause is not error:
            assert isinstance(error, OperationError)
            return library_error(cause, self.label, origin_of(ref), prefix=error.prefix, advice=advice)
        if isinstance(error, DataError):
            return library_error(error, self.label, origin_of(ref), advice=advice)
        return self._user_error(error, ref, self._PREFIX)


def _cause_of(error: BaseException, call: Any) -> BaseException:
    """Unwrap a built-in operation's failure, unless it was a function of the user's that called it."""
    is_built_in = isinstance(getattr(call, "__self__", call), Operation)
    return error.__cause__ or error if is_built_in and isinstance(error, OperationError) else error


def _borrow(row: Row, position: int) -> Any:
    value = row[position]
    return value.compute() if type(value) is Deferred else value


class FilterReader(RowWiseReader):
    """Turns the rows that the predicate rejects into None."""

    def __init__(self, node: nodes.Filter, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._predicate, self._positions = node.predicate, node.positions

    def read(self, ref: RowRef, context: Context) -> Row | None:
        row = self.input.read(ref, context)
        if row is None:
            return None
        context.status.stage = self.stage
        try:
            return row if self._predicate(*_copies(row, self._positions)) else None
        except (Exception, SystemExit) as error:
            raise self._user_error(error, ref) from error


class MeasureReader(RowWiseReader):
    """Appends each row's length."""

    def __init__(self, node: Measure, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._function, self._positions = node.function, node.positions

    def read(self, ref: RowRef, context: Context) -> Row | None:
        row = self.input.read(ref, context)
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
            raise self._user_error(error, ref) from error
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

    def read(self, ref: RowRef, context: Context) -> Row | None:
        return self._picked(self.input.read(ref, context))

    def gather(self, refs: Sequence[RowRef], context: Context) -> Row | None:
        return self._picked(self.input.gather(refs, context))

    def _picked(self, row: Row | None) -> Row | None:
        return row and [row[position] for position in self._positions]


class ZipReader(Reader):
    """Joins one row of each input."""

    def __init__(self, inputs: Sequence[Reader]) -> None:
        self._inputs = inputs

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, ZipRef)
        row: Row = []
        for reader, part in zip(self._inputs, ref.rows, strict=True):
            # The next input may read from the same source, and refill its buffer.
            own_row(row).extend(reader.read(part, context) or ())
        return row

    def whence(self, ref: RowRef) -> str:
        return self._inputs[0].whence(ref.rows[0]) if isinstance(ref, ZipRef) else ""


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

    def whence(self, ref: RowRef) -> str:
        return self._inputs[ref.part].whence(ref.row) if isinstance(ref, ConcatRef) else ""
