"""The stream of any node whose references the user's code decides, such as a generator."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Generator

from loader._core.checksums import chained
from loader._core.errors import DatasetError
from loader._operators.base.positions import Position
from loader._operators.base.refs import RowRef, checksum_of_ref, size_of
from loader._operators.base.streams import Stream, Stretch, close_unless_running

_STRETCH_BYTES = 4 << 20


class ReplayedStream(Stream):
    """It resumes by running from the beginning. No later stage sees the rows that are passed over.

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
        checksums = list(itertools.accumulate(map(checksum_of_ref, rows), chained, initial=self._checksum))
        first, self._checksum = self.made, checksums[-1]
        return Stretch(rows, lambda count: Position(first + count, (checksums[count],)))
