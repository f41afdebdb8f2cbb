"""Raises for a pass that leaves out every row, which would otherwise take long or never end."""

from __future__ import annotations

import time

import numpy as np

from loader._core.errors import DatasetError, pipeline_error
from loader._core.settings import Settings
from loader._operators.base.node import ENDLESS, Node
from loader._operators.base.refs import BatchRef, Refs, origin_of

_HOPELESS_ROWS = 1000
# A random filter may pass a row that it dropped before, so it gets so many rows, or fewer if they are slow.
_PATIENT_ROWS, _PATIENT_SECONDS = 100_000, 10.0
_MARKS = 67_108_859  # a prime. Only the pages that are touched take memory


def refuse_if_hopeless(bad: int, good: int, error: DatasetError, settings: Settings) -> None:
    """Raise if a pass has begun with very many `bad` rows, the last with `error`, and no budget allows it."""
    if bad == _HOPELESS_ROWS and not good and settings.error_samples_budget is None:
        message = (
            f"The first {_HOPELESS_ROWS:,} rows have all failed, so the fault is likely in the pipeline. "
            "The last is the cause. To go on past so many, allow them with config.set_error_samples_budget()."
        )
        raise pipeline_error(message, error.stage) from error


class EndlessWatch:
    """Raises if an endless stream drops every row of its data. It watches only until the first row is kept.

    It has been through its data twice when the later half of the rows that it has read were all read before.
    So a filter may be as rare as it likes, if one row of the data passes it.
    """

    def __init__(self, node: Node) -> None:
        self._label = node.label
        self._seen = np.zeros(_MARKS, bool) if node.length == ENDLESS else None
        self._began = time.monotonic()
        self._refs = self._rows = self._last_new = 0

    def note(self, refs: Refs) -> None:
        """Hear of the references that go in."""
        if (seen := self._seen) is not None:
            marks = np.asarray(origin_of(BatchRef(0, 0, refs)), np.int64) % _MARKS
            self._refs, self._rows = self._refs + len(refs), self._rows + len(marks)
            if not seen[marks].all():
                seen[marks], self._last_new = True, self._refs

    def check(self, finished: int, given: int) -> None:
        """Hear that so many references are `finished`, and that the pass has `given` so many rows."""
        if given:
            self._seen = None
        elif self._seen is not None and finished >= 2 * self._last_new:
            is_late = self._rows >= _HOPELESS_ROWS and time.monotonic() - self._began > _PATIENT_SECONDS
            if is_late or self._rows >= _PATIENT_ROWS:
                message = (
                    "No row has been kept in two passes over the data, so this endless dataset would never "
                    "give one. Check its filters, and the functions that drop rows."
                )
                raise pipeline_error(message, self._label)
