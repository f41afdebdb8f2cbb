"""Ordinary Python values mean what they say, by whichever path they reach a batch."""

import enum
import logging
import pickle
import tracemalloc
from collections import UserDict
from pathlib import Path
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from loader._core.columns import to_column
from loader._operators.batch.stacking import padded, stacked
from loader.mindrecord import FileReader, FileWriter
from tests.small import pipeline_error, read, rows, table, user_error, values

A = np.array
LONG = "x" * 5_000_000


class Colour(str, enum.Enum):  # noqa: UP042 - the older form is the one that NumPy misreads
    RED = "red"


def column(items, **options):
    return rows(*[(item,) for item in items], **options)


def looked_up(items, **options):
    return rows(*range(len(items)), **options).map(lambda n: (items[n],))


def warmed(dataset):
    read(dataset)
    return dataset


PATHS = {
    "source": column,
    "map": looked_up,
    "beside another column": lambda items: rows(*enumerate(items), names="na"),
    "workers": lambda items: looked_up(items, num_parallel_workers=2),
    "threads": lambda items: column(items, num_parallel_workers=2, python_multiprocessing=False),
    "stream into workers": lambda items: ds.GeneratorDataset(((item,) for item in items), "a").map(
        lambda value: (value,), num_parallel_workers=2
    ),
    "filter in workers": lambda items: column(items, num_parallel_workers=2).filter(lambda _: True),
    "cache": lambda items: warmed(column(items).cache()),
    "slices": lambda items: ds.NumpySlicesDataset({"a": items}, shuffle=False),
}


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert type(found) is dict and list(found) == list(expected)
        for key in expected:
            assert_same(found[key], expected[key])
    else:
        assert (found.dtype, found.shape, found.tolist()) == (
            expected.dtype,
            expected.shape,
            expected.tolist(),
        )


def extension(name):
    batch = A([[1.5, -2], [0.25, 8], [0, 1], [3, 4]]).astype(getattr(ml_dtypes, name))
    return list(batch), batch


