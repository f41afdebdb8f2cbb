"""The stream of any node whose references the user's code decides, such as a generator."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable, Generator

import numpy as np

from loader._core.checksums import chained
from loader._core.errors import DatasetError
from loader._operators.base.positions import Position
from loader._operators.base.refs import LoadedRow, RowRef, checksum_of_ref, size_of
from loader._operators.base.streams import Stream, Stretch, as_block, close_unless_running

_STRETCH_BYTES = 4 << 20
_FEWEST_JOINED = 16  # a block is quicker to weigh, send and stack than so many rows


class ReplayedStream(Stream):
    """A stream that resumes by running from the beginning. No later stage sees the rows that it passes over.

    Its state is a checksum of the references so far, which the replay must arrive at.
    """

    def __init__(
        self, start: Position, refs: Generator[RowRef, None, None], differs: Callable[[], None]
    ) -> None:
        super().__init__(start)
        self._refs, self._differs = refs, differs
        self._checksum = 0
        self._is_behind = bool(start.number)

    def close(self) -> None:
        super().close()
        close_unless_running(self._refs)

    def catch_up(self) -> None:
        if not self._is_behind:
            return
        self._is_behind = False
        passed = map(checksum_of_ref, itertools.islice(self._refs, self.start.number))
        self._checksum = functools.reduce(chained, passed, 0)
        if (self._checksum,) != self.start.state:
            self._differs()

    def _more(self, count: int) -> Stretch | None:
        self.catch_up()
        rows: list[RowRef] = []
        nbytes = 0
        try:
            for ref in itertools.islice(self._refs, count):
                rows.append(ref)
                if (nbytes := nbytes + size_of(ref)) > _STRETCH_BYTES:
                    break
        except DatasetError as error:
            if not rows:
                raise
            self._failure = error
        if not rows:
            return None
        # As `chained` would, for the row that a state is asked for and not for every row.
        checksums = np.fromiter(map(checksum_of_ref, rows), "<i8", len(rows))
        first, before, self._checksum = self.made, self._checksum, zlib.crc32(checksums.data, self._checksum)
        are_loaded = len(rows) >= _FEWEST_JOINED and all(type(ref) is LoadedRow and ref.row for ref in rows)
        return Stretch(
            as_block(rows) if are_loaded else rows,
            lambda count: Position(first + count, (zlib.crc32(checksums[:count].data, before),)),
        )
