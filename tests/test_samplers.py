import collections
import itertools

import numpy as np
import pytest

import loader as ds
from loader._operators.sample.index_samplers import PerClass
from tests.small import count, epochs, pipeline_error, read, rest, stream, ten, user_error, values


class Rotating(ds.Sampler):
    """Advances its epoch inside `__iter__`."""

    def __init__(self):
        self.epoch = self.resets = 0

    def __iter__(self):
        self.epoch += 1
        return ((index + self.epoch) % self.dataset_size for index in range(3))

    def reset(self):
        self.resets += 1


def shards(n, num_shards, **options):
    return [
        values(count(n, sampler=ds.DistributedSampler(num_shards, i, **options))) for i in range(num_shards)
    ]


def test_shards_stride_and_wrap_round():
    assert shards(10, 4, shuffle=False) == [[0, 4, 8], [1, 5, 9], [2, 6, 0], [3, 7, 1]]
    assert shards(2, 5, shuffle=False) == [[0], [1], [0], [1], [0]]
    assert values(ten(num_shards=4, shard_id=2, num_samples=2)) == [2, 6]


def test_an_offset_rotates_the_shards_and_does_not_wrap():
    assert shards(10, 4, shuffle=False, offset=1) == [[3, 7], [0, 4, 8], [1, 5, 9], [2, 6]]


@pytest.mark.parametrize("seed", [5489, 1])
def test_shuffled_shards_share_one_permutation_in_every_epoch(seed):
    ds.config.set_seed(seed)
    by_epoch = list(zip(*(epochs(count(60, num_shards=3, shard_id=i), 2) for i in range(3)), strict=True))
    assert [sorted(itertools.chain(*parts)) for parts in by_epoch] == [list(range(60))] * 2
    assert by_epoch[0] != by_epoch[1]


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        ([3, 1, 3], [3, 1, 3]),
        ([], []),
        (np.array([4, 2]), [4, 2]),
        (collections.deque([4, 2]), [4, 2]),
        (iter([4, 2]), [4, 2]),
        (ds.IterSampler(range(5), 2), [0, 1]),
        (ds.IterSampler(itertools.count(), 2), [0, 1]),
        (ds.SequentialSampler(7, 5), [7, 8, 9]),
        (ds.SubsetSampler([5, 2, 5], 2), [5, 2]),
        (ds.WeightedRandomSampler([0, 0, 1]), [2] * 10),
        (ds.WeightedRandomSampler([0, 1], 1, replacement=False), [1]),
    ],
)
def test_picks(sampler, expected):
    dataset = count(sampler=sampler)
    assert len(dataset) == len(expected)
    assert values(dataset) == expected


def test_only_a_plain_list_allows_num_samples():
    assert values(count(sampler=[3, 1, 3], num_samples=2)) == [3, 1]


def test_random_samplers():
    ds.config.set_seed(1)
    with_replacement = values(count(50, sampler=ds.RandomSampler(True, 500)))
    assert len(with_replacement) == 50 > len(set(with_replacement))
    assert len(set(values(count(50, sampler=ds.RandomSampler(num_samples=20))))) == 20
    first, second = epochs(count(50, sampler=ds.SubsetRandomSampler(range(30, 50))), 2)
    assert sorted(first) == sorted(second) == list(range(30, 50))
    assert first != second


@pytest.mark.parametrize("replacement", [True, False])
def test_weights_set_the_chances(replacement):
    ds.config.set_seed(1)
    dataset = count(3, sampler=ds.WeightedRandomSampler([1, 0, 3], 1, replacement)).repeat(600)
    drawn = collections.Counter(values(dataset))
    assert drawn.keys() == {0, 2}
    assert 410 < drawn[2] < 490


def test_per_class_picks_are_grouped_and_reach_every_row():
    classes = np.array([1, 0, 1, 1, 2, 1, 0])
    sampler = PerClass(classes=classes, per_class=2)
    passes = [sampler.pick(7, key)(np.arange(sampler.count(7))) for key in range(20)]
    assert {tuple(classes[picks]) for picks in passes} == {(0, 0, 1, 1, 2, 2)}
    assert set(np.concatenate(passes)) == set(range(7))


@pytest.mark.parametrize(
    ("sampler", "match"),
    [
        ([10], "out of range"),
        ([-1], "out of range"),
        (collections.deque([10]), "out of range"),
        (collections.deque([1.0]), "must yield ints"),
        (ds.SequentialSampler(10), "start_index"),
        (ds.DistributedSampler(2, 2), "shard_id"),
        (ds.WeightedRandomSampler([0, 0]), "not all zero"),
        (ds.WeightedRandomSampler([]), "not all zero"),
        (ds.WeightedRandomSampler([2, -1]), "not negative"),
        (ds.WeightedRandomSampler([1, np.nan], 1, False), "finite"),
        (ds.WeightedRandomSampler([1e308, 1e308]), "finite sum"),
        (ds.WeightedRandomSampler([1] * 11), "11 weights"),
        (ds.WeightedRandomSampler([1, 1], 3, False), "Without replacement"),
    ],
)
def test_samplers_that_do_not_fit_the_dataset(sampler, match):
    with pipeline_error(match):
        read(count(sampler=sampler))


