"""Opens files that may be compressed, which their first bytes tell."""

from __future__ import annotations

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from loader._core.errors import DataError
from loader._formats.storage.data_file import UNKNOWN_SIZE, ByteRange, DataFile, is_damage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd starts with a skippable frame
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "lzma": re.compile(rb"\xfd7zXZ\x00"),
}
_LONGEST_WINDOW = {zstd.DecompressionParameter.window_log_max: 31}  # that of `zstd --long=31`
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": lambda: zstd.ZstdDecompressor(options=_LONGEST_WINDOW),  # type: ignore[arg-type]
    "bz2": bz2.BZ2Decompressor,
    "lzma": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
}
_PIECE_BYTES = 1 << 16


def codec_of(head: bytes) -> str | None:
    """Name the compression of a file that starts so."""
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def estimated_size(file: DataFile, codec: str | None, ratio: int) -> int:
    """Guess the bytes of a file's contents, which compression usually makes `ratio` times smaller."""
    return 1 << 28 if file.size == UNKNOWN_SIZE else file.size * (ratio if codec else 1)


class Decoded(io.BufferedReader):
    """The bytes that a decoder yields. Damage looks like their end, always at the same byte."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces = _Pieces(pieces)
        super().__init__(self.pieces, _PIECE_BYTES)


def damage_of(source: BinaryIO) -> str | None:
    """What the decoder of a file said, once it has failed."""
    return source.pieces.damage if isinstance(source, Decoded) else None


@contextlib.contextmanager
def opened(file: DataFile, codec: str | None, span: ByteRange) -> Iterator[io.BufferedReader]:
    """Open a file's contents at their start, to read a range of the stored bytes."""
    with Decoded(_decompressed(file, codec)) if codec else file.open([span]) as source:
        yield cast(io.BufferedReader, source)


def pieces_of(source: BinaryIO, size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes, or all that are left, a few at a time."""
    while size > 0 and (piece := source.read(min(size, _PIECE_BYTES))):
        size -= len(piece)
        yield piece


class Unpacked(DataFile):
    """The contents of a compressed file, or their first `limit` bytes. Making it takes one pass."""

    has_ranges = False

    def __init__(self, file: DataFile, codec: str, limit: int = UNKNOWN_SIZE) -> None:
        self._file, self._codec, self.name = file, codec, file.name
        with self.open([]) as source:
            self.size = sum(map(len, pieces_of(source, limit)))
            if damage := damage_of(source):
                raise DataError(f"{file.name}: The compressed data is cut off or damaged: {damage}.")

    def read(self, sizes: Iterable[int], starts: Iterable[int]) -> list[bytes]:
        ranges = list(zip(sizes, starts, strict=True))
        with self.open([]) as source:
            data = source.read(max(map(sum, ranges)))
        return [data[start : start + size] for size, start in ranges]

    def open(self, ranges: Sequence[ByteRange]) -> BinaryIO:
        return Decoded(_decompressed(self._file, self._codec))

    def check(self) -> None:
        self._file.check()


def _decompressed(file: DataFile, codec: str) -> Iterator[bytes]:
    """Yield pieces of one size, since a decoder drops what it has decoded in a call that fails."""
    with file.open([(0, file.size)]) as source:
        if codec == "gzip":
            yield from iter(functools.partial(gzip.GzipFile(fileobj=source).read1, _PIECE_BYTES), b"")
            return
        # The file classes of bz2 and lzma take a later stream that is damaged, or padded, for the end.
        data = b""
        while data or (data := source.read(_PIECE_BYTES)):
            if not (data := data.lstrip(b"\0") if codec == "lzma" else data):
                continue
            stream = _DECOMPRESSORS[codec]()
            while not stream.eof:
                if stream.needs_input and not (data := data or source.read(_PIECE_BYTES)):
                    raise EOFError("the file ends before its end mark")
                yield stream.decompress(data, _PIECE_BYTES)
                data = b""
            data = stream.unused_data


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")
        self.damage: str | None = None

    def close(self) -> None:
        self._pieces = filter(None, [])  # which ends the decoder, and so closes its file
        super().close()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        if not self._rest and self.damage is None:
            try:
                self._rest = memoryview(next(self._pieces, b""))
            except Exception as error:
                if not is_damage(error):
                    raise
                self.damage = str(error).rstrip(".")
        target = memoryview(buffer)
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
