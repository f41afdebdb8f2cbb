"""The SKIP and REPLACE error modes."""

import ctypes
import threading
import time

import numpy as np
import pytest

import loader as ds
from loader._formats.text.lines import TextRows
from tests.processes import Rows, first_column, one_epoch

SKIP, REPLACE = ds.ErrorSamplesMode.SKIP, ds.ErrorSamplesMode.REPLACE


def failing_on(*bad, how=lambda: 1 / 0):
    return lambda value: how() if value in bad else value


def source(make=int, workers=2, length=10, **options):
    return ds.GeneratorDataset(
        Rows(length, make), ["x"], shuffle=False, num_parallel_workers=workers, **options
    )


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [(SKIP, [[1, 2, 3, 6], [7, 8, 9]]), (REPLACE, [[1, 1, 2, 3], [3, 3, 6, 7], [8, 9]])],
)
def test_bad_rows_of_sources_and_maps(workers, mode, expected, caplog):
    ds.config.set_error_samples_mode(mode)
    data = source(failing_on(0, 4), workers).map(failing_on(5), python_multiprocessing=True).batch(4)
    batches = one_epoch(data)
    assert [batch.tolist() for (batch,) in batches] == expected
    listed = [(row.epoch, row.stage.split("(")[0], row.index) for row in batches.skipped_rows]
    assert listed == [(0, "source", 0), (0, "source", 4), (0, "map", 5)]
    assert "ZeroDivisionError" in batches.skipped_rows[0].message
    assert len(data) == 3 and batches.stats().skipped_rows == len(caplog.records) == 3


@pytest.mark.parametrize(
    "how", [lambda: ctypes.string_at(1), lambda: time.sleep(1000)], ids=["crash", "hang"]
)
def test_rows_that_crash_or_hang_are_skipped_too(how):
    ds.config.set_error_samples_mode(SKIP)
    ds.config.set_task_timeout(0.5)
    rows = one_epoch(source(length=300).map(failing_on(200, 201, how=how)))
    assert [int(x) for (x,) in rows] == [n for n in range(300) if n not in (200, 201)]
    assert [row.index for row in rows.skipped_rows] == [200, 201]


def test_the_budget_is_per_epoch():
    ds.config.set_error_samples_mode(SKIP)
    ds.config.set_error_samples_budget(2)
    rows = source(failing_on(1, 3)).create_tuple_iterator(num_epochs=2)
    assert [len(list(rows)) for _ in range(2)] == [8, 8]
    with pytest.raises(ds.DatasetError, match="budget of 2") as caught:
        list(source(failing_on(1, 3, 5)))
    assert caught.value.index == 5 and "ZeroDivisionError" in str(caught.value.__cause__)


def test_replace_keeps_all_shards_the_same_length():
    ds.config.set_error_samples_mode(REPLACE)
    shards = [first_column(source(failing_on(0, 3, 4), num_shards=3, shard_id=n)) for n in range(3)]
    assert shards == [[6, 6, 6, 9], [1, 1, 7, 7], [2, 5, 8, 1]]


def test_a_replacement_is_a_copy_of_its_own():
    ds.config.set_error_samples_mode(REPLACE)
    rows = list(one_epoch(source(lambda i: np.full(3, failing_on(1)(i)), length=2)))
    rows[0][0][:] = 9
    assert rows[1][0].tolist() == [0, 0, 0]


def test_replace_with_no_good_row_raises():
    ds.config.set_error_samples_mode(REPLACE)
    with pytest.raises(ds.DatasetError, match="ZeroDivisionError"):
        list(source(lambda i: 1 / 0))


@pytest.mark.parametrize("mode", [SKIP, REPLACE])
def test_zipped_rows_stay_paired(mode):
    ds.config.set_error_samples_mode(mode)
    pairs = list(one_epoch(source(failing_on(2)).zip(source(failing_on(7), 1).rename("x", "y"))))
    assert all(x == y for x, y in pairs) and len(pairs) == (8 if mode is SKIP else 10)


def test_a_collator_still_raises():
    ds.config.set_error_samples_mode(SKIP)
    with pytest.raises(ds.DatasetError, match="ZeroDivisionError"):
        list(source().batch(2, per_batch_map=lambda rows, info: 1 / 0))


@pytest.mark.parametrize("grouping", ["chunks", "batch_sampler", "thread"])
def test_slow_rows_that_outlast_the_timeout_only_together_all_arrive(grouping):
    ds.config.set_error_samples_mode(SKIP)
    ds.config.set_task_timeout(0.6)
    slow = failing_on(*range(570, 600), how=lambda: time.sleep(0.04) or -1)
    if grouping == "batch_sampler":
        data = ds.GeneratorDataset(Rows(600, slow), ["x"], batch_sampler=[range(600)], num_parallel_workers=2)
    else:
        data = source(slow, 1 if grouping == "thread" else 2, 600).batch(600)
    assert first_column(data) == [[*range(570), *[-1] * 30]]


@pytest.mark.parametrize("mode", [SKIP, ds.ErrorSamplesMode.RETURN])
@pytest.mark.parametrize(
    "how", [lambda: ctypes.string_at(1), lambda: time.sleep(1000)], ids=["crash", "hang"]
)
def test_a_crash_or_a_hang_in_a_bulk_read_finds_its_row(tmp_path, monkeypatch, mode, how):
    (tmp_path / "lines.txt").write_text("".join(f"{n}\n" for n in range(300)))
    read = TextRows.read
    monkeypatch.setattr(TextRows, "read", lambda self, rows: how() if 205 in rows else read(self, rows))
    ds.config.set_error_samples_mode(mode)
    ds.config.set_task_timeout(0.5)
    data = ds.TextFileDataset(tmp_path / "lines.txt", shuffle=False, num_parallel_workers=2).batch(100)
    if mode is SKIP:
        assert np.concatenate(first_column(data)).tolist() == [str(n) for n in range(300) if n != 205]
    else:
        with pytest.raises(ds.DatasetError, match="line 206") as caught:
            first_column(data)
        assert caught.value.index == 205


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        (lambda: (1, 2), "map returned 2 values"),
        (lambda: ctypes.string_at(1), "SIGSEGV"),
        (lambda: time.sleep(1000), "timed out"),
        (lambda: {}[threading.Lock()], "KeyError: <unlocked"),
    ],
    ids=["count", "crash", "hang", "unpicklable"],
)
def test_the_log_gives_the_reason(caplog, how, reason):
    ds.config.set_error_samples_mode(SKIP)
    ds.config.set_task_timeout(0.5)
    assert len(first_column(source().map(failing_on(3, how=how)))) == 9
    assert "Left out a bad row" in caplog.messages[-1] and reason in caplog.messages[-1]
