"""Reads the footer of a Parquet file, and keeps the little that planning needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.extras import LazyModule
from loader._formats.parquet.arrow_fields import pa
from loader._formats.parquet.schemas import Schema, chosen_names
from loader._formats.storage.data_file import HEAD_BYTES, DataFile, is_damage
from loader._formats.storage.identify import wrong_format

pq = LazyModule("pyarrow.parquet", "arrow")

LARGEST_FOOTER = 1 << 28
"""In bytes."""

_TAIL_BYTES = 1 << 16
# What a value takes once it is decoded, at least. A dictionary makes the stored size far smaller.
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}
_OBJECT_BYTES = 64


class RowGroup(NamedTuple):
    """A row group that has rows. `first` counts the file's rows before it. `nbytes` is an estimate."""

    number: int
    first: int
    rows: int
    nbytes: int


class Footer(NamedTuple):
    """What is known of a file's asked columns. If there is a `fault`, it has no schema and no row groups.

    Attributes:
        size: Its own bytes, up to the end of the file.
        ranges: For a remote file, by row group and stored column, the start and the end of the data.
    """

    checksum: int
    schema: Schema = ()
    row_groups: Sequence[RowGroup] = ()
    size: int = 0
    ranges: Array | None = None
    fault: DataError | None = None


class FooterReader:
    """Reads the footers of files that mostly have one schema, which is then described and kept once."""

    def __init__(self, columns: tuple[str, ...] | None) -> None:
        self._columns = columns
        self._last: tuple[Any, Schema] | None = None

    def read(self, file: DataFile) -> Footer:
        """Return a file's footer, or what is wrong with it."""
        data = b""
        file.require_ranges()
        try:
            data = _footer_bytes(file)
            parquet = parsed(data)
            schema = self._schema(parquet.schema_arrow)
            leaves = leaves_of(parquet, [name for name, _ in schema])
            groups = _row_groups(parquet.metadata, leaves)
            ranges = _ranges(parquet.metadata, leaves) if file.is_remote else None
            return Footer(file.checksum(data), schema, groups, len(data), ranges)
        except Exception as error:
            if not is_damage(error):
                raise
            cause = error if isinstance(error, DataError) else f"Its footer is damaged: {error}".strip()
            other = wrong_format(file.name, file.read([HEAD_BYTES], [0])[0], "parquet")
            return Footer(file.checksum(data), fault=other or DataError(f"{file.name}: {cause}"))

    def _schema(self, arrow: Any) -> Schema:
        if (last := self._last) and last[0].equals(arrow):
            return last[1]
        schema = tuple((name, arrow.field(name).type) for name in chosen_names(arrow, self._columns))
        self._last = arrow, schema
        return schema


def _footer_bytes(file: DataFile) -> bytes:
    """Return the end of a file, from the start of its footer."""
    (tail,) = file.read([_TAIL_BYTES], [max(file.size - _TAIL_BYTES, 0)])
    if tail.endswith(b"PARE"):
        raise DataError("It is encrypted, and such Parquet files are not read.")
    size = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(b"PAR1") or size > file.size:
        raise DataError("It has no Parquet footer: it is cut off, is still being written or is not Parquet.")
    if size > LARGEST_FOOTER:
        raise DataError(f"Its footer takes {size:,} bytes, and the limit is {LARGEST_FOOTER:,}.")
    if size > len(tail):
        return file.read([size - len(tail)], [file.size - size])[0] + tail
    return tail[-size:]


def parsed(footer: bytes) -> Any:
    """Return a `ParquetFile` that knows all but the data."""
    return pq.ParquetFile(pa.BufferReader(footer), pre_buffer=False)


def leaves_of(parquet: Any, names: Sequence[str]) -> list[int]:
    """Number the stored columns that make up these. By name, pyarrow would take "a.b" for a member of "a"."""
    wanted = set(names)
    return [number for number, path in enumerate(parquet.reader.column_paths) if path[0] in wanted]


def _ranges(metadata: Any, leaves: Sequence[int]) -> Array:
    ranges = []
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, leaves):
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            ranges.append((start, start + chunk.total_compressed_size))
    return np.array(ranges, np.int64).reshape(-1, len(leaves), 2)


def _row_groups(metadata: Any, leaves: Sequence[int]) -> list[RowGroup]:
    groups, first = [], 0
    stored = map(metadata.schema.column, leaves)
    widths = [_VALUE_BYTES.get(column.physical_type, _OBJECT_BYTES) for column in stored]
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if (rows := group.num_rows) > 0:
            chunks = zip(map(group.column, leaves), widths, strict=True)
            nbytes = sum(
                max(chunk.total_uncompressed_size, chunk.num_values * width) for chunk, width in chunks
            )
            groups.append(RowGroup(number, first, rows, max(nbytes, 8 * rows)))
        first += rows
    if first != metadata.num_rows:
        raise DataError(f"Its footer is damaged: it counts {metadata.num_rows} rows, and its groups {first}.")
    return groups
