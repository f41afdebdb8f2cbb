"""Segments: the pieces of anonymous shared memory that carry results from a worker to the pool."""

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
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
# Python builds that target an old glibc, such as conda's, lack `os.memfd_create` even where libc has it.
_memfd_create = getattr(_libc, "memfd_create", None)
_MFD_CLOEXEC = 1
_MAP_FAILED = ctypes.c_void_p(-1).value
_MAP_FIXED, _MADV_POPULATE_WRITE, _MADV_COLLAPSE = 0x10, 23, 25
HUGE_PAGE = 2 << 20


def supported() -> bool:
    """Whether this system has nameless shared memory."""
    return _memfd_create is not None


def memory_file(label: str) -> int:
    """Return the descriptor of a new, empty file in memory. It needs `supported()`."""
    assert _memfd_create is not None
    descriptor: int = _memfd_create(label.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise _last_error()
    return descriptor


class Segment:
    """A mapped segment. `data` keeps the mapping alive, and so does every view of it."""

    __slots__ = ("__weakref__", "address", "capacity", "data", "state", "whole")

    def __init__(self, descriptor: int, capacity: int) -> None:
        # An `mmap.mmap` would hold a descriptor for as long as a batch is kept.
        size = ALIGNMENT + capacity
        # Address space is set aside first, so that the segment can start where a huge page would.
        boundary = HUGE_PAGE if size >= HUGE_PAGE else mmap.PAGESIZE
        room = size + boundary - mmap.PAGESIZE
        start = _map(None, room, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        mapping = _Mapping(start, room)
        self.address = start + -start % boundary
        _map(self.address, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED, descriptor)
        whole = (ctypes.c_char * size).from_address(self.address)
        whole.mapping = mapping  # type: ignore[attr-defined]
        self.capacity = capacity
        self.whole = memoryview(whole).cast("B")
        self.state, self.data = self.whole[:1], self.whole[ALIGNMENT:]

    @classmethod
    def create(cls, descriptor: int, capacity: int) -> Segment:
        """Size an empty memory file and map it. Its pages are reserved, so touching them cannot be SIGBUS."""
        size = ALIGNMENT + capacity
        os.ftruncate(descriptor, size)
        segment = cls(descriptor, capacity)
        segment.ask_for_huge_pages(descriptor, 0, size - size % HUGE_PAGE)
        os.posix_fallocate(descriptor, 0, size)
        _libc.madvise(segment.address, size, _MADV_POPULATE_WRITE)
        return segment

    def ask_for_huge_pages(self, descriptor: int, start: int, stop: int) -> None:
        """Back a range of the file with huge pages if the system will, which makes copies a fifth faster.

        Linux 6.1 and later may grant them for ranges already in use. The contents stay as they are.
        """
        for end in range(start + HUGE_PAGE, stop + 1, HUGE_PAGE):
            os.posix_fallocate(descriptor, end - 1, 1)
        _libc.madvise(self.address + start, stop - start, _MADV_COLLAPSE)

    def make_private(self) -> None:
        """Put zeroed memory that no other process sees at the segment's addresses."""
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        _map(self.address, ALIGNMENT + self.capacity, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1)


def _map(address: int | None, size: int, protection: int, flags: int, descriptor: int) -> int:
    mapped: int = _libc.mmap(address, size, protection, flags, descriptor, 0)
    if mapped == _MAP_FAILED:
        raise _last_error()
    return mapped


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self._range = address, size
        self._unmap = _libc.munmap  # module globals may be gone at exit

    def __del__(self) -> None:
        self._unmap(*self._range)
