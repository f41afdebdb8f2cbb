"""`DataFile`: the bytes of one version of a file, wherever it is kept."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple, TypeVar

from loader._formats.file_version import FileChangedError, FileVersion

_T = TypeVar("_T")
_SAMPLE_BYTES = 4096
_THREADS = 16

ByteRange = tuple[int, int]
"""A start, and an end that is not included."""


class Sample(NamedTuple):
    """The first bytes of a file, and 32 bits made from its size and a few places in it."""

    head: bytes
    checksum: int


class DataFile(ABC):
    """A file that is expected to stay as it is. It holds nothing open, so it can be forked and pickled.

    Attributes:
        name: Its path or URL, fit to be shown.
        size: In bytes.
    """

    name: str
    size: int

    @abstractmethod
    def read(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Return some ranges of this version."""

    @abstractmethod
    def open(self, ranges: Sequence[ByteRange]) -> BinaryIO:
        """Open the file at its start, to read each of these ranges from front to back, and little else."""

    @abstractmethod
    def check(self) -> None:
        """Raise `FileChangedError` unless all that was read so far came from this version."""

    def sample(self) -> Sample:
        """Read a little of the file, to know it by."""
        starts = [0, self.size // 2, max(self.size - _SAMPLE_BYTES, 0)]
        pieces = self.read([(start, min(start + _SAMPLE_BYTES, self.size)) for start in starts])
        return Sample(pieces[0][:16], self.checksum(b"".join(pieces)))

    def checksum(self, data: bytes) -> int:
        """Return 32 bits made from the file's size and some of its data."""
        return zlib.crc32(data, zlib.crc32(b"%d" % self.size))


class LocalFile(DataFile):
    """A file that this machine has mounted."""

    def __init__(self, path: str) -> None:
        self._version = FileVersion(path)
        self._version.sample_ends()
        self.name, self.size = path, self._version.size

    def read(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        return self._version.read([end - start for start, end in ranges], [start for start, _ in ranges])

    def open(self, ranges: Sequence[ByteRange]) -> BinaryIO:
        try:
            return open(self.name, "rb")
        except OSError:
            self.check()
            raise

    def check(self) -> None:
        self._version.check()


def in_parallel(function: Callable[[DataFile], _T], files: Sequence[DataFile]) -> list[_T]:
    """Call a function that waits for storage on each file. No thread outlives the call."""
    if len(files) == 1:
        return [function(files[0])]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(function, files))
    finally:
        pool.shutdown(cancel_futures=True)


def is_damage(error: Exception) -> bool:
    """Whether a decoder's error is about the data. Decoders raise `OSError` too, but with no number."""
    from_storage = isinstance(error, OSError) and error.errno is not None
    return not (from_storage or isinstance(error, FileChangedError | MemoryError | ImportError))
