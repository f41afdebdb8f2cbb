"""`DataFile`: the bytes of one version of a file, wherever it is kept."""

from __future__ import annotations

import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple

from loader._formats.storage.file_version import FileChangedError, FileVersion

UNKNOWN_SIZE = 1 << 62
"""The size of a file whose server does not say. It has no ranges."""

HEAD_BYTES = 256

_SAMPLE_BYTES = 4096

_NOT_OF_THE_DATA = (FileChangedError, MemoryError, ImportError, AttributeError, NameError)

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
        is_remote: Whether each read may wait for a server.
        has_ranges: Whether its middle can be read without all that comes before.
    """

    name: str
    size: int
    is_remote = False
    has_ranges = True

    @abstractmethod
    def read(self, sizes: Iterable[int], starts: Iterable[int]) -> list[bytes]:
        """Return some ranges of bytes, all from this version."""

    @abstractmethod
    def open(self, ranges: Sequence[ByteRange]) -> BinaryIO:
        """Open the file at its start, to read each of these ranges from front to back, and little else."""

    def prefetch(self, ranges: Sequence[ByteRange]) -> None:  # noqa: B027
        """Begin to fetch what `open` will soon be asked for."""

    def check(self) -> None:  # noqa: B027
        """Raise `FileChangedError` unless all that `open` has given came from this version."""

    def require_ranges(self, unless_within: int = 0) -> None:  # noqa: B027
        """Make sure that the size is known, and that a file of more bytes can be read in any order."""

    def sample(self, at_any_cost: bool = False) -> Sample:
        """Read a little of the file, to know it by. Without ranges, its start must usually do."""
        starts = [self.size // 2, max(self.size - _SAMPLE_BYTES, 0)] if self.has_ranges or at_any_cost else []
        pieces = self.read([HEAD_BYTES] + [_SAMPLE_BYTES] * len(starts), [0, *starts])
        return Sample(pieces[0], self.checksum(b"".join(pieces)))

    def checksum(self, data: bytes) -> int:
        """Return 32 bits made from the file's size and some of its data."""
        return zlib.crc32(data, zlib.crc32(b"%d" % self.size))


class LocalFile(DataFile):
    """A file that this machine has mounted."""

    def __init__(self, path: str) -> None:
        self._version = FileVersion(path)
        self._version.sample_ends()
        self.name, self.size = path, self._version.size

    def read(self, sizes: Iterable[int], starts: Iterable[int]) -> list[bytes]:
        return self._version.read(sizes, starts)

    def open(self, ranges: Sequence[ByteRange]) -> BinaryIO:
        try:
            return open(self.name, "rb")
        except OSError:
            self.check()
            raise

    def check(self) -> None:
        self._version.check()


class MemoryFile(DataFile):
    """A copy of a whole file."""

    def __init__(self, file: DataFile) -> None:
        with file.open([(0, file.size)]) as source:
            self._data = source.read(file.size)
        self.name, self.size = file.name, len(self._data)

    def read(self, sizes: Iterable[int], starts: Iterable[int]) -> list[bytes]:
        return [self._data[start : start + size] for size, start in zip(sizes, starts, strict=True)]

    def open(self, ranges: Sequence[ByteRange]) -> BinaryIO:
        return io.BytesIO(self._data)


def is_damage(error: Exception) -> bool:
    """Whether a decoder's error is about the data. Decoders raise `OSError` too, but with no number."""
    from_storage = isinstance(error, OSError) and error.errno is not None
    return not (from_storage or isinstance(error, _NOT_OF_THE_DATA))
