"""Turns the features of Examples into columns of stated types and shapes."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from loader._core.casts import checked_cast
from loader._core.columnar import Column, Ragged, values_of
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.strings import pack_objects, pack_strings
from loader._formats.records.example import (
    LARGEST_FEATURE_BYTES,
    Encoded,
    Kind,
    Values,
    check_size,
    decode_feature,
    find_features,
)
from loader._native import import_compiled

if TYPE_CHECKING:
    from loader._native import records as compiled
else:
    compiled = import_compiled("loader._native.records")

IS_COMPILED = compiled is not None

_NATURAL_TYPES: dict[Kind, Any] = {Kind.BYTES: np.uint8, Kind.FLOAT: np.float32, Kind.INT64: np.int64}
_MOST_NAMES_SHOWN = 20
_MOST_RECORDS_SEARCHED = 10_000
# No feature of a record this long can pass the limit, even if each byte becomes an int64.
_LARGEST_COMPILED_BYTES = LARGEST_FEATURE_BYTES // 8


@dataclass(frozen=True)
class Feature:
    """A feature to read. `kind` is set if the type comes from the first record and not from a schema."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] = (None,)
    kind: Kind | None = None

    @property
    def spec(self) -> ColumnSpec:
        """The column that it gives."""
        return ColumnSpec(self.shape, self.dtype)

    def column(self, kind: Kind, values: Values) -> Array:
        """Give one record's values their type and shape, in a new array."""
        self.check_kind(kind)
        array = self._from_bytes(values) if isinstance(values, list) else self.cast(values)
        return array if self.shape == (None,) else array.reshape(self.shape_for(len(array)))

    def cast(self, numbers: Array) -> Array:
        """Return stored numbers in this type, in a new array. One that it cannot hold is an error."""
        if self.dtype.kind == "b" or np.can_cast(numbers.dtype, self.dtype):
            return numbers.astype(self.dtype)
        return checked_cast(numbers, self.dtype, "has the value")

    @property
    def is_variable(self) -> bool:
        """Whether its length varies. If so, a record that lacks it holds an empty list."""
        return None in self.shape

    def empty_column(self) -> Array:
        """Return the column of a record that has no values for it."""
        return np.empty(self.shape_for(0), self.dtype)

    def check_kind(self, kind: Kind) -> None:
        """Refuse values that would change their meaning in this type."""
        if self.kind is not None:
            if kind is not self.kind:
                raise DataError(f"has the type {kind}, but it has the type {self.kind} in the first record.")
        elif kind is Kind.BYTES:
            if self.dtype.kind != "U" and self.dtype != np.uint8:
                raise self._wrong_type(kind, "string or uint8")
        elif kind is Kind.FLOAT:
            if self.dtype.kind != "f":
                raise self._wrong_type(kind, "a float type")
        elif self.dtype.kind not in "biu":
            raise self._wrong_type(kind, "an integer type or bool")

    def shape_for(self, count: int) -> tuple[int, ...]:
        """Return the shape that holds `count` values."""
        if self.shape.count(None) > 1:
            raise DataError(f"has the shape {self._shape_text()} in the schema, but only one size can be -1.")
        fixed = math.prod(size for size in self.shape if size is not None)
        shape = tuple(count // max(fixed, 1) if size is None else size for size in self.shape)
        if math.prod(shape) != count:
            raise DataError(f"has {count} values, which do not fit the schema's shape {self._shape_text()}.")
        return shape

    def _shape_text(self) -> str:
        return str([-1 if size is None else size for size in self.shape])

    def _wrong_type(self, kind: Kind, fitting: str) -> DataError:
        name = "string" if self.dtype.kind == "U" else self.dtype.name
        return DataError(f"has the type {kind}, which can be read as {fitting}, but the schema says {name}.")

    def _from_bytes(self, items: list[bytes]) -> Array:
        longest = max(map(len, items), default=0)
        if self.dtype.kind == "U":
            try:
                return pack_strings([item.decode() for item in items])
            except UnicodeDecodeError as error:
                raise DataError(f"is not UTF-8 text ({error}). Read binary data as uint8.") from None
        if self.kind is not None:
            # Without a schema, MindSpore pads the strings so that a reshape can part them again.
            check_size(longest * len(items))
            items = [item.ljust(longest) for item in items]
        return np.frombuffer(b"".join(items), np.uint8).copy()


def features_of(
    record: bytes, names: Sequence[str] | None = None, later: Iterable[bytes] = ()
) -> list[Feature]:
    """Describe the named features of a record, or all of them in order of name.

    A feature that is absent or has no kind takes its type from the first of the `later` records that has it.
    """
    found = find_features(record)
    if names is None:
        try:
            names = sorted(name.decode() for name in found)
        except UnicodeDecodeError as error:
            raise DataError(f"The feature name {error.object!r:.80} is not UTF-8 text.") from None
        if not names:
            raise DataError("The record has no features, so it is probably not a tf.train.Example.")
    kinds: dict[str, Kind] = {}
    for candidate in itertools.chain([record], itertools.islice(later, _MOST_RECORDS_SEARCHED)):
        kinds |= _kinds(candidate, [name for name in names if name not in kinds])
        if kinds.keys() == set(names):
            return [Feature(name, np.dtype(_NATURAL_TYPES[kinds[name]]), kind=kinds[name]) for name in names]
    unknown = next(name for name in names if name not in kinds)
    raise DataError(
        f"Feature '{unknown}' {_absence(found, unknown)} To allow that, give its type in a schema."
    )


def _kinds(record: bytes, names: Sequence[str]) -> dict[str, Kind]:
    found, kinds = find_features(record), {}
    for name in names:
        try:
            if decoded := decode_feature(found.get(name.encode(), [])):
                kinds[name] = decoded[0]
        except DataError as error:
            raise DataError(f"Feature '{name}' {error}") from None
    return kinds


def parse_record(record: bytes, features: Sequence[Feature]) -> list[Array]:
    """Return one record's columns."""
    if columns := parse_together([record], features):
        return [values_of(column)[0] for column in columns]
    return parse_plainly(record, features)


def parse_plainly(record: bytes, features: Sequence[Feature]) -> list[Array]:
    """Return one record's columns, or say what is wrong with it. This is the compiled parser's twin."""
    found, columns = find_features(record), []
    for feature in features:
        try:
            if decoded := decode_feature(found.get(feature.name.encode(), [])):
                columns.append(feature.column(*decoded))
            elif feature.is_variable:
                columns.append(feature.empty_column())
            else:
                raise DataError(
                    f"{_absence(found, feature.name)} Only a feature with -1 in its shape may be left out."
                )
        except DataError as error:
            raise DataError(f"Feature '{feature.name}' {error}") from None
    return columns


def _absence(found: dict[bytes, Encoded], name: str) -> str:
    if name.encode() in found:
        return "has no kind: it holds no bytes_list, float_list or int64_list."
    names = [key[:80].decode(errors="replace") for key in sorted(found)[:_MOST_NAMES_SHOWN]]
    more = " and more" if len(found) > len(names) else ""
    return f"is missing. The record has {names}{more}."


def parse_together(records: Sequence[bytes], features: Sequence[Feature]) -> list[Column] | None:
    """Return the columns of one or more records, by the compiled parser. Each is stacked unless it varies.

    None means that they must be parsed one at a time: that parser is not built, or a record is at fault or
    huge, or a feature's kind varies.
    """
    return _parse_compiled(records, len(records), features, framed=False, verify=False)


def parse_frames(
    blocks: Sequence[bytes], count: int, features: Sequence[Feature], verify: bool
) -> list[Column] | None:
    """Like `parse_together`, for blocks of a TFRecord file that hold `count` whole records in all."""
    return _parse_compiled(blocks, count, features, framed=True, verify=verify)


def _parse_compiled(
    blocks: Sequence[bytes], count: int, features: Sequence[Feature], framed: bool, verify: bool
) -> list[Column] | None:
    if compiled is not None:
        names = [feature.name.encode() for feature in features]
        if found := compiled.parse_examples(blocks, count, names, _LARGEST_COMPILED_BYTES, framed, verify):
            with contextlib.suppress(DataError):
                return list(map(_batch_column, features, map(found.__getitem__, names)))
    return None


def _batch_column(feature: Feature, found: compiled.FeatureValues) -> Column:
    if not (found.is_complete or feature.is_variable):
        raise DataError("is missing.")
    values, offsets = found.values, found.offsets
    if found.kind:
        feature.check_kind(Kind(found.kind))
    if feature.dtype.kind == "U" or (feature.kind is Kind.BYTES and found.most_strings > 1):
        return [feature.column(Kind.BYTES, row) if row else feature.empty_column() for row in found.strings()]
    if values.dtype != feature.dtype:
        values = feature.cast(values)
    if found.is_uniform:
        return values.reshape(len(offsets) - 1, *feature.shape_for(int(offsets[1])))
    rows = Ragged(values, offsets)
    if feature.shape == (None,):
        return rows
    return [row.reshape(feature.shape_for(len(row))) for row in values_of(rows)]


def parse_stacked(records: Sequence[bytes], features: Sequence[Feature]) -> list[Array]:
    """Return the columns of one or more records as a batch."""
    columns = parse_together(records, features)
    if columns is None:
        rows = []
        for number, record in enumerate(records):
            try:
                rows.append(parse_record(record, features))
            except DataError as error:
                raise DataError(f"Record {number} of the batch: {error}") from None
        columns = list(map(list, zip(*rows, strict=True)))
    return [_stack(column, feature) for column, feature in zip(columns, features, strict=True)]


def _stack(column: Column, feature: Feature) -> Array:
    if isinstance(column, np.ndarray):
        return column
    rows = values_of(column)
    for number, value in enumerate(rows):
        if value.shape != rows[0].shape:
            raise DataError(
                f"Feature '{feature.name}' has the shape {list(rows[0].shape)} in record 0 of the batch, "
                f"but {list(value.shape)} in record {number}. Parse before batching, and use padded_batch."
            )
    if feature.dtype.kind == "U" and rows[0].size:
        return pack_objects(np.array([value.tolist() for value in rows], object))
    return np.array(rows)
