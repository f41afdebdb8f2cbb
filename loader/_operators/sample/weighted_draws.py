"""Random rows by weight, worked out as they are asked for."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from loader._core.dtypes import Array
from loader._core.randomness import generator_for
from loader._operators.base.lazy_tables import lazy_table

_PART_ROWS = 2**20
# Each part of an order without replacement reads all weights, so their number must not grow.
_MOST_RACE_PARTS = 8
# So many weights fit the processor's cache, where a plain binary search is the quickest.
_FEW_WEIGHTS = 2**16


class WeightedDraws:
    """Draws with replacement: the rows of `Generator.choice`, at a cost that is even for any number of rows.

    Each row owns a stretch of [0, 1) as long as its chance. A binary search of all stretches would miss the
    cache at most steps, so a guide table says which few of them meet each equal cell of [0, 1).
    """

    def __init__(self, weights: Array) -> None:
        self._ends = weights / weights.sum()
        np.cumsum(self._ends, out=self._ends)
        self._ends /= self._ends[-1]
        self._cells = 2 ** (len(weights) // 16).bit_length()  # a power of two multiplies without rounding
        self._guide = self._ends.searchsorted(np.arange(self._cells + 1) / self._cells, "right")

    def pick(self, count: int, seed: object) -> Callable[[Array], Array]:
        """The look-up of the `count` draws that belong to `seed`."""

        def uniform_part(number: int) -> Array:
            rng, first = generator_for(seed), number * _PART_ROWS
            assert isinstance(rng.bit_generator, np.random.PCG64)
            rng.bit_generator.advance(first)  # one step for each float
            return rng.random(min(_PART_ROWS, count - first))

        uniform = lazy_table(count, _PART_ROWS, uniform_part)
        return lambda positions: self._rows_at(uniform(positions))

    def _rows_at(self, points: Array) -> Array:
        if len(self._ends) <= _FEW_WEIGHTS:
            return np.asarray(self._ends.searchsorted(points, "right"))
        cells = (points * self._cells).astype(np.int64)
        low: Array = self._guide[cells]
        high = self._guide[cells + 1]
        for _ in range(int((high - low).max()).bit_length()):
            middle = (low + high) >> 1
            beyond = self._ends[middle] <= points
            low, high = np.where(beyond, middle + 1, low), np.where(beyond, high, middle)
        return low


def weighted_order(weights: Array, seed: object) -> Callable[[Array], Array]:
    """Draws without replacement, as a race of exponential clocks. Rows of weight zero come last."""
    times = generator_for(seed).exponential(size=len(weights))
    with np.errstate(divide="ignore"):
        times /= weights
    part_rows = max(_PART_ROWS, -(-len(times) // _MOST_RACE_PARTS))

    def ranked_part(number: int) -> Array:
        if len(times) <= part_rows:
            return times.argsort(kind="stable")
        first, last = number * part_rows, min((number + 1) * part_rows, len(times)) - 1
        earliest, latest = np.partition(times, [first, last])[[first, last]]
        rows = np.flatnonzero((times >= earliest) & (times <= latest))
        tied_before = first - np.count_nonzero(times < earliest)
        ranked: Array = rows[times[rows].argsort(kind="stable")][tied_before:][:part_rows]
        return ranked

    return lazy_table(len(times), part_rows, ranked_part)
