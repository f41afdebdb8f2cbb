import contextlib
import os
import pty
import signal
import subprocess
import sys
import termios

import numpy as np
import pytest

import loader as ds
from tests.formats import stored
from tests.formats.examples import same

READERS = {"mindrecord": ds.MindDataset, "tfrecord": ds.TFRecordDataset}
both_types = pytest.mark.parametrize("file_type", READERS)

SCRIPT = """
import os, resource, signal, sys
import numpy as np
import loader as ds

path, file_type, mishap = sys.argv[1:]
if mishap == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

def rows():
    for number in range(300):
        if mishap == "kill" and number == 290:
            os.kill(os.getpid(), signal.SIGKILL)
        yield np.full(20_000, number, np.float32), number

ds.GeneratorDataset(rows, ["data", "n"]).save(path, 2, file_type)
"""


def dataset_of(rows, columns="n"):
    return ds.GeneratorDataset(
        [row if type(row) is tuple else (row,) for row in rows], columns, shuffle=False
    )


def read(pattern, file_type, **options):
    dataset = READERS[file_type](pattern, shuffle=False, num_parallel_workers=1, **options)
    return list(dataset.create_dict_iterator(1, output_numpy=True))


def run_script(path, file_type, mishap, stderr=subprocess.PIPE):
    return subprocess.run([sys.executable, "-c", SCRIPT, path, file_type, mishap], stderr=stderr, timeout=60)


@both_types
@pytest.mark.parametrize("num_files", [1, 3])
def test_round_trip_keeps_the_order(tmp_path, file_type, num_files):
    ds.MindDataset(stored.FIXTURES / "rows.mindrecord", shuffle=False).save(
        tmp_path / "out", num_files, file_type
    )
    options = {"schema": stored.tfrecord_schema(ds.Schema)} if file_type == "tfrecord" else {}
    stored.assert_rows(read(tmp_path / "out*", file_type, **options), stored.rows())
    assert len(os.listdir(tmp_path)) == num_files * (2 if file_type == "mindrecord" else 1)


@both_types
def test_rows_of_unknown_number_are_dealt_in_turn(tmp_path, file_type):
    dataset_of(range(9)).filter(lambda n: n < 5).save(tmp_path / "out", 2, file_type)
    assert [row["n"].item() for row in read(tmp_path / "out*", file_type)] == [0, 2, 4, 1, 3]


@pytest.mark.parametrize(
    ("value", "as_mindrecord", "as_tfrecord"),
    [
        (True, np.int32(1), np.int64([1])),
        (np.int16([[-3, 4]]), np.int32([[-3, 4]]), np.int64([-3, 4])),
        (np.uint8([0, 255]), np.int32([0, 255]), np.uint8([0, 255])),
        (np.uint32(2**32 - 1), np.int64(2**32 - 1), np.int64([2**32 - 1])),
        (np.uint64([2**63 - 1]), np.int64([2**63 - 1]), np.int64([2**63 - 1])),
        (np.float16([0.5, np.inf]), np.float32([0.5, np.inf]), np.float32([0.5, np.inf])),
        (np.int64([]), np.int64([]), np.int64([])),
        (b"a", np.array([b"a"]), np.uint8([97])),
    ],
)
def test_types_widen(tmp_path, value, as_mindrecord, as_tfrecord):
    for file_type, expected in ("mindrecord", as_mindrecord), ("tfrecord", as_tfrecord):
        dataset_of([value]).save(tmp_path / file_type, 1, file_type)
        assert same(read(tmp_path / file_type, file_type)[0]["n"], expected)


@both_types
def test_bytes_keep_their_trailing_nuls(tmp_path, file_type):
    values = [b"a", b"b\0\0", b""]
    dataset_of(values).save(tmp_path / "out", 1, file_type)
    rows = [row["n"] for row in read(tmp_path / "out", file_type)]
    assert [row.item() if file_type == "mindrecord" else row.tobytes() for row in rows] == values