BATCHES = {
    "ints first": ([1, 2, 2.5, 3], A([1, 2, 2.5, 3])),
    "a float first": ([0.5, 1, 2, 3], A([0.5, 1, 2, 3])),
    "lists of ints and floats": ([[1, 2], [3, 4], [5, 0.5], [6, 7]], A([[1, 2], [3, 4], [5, 0.5], [6, 7]])),
    "an int among float32": ([0, np.float32(0.5), 1, 2], A([0, 0.5, 1, 2], np.float32)),
    "hashes": ([[1, 2**63 + 1], [2**64 - 1, 0]], A([[1, 2**63 + 1], [2**64 - 1, 0]], np.uint64)),
    "empty lists": ([[], np.zeros((0, 4), np.int32), []], np.zeros((3, 0, 4), np.int32)),
    "mappings": ([UserDict(ids=[1, 2]), MappingProxyType({"ids": [3, 4]})], {"ids": A([[1, 2], [3, 4]])}),
    "nested": (
        [{"a": {"b": MappingProxyType({"n": 1, "p": Path("x")})}}, {"a": UserDict(b={"n": 0.5, "p": "yz"})}],
        {"a": {"b": {"n": A([1, 0.5]), "p": A(["x", "yz"])}}},
    ),
    "paths": ([Path("a/b"), Path("c")], A(["a/b", "c"])),
    "lists of paths": ([[Path("a"), "b"], ["c", Path("d")]], A([["a", "b"], ["c", "d"]])),
    "enums": ([Colour.RED, Colour.RED], A(["red", "red"])),
    "trailing NULs": (["a", "b\0", "\0", ""], A(["a", "b\0", "\0", ""], object)),
    "trailing NULs in lists": ([["a", "b"], ["c", "d\0"]], A([["a", "b"], ["c", "d\0"]], object)),
    "objects": ([A([1, 2], object), A([3, 4.5], object)], A([[1, 2], [3, 4.5]])),
    "nothing masked": ([np.ma.array([1, 2]), np.ma.array([3, 4], mask=False)], A([[1, 2], [3, 4]])),
    **{name: extension(name) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")},
}
if hasattr(np.dtypes, "StringDType"):
    BATCHES["NumPy 2 strings"] = ([A(["a", "bc"], "T"), A(["d", ""], "T")], A([["a", "bc"], ["d", ""]]))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", BATCHES)
def test_batches(case, path):
    items, expected = BATCHES[case]
    (batch,) = read(PATHS[path](items).batch(len(items)))
    assert_same(batch["a"], expected)


PADDED = {
    "ids": ([[], [4, 5], A([]), [6]], None, A([[0, 0], [4, 5], [0, 0], [6, 0]])),
    "narrow ids": ([A([4], np.uint16), []], (None, 9), A([[4], [9]], np.uint16)),
    "boxes": ([[], [[1.0, 2.0]], [[3, 4]]], None, A([[[0.0, 0]], [[1, 2]], [[3, 4]]])),
    "only empty lists": ([[], []], ([2], -100), np.full((2, 2), -100)),
    "only empty boxes": ([[], []], ([None, 4], 0.0), np.zeros((2, 0, 4))),
    "only empty floats": ([np.zeros(0)] * 2, ([1], 0), np.zeros((2, 1))),
    "words": ([[], ["a", "b\0"]], (None, "<pad>"), A([["<pad>", "<pad>"], ["a", "b\0"]], object)),
    "bytes": ([[b"a"], []], (None, b"\0"), A([[b"a"], [b"\0"]], object)),
    "a tokenizer's output": (
        [
            UserDict(ids=[7, 8], more={"mask": [1, 1]}, text="a"),
            UserDict(ids=[], more={"mask": []}, text="b"),
        ],
        (None, 0),
        {"ids": A([[7, 8], [0, 0]]), "more": {"mask": A([[1, 1], [0, 0]])}, "text": A(["a", "b"])},
    ),
    "bfloat16": ([A([1], ml_dtypes.bfloat16), []], (None, -100), A([[1], [-100]], ml_dtypes.bfloat16)),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", PADDED)
def test_padding_and_buckets(case, path):
    items, entry, expected = PADDED[case]
    dataset, pad_info = PATHS[path](items), {"a": entry}
    assert_same(read(dataset.padded_batch(9, pad_info=pad_info))[0]["a"], expected)
    assert_same(read(dataset.bucket_batch_by_length("a", [9], [9, 9], pad_info=pad_info))[0]["a"], expected)


@given(st.lists(st.lists(st.integers(-(2**53), 2**53) | st.floats(allow_nan=False), max_size=3), min_size=1))
def test_padding_changes_no_number(lists):
    columns = pickle.loads(pickle.dumps(list(map(to_column, lists))))
    batch, width = padded("a", columns, None, None, np.empty), max(map(len, lists))
    assert batch.tolist() == [items + [0] * (width - len(items)) for items in lists]
    assert (batch.dtype == float) is any(type(item) is float for items in lists for item in items)


@given(st.lists(st.text("a\0é"), min_size=1) | st.lists(st.binary(max_size=2), min_size=1))
def test_batching_changes_no_string(items):
    assert stacked("a", list(map(to_column, items))).tolist() == to_column(items).tolist() == items


@pytest.mark.parametrize("path", ["source", "beside another column", "slices"])
@pytest.mark.parametrize(
    ("items", "match"),
    [
        ([2**53 + 1, 0.5], "9007199254740993, which float64 cannot hold"),
        ([0.5, 2**53 + 1], "9007199254740993, which float64 cannot hold"),
        ([0.5, 1, 2**63 + 1], "different types"),
        ([np.float32(1), 0.5], "different types"),
        ([np.ones(2, np.int64), np.ones(2, np.float32)], "different types"),
        ([True, 0.5], "different types"),
        ([[1], []], "different shapes"),
        ([[], [1]], "different shapes"),
        ([[], {"k": 1}], "different types"),
        (["a\0", b"a\0"], "different types"),
    ],
)
def test_what_would_change_a_value_is_refused(items, match, path):
    with pipeline_error(match):
        read(PATHS[path](items).batch(3))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint16", -100),
        ("uint64", -1),
        ("int8", 128),
        ("int64", 2**63),
        ("int32", 0.5),
        ("int32", float("nan")),
        ("bool", -100),
        ("float16", -1e9),
        (ml_dtypes.float8_e4m3fn, float("-inf")),
    ],
)
def test_a_pad_value_that_does_not_fit_is_named(dtype, value):
    dataset, pad_info = column([np.ones(1, dtype), np.ones(2, dtype)]), {"a": (None, value)}
    message = f"column 'a' is {value}, which {np.dtype(dtype).name} cannot hold"
    with pipeline_error(message):
        read(dataset.padded_batch(2, pad_info=pad_info))
    with pipeline_error(message):
        read(dataset.bucket_batch_by_length("a", [9], [2, 2], pad_info=pad_info))


