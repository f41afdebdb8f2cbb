"""Steps through the members of a tar stream.

`tarfile` parses each header. Its `TarFile` is not used, because that takes a damaged header or a cut between
members for the archive's end, and loads an extended header of any size.
"""

from __future__ import annotations

import math
import tarfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from loader._core.errors import DataError

LARGEST_HEADER = 1 << 20
"""Of a pax header or a GNU long name, in bytes."""

_BLOCK = tarfile.BLOCKSIZE
_ZEROS = bytes(_BLOCK)
_LARGEST_RECORD = 1 << 20
_PAX = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE)
_EXTENSIONS = (*_PAX, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_LINKS = (tarfile.LNKTYPE, tarfile.SYMTYPE)
_WITHOUT_DATA = (tarfile.DIRTYPE, tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE, *_LINKS)


class Member(NamedTuple):
    """A file or a link in an archive. `offset` is that of its first header."""

    name: str
    offset: int
    size: int
    is_plain: bool


class MemberReader:
    """Reads an archive from the header at `offset` on. Damage raises `DataError`."""

    def __init__(self, source: BinaryIO, offset: int) -> None:
        self._source = source
        self._at = 0
        self._next_header = offset

    def __iter__(self) -> Iterator[Member]:
        extended: dict[bytes, bytes] = {}
        offset = None
        while (header := self._header()) is not None:
            offset = self._at - _BLOCK if offset is None else offset
            is_extension = header.type in _EXTENSIONS
            size = 0 if header.type in _WITHOUT_DATA else header.size
            if b"size" in extended and not is_extension:
                size = self._number(extended[b"size"])
            if size < 0:
                raise self._damaged("a size is negative")
            self._next_header = self._at + size + -size % _BLOCK
            if is_extension:
                extended |= self._extension(header)
                continue
            if header.isreg() or header.type in _LINKS:
                path = extended.get(b"GNU.sparse.name") or extended.get(b"path")
                name = path.decode("utf-8", "surrogateescape") if path else header.name
                is_sparse = header.type == tarfile.GNUTYPE_SPARSE or (
                    b"GNU.sparse.size" in extended or b"GNU.sparse.major" in extended
                )
                yield Member(name, offset, size, header.isreg() and not is_sparse)
            extended, offset = {}, None

    def read(self, size: int) -> bytes:
        """Return the data of the member that was just given."""
        data = self._source.read(size)
        self._at += len(data)
        if len(data) < size:
            raise self._cut_off()
        return data

    def _header(self) -> tarfile.TarInfo | None:
        self._skip(self._next_header - self._at)
        start, block = self._at, self.read(_BLOCK)
        # Archives that were joined have their end marks between them.
        while block == _ZEROS and self._at - start <= 2 * _LARGEST_RECORD:
            block = self._source.read(_BLOCK)
            self._at += len(block)
        end = self._at - len(block)
        # A writer adds two empty blocks, and fills a record: of 10 KiB, or of a power of two.
        if end - start > 2 * _BLOCK + max(tarfile.RECORDSIZE, math.gcd(end, _LARGEST_RECORD)):
            raise DataError(
                f"The archive holds only zeros from byte {start} on, as an unfinished download does."
            )
        if len(block) < _BLOCK and not any(block):
            return None
        try:
            return tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except tarfile.HeaderError as error:
            if self._at <= _BLOCK:
                raise DataError(f"This is not a tar archive, or its start is damaged: {error}.") from None
            raise self._damaged(str(error)) from None

    def _skip(self, size: int) -> None:
        if size > _BLOCK and self._source.seekable():
            self._at = self._source.seek(min(self._at + size, 1 << 40))
            return
        while size > 0:
            size -= len(self.read(min(size, 1 << 20)))

    def _extension(self, header: tarfile.TarInfo) -> dict[bytes, bytes]:
        if header.size > LARGEST_HEADER:
            raise self._damaged(f"it takes {header.size:,} bytes, and the limit is {LARGEST_HEADER:,}")
        data = self.read(header.size)
        if header.type == tarfile.GNUTYPE_LONGNAME:
            return {b"path": data.partition(b"\0")[0]}
        records, start = {}, 0
        while header.type in _PAX and start < len(data) and data[start]:
            digits = data[start : start + 20].partition(b" ")[0]  # a record is "LENGTH KEY=VALUE\n"
            end = start + self._number(digits)
            key, equals, value = data[start + len(digits) + 1 : end].partition(b"=")
            if not equals or end > len(data):
                raise self._damaged("a pax record is malformed")
            records[key], start = value[:-1], end
        return records

    def _number(self, digits: bytes) -> int:
        if not digits.isdigit() or len(digits) > 20:
            raise self._damaged("a pax record is malformed")
        return int(digits)

    def _damaged(self, how: str) -> DataError:
        return DataError(f"The header before byte {self._at} is damaged: {how}.")

    def _cut_off(self) -> DataError:
        if self._at < _BLOCK:
            return DataError("This is not a tar archive, or it is cut off in its first header.")
        return DataError("The archive is cut off: it ends before its end mark.")
