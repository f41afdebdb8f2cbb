"""Reads MindRecord files: a JSON header and pages of rows, beside an SQLite index of where rows lie."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._formats.records.mindrecord_rows import Field, RowCodec
from loader._formats.storage.file_version import FileVersion

VERSION = "3.0"
INDEX_SUFFIX = ".db"
LENGTH_BYTES = 8
HEADER_SIZES = 16 * 2**10, 128 * 2**20
PAGE_SIZES = 32 * 2**10, 256 * 2**20
MOST_SHARDS = 1000

_PLACES = (
    "SELECT PAGE_ID_RAW, PAGE_OFFSET_RAW, PAGE_OFFSET_RAW_END, PAGE_ID_BLOB, PAGE_OFFSET_BLOB, "
    "PAGE_OFFSET_BLOB_END FROM INDEXES ORDER BY ROW_ID"
)
_LARGEST_INDEX_VALUE = 2**20
_BYTES_AT_ONCE = 64 * 1024


@dataclass(frozen=True)
class Layout:
    """The header fields that all files of a set have in common."""

    codec: RowCodec
    names: list[str]
    index_fields: list[str]
    description: str = ""
    header_size: int = 16 * 2**20
    page_size: int = 32 * 2**20


class Shard:
    """One MindRecord file. It keeps nothing open, so it can be used after a fork or pickling."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._places: Array | None = None
        self._version = FileVersion(path)
        index = path + INDEX_SUFFIX
        self._index_version = FileVersion(index) if os.path.isfile(index) else None
        try:
            header = _read_header(path)
            self.layout = _layout(header)
            self.number = checks.integer("shard_id", header["shard_id"], 0, len(self.layout.names) - 1)
            pages = [page for page in header["page"] or () if page["page_type"] == "BLOB_DATA"]
            count = sum(page["end_row_id"] - page["start_row_id"] for page in pages)
            self._count = checks.integer("The number of rows", count)
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            problem = f"its header lacks {error}." if isinstance(error, KeyError) else error
            hint = " Name the data files, and not their indexes." if path.endswith(INDEX_SUFFIX) else ""
            raise DataError(f"{path} is not a MindRecord file that can be read: {problem}{hint}") from None

    def __len__(self) -> int:
        return self._count

    def locate(self, number: int) -> str:
        """Name a row. Numbers count from 0."""
        return f"row {number} of {self.path}"

    def load_index(self) -> Array:
        """Return the start and end in the file of each row's raw and blob parts, with shape (rows, 2, 2)."""
        if self._places is None:
            try:
                places = self._check_places(self._query_index())
            finally:
                # The header, which may have been read long ago, and the index must be of one version.
                self._version.check()
                if self._index_version:
                    self._index_version.check()
            # The file's own ends are header and padding, which many files have in common.
            self._version.sample([*places[:1, :, 0].flat, *places[-1:, :, 0].flat])
            self._places = places
        return self._places

    def rows(self, numbers: Iterable[int], fields: Sequence[Field]) -> Iterator[list[Any]]:
        """Yield the values of `fields` in some rows. A part that holds none of them is not read."""
        decode, blobs = self.layout.codec.decode, sum(field.is_blob for field in fields)
        has_raw, has_blob = blobs < len(fields), blobs > 0
        for group, sizes, starts in self._groups(numbers, has_raw, has_blob):
            parts = map(_contents, self._version.read(sizes, starts), sizes)
            for number in group:
                try:
                    yield decode(next(parts) if has_raw else None, next(parts) if has_blob else None, fields)
                except DataError as error:
                    raise DataError(f"Cannot read {self.locate(number)}. {error}") from None

    def _groups(
        self, numbers: Iterable[int], has_raw: bool, has_blob: bool
    ) -> Iterator[tuple[list[int], list[int], list[int]]]:
        """Yield rows to read under one check of the file, with the sizes and starts of their parts."""
        places, wanted = self.load_index(), slice(0 if has_raw else 1, 2 if has_blob else 1)
        group, sizes, starts, total = [], [], [], 0
        for number in numbers:
            group.append(number)
            for start, end in places[number].tolist()[wanted]:
                sizes.append(end - start)
                starts.append(start)
                total += end - start
            if total >= _BYTES_AT_ONCE:
                yield group, sizes, starts
                group, sizes, starts, total = [], [], [], 0
        if group:
            yield group, sizes, starts

    def _query_index(self) -> Array:
        index = self.path + INDEX_SUFFIX
        if not os.path.isfile(index):
            raise DataError(f"{index} is missing. A MindRecord file needs its index beside it.")
        address = Path(index).absolute().as_uri() + "?mode=ro&immutable=1"
        try:
            with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
                # The file is data: it must not make SQLite run its views, or build huge values.
                database.set_authorizer(_only_tables)
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LARGEST_INDEX_VALUE)
                owner = database.execute("SELECT NAME FROM SHARD_NAME").fetchone()
                if owner != (name := self.layout.names[self.number],):
                    raise ValueError(f"it was not written for {name!r}")
                return np.fromiter(database.execute(_PLACES), np.dtype((np.int64, 6)))
        except (sqlite3.Error, ValueError, TypeError, OverflowError) as error:
            raise DataError(f"{index} is not the index of {self.path}: {error}.") from None

    def _check_places(self, table: Array) -> Array:
        index, layout, size = self.path + INDEX_SUFFIX, self.layout, self._version.size
        if len(table) != self._count:
            raise DataError(f"{self.path} has {self._count} rows, but its index {index} has {len(table)}.")
        pages, starts, ends = table.reshape(-1, 2, 3).transpose(2, 0, 1)
        sound = (pages >= 0) & (pages < 2**31) & (starts >= 0) & (ends <= layout.page_size)
        sound &= (starts < ends) & (ends - starts >= LENGTH_BYTES)
        if not sound.all():
            raise DataError(f"{index} is damaged: it gives no valid place for row {sound.all(1).argmin()}.")
        places: Array = (
            np.stack([starts, ends], 2) + (layout.header_size + pages * layout.page_size)[..., None]
        )
        if (beyond := (places > size).any((1, 2))).any():
            raise DataError(f"Cannot read {self.locate(int(beyond.argmax()))}. The file is cut off.")
        return places


