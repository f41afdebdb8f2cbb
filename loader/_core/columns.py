"""How Python values become columns, and when a column must be copied."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader._core import extras
from loader._core.compiled import row_loops
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.items import SCALARS, Item, mapped
from loader._core.strings import pack_objects, pack_strings

Row = list[Any]
"""One value per column: an array, a dict, a `Deferred` or an `Item`."""

SMALL_BYTES = 4096
"""Up to this size a copy is cheaper than finding out whether one is needed."""
_INT64_END = 2**63
_FLOAT64 = np.dtype(np.float64)
_MOST_DIMENSIONS = 64
_NUMBERS = (int, float, complex, np.number, np.bool_)
# It equals float64, and the mark survives copies and pickling.
_EMPTY_LIST = np.dtype(np.float64, metadata={"empty_list": True})
_is_gil_enabled = getattr(sys, "_is_gil_enabled", None)


@dataclass(frozen=True, slots=True)
class Deferred:
    """An array that is not computed yet, so that `write(out)` can put it straight into a batch."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    write: Callable[[Array], object]

    @property
    def nbytes(self) -> int:
        """The size that it will have."""
        return math.prod(self.shape) * self.dtype.itemsize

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
    elif kind is float or (kind is int and -_INT64_END <= value < _INT64_END):
        return np.array(value)
    elif kind is str:
        return np.array(value, object) if "\0" in value and value[-1] == "\0" else np.array(value)
    elif kind is list or kind is tuple:
        array = _from_list(value)
    elif isinstance(value, dict) or kind is Deferred or kind is Item:
        return value
    elif isinstance(value, np.ndarray):
        array = to_array(value) if hasattr(value, "mask") else np.asarray(value)
    elif isinstance(value, _NUMBERS):
        array = np.array(value)
    elif isinstance(value, bytes):
        # NumPy's "S" type drops trailing NULs when it is read. "V" keeps them.
        return np.array(value, f"V{len(value)}" if value.endswith(b"\0") else None)
    elif hasattr(kind, "detach"):
        array = to_array(value)  # before the abstract classes, which are slow to test for
    elif isinstance(value, Mapping):
        return dict(value)
    elif isinstance(value, str | os.PathLike):
        return to_column(_plain(value))
    else:
        array = _from_list(value) if isinstance(value, list | tuple) else to_array(value)
    dtype = array.dtype
    if dtype.isbuiltin == 1 and not dtype.hasobject:
        return array
    if not dtype.isnative:
        raise DataError(f"Big-endian arrays are not supported, got {dtype}. Convert with astype() first.")
    return _from_objects(array, value) if dtype.hasobject else array


def to_array(value: Any) -> Array:
    """Like `np.asarray`, for the CPU tensors of any framework too. Masked values raise ValueError."""
    if hasattr(value, "asnumpy"):
        value = value.asnumpy()
    elif hasattr(value, "detach"):
        value = _from_torch(value.detach())
    elif is_masked_array(value) and (hidden := np.count_nonzero(value.mask)):
        raise ValueError(
            f"A masked array hides {hidden} of its values, and a column has no mask. "
            "Use its filled(value), and pass its mask as another column if you need it."
        )
    return np.asarray(value)


def is_masked_array(value: object) -> bool:
    """Whether it is a `np.ma.MaskedArray`. NumPy imports that module only on first use."""
    return isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def is_empty_list(column: Any) -> bool:
    """Whether a column was made from a list without values, so that its type is only NumPy's default."""
    return type(column) is np.ndarray and not column.size and column.dtype.metadata == _EMPTY_LIST.metadata


def starts_with_number(items: Sequence[Any]) -> bool:
    """Whether the first value of a list, at any depth, is a number. True too if there is none."""
    return isinstance(_first_leaf(items), _NUMBERS)


def _first_leaf(value: Any) -> Any:
    for _ in range(_MOST_DIMENSIONS):
        if type(value) is not list and type(value) is not tuple:
            break
        value = value[0] if value else 0.0
    return value


def _from_list(items: Sequence[Any]) -> Array:
    """The first value says what kind of list it is, so that a list of numbers is walked only by NumPy."""
    first = items[0] if items else 0.0
    if type(first) is not int and type(first) is not float:
        if type(first) is str:
            try:
                return pack_strings(items)
            except TypeError:
                pass  # not all are strs
        if type(first) is np.ndarray and set(map(type, items)) == {np.ndarray}:
            return np.array(items)
        first = _first_leaf(first)
        if not isinstance(first, _NUMBERS):
            return _from_other_list(_plain(items), isinstance(first, str | bytes | os.PathLike))
    array = np.array(items)
    if array.dtype is not _FLOAT64:
        return array
    if not array.size:
        return np.empty(array.shape, _EMPTY_LIST)
    if type(first) is int and float not in map(type, items) and array.max() >= _INT64_END:
        return _from_large_ints(np.array(items, object), array)
    return array


def _from_other_list(items: list[Any], starts_with_text: bool) -> Array:
    if starts_with_text:
        objects = np.array(items, object)
        if set(map(type, objects.flat)) in ({str}, {bytes}):
            return objects
    return np.array(items)


