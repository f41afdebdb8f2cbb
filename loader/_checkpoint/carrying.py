"""Where an epoch starts that takes the next rows of an endless stream."""

from __future__ import annotations

from loader._operators.base.node import Node
from loader._operators.base.positions import Position
from loader._operators.chain import Repeat
from loader._operators.sample.node import Sample
from loader._operators.take import Take


def carries_on(root: Node) -> bool:
    """Whether an epoch of a pipeline goes on from the one before."""
    return any(isinstance(node, Take) and node.carries_on for node in root.walk())


def carried(node: Node, end: Position, is_through: bool) -> Position | None:
    """The next epoch's start, given this one's `end`. With None, each `take` finds its rows by counting.

    An epoch that `is_through` has used up its `take`, whatever later operators have left out.
    """
    if node.positional is not None or len(node.inputs) != 1 or isinstance(node, Repeat | Sample):
        return None
    if isinstance(node, Take) and node.carries_on:
        (behind,) = end.state or (0,)
        behind += node.count - end.number if is_through else 0
        return Position(0, (behind,) if behind else (), end.inputs) if end.inputs else None
    if not node.has_stream:
        return carried(node.input, end, is_through)
    below = carried(node.input, end.input(), is_through)
    return None if below is None else Position(inputs=(below,))
