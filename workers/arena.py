"""A worker's pool of shared-memory segments for results. Reusing them avoids the cost of fresh pages."""

from __future__ import annotations

import itertools
import math
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.segment import FREE, LENT, RETIRED, Segment, memory_file

SMALLEST_BYTES = 1 << 15
"""Smaller arrays are cheaper to copy than to keep track of."""

_MOST_OVERSIZE = 4
_IDLE_TURNS = 1024


class Arena:
    """An allocator of segments. It lends them to one receiver, which returns each by its state byte."""

    def __init__(self, announce: Callable[[int, int, int], None]) -> None:
        """`announce(number, capacity, descriptor)` tells the receiver of a new segment."""
        self._announce = announce
        self._numbers = itertools.count()
        self._segments: dict[int, tuple[Segment, int]] = {}  # with the turn of its last use, latest last
        self._turn = 0
        self._dropped: list[int] = []
        self._reserved: dict[int, tuple[NDArray[Any], int]] = {}
        # The task's own code may keep an array from `empty`, and its segment must then be left alone.
        self._arrays: dict[int, weakref.ref[NDArray[Any]]] = {}

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        """Return an array that `place` will not need to copy, or None if there is no memory for it."""
        number = self._take(math.prod(shape) * dtype.itemsize)
        if number is None:
            return None
        array: NDArray[Any] = np.ndarray(shape, dtype, self._segments[number][0].data)
        self._reserved[id(array)] = array, number
        self._arrays[number] = weakref.ref(array)
        return array

    def place(self, array: NDArray[Any]) -> int | None:
        """Lend out a segment that holds `array` and return its number, or None if there is no memory."""
        if id(array) not in self._reserved:
            target = self.empty(array.shape, array.dtype)
            if target is None:
                return None
            target[...] = array
            array = target
        return self._reserved.pop(id(array))[1]

    def free_reserved(self) -> None:
        """Take back what `empty` gave out and no result used."""
        while self._reserved:
            self._segments[self._reserved.popitem()[1][1]][0].state[0] = FREE

    def sweep(self) -> list[int]:
        """Drop retired and long unused segments. Return all numbers dropped since the last call."""
        for number, (segment, used) in list(self._segments.items()):
            state = segment.state[0]
            if state == RETIRED or (state == FREE and self._turn - used > _IDLE_TURNS):
                self._drop(number)
        dropped, self._dropped = self._dropped, []
        return dropped

    def _take(self, nbytes: int) -> int | None:
        outgrown = None
        # The segment used last is the likeliest to be in the processor's cache.
        for number, (segment, _) in reversed(self._segments.items()):
            if segment.state[0] == FREE and self._arrays[number]() is None:
                if nbytes <= segment.capacity <= nbytes * _MOST_OVERSIZE:
                    del self._segments[number]
                    return self._lend(number, segment)
                if nbytes // 2 <= segment.capacity < nbytes:
                    outgrown = number
        if outgrown is not None:
            self._drop(outgrown)
        return self._create(nbytes)

    def _create(self, nbytes: int) -> int | None:
        # Batches that vary in size soon reach their largest, and no segment is then outgrown any more.
        sizes = (segment.capacity for segment, _ in self._segments.values())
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
        return self._lend(number, segment)

    def _lend(self, number: int, segment: Segment) -> int:
        self._turn += 1
        segment.state[0] = LENT
        self._segments[number] = segment, self._turn
        return number

    def _drop(self, number: int) -> None:
        del self._segments[number], self._arrays[number]
        self._dropped.append(number)


current: Arena | None = None
"""This process's arena, if it is a worker."""


def empty_result(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `np.empty`, for an array of the running task's result."""
    if current is not None and not dtype.hasobject and math.prod(shape) * dtype.itemsize >= SMALLEST_BYTES:
        array = current.empty(shape, dtype)
        if array is not None:
            return array
    return np.empty(shape, dtype)
