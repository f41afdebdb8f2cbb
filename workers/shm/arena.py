"""A worker's pool of shared-memory segments for results. Reusing them avoids the cost of fresh pages."""

from __future__ import annotations

import itertools
import math
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers._native import import_compiled
from workers.shm.segment import ALIGNMENT, FREE, LENT, RETIRED, Segment, memory_file

if TYPE_CHECKING:
    from workers._native import allocator
else:
    allocator = import_compiled("workers._native.allocator")

SMALLEST_BYTES = 1 << 15
"""Smaller arrays are cheaper to copy than to keep track of."""

_SMALLEST_HOSTED_BYTES = 1 << 18  # A temporary array pays for its segment too, and saves no copy.
_MOST_OVERSIZE = 4
_IDLE_TURNS = 1024
_USUAL_BYTES = 128 << 20
_USUAL_SEGMENTS = 4  # for its two tasks, and for the two batches that a loop holds
_MOST_SPARE_BYTES = 48 << 20
_BYTE = np.dtype(np.uint8)


@dataclass(slots=True)
class _Entry:
    """A segment, which is in use while the receiver has it and while an array of this process is in it.

    Attributes:
        turn: That of its last use.
        array: Gives the array that was last made in it, or None when that and its views are gone.
        is_hosted: Whether NumPy asked for that array's memory.
    """

    number: int
    segment: Segment
    turn: int = 0
    array: Callable[[], NDArray[Any] | None] = lambda: None
    is_hosted: bool = False


