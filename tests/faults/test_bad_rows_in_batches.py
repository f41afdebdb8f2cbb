"""The row that makes a `map_batches` function fail, and endless pipelines that keep no row."""

import json

import numpy as np
import pytest

import loader as ds
from loader._operators.barrier import fruitless
from loader.testing import check_resume

SKIP, REPLACE = ds.ErrorSamplesMode.SKIP, ds.ErrorSamplesMode.REPLACE
BAD = {0, 7, 8, 9, 10, 11, 19}


def negated(rows):
    rows["n"] *= -1  # in place, which a second call must not see
    if BAD.intersection((-rows["n"]).tolist()):
        raise ValueError("a bad row")
    return rows


def items():
    return ds.from_items([{"n": n} for n in range(20)])


def columns():
    return ds.NumpySlicesDataset({"n": np.arange(20)}, shuffle=False)


def numbers(rows):
    return [-int(row["n"]) for row in rows]


SOURCES = pytest.mark.parametrize("source", [items, columns])


def test_the_error_names_the_line(tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text("".join(json.dumps({"text": None if n == 701 else "a"}) + "\n" for n in range(1, 2001)))
    with pytest.raises(ds.DatasetError, match=r"(?s)line 701(?! and).*NoneType"):
        list(ds.read_jsonl(path).map_batches(lambda rows: {"n": list(map(len, rows["text"]))}).iterator())


@SOURCES
def test_the_error_has_the_index(source):
    with pytest.raises(ds.DatasetError, match="a bad row") as caught:
        list(source().skip(1).map_batches(negated, 10))
    assert (caught.value.index, caught.value.indices) == (7, None)


@SOURCES
@pytest.mark.parametrize("workers", [0, 2])
def test_skip_leaves_out_only_the_bad_rows(source, workers):
    ds.config.set_error_samples_mode(SKIP)
    with source().map_batches(negated, 4).cache().iterator(2, num_workers=workers) as rows:
        assert numbers(rows) == numbers(rows) == sorted(set(range(20)) - BAD)
        assert [row.index for row in rows.skipped_rows] == sorted(BAD) * 2


@SOURCES
def test_replace_keeps_the_count(source):
    ds.config.set_error_samples_mode(REPLACE)
    expected = [1, 1, 2, 3, 4, 5, 6, 6, 6, 6, 12, 12, *range(12, 19), 18]
    assert numbers(source().map_batches(negated, 10).iterator(1)) == expected


def test_the_budget_counts_across_a_resume():
    ds.config.set_error_samples_mode(SKIP)
    assert check_resume(lambda: columns().map_batches(negated, 4), num_epochs=1) == 14
    ds.config.set_error_samples_budget(len(BAD) - 1)
    first, second = (columns().map_batches(negated, 4).iterator(1) for _ in range(2))
    assert numbers(next(first) for _ in range(7))[-1] == 12
    second.load_state_dict(first.state_dict())
    with pytest.raises(ds.DatasetError, match="budget"):
        list(second)


@pytest.mark.parametrize("mode", list(ds.ErrorSamplesMode))
def test_a_batch_that_fails_only_as_a_whole_is_blamed(mode):
    ds.config.set_error_samples_mode(mode)
    with pytest.raises(ds.DatasetError, match="ZeroDivision") as caught:
        list(items().map_batches(lambda rows: [1 // (len(rows["n"]) - 4)], 4))
    assert caught.value.indices == [0, 1, 2, 3]


def test_a_function_that_always_fails_raises_under_skip():
    ds.config.set_error_samples_mode(SKIP)
    with pytest.raises(ds.DatasetError, match="have all failed"):
        list(ds.from_items(range(10)).repeat().map_batches(lambda rows: rows["text"]).iterator())


@pytest.fixture
def little_patience(monkeypatch):
    monkeypatch.setattr(fruitless, "_PATIENT_ROWS", 2000)


NOTHING_PASSES = {
    "filter": lambda: ds.from_items(range(50)).shuffle().repeat().filter(lambda n: n < 0),
    "shards": lambda: ds.from_shards([3000], range).repeat().filter(lambda n: n < 0),
    "map_batches": lambda: ds.from_items(range(50)).repeat().map_batches(lambda rows: rows[rows < 0]),
}


@pytest.mark.parametrize("build", NOTHING_PASSES.values(), ids=NOTHING_PASSES)
@pytest.mark.usefixtures("little_patience")
def test_an_endless_pipeline_that_keeps_nothing_raises(build):
    with pytest.raises(ds.DatasetError, match="No row has been kept"):
        next(iter(build().batch(2)))


@pytest.mark.usefixtures("little_patience")
def test_a_filter_that_keeps_one_late_row_works():
    data = ds.NumpySlicesDataset({"n": np.arange(15_000)}, shuffle=False).repeat()
    assert next(iter(data.filter(lambda n: n == 14_999).batch(2)))[0].tolist() == [14_999] * 2
