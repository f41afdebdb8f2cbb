"""Writes a set of MindRecord files and their indexes, in bounded memory."""

from __future__ import annotations

import contextlib
import json
import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from loader._core.errors import DataError
from loader._formats.records.mindrecord_reader import INDEX_SUFFIX, LENGTH_BYTES, VERSION, Layout
from loader._formats.records.mindrecord_rows import RowCodec
from loader._formats.storage.staging import Staging

EncodedRow = tuple[bytes, bytes, dict[str, Any]]

_MOST_INDEX_FIELDS = 100
_BUFFER_BYTES = 16 * 2**20
# Roughly what the Python objects of a waiting row take, beside its data.
_ROW_OVERHEAD_BYTES = 512
_PLACE_COLUMNS = (
    *("ROW_ID", "PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"),
    *("ROW_GROUP_ID", "PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
)
_SQL_TYPES = {"int32": "INTEGER", "int64": "INTEGER", "float32": "REAL", "float64": "REAL", "string": "TEXT"}


def index_problem(codec: RowCodec, name: str, earlier: Sequence[str]) -> str | None:
    """Say why a field cannot be indexed after the fields `earlier`, if it cannot."""
    if name not in codec.fields or codec.fields[name].is_blob:
        return "it is not a scalar or string field of the schema"
    if name[0].isdigit():
        return "MindSpore cannot query a name that starts with a digit"
    if name.lower() in ["inc", *map(str.lower, earlier)]:
        return "the index already has a column of that name, and SQLite ignores case"
    if len(earlier) == _MOST_INDEX_FIELDS:
        return f"an index holds at most {_MOST_INDEX_FIELDS} fields"
    return None


def default_index_fields(codec: RowCodec) -> list[str]:
    """Return all fields that can be indexed."""
    chosen: list[str] = []
    for name in codec.fields:
        if index_problem(codec, name, chosen) is None:
            chosen.append(name)
    return chosen


def with_indexes(names: Sequence[str]) -> list[str]:
    """Return the names of all files of a set."""
    return [name + suffix for name in names for suffix in ("", INDEX_SUFFIX)]


class SetWriter:
    """Writes the files of `layout` into `staging`. It keeps none open, since there may be a thousand."""

    def __init__(self, staging: Staging, layout: Layout) -> None:
        self._layout = layout
        self._shards = [_ShardWriter(staging.path(name), layout, n) for n, name in enumerate(layout.names)]
        self._waiting_bytes = 0

    def encode(self, row: Mapping[str, Any]) -> EncodedRow:
        """Check a row and encode it for `add`."""
        encoded = self._layout.codec.encode(row)
        size = LENGTH_BYTES + max(len(encoded[0]), len(encoded[1]))
        if size > self._layout.page_size:
            raise DataError(
                f"It takes {size} bytes, which is more than the page size, {self._layout.page_size}."
            )
        return encoded

    def add(self, shard: int, row: EncodedRow) -> None:
        """Append a row to one file."""
        self._shards[shard].waiting.append(row)
        self._waiting_bytes += len(row[0]) + len(row[1]) + _ROW_OVERHEAD_BYTES
        if self._waiting_bytes > _BUFFER_BYTES:
            self._flush()

    def finish(self) -> None:
        """Complete the files."""
        self._flush()
        for shard in self._shards:
            shard.write_header()

    def _flush(self) -> None:
        for shard in self._shards:
            if shard.waiting:
                shard.flush()
        self._waiting_bytes = 0


class _ShardWriter:
    """Lays rows out in groups. A group has a blob page to itself, and a stretch of one raw page."""

    def __init__(self, path: str, layout: Layout, number: int) -> None:
        self.waiting: list[EncodedRow] = []
        self._path, self._layout, self._number = path, layout, number
        self._pages: list[dict[str, Any]] = []
        self._blob_page: dict[str, Any] = {}
        self._raw_page: dict[str, Any] = {}
        self._page_counts = {"BLOB_DATA": 0, "RAW_DATA": 0}
        self._rows = 0
        with open(path, "xb"), self._database() as database:
            self._create_tables(database)

    def flush(self) -> None:
        entries = []
        chunks: dict[int, tuple[int, list[bytes]]] = {}
        for raw, blob, scalars in self.waiting:
            self._make_room(len(raw), len(blob))
            raw_place, blob_place = (
                _append(self._raw_page, raw, chunks),
                _append(self._blob_page, blob, chunks),
            )
            values = [item for name in self._layout.index_fields for item in (0, _for_sql(scalars[name]))]
            entries.append((self._rows, *raw_place, self._blob_page["page_type_id"], *blob_place, *values))
            self._blob_page["end_row_id"] = self._rows = self._rows + 1
        self.waiting.clear()
        with open(self._path, "r+b") as file:
            for page_id, (offset, parts) in chunks.items():
                file.seek(self._layout.header_size + page_id * self._layout.page_size + offset)
                file.writelines(parts)
        with self._database() as database:
            database.executemany(f"INSERT INTO INDEXES VALUES ({', '.join('?' * len(entries[0]))})", entries)

    def write_header(self) -> None:
        layout, codec = self._layout, self._layout.codec
        header = {
            "header_size": layout.header_size,
            "index_fields": [{"index_field": name, "schema_id": 0} for name in layout.index_fields] or None,
            "page": self._pages,
            "page_size": layout.page_size,
            "compression_size": 0,
            "schema": [
                {"blob_fields": codec.blob_fields, "desc": layout.description, "schema": codec.schema()}
            ],
            "shard_addresses": layout.names,
            "shard_id": self._number,
            "statistics": None,
            "version": VERSION,
        }
        text = json.dumps(header, separators=(",", ":")).encode()
        if (size := LENGTH_BYTES + len(text)) > layout.header_size:
            raise DataError(
                f"The header takes {size} bytes, which is more than the header size, {layout.header_size}. "
                "Use a larger header, larger pages or more files."
            )
        with open(self._path, "r+b") as file:
            file.write(len(text).to_bytes(LENGTH_BYTES, "little") + text)
            if not self._pages:
                file.truncate(layout.header_size)

    def _make_room(self, raw_size: int, blob_size: int) -> None:
        room = self._layout.page_size - LENGTH_BYTES
        raw_fits = self._rows > 0 and self._raw_page["page_size"] + raw_size <= room
        if raw_fits and self._blob_page["page_size"] + blob_size <= room:
            return
        self._blob_page = self._new_page("BLOB_DATA", self._rows)
        self._blob_page["row_group_ids"].append({"id": 0, "offset": 0})
        if not raw_fits:
            self._raw_page = self._new_page("RAW_DATA", 0)
        group = {"id": self._blob_page["page_type_id"], "offset": self._raw_page["page_size"]}
        self._raw_page["row_group_ids"].append(group)

    def _new_page(self, kind: str, first_row: int) -> dict[str, Any]:
        page = {
            "end_row_id": first_row,
            "page_id": len(self._pages),
            "page_size": 0,
            "page_type": kind,
            "page_type_id": self._page_counts[kind],
            "row_group_ids": [],
            "shard_id": self._number,
            "start_row_id": first_row,
        }
        self._page_counts[kind] += 1
        self._pages.append(page)
        return page

    def _create_tables(self, database: sqlite3.Connection) -> None:
        columns, keys = [f"{name} INT NOT NULL" for name in _PLACE_COLUMNS], ["ROW_ID"]
        for position, name in enumerate(self._layout.index_fields):
            # A column's name cannot be a parameter. A schema allows only letters, digits and '_' in it.
            field = self._layout.codec.fields[name]
            columns += [f"INC_{position} INT", f'"{field.name}_0" {_SQL_TYPES[field.type]}']
            keys.append(f"INC_{position}")
        database.execute(f"CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY({', '.join(keys)}))")
        database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
        database.execute("INSERT INTO SHARD_NAME VALUES (?)", [self._layout.names[self._number]])

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self._path + INDEX_SUFFIX)) as database:
                # The staging folder is thrown away after any failure, and is synced before it is published.
                database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
                yield database
                database.commit()
        except sqlite3.Error as error:
            raise OSError(f"Cannot write the index of {self._layout.names[self._number]}: {error}") from error


def _append(page: dict[str, Any], part: bytes, chunks: dict[int, tuple[int, list[bytes]]]) -> tuple[int, ...]:
    """Give `part` the next place on `page`, and queue it in `chunks`. Return the page, start and end."""
    start = page["page_size"]
    page["page_size"] += LENGTH_BYTES + len(part)
    chunks.setdefault(page["page_id"], (start, []))[1].extend(
        (len(part).to_bytes(LENGTH_BYTES, "little"), part)
    )
    return page["page_id"], start, page["page_size"]


def _for_sql(value: Any) -> Any:
    # SQLite would store NaN as NULL, which MindSpore cannot read.
    return "nan" if isinstance(value, float) and math.isnan(value) else value
