"""A MindRecord schema, and the two parts of a row: raw (MessagePack scalars) and blob (bytes and arrays)."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader._core.columns import to_array, to_column
from loader._core.dtypes import Array, widened
from loader._core.errors import DataError
from loader._core.extras import LazyModule

NUMBER_TYPES = ("int32", "int64", "float32", "float64")
NOT_IN_NAMES = re.compile(r"[^0-9A-Za-z_]")

_msgpack = LazyModule("msgpack", "records")
_MOST_DIMENSIONS = 32
_LENGTH_BYTES, _COUNT_BYTES = 8, 4
# What MindSpore stores for a part that has no fields.
_EMPTY_RAW, _EMPTY_BLOB = {"id": 0}, bytes(4)
_WIDTHS = np.array([1, 2, 4, 8])
_CODE_SHIFTS = np.array([6, 4, 2, 0], np.uint8)
_WIDTH_LIMITS = np.array([2**7, 2**15, 2**31])
_WIDTHS_OF_BYTE = _WIDTHS[np.arange(256)[:, None] >> _CODE_SHIFTS & 3]


@dataclass(frozen=True)
class Field:
    """One field of a schema. `shape` is None for a scalar, and may hold one -1."""

    name: str
    type: str
    shape: tuple[int, ...] | None

    @property
    def is_blob(self) -> bool:
        """Whether it is stored in the blob part."""
        return self.type == "bytes" or self.shape is not None

    def convert(self, value: Any) -> Any:
        """Return `value` as this field holds it: an int, float, str, bytes or array."""
        try:
            if self.type in NUMBER_TYPES:
                numbers = self._numbers(value)
                return numbers.item() if self.shape is None else self.shaped(numbers)
            if isinstance(value, np.ndarray) and value.size == 1:
                value = to_array(value).item()
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if self.type == "bytes" and isinstance(value, bytes | bytearray | memoryview):
                return bytes(value)
            if self.type == "string" and isinstance(value, str):
                return value.encode().decode()
            raise ValueError(f"got {type(value).__name__} {value!r:.60}")
        except ValueError as error:
            raise DataError(f"Field '{self.name}' is {self}, but {error}.") from None

    def shaped(self, values: Array) -> Array:
        """Give values the shape of this array field."""
        assert self.shape is not None
        fixed = math.prod(size for size in self.shape if size != -1)
        shape = [values.size // fixed if size == -1 else size for size in self.shape]
        if math.prod(shape) != values.size:
            raise ValueError(f"got {values.size} values, which do not fit that shape")
        return values.reshape(shape)

    def __str__(self) -> str:
        return self.type if self.shape is None else f"{self.type}{list(self.shape)}"

    def _numbers(self, value: Any) -> Array:
        given = value if type(value) is np.ndarray and not value.dtype.hasobject else _to_numbers(value)
        given = widened(given)
        if (self.shape is None and given.ndim) or (
            given.size and given.dtype.kind not in ("biuf" if self.type.startswith("float") else "biu")
        ):
            raise ValueError(f"got {type(value).__name__} {value!r:.60}")
        if given.dtype == self.type:
            return given
        with np.errstate(over="ignore", invalid="ignore"):
            numbers = given.astype(self.type)
            if numbers.dtype.kind != "f":
                lost = numbers != given
            elif given.dtype.kind == "f":
                lost = np.isinf(numbers) & ~np.isinf(given)
            elif (rounded := numbers.astype(given.dtype) != given).any():
                raise ValueError(f"got the integer {given[rounded].flat[0]}, which would be rounded")
            else:
                return numbers
        if lost.any():
            raise ValueError(f"got {given[lost].flat[0]}, which is out of range")
        return numbers


class RowCodec:
    """Encodes and decodes the rows of a schema such as `{"ids": {"type": "int32", "shape": [-1]}}`.

    Raises ValueError for a schema that MindRecord does not allow.
    """

    def __init__(self, schema: object) -> None:
        if not isinstance(schema, dict) or not schema:
            raise ValueError(f"A schema must be a dict with at least one field, got {schema!r:.80}.")
        fields = sorted((_field(*item) for item in schema.items()), key=lambda field: field.name)
        self.fields = {field.name: field for field in fields}
        self.blob_fields = [field.name for field in fields if field.is_blob]

    def schema(self) -> dict[str, dict[str, Any]]:
        """Return the schema as a new dict."""
        return {
            name: {"type": field.type} | ({} if field.shape is None else {"shape": list(field.shape)})
            for name, field in self.fields.items()
        }

    def encode(self, row: Mapping[str, Any]) -> tuple[bytes, bytes, dict[str, Any]]:
        """Return a row's raw part, its blob part and its scalars."""
        scalars, blobs = {}, []
        for name, field in self.fields.items():
            if name not in row:
                raise DataError(f"Field '{name}' is missing.")
            value = field.convert(row[name])
            if not field.is_blob:
                scalars[name] = value
            elif field.type == "bytes":
                blobs.append(value)
            else:
                blobs.append(_pack_ints(value.ravel()) if value.dtype.kind == "i" else value.tobytes())
        if len(blobs) > 1:
            blobs = [part for blob in blobs for part in (len(blob).to_bytes(_LENGTH_BYTES, "big"), blob)]
        return _msgpack.packb(scalars or _EMPTY_RAW), b"".join(blobs) if blobs else _EMPTY_BLOB, scalars

    def decode(self, raw: bytes | None, blob: bytes | None, fields: Sequence[Field]) -> list[Any]:
        """Return the values of `fields`, as `Field.convert` does. A part that holds none may be None."""
        scalars = {} if raw is None else _unpack_scalars(raw)
        blobs = {} if blob is None else self._split(memoryview(blob))
        values = []
        for field in fields:
            if field.is_blob:
                values.append(_decode_blob(field, blobs[field.name]))
            elif field.name in scalars:
                values.append(_decode_scalar(field, scalars[field.name]))
            else:
                raise DataError(f"Field '{field.name}' is missing.")
        return values

    def _split(self, blob: memoryview) -> dict[str, memoryview]:
        if len(self.blob_fields) == 1:
            return {self.blob_fields[0]: blob}
        parts, end = {}, 0
        for name in self.blob_fields:
            start = end + _LENGTH_BYTES
            end = start + int.from_bytes(blob[end:start], "big")
            if end > len(blob):
                raise DataError(f"Field '{name}' is cut off.")
            parts[name] = blob[start:end]
        return parts


