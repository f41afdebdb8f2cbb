"""How Python values become columns, and when a column must be copied."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader.dtypes import Array
from loader.errors import DataError

Row = list[Any]
"""One value per column: an array, a dict or a `Deferred`."""

SMALL_BYTES = 4096
"""Up to this size a copy is cheaper than finding out whether one is needed."""
_INT64_END = 2**63


@dataclass(frozen=True, slots=True)
class Deferred:
    """An array that is not computed yet, so that `write(out)` can put it straight into a batch."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    write: Callable[[Array], object]

    def compute(self) -> Array:
        """Write the value into a new array."""
        out = np.empty(self.shape, self.dtype)
        self.write(out)
        return out


def to_column(value: Any) -> Any:
    """Turn what user code returned into an array or a dict, without a copy where none is needed.

    Raises TypeError or ValueError for a value that no column can hold.
    """
    kind = type(value)
    if kind is np.ndarray:
        array = value
    elif kind is float or kind is str or (kind is int and -_INT64_END <= value < _INT64_END):
        return np.array(value)
    elif isinstance(value, dict) or kind is Deferred:
        return value
    elif isinstance(value, bytes):
        # NumPy's "S" type drops trailing NULs when it is read. "V" keeps them.
        return np.array(value, f"V{len(value)}" if value.endswith(b"\0") else None)
    elif kind is list:
        array = np.array(value)
    else:
        array = to_array(value)
    dtype = array.dtype
    if dtype.isbuiltin == 1 and not dtype.hasobject:
        return array
    if not dtype.isnative:
        raise DataError(f"Big-endian arrays are not supported, got {dtype}. Convert with astype() first.")
    if dtype.hasobject:
        return _from_objects(array, value)
    if dtype.kind == "S" and isinstance(value, list | tuple):
        objects = np.array(value, object)
        return pack_bytes(objects) if all(isinstance(item, bytes) for item in objects.flat) else array
    return array


def to_array(value: Any) -> Array:
    """Like `np.asarray`, for the CPU tensors of any framework too."""
    if hasattr(value, "asnumpy"):
        value = value.asnumpy()
    elif hasattr(value, "detach"):
        value = value.detach().numpy()
    return np.asarray(value)


def pack_bytes(objects: Array) -> Array:
    """Give an array of bytes objects the "S" type, unless that would cut trailing NULs."""
    return objects if any(item.endswith(b"\0") for item in objects.flat) else objects.astype(bytes)


def _from_objects(array: Array, value: Any) -> Array:
    if all(isinstance(item, str) for item in array.flat):
        return array.astype(str)
    if all(isinstance(item, bytes) for item in array.flat):
        return pack_bytes(array)
    raise TypeError(
        "A column holds arrays, numbers that fit 64 bits, strings, bytes or a dict, "
        f"but got {type(value).__name__} {value!r:.80}, which NumPy can only store as an object."
    )


def own(row: Row, position: int) -> Any:
    """Return a column as a contiguous, writable value that nothing but `row` refers to.

    User code may refill or keep what it returned, and may change what it is given, so a value is
    copied between the two unless its reference count shows that its maker has let go of it.
    """
    value = row[position]
    if type(value) is not np.ndarray:
        return value.compute() if type(value) is Deferred else copy_nested(value)
    if value.nbytes > SMALL_BYTES and value.flags.carray and _references(value) in _UNSHARED:
        return value
    return value.copy()


def own_row(row: Row) -> Row:
    """Apply `own` to every column, in place."""
    for position in range(len(row)):
        row[position] = own(row, position)
    return row


def copy_nested(value: Any) -> Any:
    """Copy arrays and the containers around them. Other objects are passed through."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return {key: copy_nested(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(copy_nested, value))
    return value


def _references(value: Array) -> tuple[int, int]:
    """Count the references to an array and to the array whose memory it views."""
    if value.flags.owndata:
        return sys.getrefcount(value), 0
    if type(value.base) is np.ndarray and value.base.flags.owndata:
        return sys.getrefcount(value), sys.getrefcount(value.base)
    return -1, -1


def _count_unshared(row: Row) -> tuple[int, int]:
    # Makes the same calls as `own`, since the counts differ between Python versions.
    value = row[0]
    return _references(value)


_UNSHARED = {_count_unshared([np.empty(2)]), _count_unshared([np.empty(2)[:1]])}
