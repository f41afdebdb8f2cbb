"""Positions: where a stream stands, in a form that opens it there again. They hold numbers, and no rows.

An operator that has read rows and not finished with them, such as those in a bucket, lists them as pending in
its input's position. Opened there, the input gives them again before any others.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from loader._core.dtypes import Array
from loader._operators.base.passes import Pass


class Position(NamedTuple):
    """A place between two rows of a pass over a node.

    Attributes:
        number: How many rows of the pass lie before it.
        state: The operator's own record, of ints and tuples. It is empty at the beginning.
        inputs: Where its inputs stand.
        pending: Earlier rows that come first.
    """

    number: int = 0
    state: tuple[Any, ...] = ()
    inputs: tuple[Position, ...] = ()
    pending: tuple[Pending, ...] = ()

    def input(self, number: int = 0) -> Position:
        """That of one input."""
        return self.inputs[number] if self.inputs else BEGINNING

    def without_pending(self, count: int) -> Position:
        """The position after the first `count` pending rows."""
        left = []
        for rows in self.pending:
            if count < len(rows.numbers):
                left.append(rows._replace(numbers=rows.numbers[count:]))
            count = max(0, count - len(rows.numbers))
        return self._replace(pending=tuple(left))

    def rows_at(self, offsets: Array) -> list[Pending]:
        """The rows that come so many rows after this position. The offsets ascend."""
        found = []
        for rows in self.pending:
            inside = offsets < len(rows.numbers)
            if inside.any():
                numbers = tuple(rows.numbers[offset] for offset in offsets[inside].tolist())
                found.append(rows._replace(numbers=numbers))
            offsets = offsets[~inside] - len(rows.numbers)
        if len(offsets):
            found.append(Pending(self._replace(pending=()), tuple((offsets + self.number).tolist())))
        return found

    def frontier(self) -> Position:
        """How far every stream has read. Unlike the pending rows' form, no earlier resume changes that."""
        return Position(self.number, self.state, tuple(below.frontier() for below in self.inputs))


class Pending(NamedTuple):
    """Some rows of a stream, by their ascending numbers, and a position before them to read on from.

    `current` is their pass, if they were left by another rank.
    """

    start: Position
    numbers: tuple[int, ...]
    current: Pass | None = None


BEGINNING = Position()

Locate = Callable[[int], Position]
"""Gives the position after so many rows of a stretch. It is pure, and keeps none of the rows alive."""
