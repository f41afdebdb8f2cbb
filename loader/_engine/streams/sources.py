"""The streams that have no other stream for an input."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Mapping

import numpy as np

from loader._core.checksums import chained
from loader._core.errors import DatasetError
from loader._engine.checkpoints import Checkpoint, Log, Wanted
from loader._engine.orders import Positions
from loader._engine.refs import Refs, RowRef, checksum_of_ref, size_of
from loader._engine.streams.base import Stream, close_unless_running

# A look-up has a fixed cost in each input that it reaches, so it takes many source rows at once.
_FIRST_LOOKUP_ROWS = 64
_RUN_BYTES = 4 << 20


class IndexedStream(Stream):
    """Rows that are found by arithmetic, so that it can start anywhere. `fields` go into its checkpoints."""

    def __init__(self, start: Checkpoint, positions: Positions, fields: Mapping[str, list[int]]) -> None:
        super().__init__(start)
        self._positions, self._fields = positions, fields
        wanted, length = start.wanted, positions.length
        self._count = int(np.count_nonzero(wanted.pending < length)) + max(0, length - wanted.start)
        self._lookup_rows = _FIRST_LOOKUP_ROWS

    @property
    def rows_left(self) -> int:
        return self._count - self._made + self.rows_at_hand

    def _more(self, count: int) -> Refs:
        positions = self._positions
        count = min(max(count, self._lookup_rows // positions.rows_per_ref), self._count - self._made)
        self._lookup_rows = min(4 * self._lookup_rows, positions.rows_per_lookup)
        return positions.order(self._numbers(count)) if count else []

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        return Checkpoint(wanted, self._fields)


class ReplayedStream(Stream):
    """Rows that the user's code decides, such as a generator's. It resumes by running from the beginning.

    No later stage sees the rows that are passed over. `on_difference` is called if they are not those of the
    run that is being resumed.
    """

    def __init__(
        self,
        start: Checkpoint,
        refs: Generator[RowRef, None, None],
        on_difference: Callable[[], None],
        logs: bool,
    ) -> None:
        super().__init__(start)
        self._all, self._on_difference = refs, on_difference
        self._checksum = 0
        self._log = Log(2, logs)  # each row's number, and the checksum up to it

    def close(self) -> None:
        super().close()
        close_unless_running(self._all)

    def _more(self, count: int) -> Refs:
        rows: list[RowRef] = []
        nbytes = 0
        try:
            for ref in itertools.islice(self._all, count):
                rows.append(ref)
                if (nbytes := nbytes + size_of(ref)) > _RUN_BYTES:
                    break
        except DatasetError as error:
            if not rows:
                raise
            self._failure = error
        if rows and self._log.kept:
            checksums = list(
                itertools.accumulate(map(checksum_of_ref, rows), chained, initial=self._checksum)
            )
            first, self._checksum = self._next_number(), checksums[-1]
            self._log.add(range(first, first + len(rows)), checksums[1:])
        return rows

    def catch_up(self) -> None:
        pending = set(self.start.wanted.pending.tolist())
        early: list[RowRef] = []
        for number, ref in enumerate(itertools.islice(self._all, self.start.wanted.start)):
            self._checksum = chained(self._checksum, checksum_of_ref(ref))
            if number in pending:
                early.append(ref)
        self._run, self._made = early, len(pending)
        if self._checksum != self.start.number("checksum"):
            self._on_difference()

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        if wanted.start == self.start.wanted.start:
            return self.start._replace(wanted=wanted)
        numbers, checksums = self._log.read()
        if forgets:
            self._log.keep(lambda columns: columns[0] >= wanted.start - 1)
        return Checkpoint(wanted, {"checksum": checksums[numbers == wanted.start - 1]})
