"""The base classes of the operations on plain arrays."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from loader._core.columns import to_column
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Operation, Specs, materialize


class ArrayOperation(Operation):
    """An operation whose inputs are all arrays."""

    def __call__(self, *values: Any) -> Any:
        # Converting first makes a value that is no array a TypeError of the call itself.
        return super().__call__(*map(self.accept, values))

    def accept(self, value: Any) -> Any:
        column = materialize(to_column(value))
        if isinstance(column, dict):
            raise TypeError(f"{self.name} takes arrays, but got a dict.")
        return column


class OneColumnOperation(ArrayOperation):
    """An operation on exactly one column."""

    def apply(self, *columns: Array) -> Array | tuple[Array, ...]:
        if len(columns) != 1:
            raise DataError(f"{self.name} takes one column, but got {len(columns)}. Check input_columns.")
        return self.apply_one(columns[0])

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        return self.infer_one(specs[0]) if len(specs) == 1 else None

    @abstractmethod
    def apply_one(self, column: Array) -> Array | tuple[Array, ...]:
        """Transform the column."""

    @abstractmethod
    def infer_one(self, spec: ColumnSpec) -> Specs:
        """Return what is known of the outputs, given what is known of the column."""
