"""Stacks one column's rows into a batch, checking each, and pads where asked."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loader._core.casts import checked_cast, conformed, constant_for, float_type_of, model_of, typed_by
from loader._core.columnar import Column, Ragged, Texts, joined, values_of
from loader._core.columns import Deferred, Row, ensure_owned, is_empty_list, to_column
from loader._core.compiled import row_loops
from loader._core.dtypes import Array, text_type
from loader._core.errors import DataError
from loader._core.items import Item
from loader._core.strings import joint_dtype, pack_objects, pack_strings
from loader._operators.base.readers import Allocate
from loader._operators.batch.options import PadShape


class ArrayStack:
    """Writes each row into the batch as it comes, so the row need not outlive the call.

    When the first float follows ints, `out` is replaced by an array of floats.
    """

    __slots__ = ("_allocate", "_dtype", "_name", "_shape", "filled", "out")

    def __init__(self, name: str, first: Array | Deferred, count: int, allocate: Allocate) -> None:
        self._name, self._shape, self._dtype = name, first.shape, first.dtype
        self._allocate = allocate
        self.out = allocate((count, *first.shape), first.dtype)
        self.filled = 0

    def add(self, value: Any) -> None:
        """Take the next row."""
        if type(value) is np.ndarray and value.dtype is self._dtype and value.shape == self._shape:
            self.out[self.filled] = value
        else:
            if not isinstance(value, dict) and value.dtype != self._dtype:
                value = self._among_floats(value)
            _check_alike(self._name, self._shape, _dtype_name(self._dtype), value, self.filled)
            if type(value) is Deferred:
                value.write(self.out[self.filled, ...])
            else:
                self.out[self.filled] = value
        self.filled += 1

    def result(self) -> Array:
        """The batch."""
        return self.out

    def _among_floats(self, value: Array | Deferred) -> Array | Deferred:
        dtype = float_type_of(self._dtype, value.dtype, len(self._shape))
        if dtype is None:
            return value
        subject = f"Among the floats of column '{self._name}' is the integer"
        if dtype == self._dtype:
            return checked_cast(value.compute() if isinstance(value, Deferred) else value, dtype, subject)
        earlier = checked_cast(self.out[: self.filled], dtype, subject)
        self.out, self._dtype = self._allocate(self.out.shape, dtype), dtype
        self.out[: self.filled] = earlier
        return value


class TextStack:
    """Strings or bytes, whose width is only known after the last row."""

    def __init__(self, name: str, first: Array) -> None:
        self._name, self._shape, self._kind = name, first.shape, type_name(first)
        self._fixed_kind = "U" if self._kind == "str" else "S"
        self._rows: list[Array] = []

    def add(self, value: Any) -> None:
        """Take the next row."""
        if (
            type(value) is not np.ndarray
            or value.dtype.kind != self._fixed_kind
            or value.shape != self._shape
        ):
            _check_alike(self._name, self._shape, self._kind, value, len(self._rows))
        self._rows.append(value.copy())

    def result(self) -> Array:
        """The batch."""
        dtype = joint_dtype(self._rows, len(self._rows) * math.prod(self._shape))
        if not dtype.hasobject:
            return np.array(self._rows, dtype)
        return pack_objects(np.array([row.tolist() for row in self._rows], object))


class EmptyStack:
    """Rows without values, of which any may be the one that has a type."""

    def __init__(self, name: str, first: Array) -> None:
        self._name, self._first = name, first
        self._rows: list[Array] = []

    def add(self, value: Any) -> None:
        """Take the next row."""
        if isinstance(value, dict) or 0 not in value.shape:
            kind = type_name(self._first if isinstance(value, dict) else value)
            _check_alike(self._name, self._first.shape, kind, value, len(self._rows))
        self._rows.append(np.empty(value.shape, value.dtype))

    def result(self) -> Array:
        """The batch."""
        rows = _of_one_type(self._name, self._rows)
        for number, row in enumerate(rows):
            _check_alike(self._name, rows[0].shape, type_name(row), row, number)
        return np.empty((len(rows), *rows[0].shape), rows[0].dtype)


class DictStack:
    """A stack for each key."""

    def __init__(self, name: str, first: dict[Any, Any], count: int, allocate: Allocate) -> None:
        self._name = name
        self._stacks = {
            key: stack_for(f"{name}[{key!r}]", _entry(name, first, key), count, allocate) for key in first
        }

    def add(self, value: Any) -> None:
        """Take the next row."""
        _check_keys(self._name, self._stacks, value)
        for key, stack in self._stacks.items():
            stack.add(_entry(self._name, value, key))

    def result(self) -> dict[Any, Any]:
        """The batch."""
        return {key: stack.result() for key, stack in self._stacks.items()}


Stack = ArrayStack | TextStack | EmptyStack | DictStack


def stack_for(name: str, first: Any, count: int, allocate: Allocate = np.empty) -> Stack:
    """Return the right kind of stack for `count` rows like `first`, which is still to be added."""
    if isinstance(first, dict):
        return DictStack(name, first, count, allocate)
    if type(first) is not Deferred and not first.size:
        return EmptyStack(name, first)
    return TextStack(name, first) if text_type(first) else ArrayStack(name, first, count, allocate)


def gather(rows: Iterator[Row], stacks: list[tuple[int, Stack]], lists: list[tuple[int, list[Any]]]) -> None:
    """Add the columns of each row to the stacks, and to the lists, that are given by position."""
    if row_loops:
        row_loops.gather(rows, stacks, lists, ensure_owned)
        return
    for row in rows:
        for position, stack in stacks:
            stack.add(row[position])
        for position, kept in lists:
            kept.append(ensure_owned(row, position))


def joined_columns(rows: Iterator[Row], width: int) -> list[Column]:
    """Copy borrowed rows into columns."""
    lists: list[list[Any]] = [[] for _ in range(width)]
    gather(rows, [], list(enumerate(lists)))
    return list(map(joined, lists))


def stacked(name: str, rows: Sequence[Any], allocate: Allocate = np.empty) -> Any:
    """Stack rows that are all at hand."""
    if row_loops and (batch := row_loops.stack_alike(rows, allocate, sys.maxsize)) is not None:
        return batch
    stack = stack_for(name, rows[0], len(rows), allocate)
    for row in rows:
        stack.add(row)
    return stack.result()


def stacked_column(name: str, column: Column, allocate: Allocate) -> Any:
    """Stack the rows of a column. An array is a batch already."""
    if isinstance(column, np.ndarray):
        return np.ascontiguousarray(column)
    if isinstance(column, Ragged) and (lengths := column.lengths).all() and (lengths == lengths[0]).all():
        return column.values.reshape(len(column), -1).copy()
    return pack_strings(column) if isinstance(column, Texts) else stacked(name, values_of(column), allocate)


def padded_column(name: str, column: Column, wanted: PadShape, fill: Any, allocate: Allocate) -> Any:
    """Like `padded`, with no step for each row if they are numbers or vectors of them."""
    if not isinstance(column, np.ndarray | Ragged) or isinstance(fill, str | bytes):
        return padded(name, values_of(column), wanted, fill, allocate)
    shape = (None,) if isinstance(column, Ragged) else column.shape[1:]
    if shape == () and not wanted:
        return column
    if len(shape) == 1 and (wanted is None or len(wanted) == 1):
        vectors = Ragged.of(column)
        lengths = vectors.lengths
        longest = int(lengths.max())
        width = (wanted and wanted[0]) or longest
        if 0 < longest <= width:
            out = allocate((len(vectors), width), vectors.flat.dtype)
            out[...] = _filler(name, vectors.flat, fill)
            out[np.arange(width) < lengths[:, None]] = vectors.values
            return out
    return padded(name, values_of(column), wanted, fill, allocate)


def padded(name: str, rows: Sequence[Any], wanted: PadShape, fill: Any, allocate: Allocate) -> Any:
    """Stack rows that are padded or cut to `wanted`, in which None means the largest of the batch."""
    first = rows[0]
    if isinstance(first, dict):
        return _padded_dicts(name, rows, wanted, fill, allocate)
    rank, dtype = first.ndim if wanted is None else len(wanted), first.dtype
    text_kind = dtype.kind if dtype.kind in "US" else None  # whose rows may differ in width
    for row in rows:
        same_type = type(row) is np.ndarray and (row.dtype is dtype or row.dtype.kind == text_kind)
        if not same_type or row.ndim != rank:
            rows = _of_one_type(name, rows, flat=True)
            rank = rows[0].ndim if wanted is None else len(wanted)
            rows = [_of_rank(name, row, rank) for row in rows]
            break
    if not rows[0].size and not any(row.size for row in rows):
        rows = [typed_by(row, 0 if fill is None else fill) for row in rows]
    first = rows[0]
    if fill is not None and isinstance(fill, str | bytes) != bool(text_type(first)):
        raise DataError(f"Cannot pad column '{name}' of type {type_name(first)} with {fill!r}.")
    if rank == 0:
        return stacked(name, rows, allocate)
    largest = map(max, zip(*[row.shape for row in rows], strict=True))
    shape = tuple(want or most for want, most in zip(wanted or [None] * rank, largest, strict=True))
    filler, dtype = _filler(name, first, fill), first.dtype
    if text_type(first):
        dtype = joint_dtype([filler, *rows], len(rows) * math.prod(shape))
    out = allocate((len(rows), *shape), dtype)
    out[...] = filler
    if rank == 1:  # token ids: the commonest case, at a third of the general cost
        for number, row in enumerate(rows):
            out[number, : len(row)] = row if len(row) <= shape[0] else row[: shape[0]]
    else:
        for target, row in zip(out, rows, strict=True):
            region = tuple(map(slice, map(min, row.shape, shape)))
            target[region] = row[region]
    return pack_objects(out)


def _padded_dicts(name: str, rows: Sequence[Any], wanted: PadShape, fill: Any, allocate: Allocate) -> Any:
    """Pad every array of the dicts, and stack their scalars."""
    for row in rows:
        _check_keys(name, rows[0], row)
    batch = {}
    for key in rows[0]:
        entries, label = [_entry(name, row, key) for row in rows], f"{name}[{key!r}]"
        if getattr(entries[0], "ndim", None) == 0:
            batch[key] = stacked(label, entries, allocate)
        else:
            batch[key] = padded(label, entries, wanted, fill, allocate)
    return batch


def _filler(name: str, row: Array, fill: Any) -> Array:
    kind = text_type(row)
    if fill is None:
        return np.zeros((), kind or row.dtype)
    if kind is str and isinstance(fill, bytes):
        fill = fill.decode()
    elif kind is bytes and isinstance(fill, str):
        fill = fill.encode()
    return constant_for(row, fill, f"The pad value of column '{name}' is")


def _of_one_type(name: str, rows: Sequence[Any], flat: bool = False) -> list[Array]:
    """Let empty lists and ints follow the other rows, and refuse any other difference in type.

    With `flat`, an empty list is empty in all its new dimensions, so that it widens no padding.
    """
    for number, row in enumerate(rows):
        if isinstance(row, dict):
            _check_alike(name, None, type_name(rows[0]), row, number)
    model = model_of(rows)
    kind = type_name(model)
    if flat and model.ndim:
        model = np.empty((0,) * model.ndim, text_type(model) or model.dtype)
    alike = [row if row.size and row.dtype is model.dtype else conformed(row, model, name) for row in rows]
    for number, row in enumerate(alike):
        if row.dtype is not model.dtype and type_name(row) != kind:
            _check_alike(name, None, kind, row, number)
    return alike


def _of_rank(name: str, row: Array, rank: int) -> Array:
    if row.ndim == rank:
        return row
    if row.shape == (0,) and rank:
        return row.reshape((0,) * rank)
    raise DataError(f"Cannot pad column '{name}' to {rank} dimensions: a row has shape {row.shape}.")


def type_name(value: Any) -> str:
    """The type by which columns are compared. Strings of all lengths are one type, and so are bytes."""
    if isinstance(value, dict | Item):
        return "dict" if isinstance(value, dict) else "item"
    kind = None if type(value) is Deferred else text_type(value)
    return kind.__name__ if kind else _dtype_name(value.dtype)


def _entry(name: str, row: dict[Any, Any], key: Any) -> Any:
    try:
        return to_column(row[key])
    except (TypeError, ValueError) as error:
        raise DataError(f"Cannot batch the key {key!r} of column '{name}'. {error}") from error


def _check_keys(name: str, first: dict[Any, Any], value: Any) -> None:
    if not isinstance(value, dict) or value.keys() != first.keys():
        found = list(value) if isinstance(value, dict) else "no dict"
        raise DataError(
            f"Cannot batch dicts with different keys in column '{name}': "
            f"the first row has {list(first)} and another has {found}."
        )


def _check_alike(name: str, shape: tuple[int, ...] | None, kind: str, value: Any, number: int) -> None:
    # An empty list has no type to complain of.
    if type_name(value) != kind and not (is_empty_list(value) and shape not in (None, value.shape)):
        raise DataError(
            f"Cannot batch rows of different types in column '{name}': "
            f"the first row of the batch is {kind} and row {number} of it is {type_name(value)}."
        )
    if shape is not None and value.shape != shape:
        raise DataError(
            f"Cannot batch rows with different shapes in column '{name}': the first row of the batch has "
            f"shape {shape} and row {number} of it has shape {value.shape}. "
            "Pad them with padded_batch() or per_batch_map, or resize them in a map."
        )


@functools.lru_cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return str(dtype)  # NumPy takes microseconds over this