def test_what_a_format_must_change_is_announced(tmp_path):
    with pytest.warns(UserWarning, match="column 'n' is rounded"):
        dataset_of([0.5, 0.1]).save(tmp_path / "a", file_type="tfrecord")
    with pytest.warns(UserWarning, match="saved as .*'image_id'"):
        dataset_of([(1, 2)], ["image/id", 'x"); DROP TABLE y']).save(tmp_path / "b")
    assert read(tmp_path / "b", "mindrecord") == [{"image_id": 1, "x____DROP_TABLE_y": 2}]


@both_types
@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([1, 2, True], r"row 2\. Column 'n' is bool\[\], but it is int64\[\] in the first rows"),
        ([np.ones((1, 2)), np.ones((5, 2)), np.ones((1, 3))], r"row 2\. Column 'n' is float64\[1, 3\]"),
        ([1, np.array([1])], r"row 1\. Column 'n' is int64\[1\]"),
        (["a", b"a"], r"row 1\. Column 'n' is bytes"),
        ([np.uint64(1), np.uint64(2**63)], r"row 1\. .*'n'.*9223372036854775808"),
        ([{"a": 1}], "Column 'n' holds a dict"),
        ([1j], "Column 'n' holds complex128"),
    ],
)
def test_a_row_that_cannot_be_saved_is_named(tmp_path, file_type, rows, words):
    with pytest.raises(ds.DatasetError, match=words):
        dataset_of(rows).save(tmp_path / "out", 2, file_type)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("dataset", "words"),
    [
        (dataset_of([1]).skip(1), "no rows"),
        (dataset_of([1]).repeat(), "endless"),
        (dataset_of([1]).map(lambda n: 1 // 0), "ZeroDivisionError"),
        (dataset_of([np.array(["a", "b"])]), "holds only one string"),
        (dataset_of([(1, 2)], ["a/b", "a-b"]), "both be saved as 'a_b'"),
    ],
)
def test_a_dataset_that_cannot_be_saved(tmp_path, dataset, words):
    with pytest.raises(ds.DatasetError, match=words):
        dataset.save(tmp_path / "out")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(("file_type", "name"), [("mindrecord", "out1.db"), ("tfrecord", "out1")])
def test_nothing_is_overwritten(tmp_path, file_type, name):
    def rows():
        (tmp_path / name).write_text("precious")
        yield (1,)

    for _when in ("it appears meanwhile", "it is there before"):
        with pytest.raises(RuntimeError, match=f"{name} already exists"):
            ds.GeneratorDataset(rows, "n").save(tmp_path / "out", 2, file_type)
        assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "precious"}


@both_types
def test_after_a_full_disk_or_a_kill_the_same_call_works(tmp_path, file_type):
    assert b"File too large" in run_script(tmp_path / "out", file_type, "full").stderr
    assert os.listdir(tmp_path) == []
    assert run_script(tmp_path / "out", file_type, "kill").returncode == -signal.SIGKILL
    assert not list(tmp_path.glob("out*"))
    done = run_script(tmp_path / "out", file_type, "none")
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(READERS[file_type](tmp_path / "out*")) == 300
    assert not list(tmp_path.glob(".*"))


def test_a_terminal_shows_progress(tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with open(ours, "rb") as screen, open(theirs, "w") as terminal, contextlib.redirect_stderr(terminal):
        dataset_of(range(7)).save(tmp_path / "out")
        terminal.flush()
        assert b"7/7" in screen.readline()


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        (["out", 0], ValueError, "num_files"),
        (["out", 1001], ValueError, "num_files"),
        (["out", 1, "csv"], ValueError, "file_type"),
        (["missing/out"], ValueError, "does not exist"),
        (["./"], ValueError, "not a folder"),
        ([1], TypeError, "file_name"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, arguments, kind, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind, match=words):
        dataset_of([1]).save(*arguments)


def test_a_key_that_the_first_item_lacks_is_not_dropped(tmp_path):
    with pytest.raises(ds.DatasetError, match="has the keys \\['label'\\]"):
        ds.from_items([{"text": "a"}, {"text": "b", "label": 1}]).save(tmp_path / "rows")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "cure"), [("x.parquet", "write_parquet"), ("x.tfrecord", "file_type")])
def test_no_format_is_written_under_anothers_name(tmp_path, name, cure):
    with pytest.raises(ValueError, match=cure):
        ds.from_items([{"n": 1}]).save(tmp_path / name)
