"""Results on their way between machines. Only the worker and the pool's owner ever unpickle them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers import segment
from workers.arena import Arena
from workers.executor import Raised
from workers.leases import Leases, aligned_copy
from workers.packing import Packer, Parcel, unpack
from workers.remote_error import RemoteError
from workers.segment import Segment


class Cargo(NamedTuple):
    """A packed value. Its large arrays are the originals, so a batch made in the arena stays there."""

    parcel: Parcel
    blob: NDArray[np.uint8]
    arrays: list[NDArray[Any]]

    @classmethod
    def of(cls, value: Any) -> Cargo:
        """Pack `value`."""
        shelf = _Shelf()
        packer = Packer(shelf)
        parcel = packer.pack(value)
        return cls(parcel, np.frombuffer(packer.blob, np.uint8), shelf.arrays)

    @property
    def nbytes(self) -> int:
        """The size of the value."""
        return sum(nbytes for _, nbytes in self.parcel)


class _Shelf:
    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []

    def place(self, array: NDArray[Any]) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1


class Dock:
    """Copies cargo out of the object store, which is read-only, into memory that is used again and again."""

    def __init__(self, recycles: bool) -> None:
        self._arena = Arena(self._map) if recycles and segment.supported() else None
        self._segments: dict[int, Segment] = {}
        self._leases = Leases()

    @property
    def capacity(self) -> int:
        """The bytes that it keeps for this."""
        return sum(kept.capacity for kept in list(self._segments.values()))

    def unload(self, cargo: Cargo) -> Any:
        """Return the value, on writable memory that stays intact for as long as any view of it lives."""
        try:
            blob = aligned_copy(cargo.blob.data)
            return unpack(cargo.parcel, blob, lambda number, _: self._copy(cargo.arrays[number]))
        except Exception as error:
            return Raised("unpickling a result", RemoteError.capture(error))

    def _copy(self, array: NDArray[Any]) -> NDArray[np.uint8]:
        data = array.reshape(-1).view(np.uint8)
        if self._arena is None or (number := self._arena.place(data)) is None:
            return aligned_copy(data.data)
        for dropped in self._arena.sweep():
            del self._segments[dropped]
        return self._leases.buffer(self._segments[number], len(data))

    def _map(self, number: int, capacity: int, descriptor: int) -> None:
        self._segments[number] = Segment(descriptor, capacity)
