"""`ParquetCorpus`: Parquet files, with a block for each row group."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from loader._core.columnar import Column
from loader._core.errors import DataError
from loader._core.extras import require
from loader._core.table import Table
from loader._formats.corpus import Corpus, Part, Position
from loader._formats.parquet.arrow_fields import field_of_array, pa
from loader._formats.parquet.footer import (
    Footer,
    FooterReader,
    RowGroup,
    difference,
    leaves_of,
    parsed,
    pq,
)
from loader._formats.storage.background import in_parallel
from loader._formats.storage.data_file import ByteRange, DataFile, is_damage

_BUFFER_BYTES = 1 << 16  # for each column; without one, pyarrow loads a column's whole chunk
_FAULTY = RowGroup(number=-1, first=0, rows=1, part_rows=1)
_MOST_FOOTERS = 32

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
        self.faults = list(self._faults.values())
        blocks = [
            (number, *group)
            for number, footer in enumerate(footers)
            for group in ([_FAULTY] if number in self._faults else footer.row_groups)
        ]
        self._blocks = np.array(blocks, np.int64).reshape(-1, 5)
        rows, part_rows = self._blocks[:, 3], self._blocks[:, 4]
        self.row_counts, self.part_counts = rows.copy(), -(-rows // part_rows)

    def read(self, block: int, start: Position) -> Generator[Part, None, None]:
        number, group = self._block(block)
        file = self._files[number]
        if start.row >= group.rows:
            return
        if number in self._faults:
            file.check()
            yield Part(0, Position(1), [], [(0, DataError(*self._faults[number].args))], 0, True)
            return
        damage = None
        batches = _batches(
            file, self._ranges_of(number, group), lambda: self._footer(number), group, self._names
        )
        with contextlib.closing(batches):
            for first in range(0, group.rows, group.part_rows):
                end = min(first + group.part_rows, group.rows)
                try:
                    batch = None if damage else next(batches)
                except Exception as error:
                    if not is_damage(error):
                        raise
                    batch, lost = None, f"rows {group.first + first} to {group.first + group.rows - 1}"
                    damage = DataError(f"{file.name}, {lost}: The row group is damaged: {error}".strip())
                if end > start.row:
                    file.check()
                    if damage:
                        bad = [(row, damage) for row in range(first, end)]
                        yield Part(first, Position(end), [], bad, 0, end == group.rows)
                    else:
                        yield self._part(batch, file, group, first)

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

    def _part(self, batch: Any, file: DataFile, group: RowGroup, first: int) -> Part:
        bad: list[tuple[int, BaseException]] = []
        rows: Column
        try:
            rows = self._table(batch)
        except (ValueError, ArithmeticError):  # such as text that is not UTF-8, or the year 10000
            good = []
            for row in range(first, first + len(batch)):
                try:
                    good.append(self._table(batch.slice(row - first, 1)))
                except (ValueError, ArithmeticError) as error:
                    place = f"{file.name}, row {group.first + row}"
                    bad.append((row, DataError(f"{place}: A value cannot be read: {error}")))
            rows = (Table.joining(good) or []) if good else []
        end = first + len(batch)
        return Part(first, Position(end), rows, bad, batch.nbytes, end == group.rows)

    def _table(self, batch: Any) -> Table:
        return Table({name: field_of_array(batch.column(name)) for name in self._names})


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
    return [column.name for column in usual], faults


def _batches(
    file: DataFile,
    ranges: Sequence[ByteRange],
    footer: Callable[[], Any],
    group: RowGroup,
    names: Sequence[str],
) -> Generator[Any, None, None]:
    """Yield a record batch for each part of a row group."""
    with file.open(ranges) as source:
        parquet = pq.ParquetFile(
            source,
            metadata=footer().metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,  # it would start pyarrow's threads
            page_checksum_verification=True,
        )
        leaves = leaves_of(parquet, names)
        batches = parquet.reader.iter_batches(group.part_rows, [group.number], leaves, use_threads=False)
        for first in range(0, group.rows, group.part_rows):
            pieces, missing = [], min(group.part_rows, group.rows - first)
            while missing > 0 and (piece := next(batches, None)) is not None:
                pieces.append(piece)
                missing -= len(piece)
            if missing:
                raise DataError(f"it does not have the {group.rows} rows that the footer gives it.")
            yield pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces)
