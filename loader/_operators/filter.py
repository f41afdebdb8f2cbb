"""The operator that leaves rows out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from loader._core.columns import Row, copy_item_plainly
from loader._core.compiled import row_loops
from loader._core.errors import pipeline_error
from loader._core.operation import is_async, name_of
from loader._operators.base.column_mapping import ColumnMapping
from loader._operators.base.node import ENDLESS, RowWise, Stage, signature_of
from loader._operators.base.readers import Context, Reader, ReaderSetup, Rows, RowWiseReader, copied
from loader._operators.base.refs import Refs, RowRef
from loader._operators.item_steps import WHOLE, KeyMapping, mapping_over


@dataclass(frozen=True, eq=False)
class Filter(Stage, RowWise):
    """The node of `filter`. Without `input_columns`, the predicate gets the whole item or all columns."""

    predicate: Callable[..., Any]
    input_columns: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return f"filter({name_of(self.predicate)})"

    @cached_property
    def mapping(self) -> ColumnMapping | KeyMapping:
        """Where the predicate's arguments are."""
        if is_async(self.predicate):  # its coroutine would be true of every row
            raise pipeline_error(
                "A predicate cannot be `async def`. Await it in a map, and filter after.", self.label
            )
        return mapping_over(self.input, self.input_columns, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.mapping
        return self.input.columns

    @cached_property
    def length(self) -> int | None:
        return ENDLESS if self.input.length == ENDLESS else None

    @cached_property
    def indexed(self) -> bool:
        return False

    @property
    def user_code(self) -> bool:
        return True

    @property
    def signature(self) -> str:
        return f"filter({signature_of(self.predicate)})"

    @property
    def users_objects(self) -> Sequence[object]:
        return [self.predicate]

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return FilterReader(self, stage, *inputs)


class FilterReader(RowWiseReader):
    """Turns the rows that the predicate rejects into None."""

    def __init__(self, node: Filter, stage: int, source: Reader) -> None:
        super().__init__(node.label, stage, source)
        self.predicate, self._mapping = node.predicate, node.mapping
        self.positions = node.mapping.inputs

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        if row is None:
            return None
        context.status.stage = self.stage
        try:
            return row if self.predicate(*self._mapping.given(row, copied)) else None
        except (Exception, SystemExit) as error:
            self.fail(error, ref)

    def _applied(self, refs: Refs, rows: Rows, context: Context) -> Rows:
        if row_loops and isinstance(self._mapping, ColumnMapping):
            return row_loops.FilteredRows(self, refs, context, rows)
        if row_loops:
            keys = None if self._mapping.names == WHOLE else self._mapping.names
            return row_loops.FilteredItems(self, refs, context, rows, keys, copy_item_plainly)
        return super()._applied(refs, rows, context)
