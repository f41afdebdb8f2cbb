"""When each row of a mix is due. Every input's rows, or tokens, are due at even intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

LARGEST_RATIO = 10**6
"""Between two weights. It keeps the times of a run of rows within 64 bits."""

_SHORTEST_PERIOD = 1 << 24

Turn = tuple[int, int]
"""What rows are sorted by: when one is due, and then its input."""


class Phase(NamedTuple):
    """The weights from when the job has had `start` rows or tokens.

    Attributes:
        periods: Half the interval of each input, or 0 for one that is left out. They are ints, so that the
            order is the same everywhere.
    """

    start: int
    periods: Sequence[int]

    @classmethod
    def of(cls, start: int, weights: Sequence[float]) -> Phase:
        """The phase with these weights."""
        largest = max(weights)
        return cls(start, tuple(round(_SHORTEST_PERIOD * largest / each) if each else 0 for each in weights))

    def turn(self, number: int, amount: int) -> Turn:
        """That of the row of an input that comes after this amount of it."""
        return (2 * amount + 1) * self.periods[number], number

    def amounts_before(self, turn: Turn) -> list[int]:
        """For each input, the amount within which its rows come before a turn, if none has ended."""
        time, owner = turn
        return [
            (time - (number >= owner) + period) // (2 * period) if period else 0
            for number, period in enumerate(self.periods)
        ]


class MixState(NamedTuple):
    """Where a mix stands. An empty tuple is a zero for each input.

    Attributes:
        taken: The amount of each input since the weights last changed.
        total: The amount of all inputs in this lane.
        orders: The number that seeds each input's orders, if that is not its place, or -1 for none.
        phases: Those under which some pending rows were read, if they are not the node's.
    """

    taken: tuple[int, ...] = ()
    phase: int = 0
    total: int = 0
    rows: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()
    orders: tuple[int, ...] = ()
    phases: tuple[Any, ...] = ()
