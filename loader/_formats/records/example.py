"""Reads and writes one `tf.train.Example`, through the protobuf library."""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.extras import require

LARGEST_FEATURE_BYTES = 2**30

Encoded = list[bytes]
"""The serialized parts of a feature. A message that is written several times is the sum of its parts."""

Values = Array | list[bytes]

# These have the wire format of TensorFlow's messages. A feature stays bytes until it is wanted, and floats
# are taken as their bits, since Python's floats would change a NaN's.
_SCHEMA = """
name: "example.proto"
message_type { name: "Example" field { name: "features" number: 1 type_name: ".Features" } }
message_type { name: "Features" field { name: "entry" number: 1 label: LABEL_REPEATED type_name: ".Entry" } }
message_type {
    name: "Entry"
    field { name: "key" number: 1 type: TYPE_BYTES }
    field { name: "value" number: 2 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
    name: "Feature"
    oneof_decl { name: "kind" }
    field { name: "bytes_list" number: 1 type_name: ".BytesList" oneof_index: 0 }
    field { name: "float_list" number: 2 type_name: ".FloatList" oneof_index: 0 }
    field { name: "int64_list" number: 3 type_name: ".Int64List" oneof_index: 0 }
}
message_type { name: "BytesList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type {
    name: "FloatList"
    field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FIXED32 options { packed: true } }
}
message_type {
    name: "Int64List"
    field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 options { packed: true } }
}
"""


class Kind(enum.IntEnum):
    """The list that a feature holds, by its field number."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3

    def __str__(self) -> str:
        return f"{self.name.lower()}_list"


_KINDS = {str(kind): kind for kind in Kind}


def _protobuf(module: str) -> Any:
    return require(f"google.protobuf.{module}", "records")


@functools.cache
def _messages() -> Any:
    """The message classes, by name, in a pool of their own."""
    schema = _protobuf("text_format").Parse(_SCHEMA, _protobuf("descriptor_pb2").FileDescriptorProto())
    return _protobuf("message_factory").GetMessages([schema], _protobuf("descriptor_pool").DescriptorPool())


def find_features(record: bytes) -> dict[bytes, Encoded]:
    """Return each feature by name, without looking inside any."""
    example = _messages()["Example"]()
    try:
        example.ParseFromString(record)
    except _protobuf("message").DecodeError:
        raise DataError("The bytes are not a serialized tf.train.Example.") from None
    return {entry.key: list(entry.value) for entry in example.features.entry}


def decode_feature(parts: Encoded) -> tuple[Kind, Values] | None:
    """Return a feature's kind and its values: int64s, float32s or a list of bytes. None if it has no kind."""
    feature = _messages()["Feature"]()
    try:
        for part in parts:
            feature.MergeFromString(part)
    except _protobuf("message").DecodeError:
        raise DataError("is damaged: its bytes are not a list of values.") from None
    if (name := feature.WhichOneof("kind")) is None:
        return None
    kind, values = _KINDS[name], getattr(feature, name).value
    if kind is Kind.BYTES:
        return kind, list(values)
    if kind is Kind.FLOAT:
        return kind, np.array(values, np.uint32).view(np.float32)
    check_size(8 * len(values))
    return kind, np.array(values, np.int64)


def check_size(size: int) -> None:
    """Refuse to blow a small record up into a huge array."""
    if size > LARGEST_FEATURE_BYTES:
        raise DataError(f"could take {size} bytes as an array. The limit is {LARGEST_FEATURE_BYTES}.")


def encode_example(features: Mapping[str, Values]) -> bytes:
    """Serialize 1-d int64 arrays, 1-d float32 arrays and lists of bytes."""
    entries = [{"key": name.encode(), "value": [_encoded(values)]} for name, values in features.items()]
    return bytes(_messages()["Example"](features={"entry": entries}).SerializeToString())


def _encoded(values: Values) -> bytes:
    if isinstance(values, list):
        kind, items = Kind.BYTES, values
    elif values.dtype.kind == "f":
        kind, items = Kind.FLOAT, values.astype(np.float32).view(np.uint32).tolist()
    else:
        kind, items = Kind.INT64, values.tolist()
    return bytes(_messages()["Feature"](**{str(kind): {"value": items}}).SerializeToString())
