"""Stacks one column's rows into a batch, checking each, and pads where asked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loader.columns import Deferred, pack_bytes, to_column
from loader.dtypes import Array
from loader.errors import DataError
from loader.plan.batching import PadShape

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array]


class ArrayStack:
    """Writes each row into the batch as it comes, so the row need not outlive the call."""

    __slots__ = ("_dtype", "_name", "_shape", "filled", "out")

    def __init__(self, name: str, first: Array | Deferred, count: int, allocate: Allocate) -> None:
        self._name, self._shape, self._dtype = name, first.shape, first.dtype
        self.out = allocate((count, *first.shape), first.dtype)
        self.filled = 0

    def add(self, value: Any) -> None:
        """Take the next row."""
        if type(value) is np.ndarray and value.dtype is self._dtype and value.shape == self._shape:
            self.out[self.filled] = value
        else:
            _check_alike(self._name, self._shape, _dtype_name(self._dtype), value, self.filled)
            if type(value) is Deferred:
                value.write(self.out[self.filled, ...])
            else:
                self.out[self.filled] = value
        self.filled += 1

    def result(self) -> Array:
        """The batch."""
        return self.out


class TextStack:
    """Strings or bytes, whose width is only known after the last row."""

    def __init__(self, name: str, first: Array) -> None:
        self._name, self._shape, self._kind = name, first.shape, type_name(first)
        self._rows: list[Array] = []

    def add(self, value: Any) -> None:
        """Take the next row."""
        _check_alike(self._name, self._shape, self._kind, value, len(self._rows))
        self._rows.append(value.copy())

    def result(self) -> Array:
        """The batch."""
        if all(row.dtype.kind in "US" for row in self._rows):
            return np.array(self._rows)
        return pack_bytes(np.array([row.tolist() for row in self._rows], object))


class DictStack:
    """A stack for each key."""

    def __init__(self, name: str, first: dict[Any, Any], count: int, allocate: Allocate) -> None:
        self._name = name
        self._stacks = {
            key: stack_for(f"{name}[{key!r}]", self._entry(first, key), count, allocate) for key in first
        }

    def add(self, value: Any) -> None:
        """Take the next row."""
        if not isinstance(value, dict) or value.keys() != self._stacks.keys():
            found = list(value) if isinstance(value, dict) else "no dict"
            raise DataError(
                f"Cannot batch dicts with different keys in column '{self._name}': "
                f"the first row has {list(self._stacks)} and another has {found}."
            )
        for key, stack in self._stacks.items():
            stack.add(self._entry(value, key))

    def result(self) -> dict[Any, Any]:
        """The batch."""
        return {key: stack.result() for key, stack in self._stacks.items()}

    def _entry(self, row: dict[Any, Any], key: Any) -> Any:
        try:
            if isinstance(row[key], dict):
                raise TypeError("A nested dict is not supported.")
            return to_column(row[key])
        except (TypeError, ValueError) as error:
            raise DataError(f"Cannot batch the key {key!r} of column '{self._name}'. {error}") from error


Stack = ArrayStack | TextStack | DictStack


def stack_for(name: str, first: Any, count: int, allocate: Allocate = np.empty) -> Stack:
    """Return the right kind of stack for `count` rows like `first`, which is still to be added."""
    if isinstance(first, dict):
        return DictStack(name, first, count, allocate)
    return TextStack(name, first) if _is_text(first.dtype) else ArrayStack(name, first, count, allocate)


def stacked(name: str, rows: Sequence[Any], allocate: Allocate = np.empty) -> Any:
    """Stack rows that are all at hand."""
    stack = stack_for(name, rows[0], len(rows), allocate)
    for row in rows:
        stack.add(row)
    return stack.result()


def padded(name: str, rows: Sequence[Any], wanted: PadShape, fill: Any, allocate: Allocate) -> Any:
    """Stack rows that are padded or cut to `wanted`, in which None means the largest of the batch."""
    first = rows[0]
    if isinstance(first, dict):
        raise DataError(f"Cannot pad column '{name}', which holds dicts.")
    rank, dtype = first.ndim if wanted is None else len(wanted), first.dtype
    for number, row in enumerate(rows):
        if type(row) is not np.ndarray or row.dtype is not dtype:
            _check_alike(name, None, type_name(first), row, number)
        if row.ndim != rank:
            raise DataError(f"Cannot pad column '{name}' to {rank} dimensions: a row has shape {row.shape}.")
    if fill is not None and isinstance(fill, str | bytes) != _is_text(dtype):
        raise DataError(f"Cannot pad column '{name}' of type {type_name(first)} with {fill!r}.")
    if rank == 0:
        return stacked(name, rows, allocate)
    largest = map(max, zip(*[row.shape for row in rows], strict=True))
    shape = tuple(want or most for want, most in zip(wanted or [None] * rank, largest, strict=True))
    if _is_text(dtype):
        filler = np.array(fill or "").astype(str if dtype.kind == "U" else bytes)
        dtype = np.result_type(filler.dtype, *{row.dtype for row in rows})
    else:
        filler = np.array(fill or 0).astype(dtype)
    out = allocate((len(rows), *shape), dtype)
    out[...] = filler
    if rank == 1:  # token ids: the commonest case, at a third of the general cost
        for number, row in enumerate(rows):
            out[number, : len(row)] = row if len(row) <= shape[0] else row[: shape[0]]
        return out
    for target, row in zip(out, rows, strict=True):
        region = tuple(map(slice, map(min, row.shape, shape)))
        target[region] = row[region]
    return out


def type_name(value: Any) -> str:
    """The type by which columns are compared. Strings of all lengths are one type, and so are bytes."""
    if isinstance(value, dict):
        return "dict"
    if _is_text(value.dtype):
        return "str" if value.dtype.kind == "U" else "bytes"
    return _dtype_name(value.dtype)


def _is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "USO" or (dtype.type is np.void and dtype.names is None)


def _check_alike(name: str, shape: tuple[int, ...] | None, kind: str, value: Any, number: int) -> None:
    if type_name(value) != kind:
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
