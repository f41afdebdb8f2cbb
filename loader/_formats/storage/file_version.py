"""Notices that a file is no longer the one whose offsets or row counts were remembered."""

from __future__ import annotations

import itertools
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from loader._core.errors import DataError

_SAMPLE_BYTES = 4096


class FileChangedError(DataError):
    """A file was replaced, rewritten, cut or removed while in use. That is no fault of one row."""


class StorageError(OSError):
    """A server refused a request, or kept failing. That is no fault of one row either."""


def changed_error(name: str, how: str) -> FileChangedError:
    """Build the error for a file that has changed."""
    return FileChangedError(
        f"{name} has changed while in use: {how}. Create the dataset again to read the new contents."
    )


class _Stamp(NamedTuple):
    size: int
    modified: int
    inode: int
    inode_changed: int


class FileVersion:
    """A file's identity at one moment. It holds nothing open, so it can be forked and pickled.

    Another size or modification time is a change. Another inode, or a change to it, is only a hint:
    `chmod` and some network file systems cause those too. Then the parts given to `sample` decide,
    as they do on another machine, whose copy has times of its own.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._stamp = _Stamp(*_status(path))
        self._samples: dict[int, int] = {}
        self._machine = os.uname().nodename
        self._may_be_a_copy = False

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._may_be_a_copy = self._machine != os.uname().nodename

    @property
    def size(self) -> int:
        """In bytes."""
        return self._stamp.size

    def sample(self, starts: Sequence[int]) -> None:
        """Remember checksums of the data at some offsets, to know the file by."""
        blocks = self.read([_SAMPLE_BYTES] * len(starts), starts)
        self._samples = dict(zip(starts, map(zlib.crc32, blocks), strict=True))

    def sample_ends(self) -> None:
        """Sample the start and the end of the file."""
        self.sample([0, max(self.size - _SAMPLE_BYTES, 0)])

    def read(self, sizes: Iterable[int], starts: Iterable[int]) -> list[bytes]:
        """Return some ranges of bytes, all from this version."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                blocks = list(map(os.pread, itertools.repeat(descriptor), sizes, starts))
                status = _status(descriptor)  # cheaper than by path
            finally:
                os.close(descriptor)
        except OSError:
            self.check()
            raise
        if status != self._stamp or self._may_be_a_copy:
            self.check()
        return blocks

    def check(self) -> None:
        """Raise FileChangedError if the file has changed. Call it after reading, to cover the read itself."""
        try:
            status = _status(self.path)
            if status != self._stamp:
                self._accept(_Stamp(*status))
        except (FileNotFoundError, NotADirectoryError):
            raise changed_error(self.path, "it has been removed") from None
        self._may_be_a_copy = False

    def _accept(self, stamp: _Stamp) -> None:
        if stamp.size != self.size:
            raise changed_error(self.path, f"it had {self.size} bytes, and now has {stamp.size}")
        is_rewritten = stamp.modified != self._stamp.modified and not self._may_be_a_copy
        if is_rewritten or not self._has_the_samples():
            raise changed_error(self.path, "it has been replaced or written to")
        self._stamp = stamp

    def _has_the_samples(self) -> bool:
        with open(self.path, "rb", buffering=0) as file:
            return all(
                zlib.crc32(os.pread(file.fileno(), _SAMPLE_BYTES, start)) == checksum
                for start, checksum in self._samples.items()
            )


def _status(file: str | int) -> tuple[int, int, int, int]:
    """Return the fields of a `_Stamp`, which would take as long again to build for every read."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns
