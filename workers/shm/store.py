"""The storage behind a cache: rows by key, in nameless files that every process can read and add to.

Nothing is ever evicted, which suits epochs: each row is wanted once per epoch, so any fixed set of rows
gives the most hits. A row is written first and listed in the index last, so a killed writer leaves nothing.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import pickle
import struct
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from workers.locks import new_lock
from workers.shm import files, segment
from workers.shm.packing import Packer, unpack

# The index is a hash table of buckets. A full bucket overflows into the next, larger level.
_ENTRY = struct.Struct("=16sqq")  # a digest and a Location
_NO_DIGEST = bytes(16)
_BUCKET_BYTES = 16 * _ENTRY.size
_FIRST_LEVEL_BUCKETS = 1 << 12
_TOTALS = struct.Struct("=qqqq")
_LENGTH = struct.Struct("=q")
_ALIGNMENT = 16

# File locks belong to a process, so its threads need one of their own. A fork must not inherit it held.
_thread_locks: defaultdict[int, threading.RLock] = defaultdict(new_lock)


class Totals(NamedTuple):
    """The rows and bytes that a store holds."""

    memory_rows: int
    memory_bytes: int
    disk_rows: int
    disk_bytes: int


Location = tuple[int, int]
"""Where a row's record is: its offset, inverted if it is on disk, and its length."""


