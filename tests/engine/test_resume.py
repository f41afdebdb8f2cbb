import collections
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from loader.testing import check_resume
from tests.small import count, epochs, pipeline_error, rest, stream, ten, user_error

STORED = json.loads(Path(__file__).with_name("states_version_1.json").read_text())


class Rotating(ds.Sampler):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return ((index + self.epoch) % self.dataset_size for index in range(4))


class Logged:
    def __init__(self, n):
        self.n, self.loaded = n, []

    def __len__(self):
        return self.n

    def __getitem__(self, index):
        self.loaded.append(index)
        return index


def take(iterator, steps):
    return rest(itertools.islice(iterator, steps))


def state_after(dataset, steps):
    with dataset.create_tuple_iterator() as iterator:
        take(iterator, steps)
        return json.loads(json.dumps(iterator.state_dict()))


def resumed(dataset, state, num_epochs=-1):
    iterator = dataset.create_tuple_iterator(num_epochs=num_epochs)
    iterator.load_state_dict(state)
    return iterator


def two_users_samplers():
    dataset = count(sampler=Rotating())
    dataset.add_sampler(Rotating())
    return dataset


def jitter(a):
    return a + np.random.randint(1000) * 100


def augmented(workers=2, **options):
    return count(12, **options).map(jitter, num_parallel_workers=workers, python_multiprocessing=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: count(sampler=Rotating()).batch(3),
        lambda: count(sampler=Rotating()).repeat(2).shuffle(3),
        lambda: count(sampler=ds.WeightedRandomSampler(range(10))),
        lambda: count(sampler=ds.RandomSampler(replacement=True), python_multiprocessing=False),
        lambda: ds.GeneratorDataset((i for i in range(5)), "a").shuffle(2),
        lambda: count().split([6, 4])[1].shuffle(2),
        lambda: ten().skip(10),
        two_users_samplers,
    ],
)
def test_unseeded_pipelines_resume_at_every_step(make):
    assert check_resume(make, num_epochs=3) == 3 * (len(make()) + 1)


@pytest.mark.parametrize(
    "make", [augmented, lambda workers: augmented(workers).filter(lambda a: a % 3).shuffle(3)]
)
def test_a_chain_of_resumes_with_changing_workers(make):
    ds.config.set_seed(1)
    expected = take(make(2).repeat().create_tuple_iterator(), 30)
    found, state = [], state_after(make(2).repeat(), 0)
    ds.config.set_seed(2)  # the state holds the seed
    for workers, steps in [(1, 5), (3, 0), (2, 0), (2, 12), (1, 13)]:
        with resumed(make(workers).repeat(), state) as iterator:
            assert iterator.state_dict() == state
            found += take(iterator, steps)
            state = iterator.state_dict()
    assert found == expected


def test_an_indexed_plan_seeks():
    source = Logged(10**12)
    dataset = ds.GeneratorDataset(source, "a", shuffle=False).batch(2).take(10**9)
    dataset.set_init_step(10**9 - 2)
    with dataset.create_tuple_iterator() as iterator:
        state = iterator.state_dict()
    dataset.set_init_step(0)
    assert len(rest(resumed(dataset, state))) == 2
    assert source.loaded == list(range(2 * 10**9 - 4, 2 * 10**9))


def test_a_state_is_small_and_counts_only_what_was_consumed():
    state = state_after(count(10**5, num_parallel_workers=2).shuffle(1000).batch(8), 3)
    assert (state["version"], state["epoch"], state["position"]) == (3, 0, 3)
    assert len(json.dumps(state)) < 600


