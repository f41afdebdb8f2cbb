"""Builds `tf.train.Example` messages: with the protobuf library, and by hand in every legal encoding."""

import contextlib
import struct

import numpy as np
from hypothesis import strategies as st

from loader._core.columnar import values_of
from loader._core.errors import DataError
from loader._formats.records import tfrecord
from loader._formats.records.example_columns import parse_frames, parse_plainly, parse_together


def example_class():
    """Return the protobuf library's class for the Example message."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    types = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(message, name, number, kind, repeated=False, **more):
        label = types.LABEL_REPEATED if repeated else types.LABEL_OPTIONAL
        typed = {"type": types.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
        message.field.add(name=name, number=number, label=label, **typed, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, kind in enumerate(["bytes", "float", "int64"], 1):
        add(file.message_type.add(name=f"{kind}s"), "value", 1, getattr(types, f"TYPE_{kind.upper()}"), True)
        add(feature, f"{kind}_list", number, f".{kind}s", oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    add(entry, "key", 1, types.TYPE_STRING)
    add(entry, "value", 2, ".Feature")
    add(features, "feature", 1, ".Features.FeatureEntry", True)
    add(file.message_type.add(name="Example"), "features", 1, ".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def varint(number, padding=0):
    number %= 2**64
    size = min(max(1, -(-number.bit_length() // 7)) + padding, 10)
    return bytes(number >> 7 * i & 0x7F | (0x80 if i < size - 1 else 0) for i in range(size))


def field(number, payload, padding=0):
    return varint(number << 3 | 2) + varint(len(payload), padding) + payload


def ints(*values):
    return field(3, field(1, b"".join(map(varint, values))) if values else b"")


def floats(*values):
    return field(2, field(1, struct.pack(f"<{len(values)}f", *values)) if values else b"")


def strings(*values):
    return field(1, b"".join(field(1, value) for value in values))


def entry(name, feature):
    return field(1, field(1, name.encode()) + field(2, feature))


def example(**features):
    return field(1, b"".join(entry(name, feature) for name, feature in features.items()))


def write_records(path, records, compress=bytes):
    path.write_bytes(compress(b"".join(map(tfrecord.frame, records))))
    return str(path)


def same(actual, expected):
    """Whether two arrays have the same type, shape and bits."""
    expected = np.asarray(expected)
    if actual.dtype == expected.dtype == object:
        return actual.tolist() == expected.tolist()
    return (actual.dtype, actual.shape, actual.tobytes()) == (
        expected.dtype,
        expected.shape,
        expected.tobytes(),
    )


NAMES = st.sampled_from(["a", "b", "ab", "ba", "a\0", "é", "image/encoded", "x" * 200])
INT64S = st.integers(0, 63).flatmap(lambda bits: st.integers(-(2**bits), 2**bits - 1))
VALUES = {
    "int64_list": st.lists(INT64S, max_size=30) | st.lists(st.integers(0, 40_000), min_size=40, max_size=60),
    "float_list": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
    "bytes_list": st.lists(st.binary(max_size=150), max_size=3),
}

_UNKNOWN = st.sampled_from(
    [
        b"",
        b"",
        varint(9 << 3) + varint(-1),
        varint(9 << 3 | 1) + bytes(8),
        varint(5000 << 3 | 5) + bytes(4),
        field(7, b"\xff\xff"),
        varint(9 << 3 | 3) + field(1, b"\x08\x01") + varint(9 << 3 | 4),
        varint(1 << 3 | 1) + bytes(8),
    ]
)


@st.composite
def odd_examples(draw):
    """Valid messages that no library writes: split, repeated, unpacked, padded, with unknown fields."""

    def message(number, parts):
        return field(number, b"".join(part + draw(_UNKNOWN) for part in parts), draw(st.integers(0, 2)))

    def some(make, least=0):
        return [make() for _ in range(draw(st.integers(least, 2)))]

    def int_run():
        values = [varint(value, draw(st.integers(0, 1))) for value in draw(st.lists(INT64S, max_size=3))]
        return field(1, b"".join(values)) if draw(st.booleans()) else b"".join(b"\x08" + v for v in values)

    def float_run():
        values = [struct.pack("<f", value) for value in draw(VALUES["float_list"])[:3]]
        return field(1, b"".join(values)) if draw(st.booleans()) else b"".join(b"\x0d" + v for v in values)

    def value_list():
        number = draw(st.integers(1, 3))
        return message(number, some([lambda: field(1, draw(st.binary())), float_run, int_run][number - 1]))

    def map_entry():
        parts = [
            *some(lambda: field(1, draw(NAMES).encode())),
            *some(lambda: message(2, some(value_list, 1)), 1),
        ]
        # The protobuf library drops an entry that has an unknown field of its own, so none is put here.
        return field(1, b"".join(draw(st.permutations(parts))))

    return draw(_UNKNOWN) + b"".join(some(lambda: message(1, some(map_entry, 1)), 1))


def rows_of(columns):
    return columns and list(map(list, zip(*map(values_of, columns), strict=True)))


def parse_rows(records, features):
    """Each record's columns by the compiled parser, or None if that declines."""
    return rows_of(parse_together(records, features))


def plain_rows(records, features):
    """Each record's columns by the plain parser, or None if that refuses one."""
    with contextlib.suppress(DataError):
        return [parse_plainly(record, features) for record in records]


def same_rows(actual, expected):
    return all(same(*pair) for rows in zip(actual, expected, strict=True) for pair in zip(*rows, strict=True))


def check_against_twin(records, features):
    """Return the compiled parser's rows, if it gives any. They must be its twin's, framed or not."""
    rows = parse_rows(records, features)
    framed = rows_of(parse_frames([b"".join(map(tfrecord.frame, records))], len(records), features, True))
    assert (rows is None) == (framed is None)
    if rows is not None:
        expected = plain_rows(records, features)
        assert expected is not None and same_rows(rows, expected) and same_rows(framed, expected)
    return rows
