import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import loader as ds


def rows_of(folder):
    return list(ds.read_parquet(folder).iterator(1, num_workers=0))


def test_the_workers_write_the_rows_in_order(tmp_path):
    def row(n):
        return {
            "n": n,
            "x": np.float32(n),
            "ids": [n] * (n % 3),
            "m": np.full((n // 4, 2), n),
            "s": {"t": str(n)},
        }

    ds.from_items(range(25)).map(row).write_parquet(tmp_path, rows_per_file=3, num_workers=2)
    expected = [row(n) | {"m": row(n)["m"].tolist()} for n in range(25)]
    assert repr(rows_of(tmp_path)) == repr(expected) and len(list(tmp_path.glob("*.parquet"))) == 9
    with pytest.raises(FileExistsError):
        ds.from_items([1]).write_parquet(tmp_path)


def test_named_columns_are_written_too(tmp_path):
    ds.NumpySlicesDataset({"n": [1, 2], "s": ["a", "b"]}, shuffle=False).write_parquet(
        tmp_path, num_workers=0
    )
    assert rows_of(tmp_path) == [{"n": 1, "s": "a"}, {"n": 2, "s": "b"}]


def test_ranks_write_each_row_once_and_the_folder_is_unfinished_until_all_have(tmp_path):
    data = ds.from_items([{"n": n} for n in range(11)])
    data.write_parquet(tmp_path, num_workers=0, num_shards=2, shard_id=1)
    with pytest.raises(ValueError, match="has not finished"):
        rows_of(tmp_path)
    with pytest.raises(ValueError, match="another number of ranks"):
        data.write_parquet(tmp_path)
    data.write_parquet(tmp_path, num_workers=0, num_shards=2, shard_id=0)
    assert sorted(row["n"] for row in rows_of(tmp_path)) == list(range(11))


def test_after_a_kill_it_goes_on_without_redoing_finished_files(tmp_path):
    script = """
import os, sys
import loader as ds

def row(n):
    if str(n) == sys.argv[1]:
        os.kill(os.getpid(), 9)
    return {"n": n}

ds.from_items(range(3000)).map(row).write_parquet("out", rows_per_file=100, num_workers=0)
"""
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(ds.__file__))}

    def run(fatal_row):
        return subprocess.run(
            [sys.executable, "-c", script, fatal_row], cwd=tmp_path, env=environment
        ).returncode

    assert run("2500") == -signal.SIGKILL
    finished = {path: path.stat().st_ino for path in tmp_path.glob("out/*.parquet")}
    assert run("50") == 0 and len(finished) > 5
    assert all(path.stat().st_ino == inode for path, inode in finished.items())
    assert [row["n"] for row in rows_of(tmp_path / "out")] == list(range(3000))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"a": object()}], "'a' has no Parquet type"),
        ([{"a": 1}, {"a": 1, "b": 2}], "Give every row all keys"),
    ],
)
def test_no_error_mode_drops_a_file(tmp_path, rows, message):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with pytest.raises(ds.DatasetError, match=message):
        ds.from_items(rows).write_parquet(tmp_path, rows_per_file=1, num_workers=0)


def test_the_rows_that_set_the_file_size_are_not_lost_from_an_iterator(tmp_path):
    ds.from_items({"n": n} for n in range(200)).write_parquet(tmp_path, num_workers=0)
    assert [row["n"] for row in rows_of(tmp_path)] == list(range(200))
