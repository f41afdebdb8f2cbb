"""Arrays of str or of bytes.

NumPy's "U" and "S" types drop trailing NULs, and give every item the room of the longest. Where the first
would change a value, or the second would waste much memory, the array holds Python objects instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core.dtypes import Array

_OBJECT = np.dtype(object)
_CHARACTER_BYTES = 4
# Fixed width is given up only past both of these.
_MOST_FIXED_BYTES = 32 * 2**20
_MOST_FIXED_GROWTH = 4


def pack_strings(items: Sequence[str]) -> Array:
    """Return a vector of strs. Raises TypeError if an item is something else."""
    joined = "".join(items)
    if "\0" in joined and any(item.endswith("\0") for item in items):
        return np.array(items, object)
    needed = _CHARACTER_BYTES * len(joined)
    # The first test spares most lists the search for their longest item.
    if needed * len(items) > _MOST_FIXED_BYTES:
        fixed = _CHARACTER_BYTES * max(map(len, items)) * len(items)
        if _is_wasteful(fixed, needed):
            return np.array(items, object)
    return np.array(items, str)


def pack_objects(array: Array) -> Array:
    """Give an array of str objects, or of bytes objects, a fixed width if it can have one."""
    if not array.dtype.hasobject:
        return array
    items = array.ravel().tolist()
    if not items or isinstance(items[0], str):
        return pack_strings(items).reshape(array.shape)
    lengths = list(map(len, items))
    if _is_wasteful(max(lengths) * len(items), sum(lengths)) or any(item.endswith(b"\0") for item in items):
        return array
    return array.astype(bytes)


def joint_dtype(parts: Sequence[Array], size: int) -> np.dtype[Any]:
    """Return the type for an array of `size` items from `parts`. Once filled, it goes to `pack_objects`."""
    dtypes = {part.dtype for part in parts}
    if any(dtype.kind not in "US" for dtype in dtypes):
        return _OBJECT
    widest = max(dtypes, key=lambda dtype: dtype.itemsize)
    return _OBJECT if _is_wasteful(widest.itemsize * size, sum(part.nbytes for part in parts)) else widest


def _is_wasteful(fixed_bytes: int, needed_bytes: int) -> bool:
    return fixed_bytes > max(_MOST_FIXED_BYTES, _MOST_FIXED_GROWTH * needed_bytes)
