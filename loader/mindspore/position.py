"""Where a dataset stands, for callers that cannot reach its iterator, such as a callback of `Model.train`."""

from __future__ import annotations

from loader._checkpoint.state import Cursor
from loader._execution.progress import Progress


class Position:
    """Where a dataset's newest iterator stands, or the state that was loaded for its next ones.

    It holds each one's progress and not the iterator, so a dropped iterator still ends its workers.
    """

    def __init__(self, loaded: Cursor | None = None) -> None:
        self._loaded = loaded
        self._loops: list[Progress] = []

    @property
    def loaded(self) -> Cursor | None:
        """Where new iterators start, until one has finished that epoch. So a look at a batch is harmless."""
        self._forget_if_passed()
        return self._loaded

    @property
    def current(self) -> Progress | None:
        """The newest iterator's that is still in use, so that an evaluation in between does not count."""
        return next(filter(_is_open, reversed(self._loops)), self._loops[-1]) if self._loops else None

    def follow(self, progress: Progress) -> None:
        """Hear of a new iterator."""
        self._forget_if_passed()
        self._loops = [*filter(_is_open, self._loops), progress]

    def _forget_if_passed(self) -> None:
        loaded = self._loaded
        if loaded is not None and any(loop._cursor.epoch > loaded.epoch for loop in self._loops):
            self._loaded = None


def _is_open(progress: Progress) -> bool:
    return not progress._closed and (not progress._is_settled or progress.has_epochs_left())
