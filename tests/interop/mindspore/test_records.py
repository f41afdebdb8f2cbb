"""MindSpore reads the record files that this library writes, and the other way round."""

import contextlib
import sqlite3

import mindspore.dataset as real
import mindspore.mindrecord as real_records
import numpy as np
import pytest

import loader as ds
from loader import mindrecord
from tests.formats import stored
from tests.formats.examples import example, floats, ints, same, strings, write_records

WRITERS = {"ours": mindrecord.FileWriter, "theirs": real_records.FileWriter}


def rows_of(dataset):
    return list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))


def assert_alike(make):
    ours, theirs = rows_of(make(ds)), rows_of(make(real))
    assert len(ours) == len(theirs) > 0
    for our_row, their_row in zip(ours, theirs, strict=True):
        assert list(our_row) == list(their_row)
        assert all(same(our_row[name], value) for name, value in their_row.items()), (our_row, their_row)
    return theirs


def long_rows(count=60):
    return [
        row | {"text": "x" * 600 * (row["label"] % 7) + "é"} for row in stored.rows(count, blob_bytes=4000)
    ]


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("files", [1, 3])
def test_sets_of_many_pages(tmp_path, writer, files):
    first = stored.write_mindrecord(WRITERS[writer], tmp_path / "set", long_rows(), files)
    stored.assert_rows(assert_alike(lambda module: module.MindDataset(first, shuffle=False)), long_rows())
    for module in mindrecord, real_records:
        reader = module.FileReader(first)
        stored.assert_rows(reader.get_next(), long_rows())
        assert (reader.len(), reader.schema()) == (60, stored.SCHEMA)
        reader.close()


@pytest.mark.parametrize(
    "options",
    [
        {"columns_list": ["text", "score", "label"]},
        {"columns_list": ["ids"], "num_samples": 4},
        {"num_shards": 4, "shard_id": 3},
        {
            "columns_list": ["label"],
            "padded_sample": {"label": -1},
            "num_padded": 2,
            "num_shards": 4,
            "shard_id": 2,
        },
    ],
)
def test_mind_dataset_arguments(tmp_path, options):
    first = stored.write_mindrecord(mindrecord.FileWriter, tmp_path / "set", stored.rows(), 3)
    assert_alike(lambda module: module.MindDataset(first, shuffle=False, **options))


def test_the_index_has_the_same_tables(tmp_path):
    def dump(writer):
        (tmp_path / writer).mkdir()
        path = stored.write_mindrecord(WRITERS[writer], tmp_path / writer / "set", stored.rows())
        with contextlib.closing(sqlite3.connect(f"{path}.db")) as database:
            rows = database.execute("SELECT * FROM INDEXES")
            names = [column[0] for column in rows.description]
            # Raw offsets differ, since MindSpore stores a double as a float when it fits.
            kept = [{k: v for k, v in zip(names, row, strict=True) if "OFFSET_RAW" not in k} for row in rows]
            return kept, database.execute("SELECT * FROM SHARD_NAME").fetchall()

    assert dump("ours") == dump("theirs")


@pytest.mark.parametrize(
    ("entry", "values"),
    [
        ({"type": "float32"}, [0.1, float("nan"), float("inf")]),
        ({"type": "int64"}, [-(2**63), 2**63 - 1]),
        ({"type": "string"}, ["it's", ""]),
        ({"type": "bytes"}, [b"alone"]),
        ({"type": "int32", "shape": [-1]}, [np.int32([-(2**31), -129, -128, 127, 128, 2**31 - 1])]),
        ({"type": "float64", "shape": [2, -1]}, [np.eye(2)]),
    ],
)
def test_a_lone_field_and_an_empty_file(tmp_path, entry, values):
    rows = [{"x": value} for value in values]
    first = stored.write_mindrecord(mindrecord.FileWriter, tmp_path / "set", rows, 4, {"x": entry})
    assert len(assert_alike(lambda module: module.MindDataset(first, shuffle=False))) == len(values)


@pytest.mark.parametrize(("writer", "appender"), [("ours", "theirs"), ("theirs", "ours")])
def test_appending_to_the_others_file(tmp_path, writer, appender):
    path = stored.write_mindrecord(WRITERS[writer], tmp_path / "set", long_rows()[:25])
    more = WRITERS[appender].open_for_append(path)
    more.write_raw_data(long_rows()[25:])
    more.commit()
    stored.assert_rows(assert_alike(lambda module: module.MindDataset(path, shuffle=False)), long_rows())


def test_save_gives_the_same_rows(tmp_path):
    def rows():
        for n in (2, 3):
            yield (
                np.uint8(n),
                np.ones((n, 2), np.float16),
                np.arange(n, dtype=np.uint32),
                "é",
                b"by",
                True,
                n / 3,
            )

    def saved(module, reader):
        path = tmp_path / module.__name__
        if not path.exists():
            module.GeneratorDataset(rows, list("abcdefg")).save(str(path))
        return reader.MindDataset(str(path), shuffle=False)

    assert_alike(lambda module: saved(module, real))
    assert_alike(lambda module: saved(real, module))
    assert_alike(lambda module: saved(ds, module))


def test_mindspore_reads_our_tfrecord_files(tmp_path):
    path = str(tmp_path / "out")
    ds.MindDataset(stored.FIXTURES / "rows.mindrecord", shuffle=False).save(path, file_type="tfrecord")
    rows = assert_alike(lambda m: m.TFRecordDataset(path, stored.tfrecord_schema(m.Schema), shuffle=False))
    stored.assert_rows(rows, stored.rows())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"columns_list": ["n", "f"], "num_samples": 5},
        {"num_shards": 2, "shard_id": 0, "shard_equal_rows": False},
        {"num_shards": 5, "shard_id": 2, "shard_equal_rows": True},
        {"num_shards": 5, "shard_id": 4, "shard_equal_rows": True},
    ],
)
def test_tfrecord_dataset_arguments(tmp_path, options):
    for file in range(3):
        records = [
            example(n=ints(file, -row), f=floats(*range(row)), b=strings(b"a" * row, b"bc"))
            for row in range(3 + file)
        ]
        write_records(tmp_path / f"part{file}", records)
    pattern = str(tmp_path / "part*")
    assert_alike(lambda m: m.TFRecordDataset(pattern, shuffle=False, num_parallel_workers=1, **options))
