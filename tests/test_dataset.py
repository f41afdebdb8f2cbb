import copy
import itertools

import cloudpickle
import numpy as np
import pytest

import loader as ds
from loader._operators.sample.index_samplers import Shuffled
from tests.small import (
    abc,
    count,
    epochs,
    pipeline_error,
    read,
    rest,
    rows,
    stream,
    table,
    ten,
    user_error,
    values,
)

both_kinds = pytest.mark.parametrize("source", [ten, stream])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((lambda a: -a,), {"a": -1, "b": 10, "c": 100}),
        ((lambda c, a: (c, a), ["c", "a"], ["x", "y"]), {"y": 1, "b": 10, "x": 100}),
        ((lambda b: (b, -b), "b", ["x", "y"]), {"x": 10, "y": -10, "a": 1, "c": 100}),
        ((lambda c, b: b + c, ["c", "b"], "x"), {"x": 110, "a": 1}),
        (([lambda a: (a, 2), lambda a, n: type(n).__name__],), {"a": "int", "b": 10, "c": 100}),
        (([lambda a: a / 2 + 2, ds.transforms.TypeCast("int8"), abs],), {"a": 2, "b": 10, "c": 100}),
    ],
)
def test_where_a_map_puts_its_columns(arguments, expected):
    dataset = abc().map(*arguments)
    assert list(table(dataset)[1].items()) == list(expected.items())
    assert dataset.get_col_names() == list(expected)


def test_column_order_projects():
    assert abc().map(abs, column_order=["c", "a"]).get_col_names() == ["c", "a"]
    assert abc().batch(2, column_order=["b"]).get_col_names() == ["b"]


