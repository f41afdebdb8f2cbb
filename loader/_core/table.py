"""`Table`: items that are dicts with the same keys, stored by key.

It is only a way to store them. Whatever is done to a table gives what its rows would give, so no result
depends on where blocks begin, or on whether their rows happened to be alike.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core.dtypes import Array
from loader._core.ragged import Lists, Ragged
from loader._core.weights import weigh_item

Field = Array | Ragged | list[Any]
"""One key's values.

A vector of int64, float64 or bool stands for Python's numbers, and one of another type for NumPy's scalars.
A matrix or a `Ragged` stands for arrays, and `Lists` for lists. A list holds the values themselves.
"""

_PYTHON_TYPES = {int: np.dtype(np.int64), float: np.dtype(np.float64), bool: np.dtype(np.bool_)}
# Larger arrays travel in shared memory by themselves, where joining them would only add a copy.
_LARGEST_JOINED_ARRAY = 1 << 15


class Table:
    """Some rows, as one field or more of equal length."""

    __slots__ = ("fields",)

    def __init__(self, fields: dict[Any, Field]) -> None:
        self.fields = fields

    @classmethod
    def of(cls, rows: Sequence[Any]) -> Table | None:
        """These values, if they are dicts with the same keys in the same order."""
        if set(map(type, rows)) != {dict} or not rows[0] or len(set(map(tuple, rows))) > 1:
            return None
        columns = zip(*map(dict.values, rows), strict=True)
        return cls({key: field_of(list(values)) for key, values in zip(rows[0], columns, strict=True)})

    @classmethod
    def joining(cls, tables: Sequence[Table]) -> Table | None:
        """The rows of several tables, if they have the same keys in the same order."""
        if len({tuple(table.fields) for table in tables}) > 1:
            return None
        return cls({key: _concatenated([table.fields[key] for table in tables]) for key in tables[0].fields})

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))

    def __getitem__(self, rows: slice) -> Table:
        return Table({key: field[rows] for key, field in self.fields.items()})

    def __reduce__(self) -> tuple[object, ...]:
        return Table, (self.fields,)

    @property
    def nbytes(self) -> int:
        """About the size of the values."""
        return sum(
            [weigh_item(field) if isinstance(field, list) else field.nbytes for field in self.fields.values()]
        )

    def take(self, rows: Array) -> Table:
        """These rows. Numbers are copied."""
        return Table({key: _taken(field, rows) for key, field in self.fields.items()})

    def put(self, rows: Array, new: Table) -> None:
        """Overwrite some rows with those of a table that has the same keys."""
        for key, field in self.fields.items():
            values = new.fields[key]
            if isinstance(field, np.ndarray) and isinstance(values, np.ndarray) and _are_alike(field, values):
                field[rows] = values
                continue
            listed = self.fields[key] = _apart(field)
            for row, value in zip(rows.tolist(), _apart(values), strict=True):
                listed[row] = value

    def rows(self) -> list[dict[Any, Any]]:
        """Each row, as a new dict. Its arrays are views."""
        keys = itertools.repeat(tuple(self.fields))
        return list(map(dict, map(zip, keys, zip(*map(field_values, self.fields.values()), strict=True))))


def field_of(values: list[Any]) -> Field:
    """The most compact field that gives these values back."""
    kinds = set(map(type, values))
    if len(kinds) != 1:
        return values
    (kind,) = kinds
    if kind is list:
        return Lists.of_ints(values) or values
    if kind is np.ndarray:
        return _of_arrays(values)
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


def _of_arrays(arrays: list[Array]) -> Field:
    first, shapes = arrays[0], {array.shape for array in arrays}
    if first.dtype.kind not in "biufc" or any(array.dtype != first.dtype for array in arrays):
        return arrays
    if len(shapes) == 1 and first.ndim and 0 < first.nbytes < _LARGEST_JOINED_ARRAY:
        return np.concatenate(arrays).reshape(-1, *first.shape)
    if set(map(len, shapes)) == {1} and max(shapes)[0] * first.itemsize < _LARGEST_JOINED_ARRAY:
        return Ragged.of_lengths(np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, len(arrays)))
    return arrays


def _are_alike(first: Array, second: Array) -> bool:
    return first.dtype == second.dtype and first.shape[1:] == second.shape[1:]


def _apart(field: Field) -> list[Any]:
    """Each row's value, in memory of its own."""
    values = field_values(field)
    return values if isinstance(field, list | Lists) else list(map(copy.copy, values))


def _taken(field: Field, rows: Array) -> Field:
    if isinstance(field, list):
        return list(map(field.__getitem__, rows.tolist()))
    return field.take(rows) if isinstance(field, Ragged) else field.take(rows, 0)


def _concatenated(fields: Sequence[Field]) -> Field:
    arrays = [field for field in fields if isinstance(field, np.ndarray)]
    if len(arrays) == len(fields) and len({(array.dtype, array.shape[1:]) for array in arrays}) == 1:
        return np.concatenate(arrays)
    vectors = [field for field in fields if isinstance(field, Ragged)]
    if len(vectors) == len(fields) and len(set(map(_meaning, vectors))) == 1:
        flat = np.concatenate([part.values for part in vectors])
        return vectors[0].of_lengths(flat, np.concatenate([part.lengths for part in vectors]))
    return list(itertools.chain.from_iterable(map(field_values, fields)))


def _meaning(vectors: Ragged) -> object:
    return vectors.flat.dtype.kind if isinstance(vectors, Lists) else (vectors.flat.dtype,)
