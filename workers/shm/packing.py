"""Serializes Python values with their arrays out of band, so that large ones are unpacked as views."""

from __future__ import annotations

import copyreg
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, Protocol

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from workers.shm.arena import SMALLEST_BYTES, Arena
from workers.shm.leases import aligned_copy

reducers: dict[type, Callable[[Any], Any]] = {types.MappingProxyType: lambda view: (dict, (dict(view),))}
"""Pickle reducers that come before those of `copyreg`. An ndarray that one exposes is set apart too."""

_FIRST_ADDED_TYPE = 256  # NumPy's NPY_USERDEF
_STAND_IN = bytearray(1)


Place = tuple[int, int]
"""`(segment number, nbytes)`, or `(~offset in the blob, nbytes)`."""

Layout = list[Place]
"""A packed value: where its pickle is, then where each of its arrays is."""

OpenSegment = Callable[[int, int], NDArray[np.uint8]]
"""Returns the first so many bytes of the segment with a number."""


class Placer(Protocol):
    """A destination for large arrays, such as an `Arena`."""

    def place(self, array: NDArray[Any]) -> int | None:
        """Take `array` and return its number, or None if there is no room."""


class Packer:
    """A serializer for several values. Large arrays go to the arena, if any, and all else into a blob.

    The blob is kept as its `pieces`, since growing one large buffer would touch fresh pages again and again.
    """

    def __init__(self, arena: Placer | None = None) -> None:
        self._arena = arena
        self.pieces: list[bytes] = []
        self.nbytes = 0

    def blob(self) -> bytearray:
        """The pieces, joined."""
        return bytearray().join(self.pieces)

    def pack(self, value: Any) -> Layout:
        """Take a snapshot of `value`. With an arena, `detach` completes it."""
        try:
            frames, arrays = _set_apart(value, pickle.Pickler)
        except (pickle.PicklingError, AttributeError):  # a lambda, or a class that cannot be imported
            frames, arrays = _set_apart(value, _ByValuePickler)
        if self._arena is None:
            return [self._append(*frames), *map(self._place, arrays)]
        return [self._place(np.frombuffer(b"".join(frames), np.uint8)), *map(self._place, arrays)]

    def detach(self, layout: Layout, arena: Arena) -> None:
        """Copy the arrays that were packed where they lay, and that have outlived the packed value.

        The code that kept one may write to it later, and the receiver may write to what it is sent.
        """
        for position, (where, nbytes) in enumerate(layout):
            if where >= 0 and (data := arena.recall(where)) is not None:
                kept = np.frombuffer(data, np.uint8, nbytes)
                number = arena.place_copy(kept)
                layout[position] = self._append(kept.tobytes()) if number is None else (number, nbytes)

    def _place(self, array: NDArray[Any]) -> Place:
        nbytes = array.nbytes
        if nbytes >= SMALLEST_BYTES and self._arena is not None:
            number = self._arena.place(array)
            if number is not None:
                return number, nbytes
        return self._append(array.tobytes())

    def _append(self, *pieces: bytes) -> Place:
        offset = self.nbytes
        self.pieces += pieces
        self.nbytes += sum(map(len, pieces))
        return ~offset, self.nbytes - offset


def unpack(layout: Layout, blob: memoryview, open_segment: OpenSegment | None = None) -> Any:
    """Rebuild a value. Each array in `blob` is copied out, so that keeping one does not keep the others."""

    def array_at(where: int, nbytes: int) -> NDArray[np.uint8]:
        if where < 0:
            return aligned_copy(blob[~where : ~where + nbytes])
        assert open_segment is not None
        return open_segment(where, nbytes)

    (where, nbytes), *places = layout
    stream = blob[~where : ~where + nbytes] if where < 0 else array_at(where, nbytes).data
    return pickle.loads(stream, buffers=[array_at(*place) for place in places])


def _set_apart(value: Any, pickler_type: type[pickle.Pickler]) -> tuple[list[bytes], list[NDArray[Any]]]:
    arrays: list[NDArray[Any]] = []

    def reduce_array(array: NDArray[Any]) -> Any:
        dtype = array.dtype
        if not array.size:
            return np.empty, (array.shape, dtype)  # NumPy's own way would change the byte order
        if dtype.hasobject or not array.nbytes:
            return array.__reduce__()
        arrays.append(array)
        # The real array may be read-only or strided, which a PickleBuffer would refuse or remember.
        # A short name is quicker than a pickled type, but records and added types such as float8 have none.
        name = dtype.str if dtype.kind != "V" and dtype.num < _FIRST_ADDED_TYPE else dtype
        return np.ndarray, (array.shape, name, pickle.PickleBuffer(_STAND_IN))

    frames: list[bytes] = []
    stream = types.SimpleNamespace(write=frames.append)
    pickler = pickler_type(stream, pickle.HIGHEST_PROTOCOL, buffer_callback=_is_in_band)
    table = {**copyreg.dispatch_table, **reducers, np.ndarray: reduce_array}
    if tensor_type := getattr(sys.modules.get("torch"), "Tensor", None):
        table.setdefault(tensor_type, _reduce_tensor)
    pickler.dispatch_table = table
    pickler.dump(value)
    return list(map(bytes, frames)), arrays  # a large bytearray is written as itself


def _reduce_tensor(tensor: Any) -> Any:
    """torch cannot unpickle its own 8-bit floats, so they travel as bytes."""
    if tensor.itemsize == 1 and tensor.is_floating_point():
        return _viewed_as, (tensor.detach().view(sys.modules["torch"].uint8), tensor.dtype)
    return tensor.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _viewed_as(tensor: Any, dtype: Any) -> Any:
    return tensor.view(dtype)


def _is_in_band(buffer: pickle.PickleBuffer) -> bool:
    return memoryview(buffer).obj is not _STAND_IN


class _ByValuePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType) and not _is_importable(value):
            return pickle.loads, (cloudpickle.dumps(value),)
        return NotImplemented


def _is_importable(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError):
        return False
    return True
