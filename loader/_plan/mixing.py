"""`Mix`, the node that takes rows from several inputs in proportion."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

from loader._core.dtypes import ColumnSpec
from loader._core.errors import pipeline_error
from loader._core.operation import Specs
from loader._plan.nodes import ENDLESS, Node

LARGEST_RATIO = 10**6
"""Between two weights. It keeps the times of a run of rows within 64 bits."""

_SHORTEST_PERIOD = 1 << 24


@dataclass(frozen=True, eq=False)
class Mix(Node):
    """Each input's rows are due at even intervals, and they are taken as they fall due.

    It ends when an input has no row for its turn or, if it `drains`, when none has.
    """

    weights: tuple[float, ...]
    drains: bool

    @property
    def label(self) -> str:
        return f"mix({', '.join(f'{weight:g}' for weight in self.weights)})"

    @cached_property
    def periods(self) -> tuple[int, ...]:
        """Half the interval of each input. Ints, so that the order is the same everywhere."""
        return tuple(round(_SHORTEST_PERIOD * max(self.weights) / weight) for weight in self.weights)

    def turn(self, number: int, row: int) -> tuple[int, int]:
        """What a row of input `number` is sorted by: when it is due, and then the input."""
        return (2 * row + 1) * self.periods[number], number

    def rows_before(self, turn: tuple[int, int]) -> list[int]:
        """How many rows of each input come before a turn, if none has ended."""
        time, owner = turn
        return [
            (time - (number >= owner) + period) // (2 * period) for number, period in enumerate(self.periods)
        ]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        for node in self.inputs:
            if node.columns != self.input.columns:
                raise pipeline_error(
                    "The parts of a mix need the same columns in the same order, "
                    f"got {list(self.input.columns)} and {list(node.columns)}.",
                    self.label,
                )
        return self.input.columns

    @cached_property
    def specs(self) -> Specs:
        by_column = zip(*(node.specs for node in self.inputs), strict=True)
        return tuple(reduce(ColumnSpec.either, specs) for specs in by_column)

    @cached_property
    def length(self) -> int | None:
        lengths = [node.length for node in self.inputs if node.length is not None]
        if self.drains and ENDLESS in lengths:
            return ENDLESS
        if len(lengths) < len(self.inputs):
            return None
        if not self.drains:
            lengths = self.rows_before(min(map(self.turn, range(len(lengths)), lengths)))
        return min(sum(lengths), ENDLESS)

    @cached_property
    def indexed(self) -> bool:
        return False
