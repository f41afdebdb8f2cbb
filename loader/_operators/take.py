"""The operators that keep a range of rows: take and skip."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from loader._operators.base.node import ENDLESS, Engine, Node
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.base.streams import Stream, Stretch


@dataclass(frozen=True, eq=False)
class Take(Node):
    """The first `count` rows."""

    count: int

    @property
    def label(self) -> str:
        return f"take({self.count})"

    @cached_property
    def length(self) -> int | None:
        return None if self.input.length is None else min(self.input.length, self.count)

    @property
    def signature(self) -> str:
        return f"take({self.count})"

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        return SliceStream(start, *self.open_inputs(current, start, engine), first=0, limit=self.count)


@dataclass(frozen=True, eq=False)
class Skip(Node):
    """All but the first `count` rows."""

    count: int

    @property
    def label(self) -> str:
        return f"skip({self.count})"

    @cached_property
    def length(self) -> int | None:
        n = self.input.length
        return n if n is None or n == ENDLESS else max(0, n - self.count)

    @property
    def signature(self) -> str:
        return f"skip({self.count})"

    def order(self, current: Pass) -> Order:
        order = self.input.order(current)
        return lambda positions: order(positions + self.count)

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        return SliceStream(start, *self.open_inputs(current, start, engine), first=self.count, limit=None)


class SliceStream(Stream):
    """Up to `limit` rows, from row `first` of its input."""

    def __init__(self, start: Position, *source: Stream, first: int, limit: int | None) -> None:
        super().__init__(start, *source)
        self._to_drop = 0 if start.number else first
        self._limit = ENDLESS if limit is None else limit

    def _more(self, count: int) -> Stretch | None:
        (source,), first = self.inputs, self.made
        if first >= self._limit:
            source.close()
            return None
        source.drop(self._to_drop)
        self._to_drop = 0
        left = self._limit - first
        if not (stretch := source.read(min(count, left)).between(0, left)):
            return None
        at = stretch.at
        return Stretch(stretch.rows, lambda count: Position(first + count, inputs=(at(count),)))
