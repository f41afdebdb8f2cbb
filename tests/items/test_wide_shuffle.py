"""One memory budget for the corpora of a pipeline, and how widely a shuffle mixes within it."""

import gzip
import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader as ds
from loader._operators.scan import sizing
from tests.items.corpora import run

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture(autouse=True)
def seeded():
    ds.config.set_seed(0)


@pytest.fixture
def small_budget(monkeypatch):
    """All sizes are a 64th of the usual ones."""
    for name in ("MEMORY", "_LEAST", "_SMALLEST_PART", "_SMALLEST_SLICE"):
        monkeypatch.setattr(sizing, f"{name}_BYTES", getattr(sizing, f"{name}_BYTES") // 64)
    monkeypatch.setattr(sizing, "_BYTES_PER_OPEN_BLOCK", sizing._BYTES_PER_OPEN_BLOCK // 64)
    return sizing.MEMORY_BYTES


def endless_source(made, row_bytes=KIB):
    def read(shard):
        for _ in range(2000):
            made.append(row_bytes)
            yield {"text": "x" * row_bytes}

    return ds.from_shards(range(64), read).shuffle().repeat()


def most_held(dataset, steps):
    with dataset.iterator(num_workers=0) as batches:
        return max(batches.stats().buffered_bytes for _ in itertools.islice(batches, steps))


@pytest.mark.parametrize("count", [1, 40])
def test_the_sources_of_a_mix_share_one_budget(count, small_budget):
    data = ds.mix([endless_source([])] * count, [1] * count).batch(100)
    assert small_budget // 2 < most_held(data, 80) < 1.25 * small_budget


def test_rows_larger_than_a_part_keep_the_budget(small_budget):
    assert most_held(endless_source([], MIB), 20) < small_budget + 2 * MIB


def test_the_first_batch_reads_little_of_a_rare_source(small_budget):
    rare = []
    run(ds.mix([endless_source([]), endless_source(rare)], [999, 1]).batch(1000), steps=1)
    assert 0 < sum(rare) < small_budget // 100


def test_a_batch_has_rows_of_most_compressed_files(small_budget, tmp_path):
    for topic in range(64):
        line = json.dumps({"topic": topic, "text": "x" * 400}).encode() + b"\n"
        (tmp_path / f"{topic:02}.jsonl.gz").write_bytes(gzip.compress(line * 400))
    batches, _ = run(ds.read_jsonl(tmp_path).shuffle().batch(256))
    assert np.bincount(np.concatenate([batch["topic"] for batch in batches])).tolist() == [400] * 64
    assert np.mean([len(set(batch["topic"])) for batch in batches]) > 55


def test_a_small_corpus_is_shuffled_evenly():
    rows, _ = run(ds.from_shards(range(4), lambda shard: [shard] * 250).shuffle())
    assert all(40 < count < 85 for quarter in np.split(np.array(rows), 4) for count in np.bincount(quarter))


@pytest.fixture
def one_row_group(small_budget, tmp_path):
    rng, count = np.random.default_rng(0), 16 * KIB
    table = pa.table({"n": np.arange(count), "bin": [rng.bytes(KIB) for _ in range(count)]})
    pq.write_table(table, tmp_path / "sorted.parquet", row_group_size=count)
    return ds.read_parquet(tmp_path / "sorted.parquet").shuffle()


def numbers(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


def test_one_huge_row_group_is_mixed_from_end_to_end(one_row_group):
    data = one_row_group.batch(512)
    whole, _ = run(data)
    assert sorted(numbers(whole)) == list(range(16 * KIB))
    assert all(len(set(batch["n"] // (2 * KIB))) == 8 for batch in whole)
    first, state = run(data, steps=13, workers=2)
    assert numbers(first + run(data, state, workers=1)[0]) == numbers(whole)


def test_other_ranks_finish_a_huge_row_group_in_equal_steps(one_row_group):
    old = [run(one_row_group.shard(2, rank).batch(64), steps=50) for rank in range(2)]
    new = [run(one_row_group.shard(3, rank).batch(64), [state for _, state in old]) for rank in range(3)]
    assert [len(batches) for batches, _ in new] == [52] * 3
    assert sorted(n for batches, _ in old + new for n in numbers(batches)) == list(range(16 * KIB))