@pytest.mark.parametrize(("mode", "expected"), [("SKIP", [0, 1, 3, 4]), ("REPLACE", [0, 1, 1, 3, 4])])
def test_error_modes_leave_the_size_as_it_is(mode, expected):
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode[mode])
    for source in (count(5, shuffle=False), stream(5)):
        dataset = source.map(lambda a: a + 0 // (int(a) - 2))
        assert (values(dataset), len(dataset)) == (expected, 5)


def test_a_zip_loses_its_whole_row_to_an_error_mode():
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    dataset = ten().map(lambda a: a + 0 // int(a)).zip(ten("b"))
    assert table(dataset) == [{"a": i, "b": i} for i in range(1, 10)]


@both_kinds
def test_repeat(source):
    assert values(source().repeat(2).repeat(3)) == list(range(10)) * 6
    for endless in (source().repeat(), source().repeat(-1)):
        assert len(endless) == 10
        assert rest(itertools.islice(endless, 25))[-1] == 4
        assert values(endless.take(13)) == [*range(10), 0, 1, 2]
        assert len(endless.take(13)) == len(endless.take(13).repeat()) == 13
    assert values(source().skip(10).repeat()) == []


def test_each_pass_of_a_repeat_is_shuffled_anew():
    twice = values(count(50).repeat(2))
    assert sorted(twice[:50]) == sorted(twice[50:]) == list(range(50))
    assert twice[:50] != twice[50:]


def test_a_shuffle_across_passes_builds_the_order_of_each_only_a_few_times(monkeypatch):
    built, pick = [], Shuffled.pick
    monkeypatch.setattr(Shuffled, "pick", lambda *arguments: built.append(1) or pick(*arguments))
    assert sorted(np.ravel(values(count(200).repeat(8).shuffle(800).batch(8)))) == sorted([*range(200)] * 8)
    assert len(built) < 8 * 3


@both_kinds
def test_take_and_skip(source):
    assert epochs(source().skip(2).take(3), 2) == [[2, 3, 4]] * 2
    assert (
        values(source().take(-1)) == values(source().take(30)) == values(source().skip(0)) == list(range(10))
    )
    assert values(source().skip(30)) == []
    assert values(source().batch(4).skip(1).take(1)) == [[4, 5, 6, 7]]


def test_skipping_is_arithmetic():
    assert values(count(10**15, shuffle=False).batch(10**6).skip(10**9).take(1)) == []
    assert values(count(10**15, shuffle=False).skip(2 * 10**9).take(1)) == [2 * 10**9]


@pytest.mark.parametrize("size", [2, 8, 300, 1000])
def test_a_shuffle_buffer_holds_no_more_than_its_size_and_gives_one_order_for_any_source(size):
    ds.config.set_seed(1)
    first, second = epochs(count(700, shuffle=False).shuffle(size), 2)
    assert sorted(first) == list(range(700)) != first != second
    assert all(value < position + size for position, value in enumerate(first))
    assert values(stream(700).shuffle(size)) == first


@both_kinds
def test_zip(source):
    zipped = source().zip((count(2, "b", shuffle=False), source(name="c").skip(1)))
    assert table(zipped) == [{"a": 0, "b": 0, "c": 1}, {"a": 1, "b": 1, "c": 2}]
    assert len(ds.zip((source(), ten("b").repeat()))) == 10


def test_seeded_sources_of_one_length_stay_aligned_in_a_zip():
    ds.config.set_seed(1)
    assert all(row["a"] == row["b"] for row in table(count(50).zip(count(50, "b"))))


def test_concat_lets_shapes_differ():
    assert values(rows(([1],)) + rows(([1, 2],))) == [[1], [1, 2]]
    assert values(rows("a").concat([rows("bc"), rows("d")])) == ["a", "bc", "d"]


def test_a_long_sum_of_datasets():
    assert values(sum((rows(i) for i in range(1, 1200)), rows(0))) == list(range(1200))


def test_project_and_rename():
    assert list(table(abc().project(["c", "a"]))[1].items()) == [("c", 100), ("a", 1)]
    assert list(table(abc().rename(["a", "b"], ["b", "a"]))[1].items()) == [("b", 1), ("a", 10), ("c", 100)]


def test_filter():
    assert values(abc().filter(lambda a, b, c: a % 2)) == [1, 3]
    assert values(abc().filter(lambda b: b > 10, "b")) == [2, 3]
    assert len(abc().filter(lambda a: None, "a")) == 0


def test_flat_map_and_apply():
    assert values(abc().flat_map(lambda a, b, c: rows(a, b))) == [0, 0, 1, 10, 2, 20, 3, 30]
    assert values(ten().apply(lambda data: data.take(2))) == [0, 1]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([3, 7], [3, 7]), ([0.25] * 4, [4, 2, 2, 2]), ([0.15, 0.15, 0.35, 0.35], [2, 2, 2, 4]), ([1.0], [10])],
)
def test_split_sizes(sizes, expected):
    parts = ten().split(sizes, randomize=False)
    assert list(map(len, parts)) == expected
    assert [row for part in parts for row in values(part)] == list(range(10))


@pytest.mark.parametrize("seed", [5489, 1])
@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize("source", [lambda: count(50), lambda: stream(50).shuffle(9)])
def test_the_parts_of_a_split_never_overlap_or_change(source, randomize, seed):
    ds.config.set_seed(seed)
    train, test = source().split([0.8, 0.2], randomize)
    assert sorted(values(train) + values(test)) == list(range(50))
    first, second = epochs(test, 2)
    assert first != second and first == values(source().split([0.8, 0.2], randomize)[1])
    assert sorted(first) == sorted(second)
    assert sorted(values(test.shuffle(4).repeat(2))) == sorted(values(test) * 2)


def test_a_split_follows_the_seed_that_it_was_made_under():
    ds.config.set_seed(1)
    _, test = count(50, shuffle=False).split([40, 10])
    before = values(test)
    ds.config.set_seed(2)
    assert values(test) == before != values(count(50, shuffle=False).split([40, 10])[1])


def test_a_part_of_a_split_can_be_sharded():
    _, part = ten().split([4, 6], randomize=False)
    part.use_sampler(ds.DistributedSampler(2, 1, shuffle=False))
    assert values(part) == [5, 7, 9]


