"""The storage behind a cache: rows by key, in nameless files that every process can read and add to.

Nothing is ever evicted, which suits epochs: each row is wanted once per epoch, so any fixed set of rows
gives the most hits. A row is written first and listed in the index last, so a killed writer leaves nothing.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import itertools
import os
import pickle
import struct
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers import files
from workers.arena import SMALLEST_BYTES
from workers.packing import Packer, unpack

# The index is a hash table of buckets. A full bucket overflows into the next, larger level.
_ENTRY = struct.Struct("=16sqq")  # digest, offset (inverted if on disk), length without the large arrays
_BUCKET_BYTES = 16 * _ENTRY.size
_FIRST_LEVEL_BUCKETS = 1 << 12
_TOTALS = struct.Struct("=qqqq")
_LENGTH = struct.Struct("=q")

# File locks belong to a process, so its threads need one of their own. A fork must not inherit it held.
_thread_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


class Totals(NamedTuple):
    """The rows and bytes that a store holds."""

    memory_rows: int
    memory_bytes: int
    disk_rows: int
    disk_bytes: int


class Unread(NamedTuple):
    """A large array that is still in the store, so that it can be read straight to where it is wanted."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_into: Callable[[NDArray[Any]], None]


class _Apart(NamedTuple):
    """A placeholder for a large array, whose bytes come `offset` bytes after the rest of its row."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int


class _SharedFile:
    """A file that a fork inherits, and that a spawned process on this machine opens again."""

    def __init__(self, descriptor: int, path: str) -> None:
        self.descriptor, self._path = descriptor, path
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def create(cls, folder: str | None = None) -> _SharedFile:
        if os.path.isdir("/proc/self/fd"):
            descriptor = files.nameless("batchloader-cache", folder)
            return cls(descriptor, f"/proc/{os.getpid()}/fd/{descriptor}")
        file = cls(*tempfile.mkstemp(prefix="batchloader-cache-", dir=folder))
        weakref.finalize(file, _remove, file._path, os.getpid())
        return file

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
        return self._find(_digest(key))[1] is not None

    def __getitem__(self, key: object) -> list[Any] | None:
        """Return a row, with an `Unread` for each of its large numeric arrays."""
        _, found = self._find(_digest(key))
        if found is None:
            raise KeyError(key)
        offset, nbytes = found
        file = self._memory if offset >= 0 else self._disk
        assert file is not None
        descriptor, start = file.descriptor, max(offset, ~offset)
        record = files.read_at(descriptor, start, nbytes)
        (blob_bytes,) = _LENGTH.unpack(record[-_LENGTH.size :].data)
        row: list[Any] | None = unpack(pickle.loads(record[blob_bytes : -_LENGTH.size].data), record.data)
        return row and [_unread(item, descriptor, start + nbytes) for item in row]

    def add(self, key: object, row: list[Any] | None) -> None:
        """Keep a snapshot of `row`, if there is room."""
        if self._disk is None and self.totals().memory_bytes + _array_bytes(row) > self._memory_limit:
            return
        packer = Packer()
        large: list[NDArray[Any]] = []
        layout, record = packer.pack(row and [_set_apart(item, large) for item in row]), packer.blob
        record += pickle.dumps(layout) + _LENGTH.pack(len(record))
        head_bytes = len(record)
        for array in large:
            record += array.tobytes()
        digest = _digest(key)
        # A full disk is one more limit: the row is simply made again next time.
        with self._locked(), contextlib.suppress(OSError):
            slot, found = self._find(digest)
            offset = None if found else self._append(record)
            if offset is not None:
                # Readers take no lock, so the digest that makes the entry visible is written last.
                entry = _ENTRY.pack(digest, offset, head_bytes)
                os.pwrite(self._index.descriptor, entry[len(digest) :], slot + len(digest))
                os.pwrite(self._index.descriptor, digest, slot)

    def totals(self) -> Totals:
        """Count what is held."""
        return Totals(*_TOTALS.unpack(self._read_index(0, _TOTALS.size)))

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

    def _find(self, digest: bytes) -> tuple[int, tuple[int, int] | None]:
        """Return where a digest's entry is or would go, and its offset and length if it is there."""
        start, buckets = _BUCKET_BYTES, _FIRST_LEVEL_BUCKETS
        while True:
            bucket = start + int.from_bytes(digest[:8]) % buckets * _BUCKET_BYTES
            entries = _ENTRY.iter_unpack(self._read_index(bucket, _BUCKET_BYTES))
            for slot, (held, offset, nbytes) in zip(
                itertools.count(bucket, _ENTRY.size), entries, strict=False
            ):
                if held == digest:
                    return slot, (offset, nbytes)
                if not any(held):
                    return slot, None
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


def _set_apart(item: Any, large: list[NDArray[Any]]) -> Any:
    if type(item) is not np.ndarray or item.dtype.kind not in "biufc" or item.nbytes < SMALLEST_BYTES:
        return item
    apart = _Apart(item.shape, item.dtype, _array_bytes(large))
    large.append(item)
    return apart


def _unread(item: Any, descriptor: int, start: int) -> Any:
    if type(item) is not _Apart:
        return item
    read_into = functools.partial(files.read_into, descriptor, start + item.offset)
    return Unread(item.shape, item.dtype, read_into)
