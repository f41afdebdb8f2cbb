"""Pending rows, which an operator has read and not passed on: how they are noted, and read again."""

from __future__ import annotations

import bisect
import functools
import operator
from collections import deque
from collections.abc import Callable, Generator

import numpy as np

from loader._core.dtypes import Array
from loader._operators.base.node import Engine, Node
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Locate, Pending, Position
from loader._operators.base.refs import Refs
from loader._operators.base.streams import Stream, Stretch, close_unless_running, picked

_FEWEST_TO_PRUNE = 16


class Trail:
    """The positions of the input rows that an operator may still hold, by their numbers in the input.

    Args:
        gap: How many rows are quicker to pass over than it is to open the input again.
    """

    def __init__(self, gap: int) -> None:
        self.length = 0
        self._gap = gap
        self._stretches: list[tuple[int, Locate]] = []  # each one's first row, and its positions
        self._prune_at = _FEWEST_TO_PRUNE

    def add(self, count: int, at: Locate) -> None:
        """Note the next stretch of the input."""
        if count:
            self._stretches.append((self.length, at))
            self.length += count

    def prune(self, held: Callable[[], Array]) -> None:
        """Now and then, forget the stretches before the last that have none of the `held` rows."""
        stretches = self._stretches
        if len(stretches) < self._prune_at:
            return
        firsts = np.array([first for first, _ in stretches])
        kept = np.union1d(firsts.searchsorted(held(), "right") - 1, len(stretches) - 1)
        # A new list, since the positions that were given out still read the old one.
        self._stretches = [stretches[number] for number in kept.tolist()]
        self._prune_at = max(_FEWEST_TO_PRUNE, 2 * len(kept))

    def locator(self) -> Callable[[Array, int], Position]:
        """Return `locate(held, reached)`: the position after `reached` rows, with `held` ones pending."""
        return functools.partial(_position, self._stretches, self._gap)


def _position(stretches: list[tuple[int, Locate]], gap: int, held: Array, reached: int) -> Position:
    def beside(row: int, side: int) -> Position:
        first, at = stretches[bisect.bisect_right(stretches, row, key=operator.itemgetter(0)) - 1]
        return at(row - first + side)

    pending: list[Pending] = []
    for group in np.split(held, np.flatnonzero(np.diff(held) > gap) + 1) if len(held) else ():
        pending += beside(int(group[0]), 0).rows_at(group - group[0])
    frontier = beside(reached - 1, 1)
    return frontier._replace(pending=(*pending, *frontier.pending))


class PendingFirst(Stream):
    """A stream that first gives the pending rows of a position again, and then goes on from that position."""

    def __init__(self, node: Node, current: Pass, start: Position, engine: Engine) -> None:
        super().__init__(start)
        self._node, self._current, self._engine = node, current, engine
        self._pending = self._pending_rows()
        self._early: deque[Refs] = deque()
        self._done = 0
        self._opened_for: Pending | None = None
        self._is_through = False

    @property
    def rows_left(self) -> int | None:
        left = self.inputs[0].rows_left if self._is_through else None
        return None if left is None else left + self.rows_at_hand

    def catch_up(self) -> None:
        if self._node.has_replay:
            self._early.extend(self._pending)
            super().catch_up()

    def close(self) -> None:
        close_unless_running(self._pending)
        self._early.clear()
        super().close()

    def _more(self, count: int) -> Stretch | None:
        if rows := self._early.popleft() if self._early else next(self._pending, None):
            start, done = self.start, self._done
            self._done += len(rows)
            return Stretch(rows, lambda count: start.without_pending(done + count))
        return self._read_on(lambda source: source.read(count)) or None

    def _pending_rows(self) -> Generator[Refs, None, None]:
        for rows in self.start.pending:
            self._move_to(rows, rows.numbers[0])
            numbers = np.array(rows.numbers)
            while len(numbers):
                first = self.inputs[0].number
                if not (stretch := self._read_up_to(int(numbers[-1]) + 1)):
                    self._engine.differs()
                    break
                count = numbers.searchsorted(first + len(stretch))
                if count:
                    yield (
                        stretch.rows
                        if count == len(stretch)
                        else picked(stretch.rows, numbers[:count] - first)
                    )
                numbers = numbers[count:]
        rest = self.start._replace(pending=())
        if not self._move_to(Pending(rest, ()), rest.number):
            while self.inputs[0].number < rest.number and self._read_up_to(rest.number):
                pass
            if self.inputs[0].mark()().frontier() != rest.frontier():
                self._engine.differs()
        self._is_through = True

    def _move_to(self, rows: Pending, number: int) -> bool:
        """Open the stream at the start of some rows, unless reading on is quicker. True if it did."""
        earlier, self._opened_for = self._opened_for, rows
        if earlier is not None and self.inputs[0].number <= number:
            are_own = earlier.current is None and rows.current is None
            is_near = rows.start.number - self.inputs[0].number <= self._node.reopening_rows
            if (are_own and is_near) or (earlier.start, earlier.current) == (rows.start, rows.current):
                return False
        self.inputs.insert(0, self._engine.open(self._node, rows.current or self._current, rows.start))
        return True

    def _read_up_to(self, end: int) -> Stretch:
        return self._read_on(lambda source: source.take(min(end - source.number, 1 << 14), True, 1))

    def _read_on(self, read: Callable[[Stream], Stretch]) -> Stretch:
        stretch = read(self.inputs[0])
        # Only now, so that a corpus has found the parts that the stream before it had loaded.
        while len(self.inputs) > 1:
            self.inputs.pop().close()
        return stretch
