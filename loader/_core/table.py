"""`Table`: items that are dicts with the same keys, or tuples of one length, stored by member.

It is only a way to store them. Whatever is done to a table gives what its rows would give, so no result
depends on where blocks begin, or on whether their rows happened to be alike.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loader._core.columns import copy_nested
from loader._core.compiled import row_loops
from loader._core.dtypes import Array
from loader._core.ragged import Lists, Ragged
from loader._core.weights import weigh

Field = Array | Ragged | list[Any]
"""One key's values.

A vector of int64, float64 or bool stands for Python's numbers, and one of another type for NumPy's scalars.
A matrix or a `Ragged` stands for arrays, and `Lists` for lists. A list holds the values themselves.
"""

Values = Callable[[Any], list[Any]]
"""Gives the rows of something that is stored by column."""

_PYTHON_TYPES = {int: np.dtype(np.int64), float: np.dtype(np.float64), bool: np.dtype(np.bool_)}
# Larger arrays travel in shared memory by themselves, where joining them would only add a copy.
_LARGEST_JOINED_ARRAY = 1 << 15


class Table:
    """Rows that are dicts with the same keys, stored as one array or list for each key."""

    __slots__ = ("fields",)

    def __init__(self, fields: dict[Any, Field]) -> None:
        self.fields = fields

    @staticmethod
    def of(rows: Sequence[Any]) -> Table | None:
        """These values, if they are dicts with the same keys in the same order, or tuples of one length."""
        kinds = set(map(type, rows))
        if kinds == {dict} and rows[0] and len(set(map(tuple, rows))) == 1:
            columns = zip(*map(dict.values, rows), strict=True)
            return Table({key: field_of(list(values)) for key, values in zip(rows[0], columns, strict=True)})
        if kinds == {tuple} and rows[0] and len(set(map(len, rows))) == 1:
            return TupleTable(dict(enumerate(map(field_of, map(list, zip(*rows, strict=True))))))
        return None

    @staticmethod
    def joining(tables: Sequence[Table]) -> Table | None:
        """The rows of several tables, if they are of one kind and have the same keys in the same order."""
        if len({(type(table), *table.fields) for table in tables}) > 1:
            return None
        first = tables[0]
        return type(first)(
            {key: concatenated([table.fields[key] for table in tables]) for key in first.fields}
        )

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))

    def __getitem__(self, rows: slice) -> Table:
        return type(self)({key: field[rows] for key, field in self.fields.items()})

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.fields,)

    @property
    def nbytes(self) -> int:
        """About the size of the values."""
        return sum(map(weigh, self.fields.values()))

    def take(self, rows: Array) -> Table:
        """These rows. Numbers are copied."""
        return type(self)({key: taken(field, rows) for key, field in self.fields.items()})

    def rows(self) -> list[Any]:
        """Each row, as a new dict. Its arrays are views."""
        keys = itertools.repeat(tuple(self.fields))
        return list(map(dict, map(zip, keys, zip(*map(field_values, self.fields.values()), strict=True))))


class TupleTable(Table):
    """A `Table` of rows that are tuples. Its keys are their indices."""

    __slots__ = ()

    def rows(self) -> list[Any]:
        return list(zip(*map(field_values, self.fields.values()), strict=True))


def field_of(values: list[Any]) -> Field:
    """The most compact field that gives these values back."""
    kinds = set(map(type, values))
    if len(kinds) != 1:
        return values
    (kind,) = kinds
    if kind is list:
        return Lists.of_ints(values) or values
    if kind is np.ndarray:
        return of_arrays(values) if values[0].ndim else values
    if kind in _PYTHON_TYPES:
        try:
            return np.array(values, _PYTHON_TYPES[kind])
        except OverflowError:
            return values
    is_narrow = issubclass(kind, np.integer | np.floating) and np.dtype(kind).kind in "iuf"
    return np.array(values) if is_narrow and np.dtype(kind) not in _PYTHON_TYPES.values() else values


def field_values(field: Field) -> list[Any]:
    """Each row's value."""
    if isinstance(field, Ragged):
        flat = field.values.tolist() if isinstance(field, Lists) else field.values
        edges = (field.offsets - field.offsets[0]).tolist()
        return [flat[start:end] for start, end in itertools.pairwise(edges)]
    if isinstance(field, np.ndarray):
        return field.tolist() if field.ndim == 1 and field.dtype in _PYTHON_TYPES.values() else list(field)
    return field


