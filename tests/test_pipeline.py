"""Epochs, iterators and getters."""

import itertools
import random

import numpy as np
import pytest

import loader as ds
from tests.small import (
    abc,
    count,
    epochs,
    pipeline_error,
    ragged,
    read,
    rest,
    rows,
    stream,
    ten,
    user_error,
    values,
)


def never(*row):
    raise AssertionError("Nothing should run.")


def test_numbers_come_as_tensors_and_text_as_arrays():
    dataset = rows((1, "x", {"n": 2, "list": [3.5, "y"], "pair": (4,), "other": None}), names="abc")
    row = next(iter(dataset))
    assert type(row) is list
    number, text, nested = row
    assert [type(value) for value in (number, text, nested["n"], *nested["list"])] == [
        ds.Tensor,
        np.ndarray,
        ds.Tensor,
        ds.Tensor,
        np.ndarray,
    ]
    assert (type(nested["list"]), type(nested["pair"]), nested["other"]) == (list, tuple, None)
    assert type(number.asnumpy()) is type(read(dataset)[0]["c"]["n"]) is np.ndarray


def test_a_tuple_iterator_picks_columns():
    iterator = abc().skip(1).create_tuple_iterator(["c", "a"])
    assert (iterator.get_col_names(), next(iterator)) == (["c", "a"], [100, 1])


@pytest.mark.parametrize("source", [ten, stream, lambda: ten(num_parallel_workers=2)])
def test_each_loop_is_an_epoch_and_a_break_keeps_the_place(source):
    iterator = source().create_tuple_iterator(num_epochs=2)
    assert iter(iterator) is iterator
    assert rest(itertools.islice(iterator, 7)) == list(range(7))
    assert [rest(iterator), rest(iterator)] == [[7, 8, 9], list(range(10))]
    for _ in range(2):
        with pipeline_error("num_epochs=2"):
            next(iterator)


def test_any_number_of_epochs():
    iterator = ten().create_tuple_iterator()
    assert [len(rest(iterator)) for _ in range(20)] == [10] * 20


@pytest.mark.parametrize("workers", [1, 2])
def test_good_rows_come_before_an_error_which_every_later_loop_raises(workers):
    iterator = ten(num_parallel_workers=workers).map(lambda a: a + 0 // (int(a) - 6)).create_tuple_iterator()
    assert rest(itertools.islice(iterator, 6)) == list(range(6))
    with user_error("ZeroDivisionError"):
        next(iterator)
    with user_error("ZeroDivisionError"):
        rest(iterator)


def test_reset_and_stop():
    dataset = count(50)
    iterator = dataset.create_tuple_iterator(num_epochs=1)
    first = rest(iterator)
    iterator.reset()
    assert next(iterator) == first[:1]
    dataset.reset()
    assert next(iterator) == first[1:2]
    iterator.stop()
    assert rest(iterator) == []


def test_a_seeded_iterator_replays_and_each_plain_loop_is_the_next_epoch():
    ds.config.set_seed(1)
    dataset = count(50).batch(50)
    expected = epochs(dataset, 4)
    assert expected[0] != expected[1]
    assert [rest(dataset), rest(dataset)] == expected[:2]
    assert epochs(dataset, 4) == expected
    dataset.set_epoch(2)
    assert [rest(dataset), rest(dataset)] == [expected[2]] * 2
    assert epochs(dataset, 2) == epochs(dataset.take(1), 2) == expected[2:]


def test_unseeded_iterators_differ():
    dataset = count(50)
    assert values(dataset) != values(dataset)


def test_getters_disturb_neither_the_order_nor_the_epoch_nor_the_global_generators():
    def make():
        return count(50).filter(lambda a: np.random.rand() + random.random() < 2)

    ds.config.set_seed(1)
    expected_draws = np.random.rand(), random.random()
    expected = epochs(make(), 2)
    ds.config.set_seed(1)
    dataset = make()
    assert (len(dataset), dataset.output_shapes(True), dataset.output_types()) == (50, [[]], [np.int64])
    assert (np.random.rand(), random.random()) == expected_draws
    assert [rest(dataset), rest(dataset)] == expected


def test_the_size_is_counted_once_and_only_if_it_must_be():
    calls = []
    ds.config.set_debug_mode(True)
    assert len(ten().map(never).batch(3)) == len(stream().map(never).batch(3)) == 4
    dataset = ten().filter(lambda a: calls.append(a) or a < 5).batch(2).map(never)
    assert dataset
    assert calls == []
    assert len(dataset) == dataset.get_dataset_size() == 3
    assert len(calls) == 10


def test_getters_that_run_nothing():
    dataset = ds.GeneratorDataset(never, ["a", "b"]).map(never, "b", ["x", "y"])
    assert dataset.get_col_names() == ["x", "y", "a"]
    assert (dataset.num_classes(), dataset.get_class_indexing()) == (None, {})
    assert (dataset.get_batch_size(), dataset.get_repeat_count()) == (1, 1)
    twice = dataset.batch(2).repeat(3).batch(4).repeat(5).take(9)
    assert (twice.get_batch_size(), twice.get_repeat_count(), twice.repeat().get_repeat_count()) == (4, 5, -1)


def test_shapes_and_types():
    assert (ragged().output_shapes(), ragged().output_shapes(estimate=True)) == ([[1], []], [[None], []])
    assert ten().batch(4).repeat().output_shapes(estimate=True) == [[None]]
    assert ten().skip(10).output_shapes() == ten().skip(10).output_types() == []
    mixed = rows(("text", b"bytes", {"k": 1}), names="abc")
    assert (mixed.output_shapes(), mixed.output_types()) == ([[], [], [0]], list(map(np.dtype, "USO")))
    with pipeline_error("rank differs"):
        rows(1, np.arange(2)).output_shapes(estimate=True)


def test_types_and_shapes_are_inferred_where_they_can_be():
    assert ten().map(never).map(ds.transforms.TypeCast("float16")).batch(2).output_types() == [np.float16]
    assert ten().map(never).padded_batch(2, pad_info={"a": ([3], 0)}).output_shapes() == [[2, 3]]


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (RuntimeError, {"num_epochs": 0}),
        (ValueError, {"num_epochs": -2}),
        (TypeError, {"output_numpy": 1}),
        (TypeError, {"do_copy": 1}),
    ],
)
def test_bad_arguments(error, options):
    with pytest.raises(error):
        ten().create_dict_iterator(**options)
