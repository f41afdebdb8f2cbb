"""The buffer of a scan, from which rows leave in rounds, and the state that a position holds of it.

In a round each portion gives its next few rows, and those are interleaved at random. So what has left a
portion is always its start, and a few numbers say what is left of it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._operators.scan.work import Piece, Portion, Work, as_matrix


class Held(NamedTuple):
    """A portion in the buffer, and the rounds in which it is to give its rows."""

    portion: Portion
    rounds: int


class ScanState(NamedTuple):
    """Where a scan stood when a round began.

    Attributes:
        begun: How many portions and pieces of its work it has begun.
        bad: How many rows have failed.
        open: What is left of the pieces that it is reading, in the order of their turns.
        work: After a change of ranks, the `Work` that it has not begun. Otherwise that is the rank's own.
    """

    round: int = 0
    begun: int = 0
    bad: int = 0
    open: tuple[Piece, ...] = ()
    buffer: tuple[Held, ...] = ()
    work: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, state: tuple[Any, ...]) -> tuple[ScanState, int]:
        """Read a position's state. It also says how many rows of the round have left."""
        if not state:
            return cls(), 0
        (number, begun, bad, pieces, buffer, work), used = state
        held = tuple(Held(Portion.of(portion), rounds) for portion, rounds in buffer)
        return cls(number, begun, bad, tuple(map(Piece._make, pieces)), held, work), used

    def givers(self, seed: int) -> Array:
        """For each row of the round, the place in the buffer of the portion that gives it."""
        left = np.array([portion.stop - portion.start for portion, _ in self.buffer], np.int64)
        rounds = np.array([held.rounds for held in self.buffer], np.int64)
        if len(left) == 1 and rounds[0] == 1:
            return np.zeros(left[0], np.int16)
        rng = np.random.default_rng([seed, self.round])
        return rng.permutation(np.arange(len(left), dtype=np.int16).repeat(rng.binomial(left, 1 / rounds)))

    def remaining(self, work: Work, seed: int, used: int) -> Work:
        """The rows that are still to come once `used` have left in the round. `work` is all of the pass's."""
        counts = np.bincount(self.givers(seed)[:used], minlength=len(self.buffer)).tolist()
        portions = (
            portion._replace(start=portion.start + count)
            for (portion, _), count in zip(self.buffer, counts, strict=True)
        )
        begun = Work([each for each in portions if each.start < each.stop], as_matrix(self.open))
        return Work.joining([begun, work.after(self.begun)])
