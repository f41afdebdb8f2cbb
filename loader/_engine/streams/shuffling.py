"""The shuffle buffer, for rows that are not indexed."""

from __future__ import annotations

import numpy as np

from loader._core.dtypes import Array
from loader._engine.checkpoints import Checkpoint, Wanted
from loader._engine.refs import Block, Refs, RowRef
from loader._engine.shuffle_buffer import buffered, exchange, held_before, slots_from
from loader._engine.streams.base import Stream, joined, picked
from loader._plan.index_samplers import permutation
from loader._plan.nodes import ENDLESS

_DRAINED_AT_ONCE = 1024


class ShuffleStream(Stream):
    """Rows in the order of `shuffle_buffer`. That is arithmetic on row numbers, so it needs no log."""

    def __init__(self, start: Checkpoint, source: Stream, size: int, seed: object) -> None:
        super().__init__(start, source)
        self._size, self._seed = size, seed
        self._length = start.number("length", ENDLESS)  # the input's, once it has ended
        self._step = start.wanted.start
        self._slots = slots_from(self._step, size, seed)
        self._buffer: Refs | None = None
        self._leaving: Array | None = None  # once the input has ended, the order in which the buffer drains

    def close(self) -> None:
        super().close()
        self._buffer, self._leaving = [], np.arange(0)

    def _more(self, count: int) -> Refs:
        if self._buffer is None and (pending := self._fill()):
            return pending
        assert self._buffer is not None
        if self._leaving is None:
            if entering := self.inputs[0].read(count):
                self._step += len(entering)
                return self._exchanged(self._buffer, entering)
            self._length = len(self._buffer) + self._step
            self._leaving = permutation(len(self._buffer), self._seed)(np.arange(len(self._buffer)))
        places, self._leaving = self._leaving[:_DRAINED_AT_ONCE], self._leaving[_DRAINED_AT_ONCE:]
        return picked(self._buffer, places)

    def _fill(self) -> Refs:
        """Fill the buffer, and return the pending rows."""
        (source,) = self.inputs
        if not self._step:
            self._buffer = _writable(source.take(self._size))
            return []
        numbers = source.start.wanted.pending
        rows = source.take(len(numbers))
        pending, held = (
            numbers.searchsorted(part) for part in self._input_rows(self.start.wanted, self._length)
        )
        # Some are missing if a replay has differed, and the user chose to go on.
        self._buffer = _writable(picked(rows, held[held < len(rows)]))
        if self._length != ENDLESS:
            self._leaving = np.arange(len(self._buffer))
        return picked(rows, pending[pending < len(rows)])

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

    def _input_rows(self, wanted: Wanted, length: int) -> tuple[Array, Array]:
        """The input rows of the pending ones, and those in the buffer: by slot, or as they will drain."""
        order = buffered(min(length, self._size + wanted.start), self._size, self._seed)
        pending = order(wanted.pending) if len(wanted.pending) else wanted.pending
        if length == ENDLESS:
            return pending, held_before(wanted.start, self._size, self._seed)
        rest = np.arange(wanted.start, length)
        return pending, order(rest) if len(rest) else rest

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        end, length = self._size + wanted.start, self._length
        length = length if length < end else ENDLESS  # the consumer may not know yet
        pending = np.sort(np.concatenate(self._input_rows(wanted, length)))
        below = self.inputs[0].checkpoint(Wanted(min(end, length), pending), forgets)
        return Checkpoint(wanted, {} if length == ENDLESS else {"length": [length]}, [below])


def _writable(rows: Refs) -> Refs:
    return rows.take(np.arange(len(rows))) if isinstance(rows, Block) else rows
