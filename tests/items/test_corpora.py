"""Files and shards through the engine: ranks, crashes, bad input, and what a resume costs."""

import gzip
import json
import os
import random
import shutil
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader as ds
from tests.items.corpora import KINDS, corpus, plain, row, run, tokens, write
from tests.processes import first_time

FILE_KINDS = KINDS[:-1]


def numbers(dataset, state=None, workers=0):
    return [each["n"] for each in run(dataset, state, workers=workers)[0]]


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_rows_come_as_stored_until_shuffled_anew_each_epoch(kind, tmp_path):
    data = corpus(kind, tmp_path, [30, 1, 9])()
    assert list(data) == [row(n) for n in range(40)] and len(data) == 40
    shuffled = data.shuffle()
    first, second = ([each["n"] for each in shuffled] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(40))
    assert (
        numbers(data.shuffle(seed=1))
        == numbers(data.shuffle(seed=1), workers=2)
        != numbers(data.shuffle(seed=2))
    )


@pytest.mark.parametrize("kind", FILE_KINDS)
@pytest.mark.parametrize("sizes", [[23], [9, 14], [4, 4, 4, 4, 7]])
def test_ranks_share_no_row_and_none_is_idle(kind, sizes, tmp_path):
    source = corpus(kind, tmp_path, sizes)
    parts = [numbers(source().shuffle().shard(4, rank, even=None)) for rank in range(4)]
    assert all(parts) and sorted(n for part in parts for n in part) == list(range(23))


def test_a_shuffle_after_the_shard_keeps_ranks_apart_whatever_their_seeds(tmp_path):
    source = corpus("jsonl", tmp_path, [3] * 8)
    parts = [numbers(source().shard(3, rank, even=None).shuffle(seed=rank)) for rank in range(3)]
    assert sorted(n for part in parts for n in part) == list(range(24))


@pytest.mark.parametrize(("even", "length", "distinct"), [("pad", 6, 23), ("drop", 5, 20)])
def test_parquet_gives_equal_steps(even, length, distinct, tmp_path, caplog):
    source = corpus("parquet", tmp_path, [9, 14])
    ranks = [source().shuffle().map(dict).shard(4, rank, even=even) for rank in range(4)]
    parts = list(map(numbers, ranks))
    assert [*map(len, ranks), *map(len, parts)] == [length] * 8
    assert sum(len(set(part)) for part in parts) == len({n for part in parts for n in part}) == distinct
    assert not caplog.records


@pytest.mark.usefixtures("small_buffers")
def test_parquet_gives_equal_steps_after_a_change_of_ranks(tmp_path):
    source = corpus("parquet", tmp_path, [40, 24])
    old = [run(source().shuffle().shard(2, rank).batch(2), steps=4) for rank in range(2)]
    states = [state for _, state in old]
    new = [run(source().shuffle().shard(3, rank).batch(2), states) for rank in range(3)]
    assert [len(batches) for batches, _ in new] == [8, 8, 8]
    assert sorted(n for batches, _ in old + new for batch in batches for n in batch["n"]) == list(range(64))


def test_unknown_steps_are_refused_without_a_group_unless_they_are_taken_from_a_repeat(tmp_path):
    data = corpus("jsonl", tmp_path, [3, 9])().shard(2, 0)
    assert len(run(data.repeat().batch(2).take(7))[0]) == 7
    with pytest.raises(ds.DatasetError, match=r"repeat\(\) and take\(steps\)"):
        run(data.batch(2))


@pytest.mark.usefixtures("small_buffers")
def test_an_endless_mix_goes_on_with_other_ranks_and_finishes_its_pass(tmp_path):
    web, code = corpus("parquet", tmp_path, [30, 30]), corpus("gzip", tmp_path, [20, 20], first=100)

    def build(ranks, rank):
        parts = [source().shuffle().shard(ranks, rank, even=None).repeat() for source in (web, code)]
        return ds.mix(parts, [3, 2]).map_batches(dict, 5).batch(5).take(40)

    old = [run(build(2, rank), steps=13) for rank in range(2)]
    new = [run(build(4, rank), [state for _, state in old]) for rank in range(4)]
    assert [len(batches) for batches, _ in new] == [27] * 4
    counts = np.bincount(np.concatenate([batch["n"] for batches, _ in old + new for batch in batches]))
    assert set(counts[:60]) | set(counts[100:]) <= {6, 7}


