"""Cuts a stream of Arrow record batches anew, by the decoded size of their rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from loader._core.columnar import Column
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.table import Table
from loader._formats.corpus import Part, Position
from loader._formats.parquet.arrow_fields import field_of_array, pa, row_sizes
from loader._formats.storage.data_file import is_damage


class Sized(NamedTuple):
    """A record batch, and the decoded bytes of each of its rows."""

    batch: Any
    sizes: Array

    def rows(self, start: int, stop: int | None = None) -> Sized:
        """A view of some rows."""
        return Sized(self.batch[start:stop], self.sizes[start:stop])


def sized(batch: Any) -> Sized:
    """Measure a batch's rows."""
    sizes, fixed = np.zeros(len(batch), np.int64), 0
    for number, kind in enumerate(batch.schema.types):
        if pa.types.is_primitive(kind) and not pa.types.is_null(kind):
            fixed += max(1, kind.bit_width // 8)
        else:
            sizes += row_sizes(batch.column(number))
    return Sized(batch, sizes + fixed)


class BatchCutter:
    """Cuts record batches into parts, from row number `row` on. Where it cuts depends on the rows alone.

    Attributes:
        row: The number of the next row.
        readable: How many rows have been decoded.
        damage: What the decoder said, once it has failed. That ends the rows.
    """

    def __init__(self, batches: Iterator[Sized], row: int) -> None:
        self._batches = batches
        self._waiting: list[Sized] = []
        self.row, self.readable = row, 0
        self.damage: str | None = None

    def has_rows(self) -> bool:
        """Whether a row is left."""
        while not self._waiting and self._decode():
            pass
        return bool(self._waiting)

    def cut(self, most_rows: int, part_bytes: int) -> Sized:
        """Take `most_rows` rows. If they are far larger than `part_bytes`, take what fits, or one."""
        nbytes = sum(each.sizes.sum() for each in self._waiting)
        while self.readable - self.row < most_rows and nbytes <= 2 * part_bytes and self._decode():
            nbytes += self._waiting[-1].sizes.sum()
        sizes = np.concatenate([each.sizes for each in self._waiting])[:most_rows]
        if sizes.sum() > 2 * part_bytes:
            sizes = sizes[: max(1, sizes.cumsum().searchsorted(part_bytes, "right"))]
        taken, missing = [], len(sizes)
        while missing:
            first = self._waiting.pop(0)
            if len(first.sizes) > missing:
                self._waiting.insert(0, first.rows(missing))
            taken.append(first.batch[:missing])
            missing -= len(taken[-1])
        self.row += len(sizes)
        return Sized(_joined(taken), sizes)

    def _decode(self) -> bool:
        try:
            if (decoded := next(self._batches, None)) is None:
                return False
        except Exception as error:
            if not is_damage(error):
                raise
            self.damage = str(error)
            return False
        skipped = max(0, self.row - self.readable)
        self.readable += len(decoded.sizes)
        if skipped < len(decoded.sizes):
            self._waiting.append(decoded.rows(skipped))
        return True


def part_of(cut: Sized, first: int, place: str, rows_before: int, casts: Mapping[str, Any]) -> Part:
    """Convert some rows, with the columns of `casts` in those types. `place` starts the name of a row."""

    def table(batch: Any) -> Table:
        arrays = zip(batch.schema.names, batch.columns, strict=True)
        return Table(
            {
                name: field_of_array(array.cast(casts[name]) if name in casts else array)
                for name, array in arrays
            }
        )

    bad: list[tuple[int, BaseException]] = []
    rows: Column
    try:
        rows = table(cut.batch)
    except (ValueError, ArithmeticError):  # such as text that is not UTF-8, or the year 10000
        good = []
        for row in range(first, first + len(cut.sizes)):
            try:
                good.append(table(cut.batch.slice(row - first, 1)))
            except (ValueError, ArithmeticError) as error:
                bad.append((row, DataError(f"{place}{rows_before + row}: A value cannot be read: {error}")))
        rows = (Table.joining(good) or []) if good else []
    return Part(first, Position(first + len(cut.sizes)), rows, bad, int(cut.sizes.sum()), False)


def _joined(batches: list[Any]) -> Any:
    if len(batches) == 1:
        return batches[0]
    (joined,) = pa.Table.from_batches(batches).combine_chunks().to_batches()
    return joined