@pytest.mark.parametrize("value", [0.1, float("-inf"), float("nan"), 2**31 - 1])
def test_floats_take_any_pad_value_in_their_range(value):
    (batch,) = read(column([np.ones(1, np.float32)]).padded_batch(1, pad_info={"a": ([2], value)}))
    np.testing.assert_array_equal(batch["a"], A([[1, value]], np.float32), strict=True)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x], lambda x: x[1]], ids=["array", "list", "item"])
def test_masked_values_are_refused(wrap):
    masked = wrap(np.ma.masked_equal([1, -999], -999))
    for dataset in (column([masked]), looked_up([masked])):
        with user_error("masked array hides 1"):
            read(dataset)
    with pipeline_error("masked array hides 1"):
        read(column([{"k": masked}]).batch(1))


def test_a_masked_array_is_refused_as_slices_and_keeps_its_mask_in_a_dict():
    masked = np.ma.masked_equal([1, -999], -999)
    with pytest.raises(ValueError, match=r"'x'.*masked array"):
        ds.NumpySlicesDataset({"x": masked})
    ((entries,),) = column([{"k": masked}], num_parallel_workers=2)
    assert entries["k"].tolist() == [1, None]


@pytest.mark.parametrize(
    "value", [[UserDict(k=1)], A([1, "a"], object), [2**63, -1], A([[1], [1, 2]], object)]
)
def test_values_that_numpy_would_misread_are_refused(value):
    with user_error():
        read(column([value]))


def test_lists_of_numbers_in_a_dict_become_one_array():
    given = {"ids": [1, 2], "grid": [[1, 0.5]], "none": [], "ragged": [[1], [2, 3]], "mixed": [1, "a"]}
    ((found,),) = column([{"inner": UserDict(given), "size": (3, 4)}])
    for key in ("ids", "grid", "none"):
        assert type(found["inner"][key]) is ds.Tensor and found["inner"][key].tolist() == given[key]
    for key in ("ragged", "mixed"):
        assert [item.tolist() for item in found["inner"][key]] == given[key]
    assert type(found["size"]) is tuple


def test_mappings_serve_wherever_dicts_do():
    pair = UserDict(x=[1, 2], y=[3, 4])
    assert table(ds.NumpySlicesDataset(pair, shuffle=False).batch(2)) == [pair]
    assert table(ds.PaddedDataset([pair])) == [pair]
    assert table(rows(0).batch(1, collate_fn=lambda _: pair, output_columns=["x", "y"])) == [pair]
    assert read(rows(0).batch(1, collate_fn=lambda _: pair))[0]["a"]["y"].tolist() == [3, 4]
    assert values(column([[1]]).padded_batch(1, pad_info=UserDict(a=([2], 5)))) == [[[1, 5]]]