def test_a_sampler_that_raises():
    with user_error("ZeroDivisionError"):
        read(count(sampler=(1 // i for i in (1, 0))))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_users_sampler_is_iterated_once_per_epoch_and_never_ahead(workers):
    sampler = Rotating()
    dataset = count(4, sampler=sampler, num_parallel_workers=workers)
    assert (len(dataset), dataset.output_shapes(), dataset.output_shapes(True), dataset[0]) == (
        3,
        [[]],
        [[]],
        (1,),
    )
    iterator = dataset.create_tuple_iterator()
    assert sampler.epoch == 0
    for epoch, expected in enumerate([[1, 2, 3], [2, 3, 0]], 1):
        assert rest(iterator) == expected
        assert sampler.epoch == sampler.resets == epoch
    assert values(dataset.repeat(2)) == [3, 0, 1, 0, 1, 2]


def test_a_child_picks_first():
    child, parent = ds.SequentialSampler(2, 6), ds.SubsetSampler([0, 3, 5])
    parent.add_child(child)
    assert parent.get_child() is child
    assert values(count(sampler=parent)) == [2, 5, 7]
    with pytest.raises(RuntimeError, match="already has a child"):
        parent.add_child(ds.RandomSampler())
    with pytest.raises(ValueError, match="its own child"):
        child.add_child(parent)


def test_get_num_samples():
    assert ds.RandomSampler().get_num_samples() is None
    assert ds.SubsetSampler([1, 2, 3]).get_num_samples() == 3
    assert ds.IterSampler(iter([4, 2])).get_num_samples() == 2
    parent = ds.SequentialSampler(0, 4)
    parent.add_child(ds.RandomSampler(num_samples=2))
    assert parent.get_num_samples() == 2


def test_use_sampler_replaces_the_top_sampler_and_add_sampler_stacks():
    dataset = count(sampler=ds.SequentialSampler(2))
    derived = dataset.filter(lambda a: True)
    assert len(derived) == 8
    assert dataset.add_sampler(ds.SubsetSampler([0, 3])) is None
    assert (values(derived), len(derived)) == ([2, 5], 2)
    assert dataset.use_sampler(ds.SubsetSampler([1])) is None
    assert (values(derived), len(derived)) == ([3], 1)


def test_a_sampler_whose_length_is_not_known_yet_can_be_replaced():
    class All(ds.Sampler):
        def __len__(self):
            return self.dataset_size

        def __iter__(self):
            return iter(range(len(self)))

    dataset = count(sampler=All())
    dataset.use_sampler(ds.SequentialSampler(8))
    assert values(dataset) == [8, 9]


@pytest.mark.parametrize("second", [lambda: count(3, shuffle=False), lambda: stream(3)])
def test_a_sampler_spans_the_parts_of_a_concat(second):
    def sampled(sampler):
        dataset = count(4, shuffle=False) + second().map(lambda a: a + 4)
        dataset.use_sampler(sampler)
        assert len(dataset) == len(read(dataset))
        return values(dataset)

    assert [sampled(ds.DistributedSampler(3, i, False)) for i in range(3)] == [[0, 3, 6], [1, 4], [2, 5]]
    assert sorted(row for i in range(3) for row in sampled(ds.DistributedSampler(3, i))) == list(range(7))
    ds.config.set_seed(1)
    assert sorted(mixed := sampled(ds.RandomSampler())) == list(range(7)) != mixed


@pytest.mark.parametrize(
    ("error", "action"),
    [
        (TypeError, lambda: ten().use_sampler(None)),
        (TypeError, lambda: (ten() + ten()).use_sampler(ds.SequentialSampler())),
        (ValueError, lambda: stream().use_sampler(ds.RandomSampler())),
        (
            ValueError,
            lambda: (ten(num_shards=2, shard_id=0) + ten()).use_sampler(ds.DistributedSampler(2, 0)),
        ),
        (TypeError, lambda: ds.RandomSampler(replacement=1)),
        (TypeError, lambda: ds.RandomSampler(shuffle=ds.Shuffle.FALSE)),
        (TypeError, lambda: ds.SubsetSampler([1.5])),
        (TypeError, lambda: ds.WeightedRandomSampler(["a"])),
        (ValueError, lambda: ds.SequentialSampler(0, -1)),
        (NotImplementedError, lambda: ds.PKSampler(2, num_class=3)),
    ],
)
def test_bad_arguments(error, action):
    with pytest.raises(error):
        action()