def _to_numbers(value: Any) -> Array:
    """Convert a value as a column would be. What no column holds comes back as an object."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return to_array(value)  # in either byte order
    try:
        column = to_column(value)
    except TypeError:
        column = None
    return column if isinstance(column, np.ndarray) else np.array(None)


def _field(name: object, entry: object) -> Field:
    if not isinstance(name, str) or not name or NOT_IN_NAMES.search(name):
        raise ValueError(f"A field's name must be made of ASCII letters, digits and '_', got {name!r:.80}.")
    if not isinstance(entry, dict) or not {"type"} <= entry.keys() <= {"type", "shape"}:
        raise ValueError(
            f"Field '{name}' must be a dict with a 'type' and perhaps a 'shape', got {entry!r:.80}."
        )
    types = NUMBER_TYPES if "shape" in entry else (*NUMBER_TYPES, "string", "bytes")
    if entry["type"] not in types:
        raise ValueError(f"The type of field '{name}' must be one of {', '.join(types)}, got {entry!r:.80}.")
    if "shape" not in entry:
        return Field(name, entry["type"], None)
    shape = entry["shape"]
    if (
        not isinstance(shape, list | tuple)
        or not 1 <= len(shape) <= _MOST_DIMENSIONS
        or not all(isinstance(size, int | np.integer) and (size > 0 or size == -1) for size in shape)
        or shape.count(-1) > 1
        or abs(math.prod(map(int, shape))) >= 2**32
    ):
        raise ValueError(
            f"The shape of field '{name}' must be a list of 1 to {_MOST_DIMENSIONS} positive sizes, of which "
            f"one may be -1, for fewer than 2**32 values, got {shape!r:.80}."
        )
    return Field(name, entry["type"], tuple(map(int, shape)))


def _unpack_scalars(raw: bytes) -> dict[str, Any]:
    try:
        scalars = _msgpack.unpackb(raw, max_array_len=0, max_ext_len=0)
    except (ValueError, _msgpack.UnpackException) as error:
        raise DataError(f"Its scalar fields are not valid MessagePack: {error!r:.200}.") from None
    if not isinstance(scalars, dict):
        raise DataError("Its scalar fields are not a MessagePack map.")
    return scalars


def _decode_scalar(field: Field, value: Any) -> Any:
    if isinstance(value, dict):
        raise DataError(f"Field '{field.name}' is {field}, but a map is stored.")
    # Most values need no look at their range, which costs more than the rest of a small row.
    if field.type.startswith("int") and type(value) is int and -(2**31) <= value < 2**31:
        return value
    if field.type.startswith("float") and type(value) is int:
        value = float(value)  # MindSpore stores an int as it was given, and rounds it when it reads
    return field.convert(value)


def _decode_blob(field: Field, data: memoryview) -> Any:
    if field.type == "bytes":
        return bytes(data)
    try:
        values = _unpack_ints(data) if field.type.startswith("int") else np.frombuffer(data, field.type)
        if values.itemsize > np.dtype(field.type).itemsize:
            return field.convert(values)
        return field.shaped(values.astype(field.type))
    except ValueError as error:
        raise DataError(f"Field '{field.name}' is {field}, but it is damaged: {error}.") from None


def _pack_ints(values: Array) -> bytes:
    """Store a count, a 2-bit width code for each value, and each value in 1, 2, 4 or 8 bytes."""
    values = values.astype("<i8")
    codes = np.zeros((-(-len(values) // 4), 4), np.uint8)
    used = codes.reshape(-1)[: len(values)]
    magnitudes = values ^ values >> 63
    for limit in _WIDTH_LIMITS:
        used += magnitudes >= limit
    needed = np.take(np.arange(8) < _WIDTHS[:, None], used, axis=0)
    packed_codes = (codes << _CODE_SHIFTS).sum(1, np.uint8)
    kept = values.view(np.uint8)[needed.reshape(-1)]
    return b"".join((len(values).to_bytes(_COUNT_BYTES, "big"), packed_codes.data, kept.data))


def _unpack_ints(data: memoryview) -> Array:
    count = int.from_bytes(data[:_COUNT_BYTES], "big")
    start = _COUNT_BYTES + -(-count // 4)
    size = len(data) - start
    if size < count:
        raise ValueError(f"{count} numbers do not fit in {len(data)} bytes")
    codes = np.frombuffer(data[_COUNT_BYTES:start], np.uint8)
    if size == count and not codes.any():
        return np.frombuffer(data[start:], np.int8)
    widths = _WIDTHS_OF_BYTE.take(codes, axis=0).reshape(-1)[:count]
    ends = widths.cumsum()
    if not count or ends[-1] != size:
        raise ValueError(f"{count} numbers do not fill {len(data)} bytes")
    # Read the word that ends with each value. Shifting out the bytes before it extends its sign.
    word = 8 if widths.max() == 8 else 4
    padded = bytes(word) + data[start:]
    words: Array = np.ndarray((size + 1,), f"<i{word}", padded, strides=(1,)).take(ends)
    words >>= 8 * (word - widths)
    return words
