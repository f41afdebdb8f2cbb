import contextlib
import os
import sqlite3

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loader._formats.records import mindrecord_writer
from loader.mindrecord import FileReader, FileWriter
from tests.formats import stored
from tests.formats.examples import INT64S, same

LABEL = {"label": {"type": "int32"}}
SCALARS = {
    "int32": st.integers(-(2**31), 2**31 - 1) | st.integers(-300, 300),
    "int64": INT64S,
    "float32": st.floats(width=32, allow_nan=False),
    "float64": st.floats(allow_nan=False),
    "string": st.text(),
    "bytes": st.binary(),
}
ENTRIES = st.sampled_from(
    [{"type": kind} for kind in SCALARS]
    + [{"type": kind, "shape": shape} for kind in list(SCALARS)[:4] for shape in ([-1], [2, -1], [3])]
)


def values_for(entry):
    if "shape" not in entry:
        return SCALARS[entry["type"]]
    items = st.lists(SCALARS[entry["type"]], min_size=3 * (entry["shape"] == [3]), max_size=11)
    arrays = items.map(lambda values: np.array(values, entry["type"]))
    if entry["shape"] == [2, -1]:
        return arrays.map(lambda array: np.stack([array, array[::-1]]))
    return arrays.map(lambda array: array[:3]) if entry["shape"] == [3] else arrays


def read(path):
    with FileReader(path) as reader:
        return list(reader.get_next())


def writer_for(path, schema=LABEL, *arguments):
    writer = FileWriter(path, *arguments)
    writer.add_schema(schema)
    return writer


def query(path, sql):
    with contextlib.closing(sqlite3.connect(f"{path}.db")) as database:
        return database.execute(sql).fetchall()


@settings(max_examples=40)
@given(
    st.dictionaries(st.sampled_from(["a", "A", "INC", "1st", "select", "id"]), ENTRIES, min_size=1), st.data()
)
def test_round_trip(tmp_path_factory, schema, data):
    row = st.fixed_dictionaries({name: values_for(entry) for name, entry in schema.items()})
    rows = data.draw(st.lists(row, max_size=4))
    path = tmp_path_factory.mktemp("set") / "set"
    first = stored.write_mindrecord(FileWriter, path, rows, data.draw(st.integers(1, 2)), schema)
    for actual, expected in zip(read(first), rows, strict=True):
        assert all(type(actual[name]) is type(value) for name, value in expected.items())
        assert all(same(np.asarray(actual[name]), value) for name, value in expected.items())
    assert FileReader(first).schema() == schema


def test_rows_span_pages_and_flushes(tmp_path, monkeypatch):
    monkeypatch.setattr(mindrecord_writer, "_BUFFER_BYTES", 20_000)
    rows = [row | {"text": "x" * 700 * (row["label"] % 9)} for row in stored.rows(70, blob_bytes=3000)]
    stored.assert_rows(read(stored.write_mindrecord(FileWriter, tmp_path / "set", rows, 2)), rows)
    assert query(tmp_path / "set0", "SELECT COUNT(DISTINCT PAGE_ID_RAW) FROM INDEXES")[0][0] > 2


def test_the_reader_goes_on_where_it_stopped():
    reader = FileReader(stored.FIXTURES / "rows.mindrecord", columns=["label"])
    assert (reader.len(), next(reader.get_next()), next(reader.get_next())) == (
        10,
        {"label": 0},
        {"label": 1},
    )
    reader.close()
    assert list(reader.get_next()) == []


def test_rows_written_one_at_a_time_spread_over_numbered_files(tmp_path):
    with writer_for(tmp_path / "set", LABEL, 11) as writer:
        for label in range(22):
            writer.write_raw_data([{"label": label}])
        assert not list(tmp_path.glob("set*"))
    assert read([tmp_path / "set03"]) == [{"label": 3}, {"label": 14}]
    assert len(os.listdir(tmp_path)) == 22


