from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loader import Shuffle
from loader._operators.base.computed_orders import LARGEST_TABLE, ComputedDraws, ComputedPermutation
from loader._operators.sample.index_samplers import Listed
from loader.sources.record_files import FileSampler

SIZES = [LARGEST_TABLE + 1, 10**9, 2**32, 10**15]


def assert_uniform(cells, count):
    """A chi-squared test that also fails for counts that are too even, at five standard deviations."""
    expected = len(cells) / count
    statistic = ((np.bincount(cells, minlength=count) - expected) ** 2).sum() / expected
    assert abs(statistic - (count - 1)) < 5 * (2 * (count - 1)) ** 0.5


@given(st.integers(2, 5000) | st.sampled_from([2**16 - 1, 2**16, 2**16 + 1, 2**17]), st.integers())
def test_a_permutation_reaches_every_row_once(n, key):
    assert np.array_equal(np.sort(ComputedPermutation(n, key)(np.arange(n))), np.arange(n))


@given(st.integers(100, 2**62) | st.just(2**62), st.integers())
def test_a_row_does_not_depend_on_the_positions_that_are_asked_with_it(n, key):
    order, positions = ComputedPermutation(n, key), np.r_[0:20, n - 20 : n]
    rows = order(positions).tolist()
    assert rows == [order(positions[i : i + 1]).item() for i in range(40)]
    assert len(set(rows)) == 40 and 0 <= min(rows) <= max(rows) < n


@pytest.mark.parametrize("kind", [ComputedPermutation, ComputedDraws])
@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("stride", [1, 64, "half"])
def test_rows_are_unrelated_to_their_positions_their_neighbours_and_other_keys(kind, n, stride):
    stride = 2 ** (n.bit_length() // 2) if stride == "half" else stride
    positions = np.arange(0, min(n, stride * 50_000), stride)
    rows, others = kind(n, (1, 0))(positions), kind(n, (1, 1))(positions)
    for digit in (lambda x: x % 16, lambda x: x * 16 // n):
        assert_uniform(digit(rows) * 16 + np.arange(len(rows)) % 16, 256)
        assert_uniform(digit(rows[:-1:2]) * 16 + digit(rows[1::2]), 256)
        assert_uniform(digit(rows) * 16 + digit(others), 256)


def test_neighbours_share_a_half_no_more_often_than_by_chance():
    """This is how a Feistel network with too few rounds shows."""
    n, half = 2**16, 2**8
    rows = np.concatenate([ComputedPermutation(n, key)(np.arange(n)).reshape(half, half) for key in range(8)])
    for left, right in [(rows[:, 1:], rows[:, :-1]), (rows[1:], rows[:-1])]:
        for same in (left % half == right % half, left // half == right // half):
            assert same.mean() * half == pytest.approx(1, abs=0.1)


def test_the_first_row_is_uniform_over_keys():
    n = SIZES[0]
    firsts = np.concatenate([ComputedPermutation(n, key)(np.array([0])) for key in range(2000)])
    assert_uniform(firsts * 32 // n, 32)


def test_draws_repeat_as_often_as_by_chance():
    draws = ComputedDraws(10**5, 1)(np.arange(10**5))
    assert len(np.unique(draws)) / 10**5 == pytest.approx(1 - 1 / np.e, abs=0.005)


def test_a_long_subset_is_permuted_by_computing():
    indices, positions = np.arange(1, SIZES[0] + 1, dtype=np.int32), np.arange(100)
    picks = Listed(indices=indices, shuffle=True).pick(10**9, 1)(positions)
    assert np.array_equal(picks, ComputedPermutation(SIZES[0], 1)(positions) + 1)


@pytest.mark.parametrize(
    ("mode", "runs"),
    [
        (Shuffle.INFILE, [(0, 50), (10**10, 10**10 + 70), (10**10 + 70, 10**10 + 100)]),
        (Shuffle.PARTIAL, [(5 * 10**9, 5 * 10**9 + 10**6), (10**10, 10**10 + 100)]),
    ],
)
def test_long_files_are_shuffled_within_their_runs(mode, runs):
    files = SimpleNamespace(bounds=np.array([0, 50, 50, 10**10, 10**10 + 70]))  # and 30 rows of padding
    order = FileSampler(files, mode, None, None)._index_sampler(None).pick(10**10 + 100, 1)
    positions = [np.arange(*run) for run in runs]
    found = np.split(order(np.concatenate(positions)), np.cumsum([len(run) for run in positions[:-1]]))
    for rows, run in zip(found, positions, strict=True):
        assert np.array_equal(np.sort(rows), run) and not np.array_equal(rows, run)
