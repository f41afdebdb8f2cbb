"""The forms in which a column of many rows is stored, so that work on it takes no Python step for each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core import table
from loader._core.columns import to_column
from loader._core.dtypes import Array
from loader._core.items import Item
from loader._core.ragged import Ragged as Ragged
from loader._core.table import Field, Table
from loader._core.table import taken as taken
from loader._core.weights import weigh as weigh

_dtype_of, _shape_of = operator.attrgetter("dtype"), operator.attrgetter("shape")

Column = Field | Table
"""Stored as a field is. But a number or a str in it stands for a 0-d array, and a table for items."""


def joined(values: Sequence[Any]) -> Column:
    """Join rows' values, such as arrays, into the most compact column that gives them back."""
    if values and type(values[0]) is Item:
        return Table.of([item.value for item in values]) or list(values)
    if set(map(type, values)) != {np.ndarray}:
        return list(values)
    return _as_texts(values) if values[0].dtype.kind == "U" else table.of_arrays(values)


def _as_texts(values: Sequence[Array]) -> Column:
    dtypes = list(map(_dtype_of, values))
    if set(map(_shape_of, values)) == {()} and all(dtype.kind == "U" for dtype in set(dtypes)):
        texts = list(map(np.ndarray.item, values))
        if [4 * (len(text) or 1) for text in texts] == [dtype.itemsize for dtype in dtypes]:
            return texts
    return list(values)


def converted(values: Sequence[Any]) -> Column:
    """The column of what user code gave for some rows. Raises as `to_column` does."""
    if (matrix := table.stacked_alike(values)) is not None:
        return matrix
    kinds = set(map(type, values))
    if kinds == {str}:
        return list(values)
    if len(kinds) == 1 and issubclass(kind := kinds.pop(), int | float | np.number | np.bool_):
        numbers = np.array(values)
        if kind in (float, bool) or numbers.dtype == (np.int64 if kind is int else kind):
            return numbers
    elif set(map(type, values)) == {np.ndarray} and all(
        dtype.isbuiltin == 1 and dtype.kind in "biufc" for dtype in set(map(_dtype_of, values))
    ):
        return joined(values)
    return joined(list(map(to_column, values)))


def values_of(column: Column) -> list[Any]:
    """Each row's value. Those of an array or a `Ragged` are views."""
    if isinstance(column, np.ndarray):
        return list(column) if column.ndim > 1 else list(map(np.array, column))
    if isinstance(column, Table):
        return list(map(Item, column.rows()))
    if isinstance(column, Ragged):
        return table.field_values(column)
    return [to_column(value) if isinstance(value, str) else value for value in column]


put = functools.partial(table.put, values=values_of)
concatenated = functools.partial(table.concatenated, values=values_of)
