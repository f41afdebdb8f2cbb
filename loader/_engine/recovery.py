"""Keeps count of the bad rows that an error mode leaves out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from loader._core.errors import DatasetError, locate, pipeline_error
from loader._core.settings import ErrorSamplesMode
from loader._engine.corpora.origins import resolved
from loader._engine.items.short_errors import worded_for
from loader._execution.failures import logger
from loader._plan.planner import Plan


@dataclass(frozen=True)
class SkippedRow:
    """A row that was skipped or replaced. `index` is None, and `indices` is set, if it was a whole batch."""

    epoch: int
    stage: str | None
    index: int | None
    indices: list[int] | None
    message: str


class Recovery:
    """A run's error mode and budget. It appends the rows that are left out to `skipped`."""

    def __init__(self, plan: Plan, skipped: list[SkippedRow] | None) -> None:
        self._plan, settings = plan, plan.settings
        self.goes_on = settings.error_samples_mode is not ErrorSamplesMode.RETURN
        self.replaces = settings.error_samples_mode is ErrorSamplesMode.REPLACE
        self._budget = settings.error_samples_budget
        self._skipped = skipped
        self._counts: Counter[int] = Counter()

    def count(self, rows: int, epoch: int) -> None:
        """Charge the budget for rows that failed before a resume."""
        self._counts[epoch] += rows

    def note(self, error: DatasetError, epoch: int) -> None:
        """Record a bad row, or raise if it is one too many."""
        origin = error.index if error.indices is None else error.indices
        self._counts[epoch] += 1
        if self._budget is not None and self._counts[epoch] > self._budget:
            message = (
                f"More rows failed in one epoch than the budget of {self._budget}. The last is the cause."
            )
            raise pipeline_error(message, error.stage, origin) from error
        if self._skipped is not None:
            error, (origin, place) = worded_for(self._plan, error), resolved(self._plan, origin)
            self._skipped.append(SkippedRow(epoch, error.stage, error.index, error.indices, str(error)))
            where = f"{locate(error.stage, None)}, {place}" if place else locate(error.stage, origin)
            logger.warning("Left out a bad row at %s: %s", where, error._reason)
