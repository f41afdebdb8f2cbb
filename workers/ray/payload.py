"""Results on their way between machines. Only the worker and the pool's owner ever unpickle them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.executor import WorkerFailure
from workers.shm import segment
from workers.shm.arena import Arena
from workers.shm.leases import Leases, aligned_copy
from workers.shm.packing import Layout, Packer, unpack
from workers.shm.segment import Segment


class Payload(NamedTuple):
    """A packed value. Its large arrays are the originals, so a batch made in the arena stays there."""

    layout: Layout
    blob: NDArray[np.uint8]
    arrays: list[NDArray[Any]]

    @classmethod
    def of(cls, value: Any) -> Payload:
        """Pack `value`."""
        large = _ArrayList()
        packer = Packer(large)
        layout = packer.pack(value)
        return cls(layout, np.frombuffer(packer.blob(), np.uint8), large.arrays)

    @property
    def nbytes(self) -> int:
        """The size of the value."""
        return sum(nbytes for _, nbytes in self.layout)


class _ArrayList:
    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []

    def place(self, array: NDArray[Any]) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1


class Receiver:
    """The owner's end of a transfer. It copies results from Ray's read-only store to pooled memory."""

    def __init__(self, recycles: bool) -> None:
        self._arena = Arena(self._map) if recycles and segment.supported() else None
        self._segments: dict[int, Segment] = {}
        self._leases = Leases()

    @property
    def capacity(self) -> int:
        """The bytes of pooled memory that it holds."""
        return sum(kept.capacity for kept in list(self._segments.values()))

    def unpack(self, payload: Payload) -> Any:
        """Return the value, on writable memory that stays intact for as long as any view of it lives."""
        try:
            return unpack(
                payload.layout, payload.blob.data, lambda number, _: self._copy(payload.arrays[number])
            )
        except Exception as error:
            return WorkerFailure.raised("unpickling a result", error)

    def _copy(self, array: NDArray[Any]) -> NDArray[np.uint8]:
        data = array.reshape(-1).view(np.uint8)
        if self._arena is None or (number := self._arena.place_copy(data)) is None:
            return aligned_copy(data.data)
        for dropped in self._arena.sweep():
            del self._segments[dropped]
        return self._leases.buffer(self._segments[number], len(data))

    def _map(self, number: int, capacity: int, descriptor: int) -> None:
        self._segments[number] = Segment(descriptor, capacity)
