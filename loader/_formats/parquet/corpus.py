"""`ParquetCorpus`: Parquet files, with a block for each row group."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from loader._core.errors import DataError
from loader._core.extras import require
from loader._formats.corpus import PART_BYTES, Corpus, Part, Position, faulty_block
from loader._formats.parquet.batches import BatchCutter, Sized, part_of, sized
from loader._formats.parquet.footer import (
    Footer,
    FooterReader,
    RowGroup,
    leaves_of,
    parsed,
    pq,
)
from loader._formats.parquet.schemas import common_types, difference
from loader._formats.storage.background import in_parallel
from loader._formats.storage.data_file import ByteRange, DataFile

_BUFFER_BYTES = 1 << 16  # for each column; without one, pyarrow loads a column's whole chunk
_FAULTY = RowGroup(number=-1, first=0, rows=1, nbytes=8)
_MOST_FOOTERS = 32
_LEAST_BATCH_BYTES = 1 << 18  # smaller batches would make skipping slow
_MOST_TEXT_ROWS = 4096
_MOST_SURPRISE_BYTES = 32 << 20
_BAD_ROW_BYTES = 64

# A footer can be far larger than one of its row groups, so a process keeps the last few.
_footers: dict[DataFile, Any] = {}


class ParquetCorpus(Corpus):
    """The rows of Parquet files, as dicts of `columns`, or of all columns.

    The counts of the footers always hold: damage inside a row group makes each row that it hides a bad row.
    """

    def __init__(self, files: Sequence[DataFile], columns: tuple[str, ...] | None) -> None:
        require("pyarrow.parquet", "arrow")
        self._files = list(files)
        self.files = [file.name for file in files]
        footers = in_parallel(FooterReader(columns).read, files)
        self.checksums = [footer.checksum for footer in footers]
        self.is_remote = any(file.is_remote for file in files)
        self._ranges = [footer.ranges for footer in footers]
        self._footer_ranges = [
            (file.size - footer.size, file.size) for file, footer in zip(files, footers, strict=True)
        ]
        self._names, self._faults = _compare(self.files, footers)
        sound = (
            footer.schema
            for number, footer in enumerate(footers)
            if footer.row_groups and number not in self._faults
        )
        self._casts = common_types(dict.fromkeys(sound))
        self.faults = list(self._faults.values())
        blocks = [
            (number, *group)
            for number, footer in enumerate(footers)
            for group in ([_FAULTY] if number in self._faults else footer.row_groups)
        ]
        self._blocks = np.array(blocks, np.int64).reshape(-1, 5)
        self.row_counts, self.sizes = self._blocks[:, 3].copy(), self._blocks[:, 4].copy()
        self.block_files = self._blocks[:, 0]

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        number, group = self._block(block)
        file = self._files[number]
        if start.row >= group.rows:
            return
        if number in self._faults:
            file.check()
            yield from faulty_block(self._faults[number], start)
            return
        part_rows = -(-group.rows // -(-group.nbytes // part_bytes))
        batch_bytes = max(part_bytes, _LEAST_BATCH_BYTES)
        ranges = self._ranges_of(number, group)
        batch_rows = part_rows * (batch_bytes // part_bytes)
        batches = _batches(
            file, ranges, lambda: self._footer(number), group, self._names, batch_rows, batch_bytes
        )
        cutter, first = BatchCutter(batches, start.row), start.row
        with contextlib.closing(batches):
            while first < group.rows and cutter.has_rows():
                most_rows = min(part_rows - first % part_rows, group.rows - first)
                yield self._part(cutter.cut(most_rows, part_bytes), file, group, first)
                first = cutter.row
        place = f"{file.name}, rows {group.first + cutter.readable} to {group.first + group.rows - 1}"
        damage = DataError(f"{place}: The row group is damaged: {cutter.damage}".strip())
        while first < group.rows:
            file.check()
            end = min(first + max(1, part_bytes // _BAD_ROW_BYTES), group.rows)
            yield Part(
                first, Position(end), [], [(row, damage) for row in range(first, end)], 0, end == group.rows
            )
            first = end

    def prefetch(self, block: int, start: Position) -> None:
        number, group = self._block(block)
        if number not in self._faults:
            if self._files[number] not in _footers:
                self._files[number].prefetch([self._footer_ranges[number]])
            self._files[number].prefetch(self._ranges_of(number, group))

    def describe(self, block: int, row: int) -> str:
        number, group = self._block(block)
        name = self.files[number]
        return name if number in self._faults else f"row {group.first + row} of {name}"

    def _block(self, block: int) -> tuple[int, RowGroup]:
        number, *group = self._blocks[block].tolist()
        return number, RowGroup(*group)

    def _ranges_of(self, number: int, group: RowGroup) -> list[ByteRange]:
        ranges = self._ranges[number]
        return [] if ranges is None else list(map(tuple, ranges[group.number].tolist()))

    def _footer(self, number: int) -> Any:
        file, (start, end) = self._files[number], self._footer_ranges[number]
        if (footer := _footers.pop(file, None)) is None:
            with file.open([(start, end)]) as source:
                source.seek(start)
                footer = parsed(source.read(end - start))
            file.check()
        _footers[file] = footer
        for oldest in list(_footers)[:-_MOST_FOOTERS]:
            _footers.pop(oldest, None)
        return footer

    def _part(self, cut: Sized, file: DataFile, group: RowGroup, first: int) -> Part:
        file.check()
        cut = cut._replace(batch=cut.batch.select(self._names))
        part = part_of(cut, first, f"{file.name}, row ", group.first, self._casts)
        return part._replace(is_last=part.end.row == group.rows)


def _compare(names: Sequence[str], footers: Sequence[Footer]) -> tuple[list[str], dict[int, DataError]]:
    """Return the columns that most files have, and the fault of each file that cannot give them."""
    schemas = collections.Counter(footer.schema for footer in footers if footer.row_groups)
    usual = max(schemas, key=schemas.__getitem__, default=())
    example = next((name for name, footer in zip(names, footers, strict=True) if footer.schema == usual), "")
    differences = {schema: difference(schema, usual) for schema in schemas}
    faults = {}
    for number, footer in enumerate(footers):
        if footer.fault:
            faults[number] = footer.fault
        elif footer.row_groups and (how := differences[footer.schema]):
            faults[number] = DataError(
                f"{names[number]}: Its schema differs from that of {example}: {how}. "
                "Ask only for the columns that the files share."
            )
    return [name for name, _ in usual], faults


def _batches(
    file: DataFile,
    ranges: Sequence[ByteRange],
    footer: Callable[[], Any],
    group: RowGroup,
    names: Sequence[str],
    batch_rows: int,
    batch_bytes: int,
) -> Generator[Sized, None, None]:
    """Yield a row group in batches. They never depend on the start, so damage hides the same rows."""
    with file.open(ranges) as source:
        parquet = pq.ParquetFile(
            source,
            metadata=footer().metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,  # it would start pyarrow's threads
            page_checksum_verification=True,
        )
        leaves = leaves_of(parquet, names)
        # The footer does not tell how large repeated texts are, only that none is larger than its column.
        # So batches of text start small, and grow as far as the rows so far allow.
        chunks = map(parquet.metadata.row_group(group.number).column, leaves)
        text_bytes = sum(
            each.total_uncompressed_size for each in chunks if each.physical_type == "BYTE_ARRAY"
        )
        safe_rows = _MOST_SURPRISE_BYTES // max(1, text_bytes)
        most_rows = max(safe_rows, _MOST_TEXT_ROWS)
        rows, done = min(max(safe_rows // 16, 4), batch_rows), 0
        batches = parquet.reader.iter_batches(rows, [group.number], leaves, use_threads=False)
        while done < group.rows:
            parquet.reader.set_batch_size(min(rows, batch_rows - done % batch_rows))
            ready = [sized(batch) for batch in itertools.islice(batches, 1)]
            if not ready or done + len(ready[0].sizes) > group.rows:
                raise DataError(f"it does not have the {group.rows} rows that the footer gives it.")
            done += len(ready[0].sizes)
            fitting = int(2 * batch_bytes / max(1, ready[0].sizes.mean()))
            rows = max(1, min(16 * rows, fitting, most_rows))
            yield ready.pop()