def test_a_state_can_be_loaded_into_an_iterator_that_is_running_closed_or_failed():
    broken = {6}
    iterator = count().map(lambda a: a + 0 // (int(a) not in broken)).create_tuple_iterator(num_epochs=1)
    start, found = iterator.state_dict(), []
    with user_error():
        found.extend(row[0].item() for row in iterator)
    broken.clear()
    iterator.load_state_dict(iterator.state_dict())
    found += rest(iterator)
    assert sorted(found) == list(range(10))
    for _ in range(2):
        iterator.load_state_dict(start)
        assert take(iterator, 4) == found[:4]


def test_epochs_that_are_done_count_against_num_epochs():
    with ten().create_tuple_iterator(num_epochs=3) as iterator:
        rest(iterator), take(iterator, 8)
        state = iterator.state_dict()
    for num_epochs, lengths in [(3, [2, 10]), (1, [2])]:
        iterator = resumed(ten(), state, num_epochs)
        assert [len(rest(iterator)) for _ in lengths] == lengths
        with pipeline_error("none left"):
            next(iterator)


@pytest.mark.parametrize("steps", [3, 10, 11])
def test_plain_loops_go_on_after_the_epoch_that_was_loaded(steps):
    ds.config.set_seed(1)
    expected, dataset = epochs(count(), 4), count()
    rest(dataset), rest(dataset)
    take(loop := iter(dataset), steps)
    dataset = count()
    (restarted := iter(dataset)).load_state_dict(loop.state_dict())
    assert [rest(restarted), rest(dataset)] == [expected[2][steps:], expected[3]]


@pytest.mark.parametrize("make", [lambda: augmented().batch(3), lambda: stream(12).shuffle(4).batch(3)])
@pytest.mark.parametrize("step", [0, 3, 4, 9])
def test_init_step(make, step):
    ds.config.set_seed(1)
    expected = epochs(make(), 4)[step // 4 :]
    expected[0] = expected[0][step % 4 :]
    dataset = make()
    dataset.set_init_step(step)
    assert dataset.get_init_step() == dataset.project("a").get_init_step() == step
    assert len(dataset) == 4
    with dataset.create_tuple_iterator(num_epochs=4) as iterator:
        assert [rest(iterator) for _ in expected] == expected
    assert [rest(dataset), rest(dataset)] == expected[:2]


def test_init_step_of_an_endless_dataset():
    dataset = ten().repeat()
    dataset.set_init_step(10**12 + 3)
    assert take(dataset, 2) == [3, 4]


def sharded(num_shards, shard_id, n=47):
    return count(n, num_shards=num_shards, shard_id=shard_id)


def concat_shard(num_shards, shard_id, offset=0):
    dataset = count(20) + count(27).map(lambda a: a + 20)
    dataset.use_sampler(ds.DistributedSampler(num_shards, shard_id, offset=offset))
    return dataset


def run_on_shards(make, legs):
    """The rows of an epoch that takes some steps on each of several shard counts; and the last iterators."""
    seen, state = [], None
    for num_shards, steps in legs:
        iterators = [make(num_shards, shard_id).create_tuple_iterator() for shard_id in range(num_shards)]
        for iterator in iterators if state else ():
            iterator.load_state_dict(state)
        shares = [take(iterator, steps) for iterator in iterators]
        seen += [row for share in shares for step in share for row in np.ravel(step).tolist()]
        state = iterators[-1].state_dict()
    assert len(set(map(len, shares))) == 1
    return seen, iterators


@pytest.mark.parametrize("seed", [1, 5489])
@pytest.mark.parametrize(
    "legs",
    [
        [(2, 3), (3, None)],
        [(4, 2), (1, None)],
        [(1, 5), (5, None)],
        [(2, 3), (5, 0), (3, 2), (3, 1), (2, None)],
        [(4, 0), (3, None)],
    ],
)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_resharding_covers_the_rest_of_the_epoch_once(batch_size, legs, seed):
    ds.config.set_seed(seed)
    seen, iterators = run_on_shards(lambda *shard: sharded(*shard).map(abs).batch(batch_size), legs)
    last_count = legs[-1][0]
    assert set(seen) == set(range(47))
    assert len(seen) - 47 < last_count
    for shard_id, iterator in enumerate(iterators):
        assert rest(iterator) == epochs(sharded(last_count, shard_id).batch(batch_size), 2)[1]


@pytest.mark.parametrize(
    ("make", "passes"),
    [
        (concat_shard, 1),
        (lambda *shard: sharded(*shard, 48).shuffle(4).batch(2), 1),
        (lambda *shard: sharded(*shard, 48).repeat(2).batch(5), 2),
        (lambda *shard: sharded(*shard, 48).batch(4).repeat(2), 2),
    ],
)
def test_resharding_other_indexed_plans(make, passes):
    seen, _ = run_on_shards(make, [(4, 2), (1, None)])
    assert set(collections.Counter(seen).values()) == {passes}
    assert set(seen) >= set(range(47))


def test_resharding_an_endless_plan():
    seen, _ = run_on_shards(lambda *shard: sharded(*shard, 12).repeat().batch(2), [(2, 2), (4, 2)])
    assert sorted(seen) == sorted(list(range(12)) * 2)


def test_resharding_after_the_last_batch_leaves_an_empty_rest():
    assert rest(resumed(sharded(3, 0).batch(5), state_after(sharded(2, 0).batch(5), 5))) == []


def test_resharded_rows_share_no_draws_with_earlier_ones():
    def make(*shard):
        return sharded(*shard).map(lambda a: np.random.random(), num_parallel_workers=2)

    seen, _ = run_on_shards(make, [(2, 3), (1, 3), (2, 3)])
    assert len(set(seen)) == len(seen) == 15


@pytest.mark.parametrize(
    ("make", "passes"),
    [(lambda *shard: concat_shard(*shard, offset=1), 1), (lambda *shard: concat_shard(*shard).repeat(2), 2)],
)
def test_uneven_shards_are_dealt_anew(make, passes):
    seen = [next(make(2, shard_id).create_tuple_iterator())[0].tolist() for shard_id in range(2)]
    seen += rest(resumed(make(1, 0), state_after(make(2, 0), 1)))
    assert sorted(seen) == sorted([*range(47)] * passes)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda *shard: sharded(*shard).filter(lambda a: True), "not indexed"),
        (lambda *shard: sharded(*shard) + sharded(7, 0), "different ways"),
    ],
)
def test_some_plans_reshard_only_between_epochs(make, reason):
    with pytest.raises(ValueError, match=reason):
        resumed(make(3, 0), state_after(make(2, 0), 1))
    assert rest(resumed(make(3, 0), state_after(make(2, 0), None))) == epochs(make(3, 0), 2)[1]


