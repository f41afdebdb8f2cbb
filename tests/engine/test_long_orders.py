"""Orders that are too long for a table: they start anywhere at once, and stored states keep their own."""

import itertools
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import loader as ds
from loader._checkpoint import sealing
from tests.engine.long_pipelines import CHANGED, LONG, UNCHANGED, shard
from tests.small import count, rest

BILLION = 10**9
# Never regenerate these files. Each was written by the code of its version, with the seed 7.
STORED = {
    version: json.loads(Path(__file__).with_name(f"long_states_version_{version}.json").read_text())
    for version in (1, 2)
}


def take(iterator, steps):
    return rest(itertools.islice(iterator, steps))


def from_step(dataset, step):
    dataset.set_init_step(step)
    return dataset.create_tuple_iterator()


def resumed(dataset, stored):
    iterator = dataset.create_tuple_iterator()
    iterator.load_state_dict(json.loads(json.dumps(stored)))
    return iterator


def shuffled_concat():
    dataset = count(BILLION) + count(BILLION).map(lambda a: a + BILLION)
    dataset.use_sampler(ds.DistributedSampler(8, 1))
    return dataset


@pytest.mark.parametrize(
    "make",
    [
        lambda: count(BILLION),
        lambda: count(10**15),
        lambda: count(BILLION, num_shards=64, shard_id=3),
        lambda: count(BILLION, sampler=ds.RandomSampler(replacement=True)),
        lambda: count(BILLION).repeat(3),
        lambda: count(BILLION).shuffle(5000),
        lambda: count(BILLION, shuffle=False).shuffle(BILLION),
        lambda: count(BILLION).shuffle(100).shuffle(1000),
        shuffled_concat,
    ],
)
def test_a_long_epoch_starts_and_resumes_in_little_memory(make):
    ds.config.set_seed(1)
    late = len(make()) // 64 - 10
    tracemalloc.start()
    try:
        with from_step(make().batch(64), 0) as iterator:
            rows = np.ravel(take(iterator, 4))
        with from_step(make().batch(64), late) as iterator:
            take(iterator, 2)
            stored, expected = iterator.state_dict(), take(iterator, 3)
        with resumed(make().batch(64), stored) as iterator:
            assert take(iterator, 3) == expected
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert len(set(rows)) == 256
    assert np.ptp(rows) > BILLION / 2


def test_every_seed_epoch_and_lap_has_its_own_order():
    starts = []
    for seed in (1, 2):
        ds.config.set_seed(seed)
        for step in range(0, 4 * BILLION, BILLION):
            with from_step(count(BILLION).repeat(2), step) as iterator:
                starts += take(iterator, 5)
    assert len(set(starts)) == 40


def test_resharding_deals_the_rest_of_a_computed_order():
    ds.config.set_seed(1)
    with from_step(count(BILLION), BILLION - 96) as iterator:
        expected = rest(iterator)
    with from_step(count(BILLION, num_shards=8, shard_id=0).batch(4), BILLION // 32 - 3) as iterator:
        stored = iterator.state_dict()
    for shard_id in range(3):
        with resumed(count(BILLION, num_shards=3, shard_id=shard_id).batch(4), stored) as iterator:
            assert np.ravel(rest(iterator)).tolist() == expected[shard_id::3]


def test_a_long_shuffle_buffer_can_be_resharded():
    def make(num_shards, shard_id):
        return count(BILLION, num_shards=num_shards, shard_id=shard_id).shuffle(100)

    ds.config.set_seed(1)
    tails = []
    for shard_id in range(2):
        with from_step(make(2, shard_id), BILLION // 2 - 150) as iterator:
            stored = iterator.state_dict()
            tails += rest(iterator)
    with resumed(make(1, 0), stored) as iterator:
        assert sorted(rest(iterator)) == sorted(tails)


def test_an_endless_shuffle_buffer_seeks():
    with from_step(count(1000, shuffle=False).repeat().shuffle(10), 10**15 + 500) as iterator:
        assert all(300 < row < 520 for row in take(iterator, 10))


@pytest.mark.parametrize("name", list(UNCHANGED))
def test_orders_that_must_never_change(name):
    make, step = UNCHANGED[name]
    ds.config.set_seed(7)
    # The part of a split that is shuffled has kept its members, and its order only for a stored state.
    is_reshuffled = name in ("split of a shuffled source", "split of a buffer")
    with resumed(make(), STORED[1][name]["state"]) if is_reshuffled else from_step(make(), step) as iterator:
        assert take(iterator, 4) == STORED[1][name]["rows"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", list(CHANGED))
def test_a_state_goes_on_in_its_own_order_however_often_it_is_saved(name, version):
    make, stored = CHANGED[name][0], STORED[version][name]
    with resumed(make(), stored["state"]) as first:
        assert take(first, 1) == stored["rows"][:1]
        assert first.state_dict()["whole_orders"] == (version == 1)
        with resumed(make(), first.state_dict()) as second:
            assert take(second, 3) == stored["rows"][1:]


def test_a_state_of_version_1_is_resharded_in_its_own_order():
    stored = STORED[1]["resharded"]
    with resumed(shard(3, 2), STORED[1]["shard"]["state"]) as iterator:
        with resumed(shard(3, 2), iterator.state_dict()) as again:
            assert rest(again) == stored["rows"]
        assert rest(iterator) == stored["rows"]


@pytest.mark.parametrize("workers", [1, 2])
def test_the_epoch_after_one_of_version_1_is_computed(workers):
    dataset = count(LONG, num_shards=4, shard_id=1, num_parallel_workers=workers).batch(4)
    with resumed(dataset, STORED[1]["shard"]["state"]) as iterator:
        assert rest(iterator) == STORED[1]["shard"]["rows"]
        stored, found = iterator.state_dict(), take(iterator, 3)
    assert (stored["whole_orders"], stored["epoch"]) == (False, 1)
    ds.config.set_seed(7)
    with from_step(shard(), len(shard())) as iterator:
        assert take(iterator, 3) == found


def test_each_kind_of_state_has_its_own_newest_version():
    example = sealing.sealed({"epoch": 0}, 1)
    assert sealing.check_sealed(sealing.sealed({"epoch": 3}, 1), example)["version"] == 1
    with pytest.raises(ValueError, match=r"version 2, which is newer than this release reads \(1\)"):
        sealing.check_sealed(sealing.sealed({"epoch": 3}, 2), example)
