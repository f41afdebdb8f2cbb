"""The node of `mix`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loader._operators.base.node import ENDLESS, Engine, OfLikeParts, known_lengths, shards_of
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.base.streams import Stream
from loader._operators.mix.stream import MixRules, MixStream
from loader._operators.mix.timetable import MixState, Phase


@dataclass(frozen=True, eq=False)
class Mix(OfLikeParts):
    """The node that takes rows from its inputs in proportion to their weights.

    It ends when an input has no row for its turn or, if it `drains`, when none has.

    Attributes:
        names: What the user calls each input.
        by: The column whose lengths the weights count, or None if they count rows.
        schedule: Later weights, each after an amount of the whole job's.
        counted: The column whose lengths `counts()` reports as tokens, if the rows have it.
    """

    weights: tuple[float, ...]
    drains: bool
    names: tuple[str | int, ...]
    by: str | None = None
    schedule: tuple[tuple[int, tuple[float, ...]], ...] = ()
    counted: str | None = None

    @property
    def label(self) -> str:
        return f"mix({', '.join(f'{weight:g}' for weight in self.weights)})"

    @cached_property
    def phases(self) -> list[Phase]:
        """Its weights over time."""
        return [Phase.of(start, weights) for start, weights in ((0, self.weights), *self.schedule)]

    @cached_property
    def length(self) -> int | None:
        lengths = known_lengths(self.inputs)
        if lengths.count(ENDLESS) == len(self.inputs) or (self.drains and ENDLESS in lengths):
            return ENDLESS
        if len(lengths) < len(self.inputs) or self.schedule or (self.by and not self.drains):
            return None
        if not self.drains:
            (phase,) = self.phases
            lengths = phase.amounts_before(min(map(phase.turn, range(len(lengths)), lengths)))
        return min(sum(lengths), ENDLESS)

    @cached_property
    def indexed(self) -> bool:
        return False

    @property
    def signature(self) -> str:
        return f"mix({list(self.phases[0].periods)}, {self.drains})"

    @property
    def details(self) -> list[object]:
        return [self.by, self.phases[1:]] if self.by or self.schedule else []

    @property
    def memory_shares(self) -> Sequence[float]:
        weights = np.array([self.weights, *(later for _, later in self.schedule)])
        most = (weights / weights.sum(1, keepdims=True)).max(0)
        return list(map(float, most / most.sum()))

    def input_pass(self, number: int, current: Pass) -> Pass:
        return current.mixed(number)

    def pass_below(self, number: int, current: Pass, position: Position) -> Pass:
        orders = MixState(*position.state).orders
        order = orders[number] if orders else number
        return current if order < 0 else current.mixed(order)

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        lanes = (current.shard or max(shards_of(self), default=(1, 0)))[0]
        phases = [
            Phase(-(-at // lanes), periods) for at, periods in MixState(*start.state).phases or self.phases
        ]
        column = self.by or self.counted
        place = self.columns.index(column) if column in self.columns else None
        rules = MixRules(
            self.label, phases, self.drains, column, place, bool(self.by), engine.keeps_identities
        )
        return MixStream(start, self.open_inputs(current, start, engine), rules)
