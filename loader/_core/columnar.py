"""One column of many rows, in a form that is sliced, joined and pickled without a step for each row."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core.columns import copy_nested, to_column
from loader._core.compiled import row_loops
from loader._core.dtypes import Array
from loader._core.items import Item
from loader._core.ragged import Ragged as Ragged
from loader._core.table import Table
from loader._core.weights import weigh as weigh

# Larger rows travel in shared memory by themselves, where joining them would only add a copy.
_LARGEST_JOINED_ROW = 1 << 15
_dtype_of, _shape_of = operator.attrgetter("dtype"), operator.attrgetter("shape")


class Texts(list[str]):
    """One str for each row."""


Column = Array | Ragged | Texts | Table | list[Any]
"""An array of numbers counts its rows in its first dimension. A plain list holds each row's value."""


def joined(values: Sequence[Any]) -> Column:
    """Join rows' values, such as arrays, into the most compact column that gives them back."""
    if values and type(values[0]) is Item:
        return Table.of([item.value for item in values]) or list(values)
    if (matrix := _stacked_alike(values)) is not None:
        return matrix
    if not values or set(map(type, values)) != {np.ndarray}:
        return list(values)
    first, dtypes = values[0], list(map(_dtype_of, values))
    dtype = first.dtype
    if dtype.kind == "U":
        return _as_texts(values, dtypes)
    # By identity, since the type of an empty list equals float64.
    if dtype.kind not in "biufc" or dtype.metadata or len(set(map(id, dtypes))) > 1:
        return list(values)
    shapes = set(map(_shape_of, values))
    if len(shapes) == 1 and 0 < first.nbytes < _LARGEST_JOINED_ROW:
        return np.concatenate(values).reshape(-1, *first.shape) if first.ndim else np.array(values)
    if set(map(len, shapes)) == {1} and 0 < max(shapes)[0] * dtype.itemsize < _LARGEST_JOINED_ROW:
        return Ragged.of_lengths(np.concatenate(values), np.fromiter(map(len, values), np.int64, len(values)))
    return list(values)


def _stacked_alike(values: Sequence[Any]) -> Array | None:
    """The commonest case of `joined`, compiled."""
    matrix = row_loops.stack_alike(values, np.empty, _LARGEST_JOINED_ROW - 1) if row_loops else None
    return None if matrix is None or matrix.dtype.metadata else matrix


def _as_texts(values: Sequence[Array], dtypes: Sequence[np.dtype[Any]]) -> Column:
    if set(map(_shape_of, values)) == {()} and all(dtype.kind == "U" for dtype in set(dtypes)):
        texts = Texts(map(np.ndarray.item, values))
        if [4 * (len(text) or 1) for text in texts] == [dtype.itemsize for dtype in dtypes]:
            return texts
    return list(values)


def converted(values: Sequence[Any]) -> Column:
    """The column of what user code gave for some rows. Raises as `to_column` does."""
    if (matrix := _stacked_alike(values)) is not None:
        return matrix
    kinds = set(map(type, values))
    if kinds == {str}:
        return Texts(values)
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
        return [column.flat[start:end] for start, end in itertools.pairwise(column.offsets.tolist())]
    return list(map(to_column, column)) if isinstance(column, Texts) else column


def sliced(column: Column, rows: slice) -> Column:
    """A run of rows, without a copy of their values."""
    return Texts(column[rows]) if isinstance(column, Texts) else column[rows]


def taken(column: Column, rows: Array) -> Column:
    """These rows. Arrays and `Ragged` are copied."""
    if isinstance(column, list):
        return type(column)(map(column.__getitem__, rows.tolist()))
    return column.take(rows) if isinstance(column, Ragged | Table) else column.take(rows, 0)


def put(column: Column, rows: Array, new: Column) -> Column:
    """Overwrite some rows. That is in place, unless the column must first become a list to hold them."""
    if isinstance(column, np.ndarray) and isinstance(new, np.ndarray) and _are_alike(column, new):
        column[rows] = new
        return column
    if isinstance(column, Table) and isinstance(new, Table) and list(column.fields) == list(new.fields):
        column.put(rows, new)
        return column
    if not (isinstance(column, Texts) and isinstance(new, Texts)):
        column, new = _apart(column), _apart(new)
    for row, value in zip(rows.tolist(), new, strict=True):
        column[row] = value
    return column


def _are_alike(first: Array, second: Array) -> bool:
    return first.dtype == second.dtype and first.shape[1:] == second.shape[1:]


def _apart(column: Column) -> list[Any]:
    """Each row's value, in memory of its own."""
    return values_of(column) if isinstance(column, list) else list(map(copy_nested, values_of(column)))


def concatenated(parts: Sequence[Column]) -> Column:
    """The rows of several columns, one after another."""
    tables = [part for part in parts if isinstance(part, Table)]
    if len(tables) == len(parts) and (table := Table.joining(tables)) is not None:
        return table
    numbers = [part for part in parts if not isinstance(part, list | Table)]
    if len(numbers) == len(parts) and len({_numbers_of(part).dtype for part in numbers}) == 1:
        shapes = {part.shape[1:] if isinstance(part, np.ndarray) else (-1,) for part in numbers}
        if len(shapes) == 1 and shapes != {(-1,)}:
            return np.concatenate(list(map(_numbers_of, numbers)))
        if set(map(len, shapes)) == {1}:
            vectors = list(map(Ragged.of, numbers))
            flat = np.concatenate([part.values for part in vectors])
            return Ragged.of_lengths(flat, np.concatenate([part.lengths for part in vectors]))
    if all(isinstance(part, Texts) for part in parts):
        return Texts(itertools.chain.from_iterable(part for part in parts if isinstance(part, Texts)))
    return list(itertools.chain.from_iterable(map(values_of, parts)))


def _numbers_of(column: Array | Ragged) -> Array:
    return column.flat if isinstance(column, Ragged) else column
