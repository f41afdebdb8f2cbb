"""Turns Arrow arrays into the fields of a `Table`, with no step for each row where the values are numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from loader._core.dtypes import Array
from loader._core.extras import LazyModule
from loader._core.ragged import Lists
from loader._core.table import Field

pa = LazyModule("pyarrow", "arrow")

ValueKind = str | tuple[tuple[str, "ValueKind"], ...]
"""A type without what makes no difference to its Python values. A nested one lists its members."""


def field_of_array(array: Any) -> Field:
    """The field that stands for `array.to_pylist()`, except that fixed-size lists of numbers are arrays."""
    kind = array.type
    if pa.types.is_fixed_size_list(kind) and _is_number(kind.value_type):
        return _vectors(array)
    if not array.null_count:
        if (numbers := _python_numbers(array)) is not None:
            return numbers
        if (lists := _lists(array)) is not None:
            return lists
    values: list[Any] = array.to_pylist()
    return values


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _numbers(array: Any) -> Array:
    """A view of an array without nulls. `to_numpy` would import pandas."""
    kind = array.type
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    dtype = np.dtype(f"{letter}{kind.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _python_numbers(array: Any) -> Array | None:
    # Widened, since a narrow vector stands for NumPy's scalars, and a part with a null gives Python's.
    if pa.types.is_boolean(array.type):
        return _bits(array, 1)
    if not _is_number(array.type):
        return None
    numbers = _numbers(array)
    if numbers.dtype == np.uint64 and numbers.max(initial=0) >= 2**63:
        return None
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return numbers.astype(np.float64 if numbers.dtype.kind == "f" else np.int64)


def _lists(array: Any) -> Lists | None:
    if not (pa.types.is_list(array.type) or pa.types.is_large_list(array.type)):
        return None
    values = array.values
    if not _is_number(values.type) or pa.types.is_uint64(values.type) or values.null_count:
        return None
    return Lists(_numbers(values), _numbers(array.offsets).astype(np.int64))


def _vectors(array: Any) -> Field:
    width = array.type.list_size
    values = array.values.slice(array.offset * width, len(array) * width)
    matrix = _numbers(values).reshape(len(array), width).copy()
    if not (array.null_count or values.null_count):
        return matrix
    rows = zip(array.to_pylist(), matrix, strict=True)
    return [row if row is None or None in row else vector for row, vector in rows]


def row_sizes(array: Any) -> Array:
    """About how many bytes each value of an array takes once it is decoded."""
    kind, types = array.type, pa.types
    sizes: Array = np.zeros(len(array), np.int64)
    if not len(array) or types.is_null(kind):
        return sizes
    if isinstance(kind, pa.BaseExtensionType):
        return row_sizes(array.storage)
    if types.is_dictionary(kind):
        sizes += np.append(row_sizes(array.dictionary), 0).take(_numbers(array.indices), mode="clip")
        return sizes * _is_valid(array)
    if types.is_struct(kind):
        return sum((row_sizes(array.field(number)) for number in range(kind.num_fields)), sizes)
    if types.is_fixed_size_list(kind):
        values = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        return row_sizes(values).reshape(len(array), -1).sum(axis=1) if len(values) else sizes
    if types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        offsets = _numbers(array.offsets).astype(np.int64)
        if _is_number(array.values.type):
            sizes += np.diff(offsets) * array.values.type.byte_width
        else:
            ends = row_sizes(array.values[offsets[0] : offsets[-1]]).cumsum()
            sizes += np.diff(np.append(0, ends)[offsets - offsets[0]])
        return sizes + 8
    if (name := str(kind)) in ("string_view", "binary_view"):
        return row_sizes(array.cast(pa.large_binary()))
    if name.removeprefix("large_") in ("string", "binary"):
        dtype = np.dtype(np.int64 if name.startswith("large_") else np.int32)
        offsets = np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)
        sizes += np.diff(offsets)
        return sizes + 8
    return sizes + (8 if types.is_nested(kind) else max(1, int(kind.bit_width) // 8))


def _is_valid(array: Any) -> Array | bool:
    return _bits(array, 0) if array.null_count else True


def _bits(array: Any, buffer: int) -> Array:
    bits = np.unpackbits(np.frombuffer(array.buffers()[buffer], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def value_kind(kind: Any) -> ValueKind:
    """What the Python values of an Arrow type are like."""
    types = pa.types
    if types.is_dictionary(kind):
        return value_kind(kind.value_type)
    if types.is_struct(kind):
        return tuple(
            sorted(((field.name, value_kind(field.type)) for field in kind), key=lambda pair: pair[0])
        )
    if types.is_list(kind) or types.is_large_list(kind):
        return (("[]", value_kind(kind.value_type)),)
    if types.is_fixed_size_list(kind):
        return ((f"[{kind.list_size}]", str(kind.value_type)),)
    if types.is_map(kind):
        return (("[key]", value_kind(kind.key_type)), ("[value]", value_kind(kind.item_type)))
    if types.is_timestamp(kind):
        return f"timestamp in {kind.tz}"
    if _is_number(kind):
        return "int" if types.is_integer(kind) else "float"
    return str(kind).removeprefix("large_").removesuffix("_view")


def kinds_agree(first: ValueKind, second: ValueKind) -> bool:
    """Whether two kinds are alike. A writer that saw only nulls gives the type "null", which is like any."""
    if isinstance(first, str) or isinstance(second, str):
        return first == second or "null" in (first, second)
    return [name for name, _ in first] == [name for name, _ in second] and all(
        kinds_agree(one, other) for (_, one), (_, other) in zip(first, second, strict=True)
    )
