"""A job's global batches are the same on any number of ranks that divides its lanes."""

import collections
import itertools
import json
import random

import pytest

import loader as ds
from tests.items.corpora import KINDS, corpus, run, tokens

pytestmark = pytest.mark.usefixtures("small_buffers")

GLOBAL_BATCH = 8


def is_kept(each):
    return each["n"] % 5 != 1 and random.random() < 0.9


def job(seed, folder, lanes=None):
    """Builds a random endless pipeline for any rank."""
    rng = random.Random(seed)
    sources = [
        corpus(rng.choice(KINDS), folder, [14, 9, 21], first=100 * n) for n in range(rng.choice([1, 2, 3]))
    ]
    has_filter, has_buffer, packs, by = (rng.random() < 0.6 for _ in range(4))
    method = rng.choice(["split", "best_fit"])

    def build(ranks, rank, size=None, steps=1000):
        ds.config.set_seed(seed)
        parts = [source().shuffle().shard(ranks, rank, lanes=lanes).repeat() for source in sources]
        parts = [part.filter(is_kept) if has_filter else part for part in parts]
        weights = [3, 1, 2][: len(parts)]
        data = ds.mix(parts, weights, by="ids" if by else None, schedule={90: weights[::-1]})
        data = data.shuffle(5) if has_buffer else data
        data = data.pack(8, "ids", method=method) if packs else data
        return data.batch(size or GLOBAL_BATCH // ranks).take(steps)

    return build


def global_steps(build, ranks, states, count, **options):
    """The rows of some steps of all ranks, and their states afterwards."""
    results = [run(build(ranks, rank, **options), states, count) for rank in range(ranks)]
    steps = zip(*(batches for batches, _ in results), strict=True)
    rows = [sorted(list(map(int, ids)) for batch in step for ids in batch["ids"]) for step in steps]
    return rows, [state for _, state in results]


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_job_shrinks_and_grows_again_with_the_same_batches(seed, tmp_path):
    build = job(seed, tmp_path)
    whole, _ = global_steps(build, 4, None, 14)
    found, states = [], None
    for ranks, count in [(4, 3), (2, 2), (1, 3), (1, 2), (4, 2), (2, 2)]:
        rows, states = global_steps(build, ranks, states, count)
        found += rows
    assert found == whole


@pytest.mark.parametrize("seed", [1, 2])
def test_lanes_leave_room_to_grow_and_may_outnumber_a_batch(seed, tmp_path):
    build = job(seed, tmp_path, lanes=16)
    whole, _ = global_steps(build, 1, None, 7)
    assert global_steps(build, 8, None, 7)[0] == whole
    first, states = global_steps(build, 2, None, 3)
    assert first + global_steps(build, 4, states, 4)[0] == whole


def test_gradient_accumulation_keeps_the_batches_and_the_end(tmp_path):
    build = job(1, tmp_path)
    whole, _ = global_steps(build, 4, None, 10, steps=10)
    _, states = global_steps(build, 4, None, 4, steps=10)
    halves, _ = global_steps(build, 2, states, None, size=2, steps=20)
    assert [sorted(a + b) for a, b in zip(halves[::2], halves[1::2], strict=True)] == whole[4:]


@pytest.mark.parametrize("endless", [False, True])
def test_an_indexed_pipeline_needs_no_lanes(endless):
    def build(ranks, rank):
        data = ds.from_items([{"ids": [n]} for n in range(96)]).shuffle(seed=1).shard(ranks, rank)
        return (data.repeat() if endless else data).batch(GLOBAL_BATCH // ranks).take(20)

    whole, _ = global_steps(build, 4, None, None)
    first, states = global_steps(build, 4, None, 3)
    second, states = global_steps(build, 2, states[0], 4)
    assert first + second + global_steps(build, 8, states[1], None)[0] == whole


@pytest.mark.parametrize("in_a_group", [2, 16])
def test_other_ranks_are_dealt_what_remains_and_the_state_is_small_again(in_a_group, monkeypatch):
    monkeypatch.setattr("loader._checkpoint.remaining._LANES_IN_A_GROUP", in_a_group)

    def build(ranks, rank):
        data = ds.from_shards(range(300), lambda shard: [{"n": 2 * shard}, {"n": 2 * shard + 1}])
        return data.shuffle(seed=0).shard(ranks, rank).repeat().batch(5)

    old = [run(build(6, rank), steps=4) for rank in range(6)]
    new = [run(build(4, rank), [state for _, state in old], 24) for rank in range(4)]
    seen = collections.Counter(
        n for batches, _ in old + new for batch in batches for n in batch["n"].tolist()
    )
    assert len(seen) > 585 and max(seen.values()) <= 2
    _, late = run(build(4, 0), new[0][1], 40)
    assert len(json.dumps(late)) < 1.5 * len(json.dumps(old[0][1]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_with_fewer_rows_than_ranks_is_endless_on_each(kind, tmp_path):
    source = corpus(kind, tmp_path, [2, 1])
    for rank in range(8):
        assert len(run(source().shard(8, rank, even=None).repeat().take(5))[0]) == 5


@pytest.mark.parametrize("sizes", [[300, 300, 300, 3], [900, 2], [40] * 30 + [400]])
@pytest.mark.parametrize("shared", [True, False])
def test_files_are_dealt_by_size(sizes, shared, tmp_path, monkeypatch):
    if not shared:
        monkeypatch.setattr("loader._operators.scan.work._SHARED_BYTES", 0)
    source, total = corpus("jsonl", tmp_path, sizes), sum(sizes)
    once = [run(source().shard(4, rank, even=None))[0] for rank in range(4)]
    assert sorted(each["n"] for each in itertools.chain(*once)) == list(range(total))
    assert not shared or max(map(len, once)) < 1.2 * min(map(len, once))
    passes = (run(source().shard(4, rank).shuffle().repeat(), steps=total)[0] for rank in range(4))
    seen = collections.Counter(each["n"] for rows in passes for each in rows)
    assert len(seen) == total and set(seen.values()) <= {3, 4, 5}


def test_a_finite_job_in_lanes_knows_its_length(tmp_path):
    source = corpus("parquet", tmp_path, [14, 9])
    parts = [source().shard(2, rank, even=None, lanes=6).batch(2) for rank in range(2)]
    epochs = [run(part)[0] for part in parts]
    assert list(map(len, parts)) == list(map(len, epochs))
    assert tokens(epochs[0] + epochs[1]) == tokens(run(source())[0])


def test_a_random_filter_before_the_shard_keeps_the_same_rows_on_all_ranks():
    kept = ds.from_items(range(500)).filter(lambda n: random.random() < 0.5)
    first, second = (set(run(kept.shard(2, rank, even=None))[0]) for rank in range(2))
    assert not first & second and 200 < len(first | second) < 300


LAUNCHERS = [
    ({"WORLD_SIZE": "4", "RANK": "1", "SLURM_NTASKS": "2", "SLURM_PROCID": "0"}, [1, 5]),
    ({"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "2"}, [2, 6]),
    ({"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "4", "SLURM_PROCID": "3"}, [3, 7]),
    ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, list(range(8))),
]


@pytest.mark.parametrize(("variables", "rows"), LAUNCHERS)
def test_the_rank_is_found_at_the_first_batch(variables, rows, monkeypatch):
    iterator = ds.from_items(range(8)).shard().iterator(num_workers=0)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert list(iterator) == rows


def test_a_second_shard_is_refused_unless_both_have_their_numbers():
    parts = ds.from_items(range(8)).shard() + ds.from_items(range(8)).shard()
    with pytest.raises(ValueError, match="sharded already"):
        parts.shard()
    assert run(ds.from_items(range(8)).shard(2, 1).shard(2, 1))[0] == [3, 7]
