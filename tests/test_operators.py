"""`map_batches`, `shuffle()`, `shard`, `batch_by_size` and `iterator`."""

import os

import numpy as np
import pytest

import loader as ds
from loader.sources.in_memory import MemorySource
from loader.testing import check_resume


def numbers(count=10):
    return ds.NumpySlicesDataset({"n": np.arange(count)}, shuffle=False)


def streamed(count=10):
    return ds.GeneratorDataset(lambda: iter(range(count)), "n")


def column(data, name="n", **options):
    return [row[name].tolist() for row in data.iterator(1, **options)]


@pytest.mark.parametrize("barrier", [False, True])
def test_map_batches_gets_arrays_and_lists(barrier):
    seen = []
    rows = [(n, [n, n], f"w{n}", np.arange(n + 1), {"k": n}, b"x") for n in range(3)]
    data = ds.GeneratorDataset(rows, ["n", "pair", "word", "ragged", "dict", "bytes"], shuffle=False)
    data = data.filter(lambda n: True, "n") if barrier else data
    column(
        data.map_batches(lambda batch: seen.append(batch) or {"n": batch["n"]}, output_columns="n"),
        num_workers=0,
    )
    (batch,) = seen
    assert batch["n"].tolist() == [0, 1, 2] and batch["pair"].shape == (3, 2)
    assert (batch["word"], batch["bytes"]) == (["w0", "w1", "w2"], [b"x"] * 3)
    assert [ids.tolist() for ids in batch["ragged"]] == [[0], [0, 1], [0, 1, 2]]
    assert batch["dict"] == [{"k": 0}, {"k": 1}, {"k": 2}]


@pytest.mark.parametrize("workers", [0, 2])
def test_map_batches_gives_any_number_of_rows_under_new_names(workers):
    def words(batch):
        even = [n for n in batch["n"].tolist() if n % 2 == 0 and n != 4]
        return {"word": [f"w{n}" for n in even], "ids": [list(range(n + 1)) for n in even]}

    data = numbers().map_batches(words, 2)
    assert (data.get_col_names(), len(data), data.get_batch_size()) == (["word", "ids"], 4, 1)
    assert column(data, "word", num_workers=workers) == ["w0", "w2", "w6", "w8"]
    assert column(data.padded_batch(2, pad_info={}), "ids", num_workers=workers)[0] == [[0, 0, 0], [0, 1, 2]]


def test_map_batches_over_arrays_reads_no_single_row(monkeypatch):
    monkeypatch.setattr(MemorySource, "read", None)
    assert column(numbers().map_batches(lambda batch: {"n": -batch["n"]}, 4)) == [-n for n in range(10)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("size", [32, 64, 96])
def test_batches_of_map_batches_are_the_consumers_own(workers, size):
    kept = np.zeros((64, 1000))

    def widen(batch):
        kept[:] = batch["n"][:, None]
        return {"x": kept, "same": kept}

    batches = list(numbers(384).map_batches(widen, 64).batch(size).iterator(1, num_workers=workers))
    for batch in batches:
        batch["same"][:] = -1
    assert np.concatenate([batch["x"][:, -1] for batch in batches]).tolist() == list(range(384))


def test_map_batches_may_refill_its_result():
    buffer = np.zeros((2, 1000))

    def refill(batch):
        buffer[:] = batch["n"][:, None]
        return {"n": buffer, "apart": [buffer[0], buffer[1, :1]]}

    rows = list(numbers().map_batches(refill, 2).iterator(1))
    assert [(row["n"][0], row["apart"][0]) for row in rows] == [(n, n) for n in range(10)]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda batch: 1 / 0, "ZeroDivisionError"),
        (lambda batch: [1], "must return a dict"),
        (lambda batch: {"m": [1]}, r"columns \['m'\], not \['n', 'k'\]"),
        (lambda batch: {"n": [1], "k": [1, 2]}, "equally long"),
        (lambda batch: {"n": [1], "k": "text"}, "list or an array of rows"),
    ],
)
def test_map_batches_names_the_rows_that_failed(result, message):
    def function(batch):
        return result(batch) if 5 in batch["n"] else {"n": batch["n"], "k": batch["n"]}

    with pytest.raises(ds.DatasetError, match=message) as failure:
        column(numbers().map_batches(function, 4))
    blamed = (5, None) if message == "ZeroDivisionError" else (None, [4, 5, 6, 7])
    assert (failure.value.index, failure.value.indices) == blamed


