"""Pickles a handler for spawned workers on this machine, which map its shared memory as forked ones would.

Memory-mapped arrays, shared or mapped torch tensors and `multiprocessing` values travel as the file range
that holds them. All else is cloudpickle's. Unlike what `multiprocessing` pickles, the result can be loaded
any number of times, so a worker can be replaced.
"""

from __future__ import annotations

import ctypes
import io
import mmap
import operator
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from workers.shm import torch_internals
from workers.shm.mappings import FileRange, Mappings

Reduction = tuple[Any, ...]


def dumps(handler: object) -> bytes:
    """Pickle `handler`. The result can be loaded for as long as this process holds it or the handler."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.dump(handler)
    if not pickler.shared:
        return stream.getvalue()
    pickled = _Pickled(stream.getbuffer())
    pickled.keeps = pickler.shared, pickler.mappings
    return pickled


class _Pickled(bytes):
    """A pickle that keeps the shared memory that it names alive, even if the dataset lets go of it."""

    keeps: object

    def __reduce__(self) -> Reduction:
        return bytes, (bytes(self),)


class _Call:
    """A stand-in that unpickles as the result of a call, made once however often it is referred to."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduction = function, arguments

    def __reduce__(self) -> Reduction:
        return self._reduction


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that sends memory-mapped and shared objects by reference."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.mappings = Mappings()
        self.shared: list[object] = []
        self._buffers: dict[FileRange, _Call] = {}
        self._storages: dict[tuple[int, int], _Call] = {}
        # A module that is not loaded has made no objects.
        self._reducers: list[tuple[Any, Callable[[Any], Reduction | None]]] = [(np.ndarray, self._array)]
        if torch := sys.modules.get("torch"):
            self._reducers.append(((torch.TypedStorage, torch.UntypedStorage), self._storage))
        if values := sys.modules.get("multiprocessing.sharedctypes"):
            self._reducers.append((values.SynchronizedBase, _reduce_synchronized))
            self._reducers.append(((ctypes._SimpleCData, ctypes.Array, ctypes.Structure), self._value))
        if locks := sys.modules.get("multiprocessing.synchronize"):
            self._reducers.append((locks.SemLock, _reduce_lock))

    def reducer_override(self, value: object) -> Any:
        for kinds, reduce in self._reducers:
            if issubclass(type(value), kinds) and (reduction := reduce(value)):
                self.shared.append(value)
                return reduction
        return super().reducer_override(value)

    def _buffer(self, file: FileRange) -> _Call:
        return self._buffers.setdefault(file, _Call(file.map))

    def _array(self, array: NDArray[Any]) -> Reduction | None:
        # Other subclasses may have state of their own to pickle.
        if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject:
            return None
        if not array.nbytes or _is_numpys_own(array):
            return None
        address = array.__array_interface__["data"][0]
        reaches = [stride * (size - 1) for stride, size in zip(array.strides, array.shape, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        after = sum(reach for reach in reaches if reach > 0) + array.itemsize
        if not (found := self.mappings.find(address - before, address + after)):
            return None
        file, offset = found
        buffer = self._buffer(file)
        attributes = dict(getattr(array, "__dict__", {}))
        if "_mmap" in attributes:
            attributes["_mmap"] = buffer
        layout = array.shape, array.dtype, buffer, offset + before, array.strides
        return _mapped_array, (type(array), layout, array.flags.writeable, attributes)

    def _storage(self, storage: Any) -> Reduction | None:
        """Reduce a torch storage that a file backs. Tensors pickle their own layout around it."""
        untyped = torch_internals.untyped(storage)
        if untyped.device.type != "cpu" or not untyped.nbytes():
            return None
        start, nbytes = place = untyped.data_ptr(), untyped.nbytes()
        if not (found := self.mappings.find(start, start + nbytes)):
            return None
        file, offset = found
        if not untyped.is_shared():
            call = _Call(_mapped_storage, self._buffer(file), offset, nbytes)
        elif file.offset + offset:
            # Only the "file_system" strategy puts a header first.
            call = _Call(torch_internals.open_shared_file, *torch_internals.shared_file_of(untyped))
        else:
            call = _Call(_shared_storage, file, nbytes)
        call = self._storages.setdefault(place, call)
        return torch_internals.typed, (call, getattr(storage, "dtype", None))

    def _value(self, value: Any) -> Reduction | None:
        start = ctypes.addressof(value)
        if not (found := self.mappings.find(start, start + ctypes.sizeof(value))):
            return None
        file, offset = found
        return _mapped_value, (_portable_type(type(value)), self._buffer(file), offset)


def _is_numpys_own(array: NDArray[Any]) -> bool:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.flags.owndata


def _mapped_array(
    kind: type[NDArray[Any]], layout: tuple[Any, ...], writeable: bool, attributes: dict[str, Any]
) -> NDArray[Any]:
    array = np.ndarray.__new__(kind, *layout)
    if not writeable:
        array.flags.writeable = False
    if attributes:
        vars(array).update(attributes)
    return array


def _shared_storage(file: FileRange, nbytes: int) -> Any:
    """Map a storage that torch knows is shared, so that a later `share_memory_()` does not move it."""
    import torch

    descriptor = file.open()
    try:
        shared = file.access == mmap.ACCESS_WRITE
        return torch.UntypedStorage.from_file(f"/proc/self/fd/{descriptor}", shared, nbytes)
    finally:
        os.close(descriptor)


def _mapped_storage(buffer: mmap.mmap, offset: int, nbytes: int) -> Any:
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")  # the trainer has been told
        return torch.frombuffer(buffer, dtype=torch.uint8, count=nbytes, offset=offset).untyped_storage()


def _portable_type(kind: Any) -> object:
    """A picklable ctypes type. Array types are made by multiplication, and cannot be imported."""
    if issubclass(kind, ctypes.Array) and kind is kind._type_ * kind._length_:
        return _Call(operator.mul, _portable_type(kind._type_), kind._length_)
    return kind


def _mapped_value(kind: Any, buffer: mmap.mmap, offset: int) -> object:
    return kind.from_buffer(buffer, offset)


def _reduce_synchronized(value: Any) -> Reduction:
    return sys.modules["multiprocessing.sharedctypes"].synchronized, (value.get_obj(), value.get_lock())


def _reduce_lock(lock: Any) -> Reduction:
    semaphore = lock._semlock
    if semaphore.name is None:
        raise RuntimeError(
            'A lock that multiprocessing made for "fork" cannot reach a spawned worker. Make it, or its '
            'Value or Array, with multiprocessing.get_context("spawn"), or pass lock=False'
        )
    state = semaphore.handle, semaphore.kind, semaphore.maxvalue, semaphore.name
    return object.__new__, (type(lock),), state
