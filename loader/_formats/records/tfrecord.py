"""The TFRecord container: a run of [length, its checksum, payload, its checksum], perhaps compressed."""

from __future__ import annotations

import array
import functools
import io
import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.extras import LazyModule
from loader._formats.storage.data_file import HEAD_BYTES, DataFile
from loader._formats.storage.file_version import FileChangedError
from loader._formats.storage.identify import wrong_format
from loader._native import import_compiled

if TYPE_CHECKING:
    from loader._native import records as compiled
else:
    compiled = import_compiled("loader._native.records")

COMPRESSION_TYPES = ("", "GZIP", "ZLIB")
LARGEST_RECORD_BYTES = 2**30

_crc32c = LazyModule("google_crc32c", "records")
_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_FRAME_BYTES = _HEADER_BYTES + _FOOTER_BYTES
_WRONG_CHECKSUM = "The checksum of its data is wrong: the file is damaged."
_BLOCK_BYTES = 256 * 1024
# Past this size it is cheaper to seek to each header than to read what lies between them.
_LARGE_RECORD_BYTES = 16 * 1024


class Index(NamedTuple):
    """Where the records of an uncompressed file lie. `offsets` has each one's start, and then the size."""

    version: DataFile
    offsets: Array

    @property
    def num_records(self) -> int:
        """The number of records."""
        return len(self.offsets) - 1


def locate(path: str, number: int) -> str:
    """Name a record. Numbers count from 0."""
    return f"record {number} of {path}"


def record_error(path: str, number: int, problem: object) -> DataError:
    """Build the error for a record at fault."""
    return DataError(f"Cannot read {locate(path, number)}. {problem}")


def frame(payload: bytes) -> bytes:
    """Return a record as it stands in a file."""
    _check_length(len(payload))
    length = len(payload).to_bytes(8, "little")
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


def index_file(version: DataFile) -> Index:
    """Find the records of an uncompressed file."""
    offsets = array.array("q", [0])
    with version.open([(0, version.size)]) as file:
        size = version.size
        position = 0
        try:
            while position < size:
                are_large = position and position - offsets[-2] > _LARGE_RECORD_BYTES
                wanted = _HEADER_BYTES if are_large else _BLOCK_BYTES
                base = file.seek(position)
                block = file.read(wanted)
                if compiled is not None:  # It leaves only a bad header to the loop below.
                    offsets.fromlist(compiled.frame_ends(block, base, size, LARGEST_RECORD_BYTES))
                    position = offsets[-1]
                last_header = max(len(block) - _HEADER_BYTES, 0)
                while (start := position - base) <= last_header:
                    length = _payload_length(block[start : start + _HEADER_BYTES])
                    position += length + _FRAME_BYTES
                    if position > size:
                        raise _cut_off(length + _FRAME_BYTES, size - base - start)
                    offsets.append(position)
        except FileChangedError:
            raise
        except DataError as error:
            number = len(offsets) - 1
            raise record_error(version.name, number, _wrong_format(version, "", number) or error) from None
        finally:
            version.check()
    return Index(version, np.frombuffer(offsets, np.int64))


def read_record(index: Index, number: int, verify: bool) -> bytes:
    """Return the payload of a record."""
    block = read_run(index, number, number + 1)
    payload = block[_HEADER_BYTES:-_FOOTER_BYTES]
    if verify and _checksum(payload) != block[-_FOOTER_BYTES:]:
        raise record_error(index.version.name, number, _WRONG_CHECKSUM)
    return payload


def read_run(index: Index, first: int, stop: int) -> bytes:
    """Return consecutive records as they stand in the file, unchecked. They must take less than 2 GiB."""
    start, end = index.offsets.item(first), index.offsets.item(stop)
    (block,) = index.version.read([end - start], [start])
    if len(block) < end - start:
        # A network file system may go on reporting the old size for a while.
        raise FileChangedError(f"{index.version.name} has changed while in use: it has become shorter.")
    return block


def read_frames(index: Index, numbers: Sequence[int]) -> list[bytes]:
    """Return each of some records as it stands in the file, unchecked."""
    offset = index.offsets.item
    starts = list(map(offset, numbers))
    sizes = [offset(number + 1) - start for number, start in zip(numbers, starts, strict=True)]
    return index.version.read(sizes, starts)