def test_a_resume_reads_no_more_late_than_early():
    opened = []

    def read(shard):
        opened.append(shard)
        return ({"ids": [shard + 1] * 10} for _ in range(5))

    data, costs = (
        ds.from_shards(range(3000), read).shuffle().map_batches(dict, 50).pack(16, "ids").batch(4),
        [],
    )
    for steps in (20, 2300):
        _, state = run(data, steps=steps)
        opened.clear()
        run(data, state, 1)
        costs.append(len(opened))
        assert len(json.dumps(state)) < 24_000
    assert max(costs) <= 2 * 256


def test_a_long_shard_is_read_once_by_one_worker(tmp_path):
    def read(shard):
        with (tmp_path / "opened").open("a") as log:
            log.write(f"{shard}\n")
        return ({"n": n, "pid": os.getpid()} for n in range(2000))

    rows, _ = run(ds.from_shards(range(20), read).shuffle(), workers=2)
    assert len(rows) == 40_000 and len({each["pid"] for each in rows} - {os.getpid()}) == 2
    assert sorted(map(int, (tmp_path / "opened").read_text().split())) == list(range(20))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_killed_in_a_shard_changes_nothing(method, tmp_path, caplog):
    def read(shard):
        for n in range(1500):
            if (shard, n) == (1, 900) and ds.get_worker_info() and first_time(tmp_path / "killed"):
                os.kill(os.getpid(), signal.SIGKILL)
            yield {"ids": [shard, n, random.randrange(100)]}

    ds.config.set_seed(0)
    ds.config.set_multiprocessing_start_method(method)
    data = ds.from_shards([0, 1, 2], read).shuffle().pack(64, "ids").batch(4)
    assert plain(run(data, workers=2)[0]) == plain(run(data)[0])
    assert "SIGKILL" in caplog.text and "of shard 1 (1)" in caplog.text


def test_a_shard_that_gives_other_rows_again_is_refused():
    data = ds.from_shards(["a"], lambda shard: np.random.default_rng().permutation(1000).tolist())
    _, state = run(data, steps=300)
    with pytest.raises(ds.DatasetError, match=r"other rows in a replay"):
        run(data, state)


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "gzip", "tar"])
def test_a_state_knows_a_changed_file_from_a_copied_one(kind, tmp_path):
    source = corpus(kind, tmp_path, [5, 5, 5])
    _, state = run(source(), steps=2)
    _, path, _ = sorted(tmp_path.iterdir())
    shutil.move(shutil.copy(path, tmp_path / "copy"), path)
    assert numbers(source(), state) == list(range(2, 15))
    write(path, [row(n) for n in range(6, 11)])
    with pytest.raises(ValueError, match=f"Changed: .*{path.name}"):
        run(source(), state)


@pytest.fixture
def bad_line(tmp_path):
    lines = [json.dumps(row(n)) for n in range(8)]
    lines[5] = lines[5][:-3]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    return ds.read_jsonl(tmp_path / "a.jsonl")


def test_a_bad_line_comes_after_the_rows_before_it_also_after_a_resume(bad_line):
    rows, state = run(bad_line, steps=5, workers=2)
    assert rows == [row(n) for n in range(5)]
    for data, start in ((bad_line, state), (bad_line.shuffle(), None)):
        with pytest.raises(ds.DatasetError, match=r"a.jsonl, line 6"):
            run(data, start)


@pytest.mark.parametrize(("mode", "expected"), [("SKIP", [4, 6, 7]), ("REPLACE", [4, 4, 6, 7])])
def test_a_bad_line_obeys_the_error_mode(bad_line, mode, expected):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    with bad_line.iterator(1) as iterator:
        assert [each["n"] for each in iterator] == [0, 1, 2, 3, *expected]
        (skipped,) = iterator.skipped_rows
    assert "a.jsonl" in skipped.message
    assert numbers(bad_line, run(bad_line, steps=4)[1]) == expected


