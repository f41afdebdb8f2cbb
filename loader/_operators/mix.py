"""The operator that takes rows from several inputs in proportion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loader._core.errors import DatasetError
from loader._operators.base.node import ENDLESS, Engine, OfLikeParts
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.base.refs import Block, Refs
from loader._operators.base.streams import Stream, Stretch, as_block

LARGEST_RATIO = 10**6
"""Between two weights. It keeps the times of a run of rows within 64 bits."""


_SHORTEST_PERIOD = 1 << 24


_LONGEST_STRETCH = 1 << 14
# Each stretch costs a step for each input, so it takes about so many rows of each, if they are small.
_ROWS_PER_INPUT = 32
_STRETCH_BYTES = 2 << 20


@dataclass(frozen=True, eq=False)
class Mix(OfLikeParts):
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

    @property
    def signature(self) -> str:
        return f"mix({list(self.periods)}, {self.drains})"

    @property
    def memory_shares(self) -> Sequence[float]:
        total = sum(self.weights)
        return [weight / total for weight in self.weights]

    def input_pass(self, number: int, current: Pass) -> Pass:
        return current.mixed(number)

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        return MixStream(start, self.open_inputs(current, start, engine), self, engine.has_cache)


class MixStream(Stream):
    """Rows as they fall due. An input's error comes in its turn. Its state is the rows taken from each input.

    With `names_inputs`, each row's identity says which input it is from, as a cache needs.
    """

    def __init__(self, start: Position, inputs: Sequence[Stream], node: Mix, names_inputs: bool) -> None:
        super().__init__(start, *inputs)
        self._node, self._names_inputs = node, names_inputs
        self._taken: list[int] = list(start.state) or [0] * len(inputs)
        self._live = list(range(len(inputs)))
        self._fewest_rows = 1

    def close(self) -> None:
        super().close()
        self._live = []

    def _more(self, count: int) -> Stretch | None:
        node, taken = self._node, self._taken
        while self._live:
            horizon = self._horizon()
            due, marks = node.rows_before(horizon), [source.mark() for source in self.inputs]
            parts: dict[int, Stretch] = {}
            for number in sorted(self._live, key=lambda number: node.turn(number, taken[number])):
                if due[number] <= taken[number]:
                    break
                parts[number], error = self._rows_of(number, due[number] - taken[number])
                if (reached := taken[number] + len(parts[number])) == due[number]:
                    continue
                if error is None and node.drains:
                    self._live = [other for other in self._live if other != number]
                else:  # the mix ends at this input's next turn, unless another ends it sooner
                    horizon, self._live, self._failure = node.turn(number, reached), [], error
                    due = node.rows_before(horizon)
            parts = {n: parts[n].between(0, due[n] - taken[n]) for n in sorted(parts)}
            if parts := {number: part for number, part in parts.items() if part}:
                return self._interleaved(parts, marks, horizon[0])
        if self._failure is not None:
            raise self._failure
        return None

    def _horizon(self) -> tuple[int, int]:
        """The first turn for which no row is at hand, or a later one if that would give too few rows."""
        node, taken, live = self._node, self._taken, self._live
        dry = min(node.turn(n, taken[n] + min(self.inputs[n].rows_at_hand, _LONGEST_STRETCH)) for n in live)
        soonest, _ = min(node.turn(n, taken[n]) for n in live)
        time_per_row = 2 / sum(1 / node.periods[n] for n in live)
        return max(dry, (soonest + 1 + int((self._fewest_rows - 1) * time_per_row), 0))

    def _rows_of(self, number: int, count: int) -> tuple[Stretch, DatasetError | None]:
        """So many rows of an input, or those before its end or its error."""
        source, parts = self.inputs[number], [self.inputs[number].take(0)]
        try:
            while count and (more := source.take(count, partly=True)):
                parts.append(more)
                count -= len(more)
        except DatasetError as error:
            return Stretch.joining(parts[1:] or parts), error
        return Stretch.joining(parts[1:] or parts), None

    def _interleaved(
        self, parts: dict[int, Stretch], marks: list[Callable[[], Position]], horizon: int
    ) -> Stretch:
        node, first, before = self._node, self.made, np.array(self._taken)
        times = []
        for number, part in parts.items():
            due, _ = node.turn(number, self._taken[number])
            times.append(due - horizon + np.arange(len(part)) * (2 * node.periods[number]))
            self._taken[number] += len(part)
        order = np.concatenate(times).argsort(kind="stable")
        sources = np.repeat(list(parts), list(map(len, parts.values())))[order]
        locates = {number: part.at for number, part in parts.items()}

        def at(count: int) -> Position:
            counts = np.bincount(sources[:count], minlength=len(marks))
            inputs = (locates[n](used) if used else marks[n]() for n, used in enumerate(counts.tolist()))
            return Position(first + count, tuple((before + counts).tolist()), tuple(inputs))

        blocks = [self._block_of(number, part.rows) for number, part in parts.items()]
        rows = blocks[0] if len(blocks) == 1 else Block.joining(blocks).take(order)
        fitting = _STRETCH_BYTES // (rows[:_ROWS_PER_INPUT].nbytes // min(len(rows), _ROWS_PER_INPUT) + 1)
        self._fewest_rows = max(1, min(4 * self._fewest_rows, _ROWS_PER_INPUT * len(marks), fitting))
        return Stretch(rows, at)

    def _block_of(self, number: int, rows: Refs) -> Block:
        block = as_block(rows)
        if not self._names_inputs:
            return block
        marks = zip(block.origin_list(), block.mark_list(), strict=True)
        named: list[tuple[int, object]] = [
            (checksum, (number, origin, identity)) for origin, (checksum, identity) in marks
        ]
        return Block(block.columns, block.origins, named)
