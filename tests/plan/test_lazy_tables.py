"""Orders that are built in parts give the rows of the plain way, in whatever order they are asked."""

import weakref
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loader._core.randomness import generator_for
from loader._operators.base.computed_orders import TableSeed
from loader._operators.base.lazy_tables import recently_used
from loader._operators.sample import weighted_draws
from loader._operators.shuffle import order as shuffle_buffer

WEIGHTS = st.lists(st.sampled_from([0, 0, 1, 1e-9, 1e9]) | st.floats(0.1, 10), min_size=1, max_size=200)


def assert_same_in_any_order(picks, expected, seed=0):
    rng, positions = np.random.default_rng(seed), np.arange(len(expected))
    runs = np.array_split(positions, min(len(expected), 9))
    for asked in [*(runs[i] for i in rng.permutation(len(runs))), *runs, rng.permutation(positions)]:
        assert np.array_equal(picks(asked), np.asarray(expected)[asked])


def through_a_buffer(n, size, key, slots=None):
    held, rows = list(range(min(n, size))), []
    if slots is None:
        slots = generator_for(key, "slots").integers(size, size=max(0, n - size))
    for row, slot in zip(range(size, n), slots.tolist(), strict=False):
        rows.append(held[slot])
        held[slot] = row
    return rows + [held[slot] for slot in generator_for(key).permutation(len(held))]


def small_chunks(chained):
    return mock.patch.multiple(
        shuffle_buffer,
        _CHUNK_STEPS=5,
        _CHAINED_CHUNKS=chained,
        _MOST_CHUNKS_IN_A_PART=3,
        _CHUNKS_PER_CHECKPOINT=4,
        _slots=weakref.WeakValueDictionary(),
    )


@given(st.integers(1, 400), st.integers(2, 40), st.integers(0, 99))
def test_a_shuffle_buffer(n, size, key):
    with small_chunks(chained=1000):
        assert_same_in_any_order(shuffle_buffer.buffered(n, size, key), through_a_buffer(n, size, key), key)


@pytest.mark.parametrize("size", [2, 1000, 70_001])
def test_a_shuffle_buffer_of_many_chunks(size):
    assert_same_in_any_order(shuffle_buffer.buffered(400_000, size, 1), through_a_buffer(400_000, size, 1))


def test_later_chunks_of_slots_have_their_own_generators_except_in_a_table():
    key = (1, 2)
    chunks = [generator_for(key, "slots", chunk).integers(7, size=5) for chunk in range(6, 40)]
    slots = np.concatenate([generator_for(key, "slots").integers(7, size=30), *chunks])
    with small_chunks(chained=6):
        computed, table = (
            shuffle_buffer.buffered(200, 7, key),
            shuffle_buffer.buffered(200, 7, TableSeed(key)),
        )
        assert_same_in_any_order(computed, through_a_buffer(200, 7, key, slots))
        assert_same_in_any_order(table, through_a_buffer(200, 7, key))


@given(WEIGHTS.filter(any).map(np.array), st.integers(1, 100), st.integers(0, 99))
def test_weighted_draws(weights, count, key):
    weights = weights.astype(float)
    expected = generator_for(key).choice(len(weights), count, p=weights / weights.sum())
    with mock.patch.multiple(weighted_draws, _PART_ROWS=7, _FEW_WEIGHTS=4):
        assert_same_in_any_order(weighted_draws.WeightedDraws(weights).pick(count, key), expected)


@given(WEIGHTS.map(np.array), st.integers(0, 99))
def test_weighted_orders(weights, key):
    with np.errstate(divide="ignore"):
        expected = np.argsort(generator_for(key).exponential(size=len(weights)) / weights, kind="stable")
    with mock.patch.object(weighted_draws, "_PART_ROWS", 7):
        assert_same_in_any_order(weighted_draws.weighted_order(weights, key), expected)


def test_parts_that_are_mixed_are_seldom_built_again():
    built = []
    part = recently_used(built.append)
    for number in np.random.default_rng(0).integers(50, size=5000).tolist():
        part(number)
    assert len(built) <= 100


def test_a_moving_window_of_parts_keeps_only_the_window():
    alive = weakref.WeakValueDictionary()
    part = recently_used(lambda number: alive.setdefault(number, np.zeros(1)))
    for number in (np.arange(20_000) // 4 + np.random.default_rng(0).integers(10, size=20_000)).tolist():
        part(number)
    assert len(alive) < 20
