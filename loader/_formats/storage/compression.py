"""Opens files that may be compressed, which their first bytes tell."""

from __future__ import annotations

import contextlib
import importlib
import io
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO, cast

from loader._core.extras import require
from loader._formats.storage.data_file import UNKNOWN_SIZE, ByteRange, DataFile, is_damage

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd starts with a skippable frame
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "lzma": re.compile(rb"\xfd7zXZ\x00"),
}
_PIECE_BYTES = 1 << 16


def codec_of(head: bytes) -> str | None:
    """Name the compression of a file that starts so. Raises `ImportError` if it needs a missing extra."""
    codec = next((name for name, magic in _MAGIC.items() if magic.match(head)), None)
    if codec == "zstd":
        require("pyarrow", "arrow")
    return codec


def estimated_size(file: DataFile, codec: str | None, ratio: int) -> int:
    """Guess the bytes of a file's contents, which compression usually makes `ratio` times smaller."""
    return 1 << 28 if file.size == UNKNOWN_SIZE else file.size * (ratio if codec else 1)


class Decompressed(io.BufferedReader):
    """A file's contents. Damage looks like their end, always at the same byte."""

    def __init__(self, source: BinaryIO, codec: str) -> None:
        if codec == "zstd":
            read = require("pyarrow", "arrow").CompressedInputStream(source, codec).read
        else:
            read = importlib.import_module(codec).open(source).read1
        self.pieces = _Pieces(read)
        super().__init__(self.pieces, _PIECE_BYTES)


def damage_of(source: BinaryIO) -> str | None:
    """What the decoder of a compressed file said, once it has failed."""
    return source.pieces.damage if isinstance(source, Decompressed) else None


@contextlib.contextmanager
def opened(file: DataFile, codec: str | None, span: ByteRange) -> Iterator[io.BufferedReader]:
    """Open a file's contents at their start, to read a range of the stored bytes."""
    with file.open([span]) as source:
        if codec:
            with Decompressed(source, codec) as contents:
                yield contents
        else:
            yield cast(io.BufferedReader, source)


class _Pieces(io.RawIOBase):
    """Asks a decoder for pieces of one size, since it drops what it has decoded in a call that fails."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._rest = memoryview(b"")
        self.damage: str | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        if not self._rest and self.damage is None:
            try:
                self._rest = memoryview(self._read(_PIECE_BYTES))
            except Exception as error:
                if not is_damage(error):
                    raise
                self.damage = str(error).rstrip(".")
        target = memoryview(buffer)
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
