"""Turns Arrow arrays into the fields of a `Table`, with no step for each row where the values are numbers."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from loader._core.dtypes import Array
from loader._core.extras import LazyModule
from loader._core.ragged import Lists, Ragged
from loader._core.table import Field, Table, field_values

pa = LazyModule("pyarrow", "arrow")


def field_of_array(array: Any) -> Field:
    """The field that stands for `array.to_pylist()`, but with NumPy's types where Python's would lose one."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType) or _is_tensor(kind):
        return _tensors(array)
    if isinstance(kind, pa.BaseExtensionType) and not kind.extension_name.startswith("arrow."):
        return field_of_array(array.storage)  # so that it makes no difference who has registered it
    if _is_narrow(kind):
        return _with_nulls(_numbers(array).copy(), array)
    if not array.null_count and (numbers := _python_numbers(array)) is not None:
        return numbers
    if _is_list(kind) and (lists := _lists(array)) is not None:
        return _with_nulls(lists, array)
    if pa.types.is_struct(kind) and _needs_numpy(kind):
        members = {field.name: field_of_array(array.field(number)) for number, field in enumerate(kind)}
        return _with_nulls(Table(members).rows(), array)
    values: list[Any] = array.to_pylist()
    return values


def _is_narrow(kind: Any) -> bool:
    return bool(pa.types.is_float32(kind) or pa.types.is_float16(kind) or pa.types.is_uint64(kind))


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _is_tensor(kind: Any) -> bool:
    return pa.types.is_fixed_size_list(kind) and (_is_number(kind.value_type) or _is_tensor(kind.value_type))


def _needs_numpy(kind: Any) -> bool:
    members = (kind.field(number).type for number in range(kind.num_fields))
    return _is_narrow(kind) or _is_tensor(kind) or any(map(_needs_numpy, members))


def _with_nulls(field: Field, array: Any) -> Field:
    if not array.null_count:
        return field
    return [
        value if is_valid else None
        for value, is_valid in zip(field_values(field), _bits(array, 0), strict=True)
    ]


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
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return numbers.astype(np.float64 if numbers.dtype.kind == "f" else np.int64)


def _lists(array: Any) -> Field | None:
    if not len(array):
        return []
    offsets = _numbers(array.offsets).astype(np.int64)
    values, offsets = array.values[offsets[0] : offsets[-1]], offsets - offsets[0]
    if _is_number(values.type) and not values.null_count:
        if _is_narrow(values.type):
            return Ragged(_numbers(values).copy(), offsets)
        return Lists(_numbers(values), offsets)
    if not _needs_numpy(values.type):
        return None
    members = field_values(field_of_array(values))
    rows = [members[start:end] for start, end in itertools.pairwise(offsets.tolist())]
    if not _is_narrow(values.type):
        return rows
    dtype = _numbers(values).dtype
    return [row if None in row else np.array(row, dtype) for row in rows]


def _tensors(array: Any) -> Field:
    """One array for each row, or its lists if it holds a null."""
    kind = array.type
    is_extension = isinstance(kind, pa.FixedShapeTensorType)
    values = stored = array.storage if is_extension else array
    shape, has_nulls = [], False
    while pa.types.is_fixed_size_list(values.type):
        shape.append(width := values.type.list_size)
        has_nulls |= bool(values.null_count)
        values = values.values.slice(values.offset * width, len(values) * width)
    numbers = _bits(values, 1) if pa.types.is_boolean(values.type) else _numbers(values)
    tensors = numbers.reshape(len(array), *(kind.shape if is_extension else shape))
    if is_extension and kind.permutation:
        tensors = tensors.transpose(0, *(axis + 1 for axis in kind.permutation))
    tensors = tensors.copy()
    if not (has_nulls or values.null_count):
        return tensors
    gaps = np.flatnonzero(_bits(values.is_null(), 1)) // (len(values) // len(array))
    listed, with_gaps = stored.to_pylist(), set(gaps.tolist())
    return [
        row if row is None or number in with_gaps else tensors[number] for number, row in enumerate(listed)
    ]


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
