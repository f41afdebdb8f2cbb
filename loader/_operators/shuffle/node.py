"""The operator that draws rows at random from a buffer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loader._core.dtypes import Array
from loader._operators.base.node import Engine, Shuffle
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.pending import Trail
from loader._operators.base.positions import Locate, Position
from loader._operators.base.refs import Block, Refs, RowRef
from loader._operators.base.streams import Stream, Stretch, joined, picked
from loader._operators.sample.index_samplers import permutation
from loader._operators.shuffle.order import buffered, exchange, held_before, slots_from

_DRAINED_AT_ONCE = 1024
# The oldest row in a buffer was read about so many buffers' worth of rows ago.
_OLDEST_ROW = 8


@dataclass(frozen=True, eq=False)
class ShuffleBuffer(Shuffle):
    """The node of `shuffle(buffer_size)`. It draws rows at random from a buffer that its input keeps full."""

    size: int

    reorders = True

    @property
    def label(self) -> str:
        return f"shuffle({self.size})"

    @property
    def signature(self) -> str:
        return f"shuffle({self.size})"

    @cached_property
    def reopening_rows(self) -> int:
        return max(self.input.reopening_rows, _OLDEST_ROW * self.size)

    def order(self, current: Pass) -> Order:
        picks = buffered(self.length or 0, self.size, self.shuffle_seed(current))
        order = self.input.order(current)
        return lambda positions: order(picks(positions))

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        (source,) = self.open_inputs(current, start, engine)
        return ShuffleStream(start, source, self, self.shuffle_seed(current))


def held_rows(step: int, size: int, seed: object, length: int | None) -> Array:
    """The input rows in a buffer after `step` rows have left it.

    They are listed by slot or, once the input has ended at `length`, as they will leave.
    """
    if length is None:
        return held_before(step, size, seed)
    rest = np.arange(step, length)
    return buffered(length, size, seed)(rest) if len(rest) else rest


class ShuffleStream(Stream):
    """The stream of a shuffle buffer. Once the buffer drains, its position holds the input's length."""

    def __init__(self, start: Position, source: Stream, node: ShuffleBuffer, seed: object) -> None:
        super().__init__(start, source)
        self._size, self._seed = node.size, seed
        self._length: int | None = start.state[0] if start.state else None
        self._slots = slots_from(start.number, node.size, seed)
        # Its oldest rows lie far apart, and opening the input at each would cost more than reading through.
        self._trail = Trail(max(node.input.reopening_rows, node.size))
        self._buffer: Refs | None = None
        self._leaving: Array | None = None  # once the input has ended, the order in which the buffer drains
        self._resumed: Array = np.arange(0)  # the input rows that it held at its start, sorted

    def close(self) -> None:
        super().close()
        self._buffer, self._leaving = [], np.arange(0)

    def _more(self, count: int) -> Stretch | None:
        if self._buffer is None:
            self._buffer = self._filled()
        if self._leaving is None:
            self._trail.prune(lambda: self._offsets()(held_before(self.made, self._size, self._seed)))
            if entering := self.inputs[0].read(count):
                self._trail.add(len(entering), entering.at)
                return Stretch(self._exchanged(self._buffer, entering.rows), self._locator())
            self._length = len(self._buffer) + self.made
            self._leaving = permutation(len(self._buffer), self._seed)(np.arange(len(self._buffer)))
        places, self._leaving = self._leaving[:_DRAINED_AT_ONCE], self._leaving[_DRAINED_AT_ONCE:]
        return Stretch(picked(self._buffer, places), self._locator()) if len(places) else None

    def _filled(self) -> Refs:
        if not self.start.number:
            stretch = self.inputs[0].take(self._size)
            self._trail.add(len(stretch), stretch.at)
            return _writable(stretch.rows)
        held = held_rows(self.start.number, self._size, self._seed, self._length)
        self._resumed = np.sort(held)
        stretch = self.inputs[0].take(len(held))
        self._trail.add(len(stretch), stretch.at)
        # Some are missing if a replay has differed, and the user chose to go on.
        places = self._resumed.searchsorted(held)
        places = places[places < len(stretch)]
        if self._length is not None:
            self._leaving = np.arange(len(places))
        return _writable(picked(stretch.rows, places))

    def _offsets(self) -> Callable[[Array], Array]:
        """Return what turns rows' numbers in the input's pass into their places on the trail."""
        resumed = self._resumed
        first_new = self.start.number + self._size if len(resumed) else 0
        return lambda rows: np.where(
            rows < first_new, resumed.searchsorted(rows), rows - first_new + len(resumed)
        )

    def _locator(self) -> Locate:
        first, size, seed, length = self.made, self._size, self._seed, self._length
        offsets, locate, end = self._offsets(), self._trail.locator(), self._trail.length

        def at(count: int) -> Position:
            step = first + count
            held = np.sort(offsets(held_rows(step, size, seed, length)))
            held = held[held < end]
            if length is not None:
                return Position(step, (length,), (locate(held, end),))
            return Position(step, inputs=(locate(held, int(held[-1]) + 1),))

        return at

    def _exchanged(self, buffer: Refs, entering: Refs) -> Refs:
        slots = self._slots(len(entering))
        if not isinstance(buffer, Block):
            leaving = []
            for slot, ref in zip(slots.tolist(), entering, strict=True):
                leaving.append(buffer[slot])
                buffer[slot] = ref
            return leaving
        # Only the slots that are drawn take part, as a small buffer of their own.
        slots, small_slots = np.unique(slots, return_inverse=True)
        rows = joined([buffer.take(slots), entering])
        held = np.arange(len(slots))
        leaving_rows = exchange(held, small_slots, np.arange(len(slots), len(rows)))
        staying = picked(rows, held)
        if isinstance(staying, Block):
            buffer.put(slots, staying)
        else:
            listed: list[RowRef] = list(buffer)
            self._buffer = listed
            for slot, ref in zip(slots.tolist(), staying, strict=True):
                listed[slot] = ref
        return picked(rows, leaving_rows)


def _writable(rows: Refs) -> Refs:
    return rows.take(np.arange(len(rows))) if isinstance(rows, Block) else rows
