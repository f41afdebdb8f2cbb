"""Resuming after a filter, buckets, an error mode or `map_batches`, on the same shards or on others."""

import json
import logging
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loader as ds
from loader._checkpoint.sealing import sealed
from loader._checkpoint.state import essence
from loader._checkpoint.text import packed, position_in, text_of
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Pending, Position


class Numbers:
    def __init__(self, count, bad=0):
        self.count, self.bad, self.reads = count, bad, 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.reads += 1
        if self.bad and index % self.bad == 1:
            raise ValueError(index)
        return index, np.arange(index % 9 + 1 + 50 * (index % 997 == 0))


def doubled(batch):
    return {"n": np.repeat(batch["n"], 2), "ids": [ids for ids in batch["ids"] for _ in range(2)]}


def kept(data):
    return data.filter(lambda n: n % 3 != 0, "n")


def buckets(data):
    return data.bucket_batch_by_length(["ids"], [4, 20], [16, 8, 8])


PIPELINES = {
    "filter": lambda data: kept(data).project("n").batch(16),
    "rows": kept,
    "buckets": lambda data: buckets(kept(data)),
    "shuffled rows": lambda data: buckets(kept(data).shuffle(300)),
    "shuffled batches": lambda data: buckets(kept(data)).shuffle(5),
    "repeat": lambda data: buckets(kept(data).repeat(2)),
    "map_batches": lambda data: buckets(data.map_batches(doubled, 50, output_columns=["n", "ids"])),
    "by size": lambda data: kept(data).batch_by_size(64, lambda n, ids: len(ids)),
    "SKIP": lambda data: data.project("n").batch(16).map(np.copy),
    "REPLACE": lambda data: data.project("n").batch(16),
}


@pytest.fixture(autouse=True)
def quiet(caplog):
    ds.config.set_seed(1)
    caplog.set_level(logging.ERROR, "loader")


def source_for(name, count):
    has_mode = name in ("SKIP", "REPLACE")
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[name if has_mode else "RETURN"])
    return Numbers(count, bad=41 * has_mode)


def opened(name, source, workers=0, shard=(None, None), noisy=False):
    data = ds.GeneratorDataset(source, ["n", "ids"], shuffle=True)
    data = data if shard[0] is None else data.shard(*shard, even=None)
    if noisy:
        data = data.map(lambda ids: ids + np.random.randint(1000), "ids")
    return PIPELINES[name](data).iterator(1, num_workers=workers)


def plain(batch):
    return {name: column.tolist() for name, column in batch.items()}


def through_json(iterator):
    return json.loads(json.dumps(iterator.state_dict()))


@pytest.mark.parametrize("name", PIPELINES)
def test_a_long_epoch_resumes_exactly_on_any_number_of_workers(name):
    source = source_for(name, 700 if name == "rows" else 6000)
    with opened(name, source, 2, noisy=True) as unbroken:
        steps = [(plain(batch), unbroken.state_dict()) for batch in unbroken]
    state, done = None, 0
    for workers, end in zip([0, 1, 3, 2], np.linspace(3, len(steps), 4, dtype=int), strict=True):
        with opened(name, source, workers, noisy=True) as resumed:
            if state:
                resumed.load_state_dict(state)
            assert [plain(next(resumed)) for _ in range(done, end)] == [batch for batch, _ in steps[done:end]]
            state, done = through_json(resumed), end
            assert essence(state) == essence(steps[end - 1][1])


@pytest.mark.parametrize("name", PIPELINES)
def test_a_resume_reads_few_rows_from_a_small_state(name):
    source = source_for(name, 20_000)
    with opened(name, source) as first:
        while source.reads < 16_000:
            next(first)
        state, expected = through_json(first), plain(next(first))
    assert len(json.dumps(state)) < 8000
    source.reads = 0
    with opened(name, source) as resumed:
        resumed.load_state_dict(state)
        assert plain(next(resumed)) == expected
    assert source.reads < (12_000 if name == "shuffled rows" else 2500)


def test_a_generator_is_replayed_but_no_later_stage_is():
    mapped = []
    data = ds.GeneratorDataset(lambda: iter(range(5000)), "n").map(lambda n: mapped.append(1) or n)
    data = kept(data).batch(10)
    with data.iterator(num_workers=0) as first, data.iterator(num_workers=0) as resumed:
        for _ in range(300):
            next(first)
        resumed.load_state_dict(first.state_dict())
        expected = plain(next(first))
        mapped.clear()
        assert plain(next(resumed)) == expected
    assert len(mapped) < 200


def test_the_budget_counts_the_bad_rows_before_a_resume():
    source = source_for("SKIP", 1000)
    ds.config.set_error_samples_budget(20)
    with opened("SKIP", source) as first, opened("SKIP", source) as resumed:
        for _ in range(30):
            next(first)
        resumed.load_state_dict(first.state_dict())
        with pytest.raises(ds.DatasetError, match="budget of 20"):
            list(resumed)


def test_a_pending_row_that_a_filter_now_drops_is_an_error():
    dropped = set()
    data = ds.GeneratorDataset(Numbers(500), ["n", "ids"]).filter(lambda n: int(n) not in dropped, "n")
    with buckets(data).iterator() as first, buckets(data).iterator() as resumed:
        next(first)
        resumed.load_state_dict(first.state_dict())
        dropped.update(range(500))
        with pytest.raises(ds.DatasetError, match="other rows in a replay"):
            next(resumed)


