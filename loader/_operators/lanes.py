"""The operator that runs several lanes of a job on one rank."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loader._operators.base.node import ENDLESS, Engine, Node, for_shard
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.base.streams import Stream, Stretch, joined, picked


class LanesState(NamedTuple):
    """Whose turn it is, and each lane's seed if the lanes began on ranks that had different ones."""

    turn: int = 0
    seeds: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Lanes(Node):
    """The node that merges the lanes which one rank runs.

    A row from each of the lanes `own` in turn. A lane is its input as one of `count` ranks would read it.

    Rank `r` of `n` has every `n`-th lane from lane `r`. So the job's rows come in one order on any `n`.
    """

    count: int
    own: range

    @property
    def label(self) -> str:
        return f"lanes({len(self.own)} of {self.count})"

    @property
    def signature(self) -> str:
        return "lanes"

    @cached_property
    def length(self) -> int | None:
        if self.input.length in (None, ENDLESS):
            return self.input.length
        return sum(for_shard(self.input, (self.count, lane)).length or 0 for lane in self.own)

    @cached_property
    def indexed(self) -> bool:
        return False

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        lanes = self.own if current.shard is None else current.shard[1:]
        seeds = LanesState(*start.state).seeds or [current.seed[0]] * len(lanes)
        inputs = (
            engine.open(self.input, current.of_shard((self.count, lane), seed), start.input(number))
            for number, (lane, seed) in enumerate(zip(lanes, seeds, strict=True))
        )
        return LanesStream(start, *inputs)


class LanesStream(Stream):
    """The stream that gives a row from each lane in turn, for as long as that lane has any."""

    def __init__(self, start: Position, *inputs: Stream) -> None:
        super().__init__(start, *inputs)
        self._turn, self._seeds = LanesState(*start.state)

    def _more(self, count: int) -> Stretch | None:
        lanes, first, seeds = len(self.inputs), self.made, self._seeds
        order = [(self._turn + step) % lanes for step in range(lanes)]
        parts = [self.inputs[lane].take(-(-count // lanes), partly=True) for lane in order]
        if not any(parts):
            return None
        places = np.concatenate([np.arange(len(part)) for part in parts]).argsort(kind="stable")
        givers = np.repeat(order, list(map(len, parts)))[places]
        locates = [part.at for _, part in sorted(zip(order, parts, strict=True), key=lambda pair: pair[0])]
        self._turn = (int(givers[-1]) + 1) % lanes

        def at(count: int) -> Position:
            used = np.bincount(givers[:count], minlength=lanes).tolist()
            inputs = tuple(locate(rows) for locate, rows in zip(locates, used, strict=True))
            return Position(first + count, LanesState((int(givers[count - 1]) + 1) % lanes, seeds), inputs)

        return Stretch(picked(joined([part.rows for part in parts if part]), places), at)