def test_a_mapping_that_a_generator_refills_is_copied():
    def refilling():
        row = UserDict(n=np.zeros(1))
        for number in range(3):
            row["n"][0] = number
            yield row

    dataset = ds.GeneratorDataset(refilling(), "a").batch(3)
    for _ in range(2):
        assert read(dataset)[0]["a"]["n"].tolist() == [[0], [1], [2]]


def test_an_empty_list_takes_the_declared_type():
    assert read(column([[]], column_types=["int32"]))[0]["a"].dtype == np.int32


def test_strs_that_are_objects_are_still_strs():
    dataset = column(["a\0"], column_types=["string"])
    assert values(dataset) == ["a\0"] and column(["a\0"]).output_types() == [np.dtype(str)]
    assert values(dataset + column(["b"])) == ["a\0", "b"]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", [str, str.encode], ids=["str", "bytes"])
def test_one_long_line_does_not_widen_the_batch(kind, path):
    lines = [kind(line) for line in ["short"] * 100 + [LONG] + ["short"] * 155]
    dataset = PATHS[path](lines)
    tracemalloc.start()
    try:
        (batch,) = read(dataset.batch(256))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batch["a"].tolist() == lines and peak < 200 * 2**20


def test_one_long_word_widens_neither_a_list_nor_padding():
    words = [LONG] + ["a"] * 255
    assert read(looked_up([words]))[0]["a"].dtype == object
    (batch,) = read(column([[LONG], ["a"] * 255]).padded_batch(2, pad_info={}))
    assert batch["a"].dtype == object and batch["a"].tolist() == [[LONG] + [""] * 254, ["a"] * 255]


def test_text_in_files_is_neither_widened_nor_cut(tmp_path):
    lines = [LONG, "a\0"] + ["short"] * 254
    (tmp_path / "a.txt").write_text("\n".join(lines))
    text = ds.TextFileDataset(str(tmp_path / "a.txt"), shuffle=False)
    text.save(str(tmp_path / "mind"))
    text.save(str(tmp_path / "tf"), file_type="tfrecord")
    schema = ds.Schema()
    schema.add_column("text", "string", [])
    for dataset in (
        text,
        text.filter(lambda _: True),
        ds.MindDataset(str(tmp_path / "mind"), shuffle=False),
        ds.TFRecordDataset(str(tmp_path / "tf"), schema, shuffle=False),
    ):
        (batch,) = read(dataset.batch(256))
        assert batch["text"].dtype == object and batch["text"].tolist() == lines


def test_large_rows_of_8_bit_floats_are_cached():
    row = np.ones(50_000, ml_dtypes.float8_e5m2)
    assert_same(read(warmed(column([row]).cache()))[0]["a"], row)


def test_an_empty_list_fits_any_part_of_a_concat():
    assert values(column([[], [1]]) + column([[2], []])) == [[], [1], [2], []]


def test_long_lines_of_like_length_keep_a_fixed_width():
    assert read(column([LONG, LONG[1:]]).batch(2))[0]["a"].dtype.kind == "U"


@pytest.mark.parametrize("workers", [1, 2])
def test_pandas_is_read_by_position(workers):
    frame = pd.DataFrame({"id": [2**53 + 1, 2, 3], "x": [0.5, 1.5, 2.5], "word": list("abc")}).iloc[[2, 0, 1]]

    def batch_of(source, names):
        dataset = ds.GeneratorDataset(source, names, shuffle=False, num_parallel_workers=workers)
        assert dataset.source is source
        return table(dataset.batch(3))[0]

    expected = frame.to_dict("list")
    assert batch_of(frame["id"], "id") == {"id": expected["id"]}
    assert batch_of(frame.set_index("x")["word"], "word") == {"word": expected["word"]}
    assert batch_of(frame, ["word", "x", "id"]) == expected
    assert batch_of(frame, ["x"]) == {"x": expected["x"]}
    assert list(batch_of(frame[["id", "x"]], ["p", "q"]).values()) == [expected["id"], expected["x"]]
    with pytest.raises(ValueError, match="columns of the DataFrame"):
        batch_of(frame, ["p"])


