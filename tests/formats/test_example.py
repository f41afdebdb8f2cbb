import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader._core.errors import DataError
from loader._formats.records import example as codec
from loader._formats.records.example_columns import (
    Feature,
    features_of,
    parse_plainly,
    parse_record,
    parse_stacked,
)
from tests.formats.examples import (
    NAMES,
    VALUES,
    entry,
    example,
    example_class,
    field,
    floats,
    ints,
    odd_examples,
    same,
    strings,
)

Example = example_class()
seeded = settings(max_examples=60)
KINDS = st.dictionaries(NAMES, st.sampled_from(list(VALUES)), min_size=1, max_size=4)


def by_library(record):
    features = Example.FromString(record).features.feature
    kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
    return {name: (kind, list(getattr(features[name], kind).value)) for name, kind in kinds.items()}


def by_us(record):
    decoded = {name: codec.decode_feature(spans) for name, spans in codec.find_features(record).items()}
    return {name.decode(): (str(kind), list(values)) for name, (kind, values) in decoded.items()}


def serialize(features):
    message = Example()
    for name, (kind, values) in features.items():
        getattr(message.features.feature[name], kind).SetInParent()
        getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString()


def draw_features(data, kinds):
    return {name: (kind, data.draw(VALUES[kind])) for name, kind in kinds.items()}


@seeded
@given(KINDS, st.data())
def test_we_read_what_protobuf_writes_and_it_reads_what_we_write(kinds, data):
    features = draw_features(data, kinds)
    assert by_us(serialize(features)) == features
    arrays = {
        name: values if kind == "bytes_list" else np.array(values, "f4" if kind == "float_list" else "i8")
        for name, (kind, values) in features.items()
    }
    assert by_library(codec.encode_example(arrays)) == features


@seeded
@given(odd_examples())
def test_unusual_encodings_mean_what_they_mean_to_protobuf(record):
    assert by_us(record) == by_library(record)


@settings(seeded, max_examples=100)
@given(KINDS, st.data())
def test_absent_and_kindless_features_are_empty(kinds, data):
    types = {"int64_list": np.int64, "float_list": np.float32, "bytes_list": np.uint8}
    wanted = [Feature(name, np.dtype(types[kind])) for name, kind in kinds.items()]
    records, expected = [], []
    for _ in range(4):
        states = {name: data.draw(st.sampled_from(["present", "absent", "no kind"])) for name in kinds}
        features = draw_features(data, {name: kinds[name] for name in kinds if states[name] == "present"})
        message = Example.FromString(serialize({"other": ("float_list", [-1.0]), **features}))
        for name in kinds:
            if states[name] == "no kind":
                message.features.feature[name].SetInParent()
        records.append(message.SerializeToString())
        lists = [features[name][1] if name in features else [] for name in kinds]
        expected.append(
            [
                np.array(list(b"".join(values)) if kind == "bytes_list" else values, types[kind])
                for kind, values in zip(kinds.values(), lists, strict=True)
            ]
        )
    for record, right in zip(records, expected, strict=True):
        for parse in (parse_record, parse_plainly):
            assert all(map(same, parse(record, wanted), right))


GOOD = example(a=ints(1, 300, -2), b=floats(0.5), c=strings(b"xy"))


def test_the_last_of_a_repeated_name_wins_in_a_batch():
    record = field(1, entry("a", ints(1)) + entry("b", ints(2)) + entry("a", ints(3)))
    assert parse_stacked([record] * 8, features_of(record))[0].tolist() == [[3]] * 8


def test_an_unwanted_feature_is_not_decoded():
    record = example(a=ints(7), broken=b"\xff\xff")
    wanted = features_of(record, ["a"])
    assert parse_record(record, wanted)[0].tolist() == [7]
    assert parse_stacked([record] * 8, wanted)[0].tolist() == [[7]] * 8


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (GOOD[:-1], "not a serialized tf.train.Example"),
        (b"\x0a\xff", "not a serialized"),
        (b"\x00", "not a serialized"),
        (b"\x0f", "not a serialized"),
        (b"\x0b" * 5000, "not a serialized"),
        (b"\x0b", "not a serialized"),
        (b"\x0c", "not a serialized"),
        (b"", "has no features"),
        (field(1, field(1, field(1, b"\xff"))), "not UTF-8"),
        (example(a=b""), "Feature 'a' has no kind"),
        (example(a=field(3, field(1, b"\x01\x80"))), "Feature 'a' is damaged"),
        (example(a=field(2, field(1, b"abcde"))), "Feature 'a' is damaged"),
        (example(a=field(3, field(1, b"\x80" * 10 + b"\x01"))), "is damaged"),
        (example(a=field(3, field(1, b"\x80" * 200 + b"\x01"))), "is damaged"),
        (example(a=strings(bytes(2**16), *[b""] * 2**14)), "Feature 'a' could take .* The limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_messages_are_explained(record, words):
    with pytest.raises(DataError, match=words):
        parse_record(record, features_of(record))
