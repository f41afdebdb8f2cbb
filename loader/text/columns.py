"""Reads and makes the columns that text operations work on."""

from __future__ import annotations

from loader._core.dtypes import Array, text_type
from loader._core.errors import DataError


def strings_of(column: Array) -> list[str]:
    """Return the strs of a column of any shape. An empty one may have any type."""
    if column.size and (kind := text_type(column)) is not str:
        got = "bytes. Decode them first, with text.to_str" if kind else column.dtype.name
        raise DataError(f"It needs strings, got {got}.")
    strings: list[str] = column.ravel().tolist()
    return strings


def require_rank(column: Array, ranks: tuple[int, ...], expected: str) -> Array:
    """Return `column` if it has one of these numbers of dimensions."""
    if column.ndim not in ranks:
        raise DataError(f"It needs {expected}, got the shape {column.shape}.")
    return column