def test_a_gap_among_nullable_ints_spoils_only_its_row():
    dataset = ds.GeneratorDataset(pd.Series([2**53 + 1, None], dtype="Int64"), "a", shuffle=False)
    assert values(dataset.take(1)) == [2**53 + 1]
    with user_error("NA"):
        read(dataset)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([1, 2.5, 3], [1, 2.5, 3]),
        ([[], [4, 5], []], [[], [4, 5], []]),
        ([[], [[1, 2]], [[0.5, 1]]], [[], [[1, 2]], [[0.5, 1]]]),
        (["a", "b\0", Path("c")], ["a", "b\0", "c"]),
        (extension("bfloat16")[0], extension("bfloat16")[1].tolist()),
        (extension("float8_e5m2")[0], extension("float8_e5m2")[1].tolist()),
    ],
)
def test_values_are_saved(items, expected, tmp_path):
    column(items).save(str(tmp_path / "rows"))
    with FileReader(str(tmp_path / "rows")) as reader:
        assert [A(row["a"], object).tolist() for row in reader.get_next()] == expected


def test_values_are_saved_as_tfrecord(tmp_path):
    half = A([1.5], ml_dtypes.bfloat16)
    rows(([], 1, "a\0", half), ([7], 0.5, "b", half), names="abcd").save(str(tmp_path / "x"), 1, "tfrecord")
    found = read(ds.TFRecordDataset(str(tmp_path / "x"), shuffle=False))
    assert [[value.tolist() for value in row.values()] for row in found] == [
        [[], [1], [97, 0], [1.5]],
        [[7], [0.5], [98], [1.5]],
    ]
    assert found[0]["a"].dtype == np.int64


def test_a_float_long_after_ints_cannot_be_saved(tmp_path):
    with pipeline_error(r"row 1000.*TypeCast"):
        column([1] * 1000 + [0.5]).save(str(tmp_path / "rows"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("entry", "value", "match"),
    [
        ({"type": "int32"}, 2**31, "2147483648"),
        ({"type": "int64"}, 2**64, "18446744073709551616"),
        ({"type": "int64", "shape": [-1]}, [1, 2**63], "9223372036854775808, which is out of range"),
        ({"type": "float32"}, 2**24 + 1, "16777217, which would be rounded"),
        ({"type": "int32", "shape": [-1]}, np.ma.masked_equal([1, 2], 2), "masked"),
    ],
)
def test_the_writer_names_what_a_field_cannot_hold(entry, value, match, tmp_path):
    with FileWriter(str(tmp_path / "rows")) as writer:
        writer.add_schema({"x": entry})
        with pytest.raises(ValueError, match=match):
            writer.write_raw_data([{"x": value}])


def test_the_writer_takes_paths_and_objects(tmp_path):
    with FileWriter(str(tmp_path / "rows")) as writer:
        writer.add_schema({"ids": {"type": "int32", "shape": [-1]}, "path": {"type": "string"}})
        writer.write_raw_data([{"ids": A([1, 2], object), "path": Path("a/b")}])
    assert table(ds.MindDataset(str(tmp_path / "rows"))) == [{"ids": [1, 2], "path": "a/b"}]


@pytest.mark.parametrize(
    ("options", "cures"),
    [
        ({"num_parallel_workers": 2}, [".map()"]),
        ({}, []),
        ({"shuffle": False, "num_parallel_workers": None}, []),
    ],
)
def test_a_stream_warns_once_of_arguments_that_it_cannot_honour(options, cures, caplog):
    with caplog.at_level(logging.WARNING, "loader"):
        stream = ds.GeneratorDataset(lambda: iter(range(3)), "a", **options)
        assert values(stream) == values(stream) == [0, 1, 2]
        read(ds.GeneratorDataset(range(3), "a", **options))
    assert len(caplog.messages) == bool(cures)
    assert all(cure in caplog.text for cure in cures)
