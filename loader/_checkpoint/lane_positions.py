"""Takes a rank's position apart into those of its lanes, and puts one together from others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loader._checkpoint.changes import rows_taken
from loader._checkpoint.outline import Outline
from loader._operators.barrier.node import BarrierState
from loader._operators.base.positions import Position


def above_the_lanes(outline: Outline, position: Position) -> Iterator[tuple[Outline, Position]]:
    """The nodes from the root down that have a position, each with it, and last where the lanes merge."""
    while "is_lane" not in outline.numbers:
        if outline.kind != "rows":
            yield outline, position
            position = position.input()
        outline = outline.inputs[0]
    yield outline, position


def at_the_lanes(outline: Outline, position: Position) -> Position:
    """The position of a rank's only lane, or that of the node which merges several."""
    *_, (_, inner) = above_the_lanes(outline, position)
    return inner


def with_lanes(outline: Outline, position: Position, inner: Position, counts: Sequence[int] = ()) -> Position:
    """A position with another one where the lanes merge. `counts` replaces the numbers of takes and skips."""
    *above, _ = above_the_lanes(outline, position)
    numbers = list(counts)
    for node, at in reversed(above):
        number = numbers.pop() if numbers and node.kind in ("take", "skip") else at.number
        inner = Position(number, BarrierState(number, number) if node.kind == "barrier" else (), (inner,))
    return inner


def recounted(old: Outline, new: Outline, number: int, ranks: tuple[int, int]) -> int:
    """How far a `take` has got. It goes on counting, unless it asks for the same rows in other steps."""
    if rows_taken(old, ranks[0]) != rows_taken(new, ranks[1]) or not old.numbers["count"]:
        return number
    return int(number * new.numbers["count"] // old.numbers["count"])
