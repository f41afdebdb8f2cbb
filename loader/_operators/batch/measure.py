"""The operator that finds each row's length, for the buckets that follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from loader._core import checks
from loader._core.columns import Row, to_column
from loader._core.operation import name_of
from loader._operators.base.column_mapping import ColumnMapping
from loader._operators.base.node import RowWise, Stage, signature_of
from loader._operators.base.readers import Context, Reader, ReaderSetup, RowWiseReader, borrowed, copied
from loader._operators.base.refs import RowRef
from loader._operators.item_steps import KeyMapping, mapping_over


@dataclass(frozen=True, eq=False)
class Measure(Stage, RowWise):
    """Appends each row's length as a nameless column, for the buckets that follow."""

    names: tuple[str, ...]
    function: Callable[..., Any] | None

    @property
    def label(self) -> str:
        return f"length({name_of(self.function) if self.function else self.names[0]})"

    @cached_property
    def mapping(self) -> ColumnMapping | KeyMapping:
        """Where the measured values are."""
        return mapping_over(self.input, self.names, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.mapping
        return self.input.columns

    @property
    def user_code(self) -> bool:
        return self.function is not None

    @property
    def signature(self) -> str:
        default = "_length" if self.input.has_items else self.names[0]
        return f"length({signature_of(self.function) if self.function else default})"

    @property
    def users_objects(self) -> Sequence[object]:
        return [self.function]

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return MeasureReader(self, stage, *inputs)


class MeasureReader(RowWiseReader):
    """Appends each row's length."""

    def __init__(self, node: Measure, stage: int, source: Reader) -> None:
        super().__init__(node.label, stage, source)
        self._function, self._mapping = node.function, node.mapping

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        if row is None:
            return None
        context.status.stage = self.stage
        try:
            if self._function is not None:
                length = self._function(*self._mapping.given(row, copied))
                if type(length) is not int or length < 0:
                    length = checks.integer("The result of element_length_function", to_column(length).item())
                row.append(length)
            elif isinstance(self._mapping, KeyMapping):
                row.append(len(*self._mapping.given(row, borrowed)))
            else:
                shape = getattr(row[self._mapping.inputs[0]], "shape", ())
                row.append(shape[0] if shape else 0)
        except (Exception, SystemExit) as error:
            self.fail(error, ref)
        return row