@pytest.mark.parametrize(("copies", "index", "indices"), [(1, 6, None), (2, None, [4, 5, 6, 7])])
def test_a_later_stage_names_the_source_rows(copies, index, indices):
    data = numbers().map_batches(lambda batch: {"n": batch["n"].repeat(copies)}, 4)
    with pytest.raises(ds.DatasetError) as failure:
        column(data.map(lambda n: 1 // (int(n) - 6)))
    assert (failure.value.index, failure.value.indices) == (index, indices)


def test_map_batches_survives_a_crash_and_is_profiled(tmp_path):
    def crash_once(batch):
        if 5 in batch["n"] and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return batch

    data = numbers().map_batches(crash_once, 2, output_columns="n", num_parallel_workers=2)
    assert column(data) == list(range(10))
    assert "map_batches(crash_once, 2)" in [stage.stage for stage in data.profile(1).stages]
    assert "map_batches(crash_once, 2) -> 5 rows" in data.explain()


def test_shuffle_without_a_size_takes_all_rows_anew_each_epoch():
    with numbers(100).filter(lambda n: n % 2).shuffle().iterator(2) as rows:
        first, second = ([int(row["n"]) for row in rows] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(1, 100, 2)) != first != second
    with pytest.raises(ValueError, match="needs a buffer_size"):
        streamed().shuffle()


@pytest.mark.parametrize("size", [None, 20])
def test_a_shuffle_with_its_own_seed_ignores_the_configured_one(size):
    unseeded = column(numbers(50).shuffle(size, seed=3))
    ds.config.set_seed(9)
    assert column(numbers(50).shuffle(size, seed=3)) == unseeded != column(numbers(50).shuffle(size, seed=4))


@pytest.mark.parametrize("source", [numbers, streamed])
def test_shards(source):
    def parts(even):
        return [column(source().shard(4, rank, even=even)) for rank in range(4)]

    assert parts(None) == [[0, 4, 8], [1, 5, 9], [2, 6], [3, 7]]
    assert parts("drop") == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert [part[:2] for part in parts("pad")] == parts("drop") and set(map(len, parts("pad"))) == {3}
    assert column(source().repeat().shard(4, 1).take(4)) == [1, 5, 9, 3]


def test_unseeded_shards_share_their_order():
    parts = [column(numbers(12).shuffle().shard(3, rank)) for rank in range(3)]
    assert sorted(n for part in parts for n in part) == list(range(12))


def test_shard_finds_the_rank(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    assert column(numbers(4).shard()) == [0, 1, 2, 3]
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK"):
        numbers(4).shard()
    monkeypatch.setenv("RANK", "1")
    assert column(numbers(4).shard()) == [1, 3]


@pytest.mark.parametrize("even", [None, "drop"])
def test_an_indexed_shard_resumes_on_other_shards_without_padding(even):
    states, found = [], []
    for rank in range(2):
        with numbers(21).shard(2, rank, even=even).iterator() as old:
            found += [int(next(old)["n"]) for _ in range(3)]
            states.append(old.state_dict())
    for rank in range(4):
        with numbers(21).shard(4, rank, even=even).iterator() as new:
            new.load_state_dict(states)
            found += [int(row["n"]) for row in new]
    assert sorted(found) == list(range(18 if even else 21))


SIZES = np.random.default_rng(0).integers(1, 60, 300)


def sequences():
    ds.config.set_seed(4)
    return ds.GeneratorDataset([(n, np.ones(size, np.int8)) for n, size in enumerate(SIZES)], ["n", "ids"])


def test_batch_by_size_keeps_to_its_budget_and_wastes_little():
    batches = list(sequences().batch_by_size(200, lambda n, ids: len(ids)).iterator(1))
    assert sorted(n for batch in batches for n in batch["n"]) == list(range(300))
    assert max(batch["ids"].size for batch in batches) <= 200
    assert sum(batch["ids"].size for batch in batches) < 1.15 * SIZES.sum()


def test_an_array_of_sizes_gives_the_same_batches_by_index():
    indexed = sequences().batch_by_size(200, SIZES)
    batches = column(sequences().batch_by_size(200, lambda n, ids: len(ids)))
    assert column(indexed) == batches == column(sequences().filter(lambda *_: True).batch_by_size(200, SIZES))
    assert column(sequences().take(300).batch_by_size(200, SIZES)) == batches
    assert f"batch_by_size(200) -> {len(batches)} rows" in indexed.explain()
    assert len({len(column(indexed.shard(7, rank))) for rank in range(7)}) == 1
    assert check_resume(lambda: sequences().take(40).batch_by_size(200, SIZES), lookahead=2) > 10


def test_batch_by_size_refuses_what_cannot_fit():
    with pytest.raises(ValueError, match=f"row 0 has {SIZES[0]}"):
        sequences().batch_by_size(20, SIZES)
    with pytest.raises(ValueError, match="299 items"):
        sequences().batch_by_size(200, SIZES[1:])
    with pytest.raises(ds.DatasetError, match="max_size is 20") as failure:
        column(sequences().batch_by_size(20, lambda n, ids: len(ids)))
    assert SIZES[failure.value.index] > 20


def test_iterator_sizes_the_pool_and_draws_alike():
    ds.config.set_seed(5)
    data = numbers(40).map(lambda n: (n + np.random.rand(), os.getpid()), "n", ["n", "pid"]).batch(4)
    data.set_epoch(0)
    assert column(data, num_workers=0) == column(data, num_workers=1) == column(data, num_workers=3)
    assert np.unique(column(data, "pid", num_workers=0)).tolist() == [os.getpid()]
    with data.iterator(num_workers=1) as batches:
        batch = next(batches)
        assert type(batch["n"]) is np.ndarray and batch["pid"][0] != os.getpid()
        assert batches.stats().workers == 1
