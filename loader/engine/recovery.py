"""What becomes of filtered and bad rows where a plan is cut."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from loader.columns import copy_nested
from loader.engine.incidents import logger
from loader.engine.keys import Bad, Key
from loader.errors import DatasetError, locate, pipeline_error
from loader.settings import ErrorSamplesMode, Settings

__all__ = ["SkippedRow"]


@dataclass(frozen=True)
class SkippedRow:
    """A row that was skipped or replaced. `index` is None, and `indices` is set, if it was a whole batch."""

    epoch: int
    stage: str | None
    index: int | None
    indices: list[int] | None
    message: str


class Recovery:
    """Applies the error mode, and appends to `skipped` what it leaves out."""

    def __init__(self, settings: Settings, skipped: list[SkippedRow] | None) -> None:
        self._mode, self._budget = settings.error_samples_mode, settings.error_samples_budget
        self._skipped = skipped
        self._counts: Counter[int] = Counter()

    def good_rows(self, keys: Iterable[Key], epoch: int) -> Iterator[Key]:
        """Yield the loaded keys that hold a row. A bad one is replaced by the last good one, or the next."""
        replaces = self._mode is ErrorSamplesMode.REPLACE
        spare = None
        owed: list[DatasetError] = []
        for key in keys:
            if type(key) is Bad:
                self._note(key.error, epoch)
                if replaces:
                    owed.append(key.error)
            elif key[1] is not None:
                if replaces:
                    spare = copy_nested(key)  # the consumer may change the row itself
                yield key
            while owed and spare is not None:
                owed.pop()
                yield copy_nested(spare)
        if owed:
            raise owed[0]

    def _note(self, error: DatasetError, epoch: int) -> None:
        origin = error.index if error.indices is None else error.indices
        self._counts[epoch] += 1
        if self._budget is not None and self._counts[epoch] > self._budget:
            message = (
                f"More rows failed in one epoch than the budget of {self._budget}. The last is the cause."
            )
            raise pipeline_error(message, error.stage, origin) from error
        if self._skipped is not None:
            self._skipped.append(SkippedRow(epoch, error.stage, error.index, error.indices, str(error)))
            reason = "it crashed or hung" if error.__cause__ is None else repr(error.__cause__)
            logger.warning("Left out a bad row at %s: %s", locate(error.stage, origin), reason)