@both_kinds
def test_one_dataset_feeds_several(source):
    data = source().map(lambda a: a + 1)
    batched, first = data.batch(5), data.take(1)
    assert values(data + data) == values(data) * 2
    assert (len(values(batched)), values(first)) == (2, [1])
    assert table(data.zip(data.rename("a", "b").skip(9))) == [{"a": 1, "b": 10}]


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda data: cloudpickle.loads(cloudpickle.dumps(data))]
)
def test_a_dataset_can_be_copied(duplicate):
    assert values(duplicate(ten().map(lambda a: -a).batch(2).take(1))) == [[0, -1]]


def test_type_names_and_the_users_own_attributes():
    data = ten().batch(2)
    assert isinstance(data, ds.BatchDataset) and isinstance(data, ds.Dataset)
    data.batch_size, data.dataset_size, data.vocabulary = 7, 8, "mine"
    assert (data.batch_size, data.vocabulary, data.get_batch_size(), len(data)) == (7, "mine", 2, 8)


@pytest.mark.parametrize(
    ("dataset", "match"),
    [
        (abc().map(abs, "z"), r"'z' does not exist. The columns are \['a', 'b', 'c'\]"),
        (abc().map(abs, "a", "b"), "'b' would exist twice"),
        (abc().map(lambda a: (a, a)), "2 values for the 1 output columns"),
        (abc().map([]), "^Syntax error"),
        (abc().filter(bool, "z"), "does not exist"),
        (abc().project("z"), "does not exist"),
        (abc().rename("z", "y"), "does not exist"),
        (abc().rename("a", "b"), "twice"),
        (abc().zip(ten()), "twice"),
        (abc() + abc().project(["b", "a", "c"]), "same columns in the same order"),
        (ten() + rows(1.5), "float64"),
        (ten() + rows(([1],)), "rank 1"),
    ],
)
def test_what_is_only_found_when_the_pipeline_runs(dataset, match):
    with pipeline_error(match):
        read(dataset)


def test_stop_iteration_in_a_map_does_not_end_the_epoch():
    with user_error("StopIteration"):
        read(ten().map(lambda a: next(iter(()))))


def test_numpy_ints_are_sizes_too():
    two = np.int64(2)
    assert values(ten().skip(two).take(two).repeat(two).batch(two)) == [[2, 3]] * 2


@pytest.mark.parametrize(
    ("error", "action"),
    [
        (TypeError, lambda data: data.zip([ten("b")])),
        (TypeError, lambda data: ds.zip([data, ten("b")])),
        (TypeError, lambda data: data.concat((data,))),
        (TypeError, lambda data: data.apply(lambda _: 1)),
        (TypeError, lambda data: data.flat_map(lambda _: 1)),
        (TypeError, lambda data: data.filter(1)),
        (TypeError, lambda data: data.map(abs, colour=1)),
        (ValueError, lambda data: data.map(1)),
        (ValueError, lambda data: data.map(ds.transforms.Duplicate)),
        (ValueError, lambda data: data.shuffle(1)),
        (ValueError, lambda data: data.repeat(0)),
        (ValueError, lambda data: data.take(0)),
        (ValueError, lambda data: data.skip(-1)),
        (ValueError, lambda data: data.project([])),
        (ValueError, lambda data: data.rename(["a"], ["x", "y"])),
        (ValueError, lambda data: ds.zip((data,))),
        (ValueError, lambda data: data.skip(10).flat_map(rows)),
        (ValueError, lambda data: data.split([0.5, 0.6])),
        (ValueError, lambda data: data.split([0.5, 5])),
        (RuntimeError, lambda data: data.split([3, 6])),
        (RuntimeError, lambda data: data.split([0.01, 0.99])),
        (RuntimeError, lambda data: data.repeat().split([5, 5])),
        (RuntimeError, lambda data: ten(num_shards=2, shard_id=0).split([2, 3])),
        (NotImplementedError, lambda data: data.map(abs, callbacks=[print])),
    ],
)
def test_bad_arguments(error, action):
    with pytest.raises(error):
        action(ten())