def _from_large_ints(objects: Array, floats: Array) -> Array:
    """NumPy rounds ints to floats if some need uint64 and others fit int64, as 64-bit hashes do."""
    if not all(isinstance(item, int) for item in objects.flat):
        return floats
    if objects.min() < 0:
        raise ValueError(f"No integer type holds both {objects.min()} and {objects.max()}.")
    return objects.astype(np.uint64)


def _plain(item: Any) -> Any:
    """Replace what NumPy would misread inside a list."""
    if type(item) in SCALARS or type(item) is np.ndarray:
        return item
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if isinstance(item, str):
        return str.__str__(item)  # NumPy would take the name of an enum's member, cut to the value's length
    if isinstance(item, bytes):
        return bytes(item)
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    if isinstance(item, Mapping):
        return dict(item)
    return to_array(item) if hasattr(item, "shape") else item


def _from_objects(array: Array, value: Any) -> Array:
    """Convert an array of Python objects, or of NumPy 2's strings."""
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if not kinds <= SCALARS:
        items = _plain(items)
        kinds = set(map(type, items))
    if kinds <= {str}:
        return pack_strings(items).reshape(array.shape)
    if kinds == {bytes}:
        return pack_objects(np.array(items, object).reshape(array.shape))
    if all(issubclass(kind, (*_NUMBERS, np.ndarray)) for kind in kinds) and array.dtype.kind == "O":
        numbers = _from_list(items)
        if not numbers.dtype.hasobject and numbers.dtype.kind not in "US":
            return numbers.reshape(array.shape + numbers.shape[1:])
    raise TypeError(
        "A column holds arrays, numbers that fit 64 bits, strings, bytes or a dict, "
        f"but got {type(value).__name__} {value!r:.80}, which NumPy can only store as an object."
    )


def _from_torch(tensor: Any) -> Any:
    try:
        return tensor.numpy()
    except TypeError:
        name = str(tensor.dtype).removeprefix("torch.")
        if not name.startswith(("bfloat", "float8")):
            raise
    # NumPy has no such types of its own, so the bits cross as integers.
    bits = tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")).numpy()
    return bits.view(getattr(extras.require("ml_dtypes", "torch"), name))


def ensure_owned(row: Row, position: int) -> Any:
    """Return a column as a contiguous, writable value that nothing but `row` refers to.

    User code may refill or keep what it returned, and may change what it is given, so a value is
    copied between the two unless its reference count shows that its maker has let go of it.
    """
    value = row[position]
    if type(value) is Item and row_loops:
        del value
        return Item(row_loops.owned_item(row, position, copy_item_plainly))
    if type(value) is not np.ndarray:
        return value.compute() if type(value) is Deferred else copy_nested(value)
    if value.nbytes <= SMALL_BYTES or not value.flags.carray:
        return value.copy()
    del value
    return row[position] if _is_unshared(row, position) else row[position].copy()


def ensure_row_owned(row: Row) -> Row:
    """Apply `ensure_owned` to every column, in place."""
    if row_loops:
        return row_loops.own_columns(row, ensure_owned, copy_item_plainly)
    for position in range(len(row)):
        row[position] = ensure_owned(row, position)
    return row


def copy_nested(value: Any) -> Any:
    """Like `copy_item`, for a column. Mappings become dicts, and other objects are not looked into."""
    if type(value) in SCALARS:
        return value
    if type(value) is Item:
        return Item(copy_item(value.value))
    if type(value) in (list, tuple):
        return type(value)(map(copy_nested, value))
    if type(value) is not np.ndarray and isinstance(value, (dict, Mapping)):
        return {key: copy_nested(item) for key, item in value.items()}
    return _copy_leaf(value)


def copy_item(value: Any) -> Any:
    """Copy the arrays, tensors, PIL images and containers in an item's value, each as the kind that it is."""
    return row_loops.copy_item(value, copy_item_plainly) if row_loops else copy_item_plainly(value)


def copy_item_plainly(value: Any) -> Any:
    """`copy_item` in Python, for the values that the compiled loops do not know."""
    return mapped(_copy_leaf, value)


def _copy_leaf(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return value.clone()
    # An image that is still in its file has tiles. Reading it here would defeat the user's `draft()`.
    if (
        (pillow := sys.modules.get("PIL.Image"))
        and isinstance(value, pillow.Image)
        and not getattr(value, "tile", None)
    ):
        image = object.__new__(type(value))  # `copy()` alone would lose its format and its file's name
        vars(image).update(
            vars(value) | {name: part for name, part in vars(value.copy()).items() if part is not None}
        )
        return image
    return value.compute() if type(value) is Deferred else value


def _is_unshared(row: Row, position: int) -> bool:
    """Whether only `row` refers to an array, and only that array to the memory it views.

    What a count means depends on the interpreter, so each call measures an object with one holder and then
    with two. Neither that object nor the array is ever in a variable, where a debugger would add a holder.
    """
    count = getattr(sys, "getrefcount", None)
    # Without the GIL, a count that other threads have changed is only an estimate.
    if count is None or (_is_gil_enabled is not None and not _is_gil_enabled()):
        return False
    control = [object()]
    alone = count(control[0])
    control *= 2
    if count(control[0]) != alone + 1 or count(row[position]) != alone:
        return False
    if row[position].flags.owndata:
        return True
    if type(row[position].base) is not np.ndarray or not row[position].base.flags.owndata:
        return False
    return bool(count(row[position].base) == alone)