class _SharedFile:
    """A file that a fork inherits, and that a spawned process on this machine opens again."""

    def __init__(self, descriptor: int, path: str) -> None:
        self.descriptor, self._path = descriptor, path
        self._mapped = memoryview(b"")
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def create(cls, folder: str | None = None) -> _SharedFile:
        if os.path.isdir("/proc/self/fd"):
            descriptor = files.nameless("batchloader-cache", folder)
            return cls(descriptor, f"/proc/{os.getpid()}/fd/{descriptor}")
        file = cls(*tempfile.mkstemp(prefix="batchloader-cache-", dir=folder))
        weakref.finalize(file, _remove, file._path, os.getpid())
        return file

    def view(self, offset: int, nbytes: int) -> memoryview:
        """Return bytes that are known to be there and never change, without a copy."""
        mapped = self._mapped
        if offset + nbytes > len(mapped):
            capacity = os.fstat(self.descriptor).st_size - segment.ALIGNMENT
            try:
                mapped = self._mapped = segment.Segment(self.descriptor, capacity).whole.toreadonly()
            except OSError:  # no address space left, as under `ulimit -v`
                return files.read_at(self.descriptor, offset, nbytes).data
        return mapped[offset : offset + nbytes]

    def grow_in_huge_pages(self, old_end: int, new_end: int, limit: int) -> None:
        """Keep a huge page ready ahead of the data. Each reader would fault small ones in one by one."""
        page = segment.HUGE_PAGE
        start, stop = (min(end // page + 2, limit // page) * page for end in (old_end, new_end))
        if start < stop and segment.supported():
            mapped = segment.Segment(self.descriptor, stop - segment.ALIGNMENT)
            mapped.ask_for_huge_pages(self.descriptor, start, stop)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._path,)

    def __deepcopy__(self, memo: object) -> _SharedFile:
        return self


def _reopen(path: str) -> _SharedFile:
    return _SharedFile(os.open(path, os.O_RDWR), path)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        os.unlink(path)


class Store:
    """A table of rows: `memory_limit` bytes in memory, and the rest in `spill_folder` if there is one."""

    def __init__(self, memory_limit: int, spill_folder: str | None) -> None:
        self._memory_limit = memory_limit
        self._index = _SharedFile.create()
        self._memory = _SharedFile.create()
        self._disk = None if spill_folder is None else _SharedFile.create(spill_folder)

    def __contains__(self, key: object) -> bool:
        return self.locate(key) is not None

    def __getitem__(self, key: object) -> list[Any] | None:
        location = self.locate(key)
        if location is None:
            raise KeyError(key)
        return self.read(location)

    def locate(self, key: object) -> Location | None:
        """Find a row, if it is held."""
        return self._find(_digest(key))[1]

    def read(self, location: Location) -> list[Any] | None:
        """Return a row. Its numeric arrays may be read-only views of the store's memory."""
        offset, nbytes = location
        if offset >= 0:
            return _decode(self._memory.view(offset, nbytes))
        # A mapping would turn a disk's read error into SIGBUS.
        assert self._disk is not None
        return _decode(files.read_at(self._disk.descriptor, ~offset, nbytes).data)

    def add(self, key: object, row: list[Any] | None) -> None:
        """Keep a snapshot of `row`, if there is room."""
        if self._disk is None and self.totals().memory_bytes + _array_bytes(row) > self._memory_limit:
            return
        record, digest = _encode(row), _digest(key)
        # A full disk is one more limit: the row is simply made again next time.
        with contextlib.suppress(OSError):
            offset = self._insert(digest, record)
            if offset is not None and offset >= 0:  # outside the lock, since the system may take a while
                self._memory.grow_in_huge_pages(offset, offset + len(record), self._memory_limit)

    def totals(self) -> Totals:
        """Count what is held."""
        return Totals(*_TOTALS.unpack(self._read_index(0, _TOTALS.size)))

    def _insert(self, digest: bytes, record: bytearray) -> int | None:
        """Write and list a record, and return its offset. None if it is there already or has no room."""
        with self._locked():
            slot, found = self._find(digest)
            offset = None if found else self._append(record)
            if offset is not None:
                # Readers take no lock, so the digest that makes the entry visible is written last.
                entry = _ENTRY.pack(digest, offset, len(record))
                os.pwrite(self._index.descriptor, entry[len(digest) :], slot + len(digest))
                os.pwrite(self._index.descriptor, digest, slot)
        return offset

    def _append(self, record: bytearray) -> int | None:
        memory_rows, memory_bytes, disk_rows, disk_bytes = self.totals()
        if memory_bytes + len(record) <= self._memory_limit:
            files.write_at(self._memory.descriptor, memory_bytes, record)
            offset = memory_bytes
            memory_rows, memory_bytes = memory_rows + 1, memory_bytes + len(record)
        elif self._disk is not None:
            files.write_at(self._disk.descriptor, disk_bytes, record)
            offset = ~disk_bytes
            disk_rows, disk_bytes = disk_rows + 1, disk_bytes + len(record)
        else:
            return None
        os.pwrite(self._index.descriptor, _TOTALS.pack(memory_rows, memory_bytes, disk_rows, disk_bytes), 0)
        return offset

    def _find(self, digest: bytes) -> tuple[int, Location | None]:
        """Return where a digest's entry is or would go, and its row's location if it is there."""
        start, buckets = _BUCKET_BYTES, _FIRST_LEVEL_BUCKETS
        while True:
            slot = start + int.from_bytes(digest[:8]) % buckets * _BUCKET_BYTES
            for held, offset, nbytes in _ENTRY.iter_unpack(self._read_index(slot, _BUCKET_BYTES)):
                if held == digest:
                    return slot, (offset, nbytes)
                if held == _NO_DIGEST:
                    return slot, None
                slot += _ENTRY.size
            start, buckets = start + buckets * _BUCKET_BYTES, buckets * 4

    def _read_index(self, offset: int, nbytes: int) -> bytes:
        return os.pread(self._index.descriptor, nbytes, offset).ljust(nbytes, b"\0")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with _thread_locks[os.getpid()]:
            fcntl.lockf(self._index.descriptor, fcntl.LOCK_EX)  # the system frees it if the holder dies
            try:
                yield
            finally:
                fcntl.lockf(self._index.descriptor, fcntl.LOCK_UN)


def _digest(key: object) -> bytes:
    return hashlib.blake2b(repr(key).encode(), digest_size=16).digest()


def _array_bytes(row: list[Any] | None) -> int:
    return sum(item.nbytes for item in row or () if isinstance(item, np.ndarray))


def _encode(row: list[Any] | None) -> bytearray:
    """Lay out a record: the packed values, the numeric arrays, a pickle of where all is, and its length."""
    packer, layout = Packer(), None
    if not row or not all(map(_is_numeric, row)):
        layout = packer.pack(row and [None if _is_numeric(item) else item for item in row])
    record, arrays = packer.blob(), []
    for position, item in enumerate(row or ()):
        if _is_numeric(item):
            record += bytes(-len(record) % _ALIGNMENT)
            arrays.append((position, item.shape, item.dtype.str, len(record)))
            record += item.tobytes()
    contents = pickle.dumps((layout, arrays))
    # The next record then starts aligned too.
    record += bytes(-(len(record) + len(contents) + _LENGTH.size) % _ALIGNMENT)
    record += contents + _LENGTH.pack(len(contents))
    return record


def _decode(record: memoryview) -> list[Any] | None:
    end = len(record) - _LENGTH.size
    (length,) = _LENGTH.unpack_from(record, end)
    layout, arrays = pickle.loads(record[end - length : end])
    row = [None] * len(arrays) if layout is None else unpack(layout, record)
    for position, shape, dtype, offset in arrays:
        row[position] = np.ndarray(shape, dtype, record, offset)
    return row


def _is_numeric(item: Any) -> bool:
    return (
        type(item) is np.ndarray
        and item.dtype.isbuiltin == 1
        and item.dtype.kind in "biufc"
        and item.size > 0
    )
