"""Random orders that are computed from a position, so that they need no table of all rows.

Stored states count positions in these orders, so a change to the arithmetic needs a new state version.
"""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from loader._core.dtypes import Array
from loader._core.randomness import generator_for

LARGEST_TABLE = 2**24
"""An order of up to this many rows is drawn whole, by NumPy. A longer one is computed."""

# With fewer than six rounds, positions that share a half give rows that share one too often.
_ROUND_PAIRS = 3
# Up to so many positions, Python's ints are quicker than a call of NumPy for each operation.
_FEW_POSITIONS = 8
_MASK = 2**64 - 1

Bits = TypeVar("Bits", int, Array)
"""One unsigned number of 64 bits, or an array of them."""


class TableSeed(tuple[object, ...]):
    """A seed whose order is drawn as a whole table at any size. It seeds as the plain tuple does."""


def is_computed(rows: int, seed: object) -> bool:
    """Whether the order of so many rows that belongs to `seed` is computed."""
    return rows > LARGEST_TABLE and not isinstance(seed, TableSeed)


class ComputedPermutation:
    """A random bijection of the numbers below `n`: a Feistel network on their high and low bits.

    The high half is taken modulo its own range, not a power of two. So the network permutes hardly more
    than `n` numbers, and the few results that are too large go through it again.
    """

    def __init__(self, n: int, seed: object) -> None:
        self._n = n
        self._low_bits = n.bit_length() // 2
        self._low_mask = (1 << self._low_bits) - 1
        self._high_range = ((n - 1) >> self._low_bits) + 1
        salts = _salts(seed, 2 * _ROUND_PAIRS)
        self._salts = list(zip(salts[::2], salts[1::2], strict=True))

    def __call__(self, positions: Array) -> Array:
        if len(positions) <= _FEW_POSITIONS:
            return np.array([self._walked(position) for position in positions.tolist()], np.int64)
        rows = self._rounds(positions.astype(np.uint64)).view(np.int64)
        outside = np.flatnonzero(rows >= self._n)
        rows[outside] = self(rows[outside])
        return rows

    def _walked(self, number: int) -> int:
        while (number := self._rounds(number)) >= self._n:
            pass
        return number

    def _rounds(self, numbers: Bits) -> Bits:
        high, low = numbers >> self._low_bits, numbers & self._low_mask
        for high_salt, low_salt in self._salts:
            high += _hashed(low, high_salt) >> self._low_bits  # shifted, so that the sum cannot wrap
            high -= high // self._high_range * self._high_range  # NumPy divides far faster than it does `%`
            low ^= _hashed(high, low_salt) & self._low_mask
        return high << self._low_bits | low


class ComputedDraws:
    """An independent random number below `n` for each position."""

    def __init__(self, n: int, seed: object) -> None:
        self._n = n
        self._salts = _salts(seed, 2)

    def __call__(self, positions: Array) -> Array:
        # Hashed twice, or the draws of two seeds would be stretches of one sequence.
        bits = _hashed(_hashed(positions.astype(np.uint64), self._salts[0]), self._salts[1])
        return (bits % self._n).view(np.int64)


def _salts(seed: object, count: int) -> list[int]:
    # Unlike a generator's methods, its raw bits are the same in every version of NumPy.
    return [int(bits) for bits in generator_for(seed, "computed").bit_generator.random_raw(count)]


def _hashed(numbers: Bits, salt: int) -> Bits:
    """The outputs of SplitMix64 at these steps from the seed `salt`."""
    bits = (numbers * 0x9E3779B97F4A7C15 + salt) & _MASK
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
    hashed: Bits = bits ^ bits >> 31
    return hashed
