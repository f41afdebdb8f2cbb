"""How much each source has given, read off a position."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loader._checkpoint.lane_positions import at_the_lanes, with_lanes
from loader._checkpoint.outline import Outline
from loader._core.dtypes import Array
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Position
from loader._operators.mix.timetable import MixState

_REGROUPS = ("batch", "groups", "unbatch", "pack")


class SourceCounts(NamedTuple):
    """What one source has given. A row counts once a delivered row or batch has used any of it.

    Attributes:
        tokens: The lengths in the column that is mixed by or packed, or 0 without one.
        passes: How often it has been read to its end.
    """

    rows: int
    tokens: int
    passes: int


def source_names(outline: Outline) -> list[str | int]:
    """Those of the parts of a pipeline's last mix, or else just 0."""
    return list(outline.chain()[-1].numbers.get("names", [0]))


def counts_at(outline: Outline, position: Position, current: Pass, lanes: int) -> Array:
    """A line of `SourceCounts` for each source, in this epoch of a rank that has so many lanes."""
    if lanes == 1:
        return _counts(outline, position, current)
    inner = at_the_lanes(outline, position).inputs or (BEGINNING,)
    each = np.array([_counts(outline, with_lanes(outline, position, lane), current) for lane in inner])
    return np.column_stack([each[:, :, :2].sum(0), each[:, :, 2].min(0)])


def _counts(outline: Outline, position: Position, current: Pass) -> Array:
    steps = _descent(outline, position, current)
    end, at = steps[-1]
    if end.kind == "mix":
        state, zeros = MixState(*at.state), [0] * len(end.inputs)
        passes = [_passes(_descent(part, at.input(n), current)) for n, part in enumerate(end.inputs)]
        return np.column_stack([state.rows or zeros, state.tokens or zeros, passes])
    last = max((n for n, (node, _) in enumerate(steps[:-1]) if node.kind in _REGROUPS), default=-1)
    # A take starts from 0 in each epoch, and its endless input does not.
    rows = next((at.number for node, at in steps[last + 1 :] if not node.numbers.get("carries")), at.number)
    tokens = next((at.number * node.numbers["size"] for node, at in steps if node.kind == "pack"), 0)
    return np.array([[rows, tokens, _passes(steps)]])


def _descent(outline: Outline, position: Position, current: Pass) -> list[tuple[Outline, Position]]:
    """The nodes of a chain that have a position, each with it."""
    steps = []
    for node in (each for each in outline.chain() if each.kind != "rows"):
        spelt_out = node.spelt_out(position, current) if node.is_indexed else position
        steps.append((node, spelt_out or position))
        if spelt_out is None:
            break
        position = spelt_out.input()
    return steps


def _passes(steps: list[tuple[Outline, Position]]) -> int:
    return next((at.state[0] for node, at in steps if node.kind == "repeat" and at.inputs and at.state), 0)
