"""A piece of nameless shared memory, as both sides map it."""

from __future__ import annotations

import ctypes
import mmap
import os

ALIGNMENT = 64

# The first byte of a segment says who has it. Giving one back thus takes no message and no system call.
FREE, LENT, RETIRED = range(3)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value


def supported() -> bool:
    """Whether this system has nameless shared memory."""
    return hasattr(os, "memfd_create")


def create_file(capacity: int) -> int:
    """Return the descriptor of a new segment. Its pages are reserved, so touching them cannot be SIGBUS."""
    descriptor = os.memfd_create("batchloader")
    try:
        os.posix_fallocate(descriptor, 0, ALIGNMENT + capacity)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


class Segment:
    """A mapped segment. `data` keeps the mapping alive, and so does every view of it."""

    __slots__ = ("__weakref__", "address", "capacity", "data", "state")

    def __init__(self, descriptor: int, capacity: int, populate: bool = False) -> None:
        # An `mmap.mmap` would hold a descriptor for as long as a batch is kept.
        size = ALIGNMENT + capacity
        flags = mmap.MAP_SHARED | (mmap.MAP_POPULATE if populate else 0)
        self.address: int = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)
        if self.address == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        whole = (ctypes.c_char * size).from_address(self.address)
        whole.mapping = _Mapping(self.address, size)  # type: ignore[attr-defined]
        self.capacity = capacity
        self.state = memoryview(whole).cast("B")[:1]
        self.data = memoryview(whole).cast("B")[ALIGNMENT:]


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self._range = address, size
        self._unmap = _libc.munmap  # module globals may be gone at exit

    def __del__(self) -> None:
        self._unmap(*self._range)
