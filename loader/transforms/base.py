"""What the operations on plain arrays share."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from loader import checks
from loader.columns import pack_bytes, to_column
from loader.dtypes import Array, ColumnSpec
from loader.errors import DataError
from loader.operation import Operation, Specs, settle

Constant = bool | int | float | str | bytes


class ArrayOperation(Operation):
    """An operation whose inputs are all arrays."""

    def __call__(self, *values: Any) -> Any:
        # Converting first makes a value that is no array a TypeError of the call itself.
        return super().__call__(*map(self.accept, values))

    def accept(self, value: Any) -> Any:
        column = settle(to_column(value))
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
        """Like `apply`."""

    @abstractmethod
    def infer_one(self, spec: ColumnSpec) -> Specs:
        """Like `infer`."""


def family(dtype: np.dtype[Any]) -> str:
    """Name the kind of values. Nothing is ever converted from one kind to another."""
    return {"U": "strings", "S": "bytes", "V": "bytes", "O": "bytes"}.get(dtype.kind, "numbers")


def check_constant(name: str, value: object) -> Constant:
    """Return `value` as a Python number, str or bytes."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, Constant):
        raise checks.wrong_type(name, value, "a number, a bool, a str or bytes")
    if isinstance(value, int):
        checks.integer(name, int(value), -(2**63), 2**64 - 1)
    return value


def constant_for(column: Array, name: str, value: Constant) -> Array:
    """Return `value` as a scalar array that goes with `column`. Numbers are cast as in C."""
    constant = np.array(value)
    kind = family(column.dtype)
    if family(constant.dtype) != kind:
        raise DataError(f"The column holds {kind}, which {name} {value!r:.80} does not match.")
    if kind == "bytes":
        # Objects keep trailing NULs. `packed` turns the result back.
        return np.array(value, object)
    return constant if kind == "strings" else constant.astype(column.dtype)


def packed(result: Array) -> Array:
    """Give a result that was computed on bytes objects the type that columns of bytes have."""
    return pack_bytes(result) if result.dtype.hasobject else result
