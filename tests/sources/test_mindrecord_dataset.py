import json
import shutil
import sqlite3

import numpy as np
import pytest

import loader as ds
from loader.mindrecord import FileWriter
from tests.formats import stored
from tests.formats.examples import same


def rows_of(dataset):
    return list(dataset.create_dict_iterator(1, output_numpy=True))


def labels(files, **options):
    dataset = ds.MindDataset(files, ["label"], 1, **{"shuffle": False, **options})
    return [row["label"].item() for row in rows_of(dataset)]


@pytest.fixture
def first(tmp_path):
    """The first of three files, with the labels 0 to 3, 4 to 6 and 7 to 9."""
    return stored.write_mindrecord(FileWriter, tmp_path / "set", stored.rows(), files=3)


@pytest.fixture
def single(tmp_path):
    shutil.copytree(stored.FIXTURES, tmp_path, dirs_exist_ok=True)
    return tmp_path / "rows.mindrecord"


def test_a_file_written_by_mindspore():
    dataset = ds.MindDataset(stored.FIXTURES / "rows.mindrecord", shuffle=False)
    stored.assert_rows(rows := rows_of(dataset), stored.rows())
    assert rows[0]["blob"].shape == (1,)
    assert dataset.get_col_names() == sorted(stored.SCHEMA)
    assert dataset.output_shapes(estimate=True) == [[1], [2, 2], [None], [], [], []]
    assert dataset[3][3] == 3


def test_workers_read_several_files_of_several_pages(tmp_path):
    data = stored.rows(60, blob_bytes=5000)
    dataset = ds.MindDataset(stored.write_mindrecord(FileWriter, tmp_path / "set", data, 2), None, 2)
    rows = rows_of(dataset)
    assert [row["label"] for row in rows] != list(range(60))
    stored.assert_rows(sorted(rows, key=lambda row: row["label"]), data)


def test_a_name_is_its_set_but_a_list_or_pattern_only_its_files(first, tmp_path):
    assert labels(tmp_path / "set1") == list(range(10))
    assert labels([tmp_path / "set2", first]) == [7, 8, 9, 0, 1, 2, 3]
    assert labels(tmp_path / "set[12]*") == [4, 5, 6, 7, 8, 9]
    assert ds.MindDataset(first, ["text", "ids"]).get_col_names() == ["text", "ids"]


def test_shards_samplers_and_num_samples(first):
    shards = [labels(first, num_shards=4, shard_id=i) for i in range(4)]
    assert shards == [[0, 4, 8], [1, 5, 9], [2, 6, 0], [3, 7, 1]]
    assert labels(first, num_samples=2) == [0, 1]
    assert labels(first, shuffle=None, sampler=ds.SubsetSampler([9, 0, 5])) == [9, 0, 5]
    assert labels(first, shuffle=None, sampler=ds.PKSampler(2, num_samples=5)) == [0, 0, 1, 1, 2]
    with pytest.raises(ds.DatasetError, match="scalar or string field"):
        labels(first, shuffle=None, sampler=ds.PKSampler(2, class_column="ids"))


def test_shuffling_by_file(first):
    files = [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    by_files = {tuple(labels(first, shuffle=ds.Shuffle.FILES)) for _ in range(20)}
    assert len(by_files) > 1
    assert all(list(order[order.index(f[0]) :][: len(f)]) == f for order in by_files for f in files)
    within = {tuple(labels(first, shuffle=ds.Shuffle.INFILE)) for _ in range(20)}
    assert len(within) > 1
    assert all([sorted(order[:4]), sorted(order[4:7]), sorted(order[7:])] == files for order in within)


@pytest.mark.parametrize("shuffle", list(ds.Shuffle))
def test_padding_evens_the_shards(first, shuffle):
    options = {"padded_sample": {"label": -1}, "num_padded": 2, "num_shards": 4, "shuffle": shuffle}
    shards = [labels(first, shard_id=i, **options) for i in range(4)]
    assert list(map(len, shards)) == [3] * 4
    assert sorted(np.concatenate(shards)) == [-1, -1, *range(10)]


def test_a_padded_row_has_the_types_of_the_others(first):
    sample = {"ids": [1, 2], "blob": b"\0", "text": "pad", "unused": None}
    last = rows_of(
        ds.MindDataset(first, ["ids", "blob", "text"], 1, False, padded_sample=sample, num_padded=1)
    )[-1]
    assert (
        same(last["ids"], np.int64([1, 2])) and last["blob"].tolist() == [b"\0"] and same(last["text"], "pad")
    )


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"num_padded": 1}, RuntimeError, "together"),
        ({"padded_sample": {}, "num_padded": 1}, ValueError, r"no value for \['label'\]"),
        ({"padded_sample": {"label": "x"}, "num_padded": 1}, ds.DatasetError, "Field 'label' is int32"),
        (
            {"padded_sample": {"label": 0}, "num_padded": 1, "num_shards": 4, "shard_id": 0},
            ds.DatasetError,
            "Use num_padded=2",
        ),
        ({"sampler": ds.RandomSampler()}, RuntimeError, "cannot be combined"),
        ({"shuffle": 1}, TypeError, "shuffle"),
    ],
)
def test_bad_arguments(first, options, kind, words):
    with pytest.raises(kind, match=words):
        labels(first, **options)


