"""What becomes of filtered and bad rows where a plan is barrier."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from loader._core.columns import copy_nested
from loader._core.errors import DatasetError, locate, pipeline_error
from loader._core.settings import ErrorSamplesMode, Settings
from loader._engine.refs import BadRow, LoadedRow
from loader._runtime.failures import logger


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

    def good_rows(self, refs: Iterable[LoadedRow | BadRow], epoch: int) -> Iterator[LoadedRow]:
        """Yield the rows that were kept. A bad one is replaced by the last good one, or the next."""
        replaces = self._mode is ErrorSamplesMode.REPLACE
        spare = None
        owed: list[DatasetError] = []
        for ref in refs:
            if isinstance(ref, BadRow):
                self._note(ref.error, epoch)
                if replaces:
                    owed.append(ref.error)
            elif ref.row is not None:
                if replaces:
                    spare = _copy(ref)  # the consumer may change the row itself
                yield ref
            while owed and spare is not None:
                owed.pop()
                yield _copy(spare)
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
            logger.warning("Left out a bad row at %s: %s", locate(error.stage, origin), error._reason)


def _copy(loaded: LoadedRow) -> LoadedRow:
    return loaded._replace(row=copy_nested(loaded.row))
