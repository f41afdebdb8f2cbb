"""The operator that applies functions to each row."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, cast

from loader._core.columnar import Column, values_of
from loader._core.columns import Row, copy_item_plainly, ensure_owned, ensure_row_owned
from loader._core.compiled import row_loops
from loader._core.dtypes import ColumnSpec
from loader._core.errors import SYNTAX_HEADLINE, DataError, library_error, pipeline_error, user_error
from loader._core.operation import (
    Operation,
    OperationError,
    Specs,
    infer_steps,
    is_async,
    name_of,
    runs_user_code,
)
from loader._operators.base.column_mapping import ColumnMapping
from loader._operators.base.node import RowWise, Stage, signature_of
from loader._operators.base.readers import (
    BulkCall,
    Context,
    Reader,
    ReaderSetup,
    Rows,
    RowWiseReader,
    borrowed,
    came_from,
)
from loader._operators.base.refs import Block, Refs, RowRef, origin_of
from loader._operators.fusion import flattened
from loader._operators.item_steps import WHOLE, ItemStep, KeyMapping


@dataclass(frozen=True, eq=False)
class Map(Stage, RowWise):
    """The node of `map`. By default its functions get the whole item, or the first column."""

    steps: tuple[Callable[..., Any], ...]
    input_columns: tuple[str, ...] | None = None
    output_columns: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return self._text(name_of)

    @cached_property
    def mapping(self) -> ColumnMapping | KeyMapping:
        """Which columns or keys go in, and where the results go."""
        if not self.steps:
            raise pipeline_error("map was given no operations.", self.label, headline=SYNTAX_HEADLINE)
        names = self.input_columns or self.input.columns[:1]
        if self.takes_keys:
            return KeyMapping(names, self.output_columns or names)
        return ColumnMapping.of(self.input.columns, names, self.output_columns, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return WHOLE if isinstance(self.mapping, KeyMapping) else self.mapping.columns

    @cached_property
    def specs(self) -> Specs:
        mapping, before = self.mapping, self.input.specs
        if isinstance(mapping, KeyMapping):
            return (ColumnSpec(),)
        try:
            after = infer_steps(self.steps, tuple(before[position] for position in mapping.inputs))
        except (RuntimeError, TypeError, ValueError):
            after = None  # the first row will raise, and say more
        if after is None or len(after) != len(mapping.outputs):
            after = (ColumnSpec(),) * len(mapping.outputs)
        return tuple(mapping.arrange(list(before), after))

    @property
    def user_code(self) -> bool:
        return runs_user_code(self.steps)

    @property
    def awaits(self) -> bool:
        return any(map(is_async, self.steps))

    @property
    def signature(self) -> str:
        return self._text(signature_of)

    @property
    def users_objects(self) -> Sequence[object]:
        return self.steps

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return MapReader(self, stage, *inputs)

    @property
    def takes_keys(self) -> bool:
        """Whether its steps get an item's value or members."""
        return self.input.has_items and not any(isinstance(step, ItemStep) for step in self.steps)

    def _text(self, name: Callable[[object], str]) -> str:
        if not self.takes_keys:
            return f"map({', '.join(map(name, self.steps))})"
        keys = f" on {', '.join(self.input_columns)}" if self.input_columns else ""
        return f"map({', '.join(map(name, flattened(self.steps)))}{keys})"


class MapReader(RowWiseReader):
    """Runs a map's steps. A tuple from one is spread into the next, and anything else is passed on raw."""

    _PREFIX = "map operation: [PyFunc] failed. "

    def __init__(self, node: Map, stage: int, source: Reader) -> None:
        super().__init__(node.label, stage, source)
        self._steps = node.steps
        self._mapping = node.mapping
        self._bulk = BulkCall(self.label, stage)
        self._take = ensure_owned if node.user_code else borrowed
        self._spreads = node.mapping.names != WHOLE
        # Only the last step's result may stay deferred, and only as a column or under a key.
        last = node.steps[-1]
        defers = isinstance(last, Operation) and node.mapping.outputs != WHOLE
        self.calls = (*node.steps[:-1], cast(Operation, last).run if defers else last)
        in_place = len(node.mapping.inputs) == len(node.mapping.outputs) == 1
        self.position = node.mapping.inputs[0] if in_place and not node.input.has_items else None

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        if row is None:
            return None
        context.status.stage = self.stage
        call = None
        try:
            value = self._given(row)
            for call in self.calls:
                value = call(*value) if self._spreads and isinstance(value, tuple) else call(value)
        except (Exception, SystemExit) as error:
            self.fail(error, ref, call)
        return self._placed(row, value, ref)

    async def apply_async(self, ref: RowRef, row: Row) -> Row:
        """Like `apply`, and it awaits the steps that are `async def`."""
        call = None
        try:
            value = self._given(row)
            for call in self.calls:
                value = call(*value) if self._spreads and isinstance(value, tuple) else call(value)
                if inspect.isawaitable(value):
                    value = await value
        except (Exception, SystemExit) as error:
            self.fail(error, ref, call)
        return self._placed(row, value, ref)

    def to_columns(self, value: Any, ref: RowRef) -> Row:
        """Convert the last step's result."""
        mapping = self._mapping
        try:
            results = mapping.results(value)
        except Exception as error:
            self.fail(error, ref)
        if len(results) != len(mapping.outputs):
            kind = "keys" if isinstance(mapping, KeyMapping) else "output columns"
            raise pipeline_error(
                f"map returned {len(results)} values for the {len(mapping.outputs)} {kind} "
                f"{list(mapping.outputs)}. Return a tuple with one value for each of output_columns.",
                self.label,
                origin_of(ref),
            )
        return results

    def _placed(self, row: Row, value: Any, ref: RowRef) -> Row:
        results = self.to_columns(value, ref)
        try:
            return self._mapping.arrange(row, results)
        except DataError as error:  # the item can have no keys
            self.fail(error, ref)

    def _given(self, row: Row) -> Any:
        arguments = self._mapping.given(row, self._take)
        return arguments if self._spreads else arguments[0]

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        step, mapping = self._steps[0], self._mapping
        takes_batches = len(self._steps) == 1 and isinstance(step, Operation) and step.takes_batches
        if not (as_batch and takes_batches and context.reads_in_bulk) or isinstance(mapping, KeyMapping):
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
        mapping = self._mapping
        if row_loops and self._take is ensure_owned:
            if self.position is not None:
                return row_loops.MappedRows(self, refs, context, rows)
            if isinstance(mapping, KeyMapping) and mapping.outputs == mapping.names == mapping.names[:1]:
                key = mapping.names[0] if self._spreads else None
                return row_loops.MappedItems(self, refs, context, rows, key, copy_item_plainly)
        return super()._applied(refs, rows, context)


def _cause_of(error: BaseException, call: Any) -> BaseException:
    """Unwrap a built-in operation's failure, unless it was a function of the user's that called it."""
    is_built_in = isinstance(getattr(call, "__self__", call), Operation)
    return error.__cause__ or error if is_built_in and isinstance(error, OperationError) else error
