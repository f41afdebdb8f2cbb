"""Operations that replace each element and keep the shape."""

from __future__ import annotations

import enum
import math

import numpy as np

from loader._core.casts import Constant, check_constant, constant_for, family, typed_by
from loader._core.columns import is_empty_list
from loader._core.dtypes import Array, ColumnSpec, is_number, text_type, to_dtype, widened
from loader._core.errors import SYNTAX_HEADLINE, DataError, pipeline_error
from loader._core.foreign import enum_member
from loader._core.operation import Specs
from loader.transforms.base import OneColumnOperation


class TypeCast(OneColumnOperation):
    """Cast numbers to another type, as `ndarray.astype` does.

    Args:
        data_type: A NumPy type, its name or a MindSpore dtype.
    """

    def __init__(self, data_type: object) -> None:
        self.data_type = to_dtype("data_type", data_type)
        self._family = family(np.empty(0, self.data_type))

    def apply_one(self, column: Array) -> Array:
        if not column.size and is_empty_list(column):
            return np.empty(column.shape, self.data_type)
        if family(column) != self._family:
            raise DataError(f"Cannot cast {family(column)} to {self.data_type.name}.")
        return column.astype(self.data_type, copy=False) if self._family == "numbers" else column

    def infer_one(self, spec: ColumnSpec) -> Specs:
        return (ColumnSpec(spec.shape, self.data_type),)


class Fill(OneColumnOperation):
    """Replace every element with one value.

    Args:
        fill_value: A number in the range of the column's type, or a str or bytes for a column of those.
            For a column of ints, a fraction is dropped.
    """

    def __init__(self, fill_value: Constant) -> None:
        self.fill_value = check_constant("fill_value", fill_value)

    def apply_one(self, column: Array) -> Array:
        if not column.size:
            column = typed_by(column, self.fill_value)
        value = _without_fraction(self.fill_value, column)
        return np.full(column.shape, constant_for(column, value, "fill_value is"))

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
        constant: A str, bytes or a number. A number in the range of the column's type is first cast to it,
            so 1.5 is 1 to ints. Any other is compared as it is.
        dtype: The type of the result.
    """

    def __init__(self, operator: Relational, constant: Constant, dtype: object = bool) -> None:
        self.operator = enum_member("operator", operator, Relational)
        self.constant = check_constant("constant", constant)
        self.dtype = to_dtype("dtype", dtype)
        if not is_number(self.dtype):
            message = f"Mask: dtype must be bool or a type of numbers, got {self.dtype.name}."
            raise pipeline_error(message, headline=SYNTAX_HEADLINE)

    def apply_one(self, column: Array) -> Array:
        if not column.size:
            column = typed_by(column, self.constant)
        value, kind = _without_fraction(self.constant, column), text_type(column)
        if kind is bytes and isinstance(value, str):
            value = value.encode()
        elif kind is str and isinstance(value, bytes):
            value = value.decode()
        try:
            constant = constant_for(column, value, "constant is")
        except DataError:
            if kind or isinstance(value, str | bytes):
                raise
            column, constant = widened(column), np.array(value)
        if kind is bytes or constant.dtype.hasobject:
            column = column.astype(object)  # Python's comparisons keep trailing NULs
        return np.asarray(_COMPARISONS[self.operator](column, constant), self.dtype)

    def infer_one(self, spec: ColumnSpec) -> Specs:
        return (ColumnSpec(spec.shape, self.dtype),)


def _without_fraction(value: Constant, column: Array) -> Constant:
    """Cut a float to a whole number for a column of ints, as MindSpore does."""
    if isinstance(value, float) and column.dtype.kind in "iu" and math.isfinite(value):
        return float(math.trunc(value))
    return value
