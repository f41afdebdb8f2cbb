"""Changes of type that lose no value, and the type that rows of several types have in common."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columns import is_empty_list, to_column
from loader._core.dtypes import Array, is_float, is_number, text_type
from loader._core.errors import DataError
from loader._core.strings import pack_objects

Constant = bool | int | float | str | bytes

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


def checked_cast(values: Array, dtype: np.dtype[Any], subject: str) -> Array:
    """Cast numbers. Floats may be rounded to a narrower float type; any other change is a DataError.

    The message starts with `subject`, such as "The pad value is", and goes on with the first such value.
    """
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if is_float(values.dtype) and is_float(dtype):
            lost = (np.isinf(cast) != np.isinf(values)) | (np.isnan(cast) != np.isnan(values))
        else:
            # A round trip between a signed and an unsigned type of one width hides the change of sign.
            lost = (cast.astype(values.dtype) != values) | ((cast < 0) != (values < 0))
    if lost.any():
        raise DataError(f"{subject} {values[lost].flat[0]}, which {dtype.name} cannot hold.")
    return cast


def check_constant(name: str, value: object) -> Constant:
    """Return an argument as a Python number, str or bytes."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, Constant):
        raise checks.wrong_type(name, value, "a number, a bool, a str or bytes")
    if isinstance(value, int):
        checks.integer(name, int(value), -(2**63), 2**64 - 1)
    return value


def constant_for(column: Array, value: Constant, subject: str) -> Array:
    """Return a pad or fill value as a 0-d array that can go into `column`, or raise DataError."""
    if isinstance(value, str | bytes):
        if text_type(column) is (str if isinstance(value, str) else bytes):
            return pack_objects(np.array(value, object))
    elif is_number(column.dtype):
        return _number_as(column.dtype, value, repr(value), subject)
    elif text_type(column) is None:
        return np.array(value).astype(column.dtype)  # dates and records
    raise DataError(f"{subject} {value!r:.80}, but the column holds {family(column)}.")


@functools.lru_cache(maxsize=256)
def _number_as(dtype: np.dtype[Any], value: float, spelling: str, subject: str) -> Array:
    """Remembered, since the check costs more than padding a row. `spelling` keeps -0.0 apart from 0.0."""
    try:
        return checked_cast(np.array(float(value) if is_float(dtype) else value), dtype, subject)
    except DataError:
        raise DataError(f"{subject} {spelling}, which {dtype.name} cannot hold.") from None


def family(column: Array) -> str:
    """Name the kind of values. Nothing is ever converted from one kind to another."""
    return {str: "strings", bytes: "bytes", None: "numbers"}[text_type(column)]


def blank_for(column: Array) -> Constant:
    """Return 0, or the empty string or bytes."""
    return (text_type(column) or int)()


def typed_by(column: Array, value: Constant) -> Array:
    """Give an empty list, which has no type of its own, that of `value`. Other columns stay as they are."""
    if not is_empty_list(column):
        return column
    blank = value[:0] if isinstance(value, str | bytes) else value
    return np.empty(column.shape, to_column(blank).dtype)


def float_type_of(first: np.dtype[Any], second: np.dtype[Any], rank: int) -> np.dtype[Any] | None:
    """If one type is that of Python's ints and the other a float type that they may join, return that one.

    A row no longer shows whether it was made of Python numbers, so its type must. Lists give only int64
    and float64, and any other pair of arrays is more likely a mistake.
    """
    other = second if first == _INT64 else first if second == _INT64 else None
    if other is not None and (other == _FLOAT64 or (rank == 0 and is_float(other))):
        return other
    return None


def model_of(rows: Sequence[Array]) -> Array:
    """Return the row whose type and rank the others should take."""
    typed = [row for row in rows if not _is_untyped(row)]
    if not typed:
        return max(rows, key=lambda row: (row.ndim, not is_empty_list(row)))
    first = typed[0]
    if first.dtype != _INT64:
        return first
    return next((row for row in typed if float_type_of(_INT64, row.dtype, row.ndim) is not None), first)


def conformed(row: Array, model: Array, name: str) -> Array:
    """Give an empty list the type and rank of `model`, and ints its float type. Leave other rows alone."""
    if _is_untyped(row):
        shape = (0, *model.shape[1:]) if row.shape == (0,) else row.shape
        # Objects do not say whether they are strs or bytes when there are none.
        return np.empty(shape, text_type(model) or model.dtype)
    if row.dtype == _INT64 and float_type_of(_INT64, model.dtype, row.ndim) is not None:
        return checked_cast(row, model.dtype, f"Among the floats of column '{name}' is the integer")
    return row


def _is_untyped(row: Array) -> bool:
    """Whether it is an empty list, or what `np.array([])` makes of one."""
    return not row.size and row.dtype == _FLOAT64
