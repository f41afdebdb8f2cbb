"""Reads and writes one `tf.train.Example`, in any encoding that protocol buffers allow.

Example  { Features features = 1; }
Features { map<string, Feature> feature = 1; }   // each entry: { key = 1; value = 2; }
Feature  { oneof kind { BytesList = 1; FloatList = 2; Int64List = 3; } }
...List  { repeated value = 1; }
"""

from __future__ import annotations

import enum
from collections.abc import Mapping

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._formats.records import protobuf
from loader._formats.records.protobuf import WireError, encode_field, fields, tag

LARGEST_FEATURE_BYTES = 2**30
FIRST, SECOND = tag(1), tag(2)

Spans = list[tuple[int, int]]
"""Where the parts of a message lie. A message that is written several times is the sum of its parts."""

Values = Array | list[bytes]


class Kind(enum.IntEnum):
    """The list that a feature holds, by its field number."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3

    def __str__(self) -> str:
        return f"{self.name.lower()}_list"


KINDS = {tag(kind): kind for kind in Kind}
_UNPACKED = {Kind.BYTES: FIRST, Kind.FLOAT: tag(1, protobuf.FIXED32), Kind.INT64: tag(1, protobuf.VARINT)}


def find_features(record: bytes) -> dict[bytes, Spans]:
    """Return where each feature lies, by name, without looking inside any."""
    features = {}
    try:
        for key, start, end in fields(record, 0, len(record)):
            for entry_key, entry_start, entry_end in fields(record, start, end) if key == FIRST else ():
                if entry_key == FIRST:
                    name, spans = b"", []
                    for part, part_start, part_end in fields(record, entry_start, entry_end):
                        if part == FIRST:
                            name = record[part_start:part_end]
                        elif part == SECOND:
                            spans.append((part_start, part_end))
                    features[name] = spans
    except WireError as error:
        raise DataError(f"The bytes are not a serialized tf.train.Example: {error}.") from None
    return features


def decode_feature(record: bytes, spans: Spans) -> tuple[Kind, Values] | None:
    """Return a feature's kind and its values: int64s, float32s or a list of bytes. None if it has no kind."""
    kind = None
    lists: Spans = []
    try:
        for span in spans:
            for key, start, end in fields(record, *span):
                if found := KINDS.get(key):
                    if found is not kind:
                        kind, lists = found, []
                    lists.append((start, end))
        if kind is None:
            return None
        keys = FIRST, _UNPACKED[kind]
        items = [record[a:b] for span in lists for key, a, b in fields(record, *span) if key in keys]
        return kind, items if kind is Kind.BYTES else _decode_numbers(kind, items)
    except WireError as error:
        raise DataError(f"is damaged: {error}.") from None


def _decode_numbers(kind: Kind, runs: list[bytes]) -> Array:
    # An unpacked value has the same bytes as a packed run of one.
    for run in runs:
        if len(run) % 4 if kind is Kind.FLOAT else run and run[-1] > 0x7F:
            raise WireError("its last number is cut off")
    data = b"".join(runs)
    if kind is Kind.FLOAT:
        return np.frombuffer(data, "<f4")
    check_size(8 * len(data))
    return protobuf.decode_varints(data)


def check_size(size: int) -> None:
    """Refuse to blow a small record up into a huge array."""
    if size > LARGEST_FEATURE_BYTES:
        raise DataError(f"could take {size} bytes as an array. The limit is {LARGEST_FEATURE_BYTES}.")


def encode_example(features: Mapping[str, Values]) -> bytes:
    """Serialize 1-d int64 arrays, 1-d float32 arrays and lists of bytes."""
    entries = (
        encode_field(1, encode_field(1, name.encode()) + encode_field(2, _encode_feature(values)))
        for name, values in features.items()
    )
    return encode_field(1, b"".join(entries))


def _encode_feature(values: Values) -> bytes:
    if isinstance(values, list):
        return encode_field(Kind.BYTES, b"".join(encode_field(1, item) for item in values))
    if values.dtype.kind == "f":
        kind, run = Kind.FLOAT, values.astype("<f4", copy=False).tobytes()
    else:
        kind, run = Kind.INT64, protobuf.encode_varints(values)
    return encode_field(kind, run and encode_field(1, run))