def test_a_cut_off_parquet_file_stops_every_rank_at_once_or_is_skipped(tmp_path):
    source = corpus("parquet", tmp_path, [5, 5, 5])
    *_, path = sorted(tmp_path.iterdir())
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ds.DatasetError, match=path.name):
        run(source().shard(2, 0), steps=1)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert tokens(run(source().shuffle())[0]) == tokens(map(row, range(10)))


def invert(each):
    return 1 / (each["n"] - 7)


@pytest.mark.parametrize(
    ("kind", "place", "index"),
    [
        ("parquet", r"row \d of \S*001.parquet", 7),
        ("jsonl", r"line 3 of \S*001.jsonl", None),
        ("items", "source row 7", 7),
    ],
)
def test_an_error_is_short_and_names_the_row(kind, place, index, tmp_path):
    with pytest.raises(ds.DatasetError, match=rf"^map\(invert\) failed at {place}\.\n") as caught:
        run(corpus(kind, tmp_path, [5, 5])().shuffle().map(invert).batch(2), workers=2)
    _, frame, code, *_, cause = str(caught.value).splitlines()
    assert __file__ in frame and "1 / (each" in code and cause == "ZeroDivisionError: division by zero"
    assert "loader/" not in str(caught.value) and isinstance(caught.value.__cause__, ZeroDivisionError)
    assert caught.value.index == index


def test_an_exception_ends_its_shard():
    def read(shard):
        yield {"n": shard}
        yield {"n": 10 // shard}

    data = ds.from_shards([0, 1], read)
    with pytest.raises(
        ds.DatasetError, match=r"(?s)at row 1 of shard 0 \(0\).*10 // shard.*ZeroDivisionError"
    ):
        run(data, workers=2)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert numbers(data) == [0, 1, 10]


def test_explain_and_profile_cover_a_corpus(tmp_path):
    data = corpus("parquet", tmp_path, [9])().shuffle().shard(2, 1).pack(4, "ids").batch(2)
    assert "source(read_parquet), shuffled, shard 1 of 2 -> 5 items" in data.explain()
    assert data.profile(0.5).stages[0].stage == "source(read_parquet)"


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_a_long_stretch_of_blank_lines_loses_no_row(workers, tmp_path):
    lines = [json.dumps({"n": n, "text": "x" * 1000}) + "\n" for n in range(6000)]
    lines.insert(1000, (" " * 1023 + "\n") * 4096)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode(), 1))
    assert numbers(ds.read_jsonl(tmp_path / "a.jsonl.gz", ["n"]), workers=workers) == list(range(6000))


def test_a_damaged_row_group_is_reported_once(tmp_path, caplog):
    pq.write_table(pa.table({"n": np.arange(200_000)}), tmp_path / "a.parquet", row_group_size=100_000)
    with (tmp_path / "a.parquet").open("r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 64)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with ds.read_parquet(tmp_path / "a.parquet").batch(1000).iterator(1) as batches:
        assert sum(len(batch["n"]) for batch in batches) == batches.stats().skipped_rows == 100_000
        assert len(batches.skipped_rows) == len(caplog.records) == 1


@pytest.mark.parametrize("mode", ["SKIP", "REPLACE"])
def test_an_endless_pipeline_in_which_every_row_fails_raises(mode, tmp_path, caplog):
    caplog.set_level("ERROR", "loader")
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    data = corpus("jsonl", tmp_path, [50])().shuffle().repeat().map(lambda each: each["txet"]).batch(8)
    with pytest.raises(ds.DatasetError, match="first 1,000 rows have all failed") as caught:
        run(data)
    assert "txet" in str(caught.value.__cause__)


def test_a_budget_allows_a_long_bad_start_and_the_record_is_bounded(caplog):
    caplog.set_level("ERROR", "loader")
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    ds.config.set_error_samples_budget(1100)
    with ds.from_items(range(1102)).map(lambda n: n // (n >= 1100)).iterator(1, num_workers=0) as rows:
        assert list(rows) == [1100, 1101] and rows.stats().skipped_rows == 1100
        assert [each.index for each in rows.skipped_rows] == list(range(100, 1100))