def numbers_in(batch):
    return np.atleast_1d(batch["n"]).tolist()


@pytest.mark.parametrize("name", [name for name in PIPELINES if name != "REPLACE"])
@pytest.mark.parametrize("counts", [(2, 3), (4, 1), (3, 2, 5, 2)], ids=str)
def test_other_shards_deliver_each_remaining_row_once(name, counts):
    source = source_for(name, 1200)
    with opened(name, source) as whole:
        expected = Counter(n for batch in whole for n in numbers_in(batch))
    found, states = Counter(), None
    for generation, count in enumerate(counts):
        saved = []
        for shard_id in range(count):
            with opened(name, source, shard=(count, shard_id)) as rank:
                if states:
                    rank.load_state_dict(states[::-1])
                    with opened(name, source, shard=(count, shard_id)) as again:
                        again.load_state_dict(through_json(rank))
                        assert again.state_dict() == rank.state_dict()
                steps = (
                    10**6
                    if generation == len(counts) - 1
                    else (3 + 4 * shard_id) * (generation + shard_id > 0)
                )
                for _, batch in zip(range(steps), rank, strict=False):
                    found.update(numbers_in(batch))
                saved.append(through_json(rank))
        states = saved
    assert found == expected


@pytest.mark.parametrize("has_finished", [False, True])
def test_an_endless_stream_goes_on_with_other_shards(has_finished):
    def rank(count, shard_id):
        data = ds.GeneratorDataset(Numbers(120), ["n", "ids"]).shard(count, shard_id, even=None)
        data = kept(data).project("n").repeat(1 if has_finished else None).batch(4).take(30)
        return data.iterator(num_workers=0)

    found, states = Counter(), []
    for shard_id, steps in enumerate([100, 3] if has_finished else [14, 14]):
        with rank(2, shard_id) as old:
            found.update(n for _, batch in zip(range(steps), old, strict=False) for n in numbers_in(batch))
            states.append(old.state_dict())
    for shard_id in range(3):
        with rank(3, shard_id) as new:
            new.load_state_dict(states)
            batches = list(map(numbers_in, new))
            assert has_finished or len(batches) == 16
            found.update(n for batch in batches for n in batch)
    assert set(found) == {n for n in range(120) if n % 3}
    assert set(found.values()) == {1} if has_finished else min(found.values()) >= 2


def test_what_cannot_change_its_shards_says_why():
    def states_of(build):
        states = []
        for shard_id in range(2):
            with build(2, shard_id).iterator() as rank:
                next(rank)
                states.append(rank.state_dict())
        return states

    def filtered(*shard):
        return kept(ds.GeneratorDataset(Numbers(50), ["n", "ids"]).shard(*shard, even=None))

    def skipping(*shard):
        return filtered(*shard).skip(1).shuffle(2)

    first, second = states_of(filtered)
    for build, states, reason in [
        (filtered, first, "list of the states of all old shards"),
        (filtered, [first, first], r"one from each of the 2 shards.*\[0, 0\]"),
        (filtered, [second], "one from each"),
        (skipping, states_of(skipping), r"skip\(1\) over rows that cannot be reached by index"),
    ]:
        with pytest.raises(ValueError, match=reason):
            build(3, 0).iterator().load_state_dict(states)


def test_the_state_of_another_rank_gives_the_same_step():
    source = source_for("filter", 900)
    with opened("filter", source, shard=(2, 0)) as zero, opened("filter", source, shard=(2, 1)) as one:
        for _ in range(5):
            next(zero), next(one)
        with opened("filter", source, shard=(2, 1)) as resumed:
            resumed.load_state_dict(zero.state_dict())
            assert list(map(plain, resumed)) == list(map(plain, one))


numbers = st.integers(0, 2**53)
values = st.recursive(
    numbers | st.booleans() | st.none(), lambda inner: st.tuples(inner, inner), max_leaves=3
)
ascending = st.sets(numbers, min_size=1, max_size=8).map(lambda found: tuple(sorted(found)))
passes = st.none() | st.builds(
    lambda epoch: Pass(epoch, (1, epoch, "mix", 0), (1, epoch, ((2, 1),), 0)), numbers
)


def few(members):
    return st.lists(members, max_size=2).map(tuple)


positions = st.recursive(
    st.builds(Position, numbers, few(values), st.just(()), st.just(())),
    lambda below: st.builds(
        Position, numbers, few(values), few(below), few(st.builds(Pending, below, ascending, passes))
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(positions)
def test_a_position_survives_its_stored_form(position):
    assert repr(position_in(text_of(position))) == repr(position)  # a seed tells False from 0


@pytest.mark.parametrize("text", ["?", "AAAA", packed(7), packed([1, 2]), packed([0, [], 3, []])])
def test_a_checkpoint_that_cannot_be_read_is_refused(text):
    iterator = opened("filter", Numbers(9))
    fields = {name: value for name, value in iterator.state_dict().items() if name != "checksum"}
    with pytest.raises(ValueError, match="checkpoint cannot be read"):
        iterator.load_state_dict(sealed({**fields, "checkpoint": text}, 3))