def open_set(path: str) -> list[Shard]:
    """Return all files of the set that `path` belongs to."""
    given = Shard(path)
    shards = []
    for number, name in enumerate(given.layout.names):
        sibling = os.path.join(os.path.dirname(path), name)
        if number == given.number:
            shard = given
        elif not os.path.isfile(sibling):
            raise DataError(
                f"{sibling} is missing, but was written as part of one set with {path}. "
                "To read only some files, or renamed ones, name them in a list."
            )
        elif (shard := Shard(sibling)).number != number or shard.layout.names != given.layout.names:
            raise DataError(f"{sibling} was not written as part of one set with {path}.")
        shards.append(shard)
    return shards


def select_fields(shards: Sequence[Shard], names: Sequence[str] | None) -> list[Field]:
    """Return the named fields, or all in order of name, having checked that all files agree."""
    first = shards[0]
    fields = first.layout.codec.fields
    for shard in shards:
        if shard.layout.codec.fields != fields:
            raise DataError(
                f"The files have different schemas: {first.path} has {first.layout.codec.schema()}, "
                f"but {shard.path} has {shard.layout.codec.schema()}."
            )
    for name in names or ():
        if name not in fields:
            raise DataError(f"{first.path} has no field '{name}'. Its fields are {list(fields)}.")
    return [fields[name] for name in names or fields]


def _read_header(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(LENGTH_BYTES), "little")
        if not 0 < length <= min(HEADER_SIZES[1], os.fstat(file.fileno()).st_size - LENGTH_BYTES):
            raise ValueError("it does not start with a header. It may be unfinished, cut off or encrypted.")
        return checks.instance("Its header", json.loads(file.read(length)), dict)


def _layout(header: dict[str, Any]) -> Layout:
    if header["version"] != VERSION:
        raise ValueError(f"its version is {header['version']!r:.20}, and only {VERSION} is supported.")
    (schema,) = header["schema"]
    codec = RowCodec(schema["schema"])
    if (schema["blob_fields"] or []) != codec.blob_fields:
        raise ValueError("its blob_fields do not agree with its schema.")
    addresses = checks.instance("shard_addresses", header["shard_addresses"], list)
    return Layout(
        codec,
        [os.path.basename(address) for address in addresses],
        [entry["index_field"] for entry in header["index_fields"] or ()],
        str(schema["desc"]),
        checks.integer("header_size", header["header_size"], *HEADER_SIZES),
        checks.integer("page_size", header["page_size"], *PAGE_SIZES),
    )


def _only_tables(action: int, table: object, column: object, database: object, view: object) -> int:
    allowed = view is None and action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ)
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _contents(part: bytes, size: int) -> bytes:
    if len(part) != size or int.from_bytes(part[:LENGTH_BYTES], "little") != size - LENGTH_BYTES:
        raise DataError("Its length is not what the index says: one of the two is damaged.")
    return part[LENGTH_BYTES:]
