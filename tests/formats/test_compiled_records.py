"""The compiled record parser against its plain twin."""

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loader as ds
from loader._formats.records import example_columns, tfrecord
from loader._formats.records.example_columns import Feature, compiled, features_of, parse_frames
from tests.formats.examples import (
    INT64S,
    NAMES,
    VALUES,
    check_against_twin,
    entry,
    example,
    field,
    floats,
    ints,
    odd_examples,
    parse_rows,
    plain_rows,
    strings,
    varint,
    write_records,
)

pytestmark = pytest.mark.skipif(compiled is None, reason="needs the compiled parser")

GOOD = example(a=ints(1, 300, -2), b=floats(0.5), c=strings(b"xy"))
TEXTS = st.lists(st.text(max_size=4).map(str.encode), max_size=2)
LISTS = {
    "i8": VALUES["int64_list"].map(lambda values: ints(*values)),
    "i2": st.lists(st.integers(-(2**15), 2**15), max_size=2).map(lambda values: ints(*values)),
    "?": st.lists(st.integers(0, 2), max_size=2).map(lambda values: ints(*values)),
    "f4": VALUES["float_list"].map(lambda values: floats(*values)),
    "f2": VALUES["float_list"].map(lambda values: floats(*values[:2])),
    "u1": VALUES["bytes_list"].map(lambda values: strings(*values)),
    "U": TEXTS.map(lambda values: strings(*values)),
}
SHAPES = st.sampled_from([(None,), (None,), (None,), (), (0,), (2,), (None, 2), (1, None)])


def check_both_ways(records, features):
    """The compiled parser must also accept whatever its twin does."""
    rows = check_against_twin(records, features)
    assert (rows is None) == (plain_rows(records, features) is None)
    return rows


@settings(max_examples=200)
@given(st.dictionaries(NAMES, st.sampled_from(list(LISTS)), min_size=1, max_size=3), st.data())
def test_any_types_and_shapes_with_features_absent_kindless_or_in_any_order(types, data):
    features = [Feature(name, np.dtype(dtype), data.draw(SHAPES)) for name, dtype in types.items()]
    records = []
    for _ in range(data.draw(st.integers(1, 3))):
        entries = [entry(name, data.draw(LISTS[dtype] | st.just(b""))) for name, dtype in types.items()]
        entries = data.draw(st.permutations([*entries, entry("other", floats(1))]))
        records.append(field(1, b"".join(entries[data.draw(st.integers(0, 1)) :])))
    check_both_ways(records, features)


@settings(max_examples=100)
@given(odd_examples())
def test_every_valid_encoding(record):
    assert check_both_ways([record] * 2, features_of(record))


@settings(max_examples=150)
@given(st.lists(st.tuples(INT64S, st.sampled_from([0, 0, 0, 1, 9])), max_size=8), st.integers(0, 140))
def test_varints_of_every_width_at_every_place_in_a_window(values, before):
    run = bytes(before) + b"".join(varint(*value) for value in values)
    record = example(a=field(3, field(1, run)))
    ((decoded,),) = check_both_ways([record], features_of(record))
    assert decoded.tolist() == [0] * before + [value for value, _ in values]


@pytest.mark.parametrize("size", [10, 63, 64, 67, 68, 200])
@pytest.mark.parametrize("before", [0, 60])
def test_a_varint_that_is_too_long(size, before):
    record = example(a=field(3, field(1, bytes(before) + b"\x80" * size + b"\x01")))
    assert check_both_ways([record], [Feature("a", np.dtype("i8"))]) is None


@pytest.mark.parametrize(("depth", "is_valid"), [(100, True), (101, False), (100_000, False)])
def test_nested_groups(depth, is_valid):
    assert bool(check_both_ways([b"\x4b" * depth + b"\x4c" * depth + GOOD], features_of(GOOD))) == is_valid


@pytest.mark.parametrize("length", [2**31, 2**32 + 1, 2**63, 2**64 - 1])
def test_a_length_that_would_wrap_a_pointer_round(length):
    bad = b"\x0a" + varint(length) + b"\x00"
    for record in (bad, field(1, bad), field(1, field(1, bad)), example(a=bad), example(a=field(3, bad))):
        assert check_both_ways([record], features_of(GOOD)) is None


def test_every_flipped_bit_and_every_cut_of_an_example():
    wanted, accepted = features_of(GOOD), 0
    for position in range(len(GOOD)):
        check_both_ways([GOOD, GOOD[:position]], wanted)
        for bit in range(8):
            record = GOOD[:position] + bytes([GOOD[position] ^ 1 << bit]) + GOOD[position + 1 :]
            accepted += bool(check_both_ways([GOOD, record], wanted))
    assert accepted > 100


def test_every_flipped_bit_and_every_cut_of_the_framing():
    whole, wanted = tfrecord.frame(GOOD) * 2, features_of(GOOD)
    assert parse_frames([whole], 2, wanted, True)
    assert not parse_frames([whole], 1, wanted, True) and not parse_frames([whole], 3, wanted, True)
    for position in range(len(whole)):
        assert not parse_frames([whole[:position]], 2, wanted, False)
        flipped = whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :]
        assert not parse_frames([flipped], 2, wanted, True)
    assert parse_frames([whole[:-4] + bytes(4)], 2, wanted, False)


@given(st.binary(max_size=100))
def test_both_checksums_agree_with_googles(data):
    assert compiled.checksums(data) == (google_crc32c.value(data),) * 2


def test_a_kind_that_varies_and_a_huge_record_are_left_to_the_twin(monkeypatch):
    records, wanted = [example(a=ints(7)), example(a=strings(b"\x08"))], [Feature("a", np.dtype("u1"))]
    assert parse_rows(records, wanted) is None
    assert example_columns.parse_stacked(records, wanted)[0].tolist() == [[7], [8]]
    monkeypatch.setattr(example_columns, "_LARGEST_COMPILED_BYTES", len(GOOD) - 1)
    assert check_against_twin([GOOD], features_of(GOOD)) is None


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_dataset_reads_whole_batches_within_and_across_files(tmp_path, monkeypatch, shuffle):
    records = [example(n=ints(n, 1000 * n)) for n in range(50)]
    paths = [write_records(tmp_path / "a", records[:21]), write_records(tmp_path / "b", records[21:])]
    monkeypatch.setattr(tfrecord, "read_record", None)
    batches = ds.TFRecordDataset(paths, shuffle=shuffle, num_parallel_workers=1).batch(8)
    rows = [row for (batch,) in batches for row in batch.tolist()]
    expected = [[n, 1000 * n] for n in range(50)]
    assert sorted(rows) == expected and (rows != expected) == shuffle
