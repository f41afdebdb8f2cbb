"""`ParseExample`: serialized `tf.train.Example` messages to columns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array, ColumnSpec, text_type
from loader._core.errors import DataError
from loader._core.operation import Operation, Specs
from loader._formats.records import example_columns
from loader._formats.records.example_columns import Feature
from loader.schema import Schema, schema_columns


class ParseExample(Operation):
    """Parse a serialized `tf.train.Example`, or a batch of them, into one column for each feature.

    One record is bytes or a 1-d uint8 array. A batch is a list or an array of bytes, and gives
    stacked columns. In `map`, name the results with `output_columns`. A feature of variable length
    that a record lacks is an empty list.

    In a schema, `[]` is a scalar and one size may be -1. An `int64_list` may be read as any integer type or
    bool, a `float_list` as any float type, and a `bytes_list` as "string" or, joined, as uint8. Without a
    schema, several byte strings are padded with spaces. Of a `SequenceExample`, only the context is read.

    Args:
        schema: A `Schema` or its JSON file, for the features' types and shapes. Without one they are
            1-d, and int64, float32 or uint8 (for bytes), as the first record of each call has them.
        columns_list: The features to read, in order. The default is those of the schema or, without
            one, those of that first record in order of name.
    """

    def __init__(
        self, schema: Schema | str | os.PathLike[str] | None = None, columns_list: Sequence[str] | None = None
    ) -> None:
        self._names = checks.optional_column_names("columns_list", columns_list)
        self._features: list[Feature] | None = None
        if schema is not None:
            self._features = _select(schema_columns(schema)[0], self._names)
            self._names = tuple(feature.name for feature in self._features)

    @property
    def columns(self) -> list[str] | None:
        """The names of the outputs, unless only the data can tell."""
        return None if self._names is None else list(self._names)

    def features_for(self, first_record: bytes, later: Iterable[bytes] = ()) -> list[Feature]:
        """Return the features to read from records that start with this one."""
        return self._features or example_columns.features_of(first_record, self._names, later)

    def accept(self, value: Any) -> Any:
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        if isinstance(value, list | tuple) and all(isinstance(item, bytes) for item in value):
            return list(value)
        array = super().accept(value)
        if not isinstance(array, np.ndarray):
            raise DataError(f"The input must be serialized Examples, got {type(value).__name__}.")
        if array.dtype == np.uint8 and array.ndim in (1, 2):
            return array.tobytes() if array.ndim == 1 else [row.tobytes() for row in array]
        if text_type(array) is not bytes or array.ndim > 1:
            raise DataError(
                "The input must be one serialized Example or a batch of them, as bytes or uint8, "
                f"got {ColumnSpec.of(array)}."
            )
        records = array.ravel().tolist()
        if array.dtype.kind == "S":
            records = [_with_trailing_nuls(record, array.itemsize) for record in records]
        return records if array.ndim else records[0]

    def apply(self, *columns: bytes | list[bytes]) -> Array | tuple[Array, ...]:
        if len(columns) != 1:
            raise DataError(f"{self.name} takes one column, but got {len(columns)}. Check input_columns.")
        (given,) = columns
        if isinstance(given, bytes):
            results = example_columns.parse_record(given, self.features_for(given))
        elif given:
            results = example_columns.parse_stacked(given, self.features_for(given[0], given[1:]))
        else:
            raise DataError("The batch has no records.")
        return results[0] if len(results) == 1 else tuple(results)

    def apply_batch(self, *columns: list[Any]) -> tuple[Array, ...] | None:
        """Return what stacking the result of each row would give."""
        records = list(map(self.accept, columns[0]))
        if len(columns) > 1 or self._names is None or not all(type(record) is bytes for record in records):
            return None
        return tuple(example_columns.parse_stacked(records, self.features_for(records[0])))

    def infer(self, *specs: ColumnSpec) -> Specs | None:
        if self._names is None:
            return None
        batch = _batch_shape(specs[0]) if len(specs) == 1 else None
        if self._features is None:
            return (ColumnSpec(None if batch is None else (*batch, None)),) * len(self._names)
        return tuple(
            ColumnSpec(None if batch is None else batch + feature.shape, feature.dtype)
            for feature in self._features
        )


def _select(specs: dict[str, ColumnSpec], names: Sequence[str] | None) -> list[Feature]:
    features = []
    for name in names or specs:
        if name not in specs:
            raise ValueError(f"columns_list has '{name}', but the schema has only {list(specs)}.")
        spec = specs[name]
        assert spec.dtype is not None and spec.shape is not None
        features.append(Feature(name, spec.dtype, spec.shape))
    return features


def _batch_shape(spec: ColumnSpec) -> tuple[int | None, ...] | None:
    if spec.shape is None or spec.dtype is None:
        return None
    return spec.shape[:-1] if spec.dtype == np.uint8 else spec.shape


def _with_trailing_nuls(record: bytes, width: int) -> bytes:
    """Put back what NumPy's "S" type hides, such as a last label of 0. An Example states its length."""
    length = 0
    for place, byte in enumerate(record[1:11]):  # a varint, with its lowest seven bits first
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            size = place + 2 + length
            return record.ljust(size, b"\0") if size <= width else record
    return record
