"""Stacks one column's rows into a batch, checking each, and pads where asked."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core.casts import conformed, constant_for, model_of, typed_by
from loader._core.columnar import Column, Ragged, values_of
from loader._core.columns import Deferred, to_column
from loader._core.compiled import row_loops
from loader._core.dtypes import Array, text_type
from loader._core.errors import DataError
from loader._core.items import Item
from loader._core.strings import joint_dtype, pack_objects, pack_strings
from loader._core.table import Table
from loader._operators.base.readers import Allocate
from loader._operators.batch.options import Pad, PadShape


def stacked_column(name: str, column: Column, pad: Pad | None, allocate: Allocate) -> Any:
    """The batch of a column. Numbers and vectors of them take no step for each row, and an array no copy."""
    wanted, fill = pad or (None, None)
    if isinstance(column, list):
        if isinstance(column[0], dict):
            return _stacked_dicts(name, column, pad, allocate)
        if pad is None and set(map(type, column)) == {str}:
            return pack_strings(column)
    elif not isinstance(column, Table) and not isinstance(fill, str | bytes):
        rank = 1 if isinstance(column, Ragged) else column.ndim - 1
        if isinstance(column, np.ndarray) and (pad is None or not (rank or wanted)):
            return np.ascontiguousarray(column)
        if rank == 1 and (batch := _stacked_vectors(name, Ragged.of(column), pad, allocate)) is not None:
            return batch
    rows = values_of(column)
    return stacked(name, rows, allocate) if pad is None else padded(name, rows, *pad, allocate)


def _stacked_vectors(name: str, vectors: Ragged, pad: Pad | None, allocate: Allocate) -> Array | None:
    """None if they are all empty, or must be cut or refused."""
    lengths, (wanted, fill) = vectors.lengths, pad or (None, None)
    longest = int(lengths.max())
    width = (wanted and wanted[0]) or longest
    is_ragged = pad is None and lengths.min() < longest
    if is_ragged or not 0 < longest <= width or (wanted is not None and len(wanted) != 1):
        return None
    out = allocate((len(vectors), width), vectors.flat.dtype)
    out[...] = _filler(name, vectors.flat, fill)
    out[np.arange(width) < lengths[:, None]] = vectors.values
    return out


def _stacked_dicts(name: str, rows: list[Any], pad: Pad | None, allocate: Allocate) -> dict[Any, Any]:
    """Each key is a column of its own. Scalars are not padded."""
    for row in rows:
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            found = list(row) if isinstance(row, dict) else "no dict"
            raise DataError(
                f"Cannot batch dicts with different keys in column '{name}': "
                f"the first row has {list(rows[0])} and another has {found}."
            )
    batch = {}
    for key in rows[0]:
        try:
            entries = [to_column(row[key]) for row in rows]
        except (TypeError, ValueError) as error:
            raise DataError(f"Cannot batch the key {key!r} of column '{name}'. {error}") from error
        is_scalar = getattr(entries[0], "ndim", None) == 0
        batch[key] = stacked_column(f"{name}[{key!r}]", entries, None if is_scalar else pad, allocate)
    return batch


def stacked(name: str, rows: Sequence[Any], allocate: Allocate = np.empty) -> Array:
    """Stack arrays of one shape."""
    if row_loops and (batch := row_loops.stack_alike(rows, allocate, sys.maxsize)) is not None:
        return batch
    rows = _of_one_type(name, rows)
    shape = rows[0].shape
    for number, row in enumerate(rows):
        if row.shape != shape:
            raise DataError(
                f"Cannot batch rows with different shapes in column '{name}': the first row of the batch has "
                f"shape {shape} and row {number} of it has shape {row.shape}. "
                "Pad them with padded_batch() or per_batch_map, or resize them in a map."
            )
    if text_type(rows[0]) and rows[0].size:
        dtype = joint_dtype(rows, len(rows) * math.prod(shape))
        return pack_objects(np.array([row.tolist() for row in rows] if dtype.hasobject else rows, dtype))
    out = allocate((len(rows), *shape), rows[0].dtype)
    for number, row in enumerate(rows):
        out[number] = row
    return out


def padded(name: str, rows: Sequence[Any], wanted: PadShape, fill: Any, allocate: Allocate) -> Any:
    """Stack rows that are padded or cut to `wanted`, in which None means the largest of the batch."""
    first = rows[0]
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
            raise _type_error(name, type_name(rows[0]), row, number)
    model = model_of(rows)
    kind = type_name(model)
    if flat and model.ndim:
        model = np.empty((0,) * model.ndim, text_type(model) or model.dtype)
    alike = [row if row.size and row.dtype is model.dtype else conformed(row, model, name) for row in rows]
    for number, row in enumerate(alike):
        if row.dtype is not model.dtype and type_name(row) != kind:
            raise _type_error(name, kind, row, number)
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


def _type_error(name: str, kind: str, row: Any, number: int) -> DataError:
    return DataError(
        f"Cannot batch rows of different types in column '{name}': "
        f"the first row of the batch is {kind} and row {number} of it is {type_name(row)}."
    )


@functools.lru_cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return str(dtype)  # NumPy takes microseconds over this