@pytest.mark.parametrize(
    "other",
    [
        count(11).batch(2),
        count(name="b").batch(2),
        count().batch(3),
        count().batch(2, True),
        count().map(abs).batch(2),
        count(num_samples=4).batch(2),
        ten().batch(2),
    ],
)
def test_a_state_from_another_pipeline_is_refused(other):
    with pytest.raises(ValueError, match="another pipeline"):
        resumed(other, state_after(count().batch(2), 1))


@pytest.mark.parametrize("kind", [ds.SubsetSampler, ds.WeightedRandomSampler])
def test_a_state_from_other_indices_or_weights_is_refused(kind):
    with pytest.raises(ValueError, match="another pipeline"):
        resumed(count(sampler=kind([1, 2])), state_after(count(sampler=kind([2, 1])), 1))


def test_a_newer_state_and_what_is_no_state_are_refused():
    with pytest.raises(ValueError, match="version 4, which is newer"):
        resumed(ten(), {"version": 4})
    with pytest.raises(TypeError, match="must be a dict"):
        resumed(ten(), "{}")


GOOD = state_after(ten(), 0)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3
)


@given(st.sampled_from(list(GOOD)), JSON | st.just(...))
def test_a_damaged_state_is_refused_and_the_iterator_goes_on(name, value):
    damaged = {key: item for key, item in {**GOOD, name: value}.items() if item is not ...}
    if repr(damaged) == repr(GOOD):
        del damaged[name]
    with ten().create_tuple_iterator() as iterator:
        next(iterator)
        with pytest.raises(ValueError, match=r"damaged|newer"):
            iterator.load_state_dict(damaged)
        assert next(iterator) == [1]


def stored_pipelines():
    """Between them these have every kind of node, since each goes into the fingerprint."""
    rows = count(sampler=ds.SubsetRandomSampler(range(9))).map(ds.transforms.TypeCast("int32"))
    lengths = stream(9, "b").filter(bool).shuffle(3).bucket_batch_by_length("b", [4], [2, 3], int)
    collated = (ten().split([7, 3])[0] + count(sampler=ds.WeightedRandomSampler(range(10)))).skip(1)
    return {
        "indexed": rows.shuffle(4).repeat(2).padded_batch(3, pad_info={}),
        "streamed": lengths.zip(count(sampler=Rotating())).rename("b", "c").project(["c", "a"]),
        "collated": collated.batch(lambda info: 2, per_batch_map=lambda a, info: a).take(7),
        "resharded": sharded(3, 1).batch(4),
    }


@pytest.mark.parametrize("name", list(stored_pipelines()))
def test_states_of_version_1_keep_loading(name):
    """Never regenerate this file. A change that fails here needs a new version of the format."""
    with resumed(stored_pipelines()[name], STORED[name]["state"]) as iterator:
        first, second = STORED[name]["rows"]
        assert rest(iterator) == first
        assert rest(iterator) == second or name == "streamed"  # an unseeded zip is now shuffled as one


def test_check_resume_finds_a_stage_with_state_of_its_own():
    def make():
        counter = itertools.count()
        return ten().map(lambda a: {"seen": [next(counter)], "nan": np.nan})

    with pytest.raises(AssertionError, match="Resumed at step 1, step 1 differs in column 'a'"):
        check_resume(make)


def test_check_resume_finds_an_epoch_of_another_length():
    lengths = itertools.chain([3], itertools.repeat(2))
    with pytest.raises(AssertionError, match="step 2 ends the epoch too early"):
        check_resume(lambda: stream(next(lengths)))


def test_check_resume_needs_a_limit_for_an_endless_pipeline():
    with pytest.raises(ValueError, match="max_steps"):
        check_resume(lambda: ten().repeat())
    assert check_resume(lambda: ten().repeat(), max_steps=12) == 12