def test_names_and_values_are_data_to_sqlite(tmp_path):
    text, path = "'); DROP TABLE INDEXES; --", tmp_path / "it's"
    with writer_for(path, {"order": {"type": "string"}, **LABEL}) as writer:
        writer.add_index(["order"])
        writer.write_raw_data([{"order": text, "label": 1}])
    assert query(path, "SELECT * FROM INDEXES")[0][8:] == (0, text)
    assert read(path) == [{"label": 1, "order": text}]


def test_append_overwrite_and_refusal(tmp_path):
    first = stored.write_mindrecord(FileWriter, tmp_path / "set", stored.rows(4), 2)
    with FileWriter.open_for_append(tmp_path / "set1") as writer:
        writer.write_raw_data(stored.rows(6)[4:])
        assert len(read(first)) == 4
    stored.assert_rows(read(first), [stored.rows()[number] for number in (0, 1, 4, 2, 3, 5)])
    with pytest.raises(FileExistsError, match="set0 already exists"):
        writer_for(tmp_path / "set", LABEL, 2).commit()
    with pytest.raises(KeyError), writer_for(tmp_path / "set", LABEL, 2, True) as writer:
        writer.write_raw_data([{"label": 1}])
        raise KeyError
    assert len(read(first)) == 6
    writer_for(tmp_path / "set", LABEL, 2, True).commit()
    assert read(first) == []
    assert sorted(os.listdir(tmp_path)) == ["set0", "set0.db", "set1", "set1.db"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"label": 2**31}, "'label' is int32, but got 2147483648, which is out of range"),
        ({"label": 2**70}, "'label' is int32, but got int"),
        ({"label": 1.5}, "'label' is int32, but got float"),
        ({"label": [1]}, "'label' is int32, but got list"),
        ({"grid": [1e300] * 4}, "out of range"),
        ({"grid": np.zeros(5)}, r"'grid' is float32\[2, 2\], but got 5 values"),
        ({"ids": np.uint64([2**63])}, "out of range"),
        ({"text": b"x"}, "'text' is string, but got bytes"),
        ({"text": "\ud800"}, "'text' is string, but .*surrogates"),
        ({"blob": bytes(40_000)}, "more than the page size"),
    ],
)
def test_a_bad_row_is_named_and_its_call_adds_nothing(tmp_path, change, words):
    good = stored.rows(1)[0]
    with writer_for(tmp_path / "set", stored.SCHEMA) as writer:
        writer.set_page_size(32 * 1024)
        with pytest.raises(ValueError, match=rf"raw_data\[1\].*{words}"):
            writer.write_raw_data([good, good | change])
        writer.write_raw_data([good])
    stored.assert_rows(read(tmp_path / "set"), [good])


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {'a" TEXT); --': {"type": "int32"}},
        {"a": "int32"},
        {"a": {"type": "uint8"}},
        {"a": {"type": "string", "shape": [1]}},
        {"a": {"type": "int32", "shape": [-1, -1]}},
        {"a": {"type": "int32", "shape": []}},
    ],
)
def test_bad_schemas(tmp_path, schema):
    with pytest.raises(ValueError, match="must be"):
        writer_for(tmp_path / "set", schema)


def test_calls_out_of_order(tmp_path):
    with pytest.raises(RuntimeError, match="add_schema"):
        FileWriter(tmp_path / "set").write_raw_data([])
    writer = writer_for(tmp_path / "set", stored.SCHEMA)
    with pytest.raises(ValueError, match="Cannot index 'ids'"):
        writer.add_index(["ids"])
    writer.write_raw_data(stored.rows(1))
    with pytest.raises(RuntimeError, match="before the first row"):
        writer.set_page_size(2**20)
    writer.commit()
    with pytest.raises(RuntimeError, match="have been committed"):
        writer.write_raw_data(stored.rows(1))


def test_a_header_that_is_too_small_leaves_nothing(tmp_path):
    with pytest.raises(RuntimeError, match="more than the header size"):
        stored.write_mindrecord(FileWriter, tmp_path / "set", stored.rows(120, blob_bytes=20_000))
    assert os.listdir(tmp_path) == []