def stream_records(version: DataFile, compression: str, verify: bool) -> Iterator[bytes]:
    """Yield the payloads of a file, in order."""
    path, number = version.name, 0
    version.check()
    with version.open([(0, version.size)]) as stored:
        checked = _CheckedFile(stored, version)
        file = io.BufferedReader(_Inflater(checked, compression) if compression else checked, _BLOCK_BYTES)
        try:
            while header := file.read(_HEADER_BYTES):
                length = _payload_length(header)
                payload, footer = _read_up_to(file, length), file.read(_FOOTER_BYTES)
                if len(footer) < _FOOTER_BYTES:
                    raise _cut_off(length + _FOOTER_BYTES, len(payload) + len(footer))
                if verify and _checksum(payload) != footer:
                    raise DataError(_WRONG_CHECKSUM)
                yield payload
                number += 1
        except FileChangedError:
            raise
        except DataError as error:
            raise record_error(path, number, _wrong_format(version, compression, number) or error) from None
        except zlib.error as error:
            problem = f"The {compression} data is damaged or cut off: {error}."
            raise record_error(path, number, _wrong_format(version, compression, number) or problem) from None


def _checksum(data: bytes) -> bytes:
    """The CRC, scrambled as the format stores it."""
    crc: int = _crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


# Lengths repeat, so most headers need checking only once.
@functools.lru_cache(maxsize=8192)
def _payload_length(header: bytes) -> int:
    if len(header) < _HEADER_BYTES:
        raise _cut_off(_HEADER_BYTES, len(header))
    if not _is_header(header):
        raise DataError(
            "The checksum of its length is wrong: the file is damaged, or is not a TFRecord file."
        )
    return _check_length(int.from_bytes(header[:8], "little"))


def _is_header(header: bytes) -> bool:
    return _checksum(header[:8]) == header[8:]


def _check_length(length: int) -> int:
    if length > LARGEST_RECORD_BYTES:
        raise DataError(f"Its length is {length} bytes, and the limit is {LARGEST_RECORD_BYTES}.")
    return length


def _cut_off(needed: int, left: int) -> DataError:
    return DataError(f"It is cut off: it needs {needed} more bytes, but the file has only {left}.")


def _read_up_to(file: BinaryIO, size: int) -> bytes:
    """Like `read`, which would reserve all that a false length asks for."""
    if size <= _BLOCK_BYTES:
        return file.read(size)
    blocks = []
    while block := file.read(min(size, _BLOCK_BYTES)):
        blocks.append(block)
        size -= len(block)
    return b"".join(blocks)


def _wrong_format(version: DataFile, compression: str, number: int) -> str | None:
    """Explain a failure at the first record, if the file is compressed in another way than was said."""
    if number > 0:
        return None
    (head,) = version.read([HEAD_BYTES], [0])
    start = head[:_HEADER_BYTES]
    if _is_header(start):
        actual = ""
    elif start.startswith(b"\x1f\x8b\x08"):
        actual = "GZIP"
    elif start[:2] in (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"):
        actual = "ZLIB"
    else:
        fault = wrong_format(version.name, head)
        return None if fault is None else str(fault)
    if actual == compression:
        return None
    if not actual:
        return "The file is not compressed. Leave compression_type out."
    return f"The file looks compressed with {actual}. Pass compression_type='{actual}'."


class _CheckedFile(io.RawIOBase):
    """Reads a file, and checks after each block that it has not changed."""

    def __init__(self, file: BinaryIO, version: DataFile) -> None:
        self._file, self._version = file, version

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        try:
            return cast(io.BufferedIOBase, self._file).readinto(buffer)
        finally:
            self._version.check()


class _Inflater(io.RawIOBase):
    """Reads compressed streams that stand end to end. The standard library has no file class for ZLIB."""

    def __init__(self, file: io.RawIOBase, compression: str) -> None:
        self._file = file
        self._window_bits = _WINDOW_BITS[compression]
        self._stream: Any = None
        self._input = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            self._input = self._input or self._file.read(_BLOCK_BYTES // 4)
            at_end = not self._input
            if self._stream is None or self._stream.eof:
                if at_end:
                    return 0
                self._stream = zlib.decompressobj(self._window_bits)
            output = self._stream.decompress(self._input, len(buffer))
            self._input = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if output:
                buffer[: len(output)] = output
                return len(output)
            if at_end and not self._stream.eof:
                raise zlib.error("the file ends early")
