"""The receiver's side of the arena: it returns a segment to its worker when the last view of it dies.

Past `MOST_HELD` segments, results are copied out, so a program may keep every batch. A segment that was held
during a fork is never written again, so the child's view stays intact.
"""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.fork import forks
from workers.shm.segment import ALIGNMENT, FREE, RETIRED, Segment

MOST_HELD = 128
"""Past this many segments in the receiver's hands, results are copied out so that the arena stops growing."""


class _Lease(weakref.ref[NDArray[np.uint8]]):
    __slots__ = ("generation", "held", "segment")
    generation: int
    held: dict[int, _Lease]
    segment: Segment


def _end(lease: _Lease, forks: Any = forks, free: int = FREE, retired: int = RETIRED) -> None:
    # Runs wherever the last view dies, even at exit, so it takes no lock and reads no global.
    del lease.held[id(lease)]
    # After a fork another process may still be reading the segment, so it is never written again.
    lease.segment.state[0] = free if lease.generation == forks.generation else retired


class Leases:
    """The segments that the receiver has borrowed, each watched through a weak reference to its buffer."""

    def __init__(self) -> None:
        self._held: dict[int, _Lease] = {}

    def buffer(self, segment: Segment, nbytes: int) -> NDArray[np.uint8]:
        """Return the first `nbytes` of a lent segment, intact until the last view of them is gone."""
        if len(self._held) >= MOST_HELD:
            copy = aligned_copy(segment.data[:nbytes])
            segment.state[0] = FREE
            return copy
        # NumPy makes this array the base of every view derived from it, since its own base is no array.
        root = np.frombuffer(segment.data, np.uint8, nbytes)
        lease = _Lease(root, _end)
        lease.segment, lease.generation, lease.held = segment, forks.generation, self._held
        self._held[id(lease)] = lease
        return root


def aligned_copy(data: bytes | bytearray | memoryview) -> NDArray[np.uint8]:
    """Copy bytes into writable memory that starts on an `ALIGNMENT` boundary."""
    padded = np.empty(len(data) + ALIGNMENT, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(padded.data)) % ALIGNMENT
    copy = padded[start : start + len(data)]
    copy.data[:] = data
    return copy
