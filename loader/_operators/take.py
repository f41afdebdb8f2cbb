"""The operators that keep a range of rows: take and skip."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from loader._operators.base.node import ENDLESS, Engine, Node
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.base.streams import Stream, Stretch


@dataclass(frozen=True, eq=False)
class Take(Node):
    """The node of `take`.

    The first `count` rows. With `is_rest`, its input begins where the ranks of an earlier run stopped.

    Before its first row, its state may say how many rows of the input still belong to the epoch before.
    """

    count: int
    is_rest: bool = False

    @property
    def label(self) -> str:
        return f"take({self.count})"

    @cached_property
    def length(self) -> int | None:
        return None if self.input.length is None else min(self.input.length, self.count)

    @property
    def signature(self) -> str:
        return f"take({self.count})"

    @cached_property
    def carries_on(self) -> bool:
        """Whether each epoch takes the next rows of one pass. What a resume must replay starts again."""
        return self.input.length == ENDLESS and not self.input.has_replay

    def rows_before(self, current: Pass) -> int:
        """How many rows of its input earlier epochs have taken."""
        return self.count * current.laps if self.carries_on and not self.is_rest else 0

    def input_pass(self, number: int, current: Pass) -> Pass:
        return current.from_first_lap() if self.carries_on else current

    def order(self, current: Pass) -> Order:
        order, first = super().order(current), self.rows_before(current)
        return (lambda positions: order(positions + first)) if first else order

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        (first,) = start.state or (0 if start.inputs else self.rows_before(current),)
        # A collator is told the epoch, which an open stream has fixed.
        if not self.carries_on or any(getattr(node, "collator", None) for node in self.walk()):
            return SliceStream(
                start, *self.open_inputs(current, start, engine), first=first, limit=self.count
            )
        paused: dict[object, Stream] = engine.kept(self, dict)
        below = self.input_pass(0, current)._replace(is_last=False)
        source = paused.pop(key := below._replace(epoch=0), None)
        if source is not None and source.mark()() != start.input():
            source.close()
            source = None
        source = source or engine.open(self.input, below, start.input())
        return SliceStream(
            start, source, first=first, limit=self.count, pause=partial(paused.__setitem__, key)
        )


@dataclass(frozen=True, eq=False)
class Skip(Node):
    """The node of `skip`: all but the first `count` rows."""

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
    """The stream of a take or a skip: up to `limit` rows, from row `first` of its input.

    At the limit, `pause` is given the input's stream, so that the next epoch can go on with it.
    """

    def __init__(
        self,
        start: Position,
        *source: Stream,
        first: int,
        limit: int | None,
        pause: Callable[[Stream], None] = lambda source: source.close(),
    ) -> None:
        super().__init__(start, *source)
        self._to_drop = 0 if start.number else first
        self._limit, self._pause = ENDLESS if limit is None else limit, pause

    def _more(self, count: int) -> Stretch | None:
        first, left = self.made, self._limit - self.made
        if left <= 0:
            while self.inputs:
                self._pause(self.inputs.pop())
            return None
        (source,) = self.inputs
        source.drop(self._to_drop)
        self._to_drop = 0
        if not (stretch := source.read(min(count, left), left)):
            return None
        at = stretch.at
        return Stretch(stretch.rows, lambda count: Position(first + count, inputs=(at(count),)))
