"""`SplitReader`: keeps the rows of a corpus that belong to one part of a split."""

from __future__ import annotations

import numpy as np

from loader._core.columns import Row
from loader._core.dtypes import Array
from loader._operators.base.readers import Context, Reader
from loader._operators.base.refs import RowRef
from loader._operators.sample.index_samplers import Scattered
from loader._operators.scan.origins import places_of
from loader._operators.scan.part_reader import Fetched, PartReader


class SplitReader(Reader):
    """The reader of a corpus that keeps only the rows on one side of `Dataset.split`.

    Reads as a `PartReader` does. `first_rows` has the number in the corpus of each block's first row.
    """

    def __init__(self, reader: PartReader, part: Scattered, first_rows: Array) -> None:
        self._reader, self._part, self._first_rows = reader, part, first_rows

    def read(self, ref: RowRef, context: Context) -> Row:
        fetched: Fetched = self._reader.read(ref, context)[0]
        if not fetched.rows:
            return [fetched]
        blocks, rows = places_of(np.asarray(fetched.rows.origins))
        kept = np.flatnonzero(self._part.includes(self._first_rows[blocks] + rows))
        return [
            fetched._replace(rows=fetched.rows.take(kept), nbytes=fetched.nbytes * len(kept) // len(rows))
        ]
