"""Operations that replace each element and keep the shape."""

from __future__ import annotations

import enum

import numpy as np

from loader import checks
from loader.dtypes import Array, ColumnSpec, to_dtype
from loader.errors import SYNTAX_HEADLINE, DataError, pipeline_error
from loader.operation import Specs
from loader.transforms.base import Constant, OneColumnOperation, check_constant, constant_for, family, packed


class TypeCast(OneColumnOperation):
    """Cast numbers to another type, as `ndarray.astype` does.

    Args:
        data_type: A NumPy type, its name or a MindSpore dtype.
    """

    def __init__(self, data_type: object) -> None:
        self.data_type = to_dtype("data_type", data_type)
        self._family = family(self.data_type)

    def apply_one(self, column: Array) -> Array:
        if family(column.dtype) != self._family:
            raise DataError(f"Cannot cast {family(column.dtype)} to {self.data_type.name}.")
        return column.astype(self.data_type, copy=False) if self._family == "numbers" else column

    def infer_one(self, spec: ColumnSpec) -> Specs:
        return (ColumnSpec(spec.shape, self.data_type),)


class Fill(OneColumnOperation):
    """Replace every element with one value.

    Args:
        fill_value: A number, which is cast to the column's type, or a str or bytes for a column of those.
    """

    def __init__(self, fill_value: Constant) -> None:
        self.fill_value = check_constant("fill_value", fill_value)

    def apply_one(self, column: Array) -> Array:
        return packed(np.full(column.shape, constant_for(column, "fill_value", self.fill_value)))

    def infer_one(self, spec: ColumnSpec) -> Specs:
        return (spec,)


class Relational(enum.IntEnum):
    """The comparisons of `Mask`: ==, !=, >, >=, < and <=."""

    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


_COMPARISONS = (np.equal, np.not_equal, np.greater, np.greater_equal, np.less, np.less_equal)


class Mask(OneColumnOperation):
    """Compare every element with a constant.

    Args:
        operator: The comparison, with the element on its left.
        constant: A str, bytes or a number. A number is first cast to the column's type, so 1.5 is 1 to ints.
        dtype: The type of the result.
    """

    def __init__(self, operator: Relational, constant: Constant, dtype: object = bool) -> None:
        self.operator = checks.instance("operator", operator, Relational)
        self.constant = check_constant("constant", constant)
        self.dtype = to_dtype("dtype", dtype)
        if family(self.dtype) != "numbers":
            message = f"Mask: dtype must be bool or a type of numbers, got {self.dtype.name}."
            raise pipeline_error(message, headline=SYNTAX_HEADLINE)

    def apply_one(self, column: Array) -> Array:
        value = self.constant
        if family(column.dtype) == "bytes":
            column = column.astype(object)
            value = value.encode() if isinstance(value, str) else value
        elif column.dtype.kind == "U" and isinstance(value, bytes):
            value = value.decode()
        return np.asarray(
            _COMPARISONS[self.operator](column, constant_for(column, "constant", value)), self.dtype
        )

    def infer_one(self, spec: ColumnSpec) -> Specs:
        return (ColumnSpec(spec.shape, self.dtype),)