def test_files_that_do_not_go_together(first, tmp_path):
    other = stored.write_mindrecord(FileWriter, tmp_path / "other", [{"a": 1}], 1, {"a": {"type": "int32"}})
    with pytest.raises(ds.DatasetError, match="different schemas"):
        labels([first, other])
    with pytest.raises(ds.DatasetError, match=r"no field 'label'. Its fields are \['a'\]"):
        labels(other)
    shutil.copy(tmp_path / "set2.db", tmp_path / "set1.db")
    with pytest.raises(ds.DatasetError, match=r"set1\.db is not the index of"):
        labels(first)
    (tmp_path / "set1").unlink()
    with pytest.raises(ds.DatasetError, match=r"set1 is missing.*name them in a list"):
        labels(first)


def test_a_file_may_be_renamed_with_its_index(single):
    renamed = single.rename(single.with_name("what? #1%"))
    with pytest.raises(ds.DatasetError, match=r"%\.db is missing"):
        labels(renamed)
    single.with_name("rows.mindrecord.db").rename(f"{renamed}.db")
    assert labels(renamed) == list(range(10))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-5], r"row 9 of .*cut off"),
        (lambda data: data[:100], "does not start with a header"),
        (lambda data: data.replace(b'"3.0"', b'"2.0"'), r"version is '2\.0'"),
        (lambda data: data.replace(b'"page":', b'"pave":'), "lacks 'page'"),
        (lambda data: data.replace(b"\xa5label\x04", b"\xa5label\xc1"), r"row 4 of .*MessagePack"),
        (lambda data: data.replace(b"\xa5label\x04", b"\xa5label\xc0"), r"row 4 of .*Field 'label' is int32"),
        (lambda data: data[:49152] + b"\x01" + data[49153:], r"row 0 of .*not what the index says"),
    ],
)
def test_a_damaged_file(single, change, words):
    single.write_bytes(change(single.read_bytes()))
    with pytest.raises(ds.DatasetError, match=words):
        labels(single)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("DELETE FROM INDEXES WHERE ROW_ID = 3", "has 10 rows, but its index .* has 9"),
        ("UPDATE INDEXES SET PAGE_OFFSET_BLOB_END = 1 << 40 WHERE ROW_ID = 3", "no valid place for row 3"),
        ("UPDATE INDEXES SET PAGE_ID_RAW = 'x'", "is not the index"),
        (
            "DROP TABLE SHARD_NAME; CREATE VIEW SHARD_NAME AS WITH RECURSIVE endless(NAME) AS "
            "(SELECT 1 UNION ALL SELECT NAME FROM endless) SELECT NAME FROM endless WHERE NAME = 0",
            "is not the index",
        ),
    ],
)
def test_a_damaged_index(single, script, words):
    database = sqlite3.connect(f"{single}.db")
    database.executescript(script)
    database.close()
    with pytest.raises(ds.DatasetError, match=words):
        labels(single)


def test_files_of_other_kinds(single):
    with pytest.raises(ds.DatasetError, match="not their indexes"):
        labels(f"{single}.db")
    text = json.dumps([[]]).encode()
    single.write_bytes(len(text).to_bytes(8, "little") + text)
    with pytest.raises(ds.DatasetError, match="not a MindRecord file"):
        labels(single)
