"""Keeps count of the bad rows that an error mode leaves out."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass

from loader._core.errors import DatasetError, locate, pipeline_error
from loader._core.settings import ErrorSamplesMode
from loader._execution.failures import logger
from loader._execution.short_errors import worded_for
from loader._operators.base.node import Node
from loader._operators.base.passes import Pass
from loader._plan.planner import Plan

_MOST_RECORDED = 1000


@dataclass(frozen=True)
class SkippedRow:
    """A row that the error mode left out. If it was a whole batch, `indices` is set in place of `index`."""

    epoch: int
    stage: str | None
    index: int | None
    indices: list[int] | None
    message: str


class SkippedRows:
    """How many rows an iterator has left out, and the latest of them."""

    def __init__(self) -> None:
        self.total = 0
        self.latest: deque[SkippedRow] = deque(maxlen=_MOST_RECORDED)


class Recovery:
    """A run's error mode and budget. It notes the rows that are left out in `skipped`."""

    def __init__(self, plan: Plan, skipped: SkippedRows | None) -> None:
        self._plan, settings = plan, plan.settings
        self.replaces = settings.error_samples_mode is ErrorSamplesMode.REPLACE
        self._budget = settings.error_samples_budget
        self._skipped = skipped
        self._counts: Counter[int] = Counter()
        self._counts_by_pass: Counter[object] = Counter()

    def left_out(self, node: Node, current: Pass, count: int, error: DatasetError | None = None) -> None:
        """Hear that `count` rows of a pass have failed so far. A row that is read again counts once."""
        key = node, current.seed, current.shuffle_seed
        if (new := count - self._counts_by_pass[key]) > 0:
            self._counts_by_pass[key] = count
            self._counts[current.epoch] += new
            if error is not None:
                self._note(error, current.epoch, new)

    def _note(self, error: DatasetError, epoch: int, rows: int) -> None:
        """Record some rows that one error has cost, or raise if they are too many."""
        origin = error.index if error.indices is None else error.indices
        if self._budget is not None and self._counts[epoch] > self._budget:
            message = (
                f"More rows failed in one epoch than the budget of {self._budget}. The last is the cause."
            )
            raise pipeline_error(message, error.stage, origin) from error
        if (skipped := self._skipped) is None:
            return
        skipped.total += rows
        error, (origin, place) = worded_for(self._plan, error), self._plan.resolved(origin)
        entry = SkippedRow(epoch, error.stage, error.index, error.indices, str(error))
        if rows > 1 and entry in skipped.latest.copy():
            return  # another part of the same damaged block
        skipped.latest.append(entry)
        where = f"{locate(error.stage, None)}, {place}" if place else locate(error.stage, origin)
        logger.warning(
            "Left out %s at %s: %s", "a bad row" if rows == 1 else "bad rows", where, error._reason
        )