def of_arrays(arrays: Sequence[Any]) -> Field:
    """Small arrays of numbers of one type, as one array or a `Ragged`. Any others as a list."""
    if (matrix := stacked_alike(arrays)) is not None:
        return matrix
    first, dtypes = arrays[0], {id(array.dtype): array.dtype for array in arrays}.values()
    # The type of an empty list equals float64, but for its metadata.
    if first.dtype.kind not in "biufc" or any(dtype != first.dtype or dtype.metadata for dtype in dtypes):
        return list(arrays)
    shapes = {array.shape for array in arrays}
    if len(shapes) == 1 and 0 < first.nbytes < _LARGEST_JOINED_ARRAY:
        return np.concatenate(arrays).reshape(-1, *first.shape) if first.ndim else np.array(arrays)
    if set(map(len, shapes)) == {1} and 0 < max(shapes)[0] * first.itemsize < _LARGEST_JOINED_ARRAY:
        return Ragged.of_lengths(np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, len(arrays)))
    return list(arrays)


def stacked_alike(values: Sequence[Any]) -> Array | None:
    """The commonest case of `of_arrays`, compiled. None for any other values."""
    matrix = row_loops.stack_alike(values, np.empty, _LARGEST_JOINED_ARRAY - 1) if row_loops else None
    return None if matrix is None or matrix.dtype.metadata else matrix


def taken(field: Field | Table, rows: Array) -> Any:
    """These rows. Numbers are copied."""
    if isinstance(field, list):
        return list(map(field.__getitem__, rows.tolist()))
    return field.take(rows, 0) if isinstance(field, np.ndarray) else field.take(rows)


def put(old: Field | Table, rows: Array, new: Field | Table, values: Values = field_values) -> Any:
    """Overwrite some rows. That is in place, unless they must first become a list to hold the new ones."""
    if isinstance(old, Table) and type(new) is type(old) and list(old.fields) == list(new.fields):
        return type(old)({key: put(field, rows, new.fields[key]) for key, field in old.fields.items()})
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and _layout(old) == _layout(new):
        old[rows] = new
        return old
    listed, others = (part if isinstance(part, list) else copy_nested(values(part)) for part in (old, new))
    for row, value in zip(rows.tolist(), others, strict=True):
        listed[row] = value
    return listed


def concatenated(parts: Sequence[Any], values: Values = field_values) -> Any:
    """The rows of several fields or tables, one after another."""
    kinds = set(map(type, parts))
    if kinds <= {Table, TupleTable} and (table := Table.joining(parts)) is not None:
        return table
    if kinds == {np.ndarray} and len(set(map(_layout, parts))) == 1:
        return np.concatenate(parts)
    if all(isinstance(part, Ragged) or getattr(part, "ndim", 0) == 2 for part in parts):
        vectors = list(map(Ragged.of, parts))
        if (
            len({part.flat.dtype.kind if type(part) is Lists else (part.flat.dtype,) for part in vectors})
            == 1
        ):
            flat = np.concatenate([part.values for part in vectors])
            return vectors[0].of_lengths(flat, np.concatenate([part.lengths for part in vectors]))
    return list(
        itertools.chain.from_iterable(part if isinstance(part, list) else values(part) for part in parts)
    )


def _layout(array: Array) -> object:
    return array.dtype, array.shape[1:]