class Arena:
    """An allocator of segments. It lends them to one receiver, which returns each by its state byte."""

    def __init__(self, announce: Callable[[int, int, int], None]) -> None:
        """`announce(number, capacity, descriptor)` tells the receiver of a new segment."""
        self._announce = announce
        self._numbers = itertools.count()
        self._entries: dict[int, _Entry] = {}  # by number, the one used last at the end
        self._by_address: dict[int, _Entry] = {}
        self._turn = 0
        self._dropped: list[int] = []
        self._sizes_sent: dict[int, int] = {}  # the turn when NumPy's arrays were last sent, by bit length

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        """Return an array that `place` will not need to copy, or None if there is no memory for it."""
        return self._new_array(shape, dtype, is_hosted=False)

    def host(self, nbytes: int) -> NDArray[Any] | None:
        """Return memory for an array that NumPy is making, if results have lately had arrays of its size."""
        if self._turn - self._sizes_sent.get(nbytes.bit_length(), -math.inf) > _IDLE_TURNS:
            return None
        return self._new_array((nbytes,), _BYTE, is_hosted=True)

    def place(self, array: NDArray[Any]) -> int | None:
        """Lend out a segment that holds `array` and return its number, or None if there is no memory.

        That may be the segment that the array is in. Then `recall` it before it is sent.
        """
        if not array.flags.c_contiguous:
            return self.place_copy(array)
        entry = self._by_address.get(array.ctypes.data)
        if entry is None or entry.is_hosted:
            self._sizes_sent[array.nbytes.bit_length()] = self._turn
        if (
            entry is None
            or entry.segment.state[0] != FREE  # The result has another view of it.
            or entry.segment.capacity > array.nbytes * _MOST_OVERSIZE
        ):
            return self.place_copy(array)
        entry.segment.state[0] = LENT
        return entry.number

    def place_copy(self, array: NDArray[Any]) -> int | None:
        """Like `place`, and always in another segment."""
        entry = self._take(array.nbytes)
        if entry is None:
            return None
        np.ndarray(array.shape, array.dtype, entry.segment.data)[...] = array
        entry.segment.state[0] = LENT
        return entry.number

    def recall(self, number: int) -> memoryview | None:
        """Take a placed segment back, and return its data, if this process still has the array in it."""
        entry = self._entries[number]
        if entry.array() is None:
            return None
        entry.segment.state[0] = FREE
        return entry.segment.data

    def sweep(self) -> list[int]:
        """Drop retired, long unused and surplus segments. Return all numbers dropped since the last call."""
        entries = list(self._entries.values())
        spare = [entry for entry in entries if entry.segment.state[0] == FREE and entry.array() is None]
        # Each worker in turn may have filled the whole window, and must not keep all that.
        excess = min(
            sum(entry.segment.capacity for entry in entries) - _USUAL_BYTES,
            sum(entry.segment.capacity for entry in spare) - _MOST_SPARE_BYTES,
        )
        if len(entries) <= _USUAL_SEGMENTS:
            excess = 0
        for entry in spare:
            if excess > 0 or self._turn - entry.turn > _IDLE_TURNS:
                excess -= entry.segment.capacity
                self._drop(entry)
        for entry in entries:
            if entry.segment.state[0] == RETIRED:
                self._drop(entry)
        dropped, self._dropped = self._dropped, []
        return dropped

    def hosted(self) -> list[tuple[Segment, NDArray[Any]]]:
        """The memory that NumPy's arrays have from `host`, each with its segment."""
        arrays = ((entry.segment, entry.array()) for entry in list(self._entries.values()) if entry.is_hosted)
        return [(segment, array) for segment, array in arrays if array is not None]

    def _new_array(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], is_hosted: bool
    ) -> NDArray[Any] | None:
        entry = self._take(math.prod(shape) * dtype.itemsize)
        if entry is None:
            return None
        # NumPy makes this array the base of every view derived from it, since its own base is no array.
        array: NDArray[Any] = np.ndarray(shape, dtype, entry.segment.data)
        entry.array, entry.is_hosted = weakref.ref(array), is_hosted
        return array

    def _take(self, nbytes: int) -> _Entry | None:
        outgrown = None
        # The segment used last is the likeliest to be in the processor's cache.
        for entry in reversed(self._entries.values()):
            segment = entry.segment
            if segment.state[0] == FREE and entry.array() is None:
                if nbytes <= segment.capacity <= nbytes * _MOST_OVERSIZE:
                    del self._entries[entry.number]
                    return self._use(entry)
                if nbytes // 2 <= segment.capacity < nbytes:
                    outgrown = entry
        if outgrown is not None:
            self._drop(outgrown)
        return self._create(nbytes)

    def _create(self, nbytes: int) -> _Entry | None:
        # Batches that vary in size soon reach their largest, and no segment is then outgrown any more.
        sizes = (entry.segment.capacity for entry in self._entries.values())
        nbytes = max([nbytes, *(size for size in sizes if size <= 2 * nbytes)])
        step = 1 << (nbytes.bit_length() - 4)
        capacity = -(-nbytes // step) * step
        number = next(self._numbers)
        try:
            descriptor = memory_file("batchloader")
            try:
                segment = Segment.create(descriptor, capacity)
                self._announce(number, capacity, descriptor)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        entry = self._by_address[segment.address + ALIGNMENT] = _Entry(number, segment)
        return self._use(entry)

    def _use(self, entry: _Entry) -> _Entry:
        self._turn += 1
        entry.turn = self._turn
        self._entries[entry.number] = entry
        return entry

    def _drop(self, entry: _Entry) -> None:
        del self._entries[entry.number], self._by_address[entry.segment.address + ALIGNMENT]
        self._dropped.append(entry.number)


current: Arena | None = None
"""This process's arena, if it is a worker."""

_before_fork: list[tuple[Segment, bytes]] = []


def adopt(arena: Arena) -> None:
    """Make `arena` this worker's, and have the large arrays of its results born there, whoever makes them."""
    global current
    current = arena
    if allocator:
        allocator.install(arena.host, _SMALLEST_HOSTED_BYTES)


def empty_result(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `np.empty`, for an array of the running task's result."""
    if current is not None and not dtype.hasobject and math.prod(shape) * dtype.itemsize >= SMALLEST_BYTES:
        array = current.empty(shape, dtype)
        if array is not None:
            return array
    return np.empty(shape, dtype)


def _note_hosted_arrays() -> None:
    """A task's code may fork, and then expects each process to have its own copy of NumPy's arrays."""
    _before_fork[:] = [(segment, array.tobytes()) for segment, array in current.hosted()] if current else []


def _leave_arena() -> None:
    global current
    current = None
    if allocator:
        allocator.stop()
    while _before_fork:
        segment, data = _before_fork.pop()
        segment.make_private()
        segment.data[: len(data)] = data


os.register_at_fork(
    before=_note_hosted_arrays, after_in_parent=_before_fork.clear, after_in_child=_leave_arena
)
