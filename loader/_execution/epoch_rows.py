"""`EpochRows`: the rows of one epoch from a cursor on, for as many steps as the other ranks take."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

from loader._checkpoint.state import Cursor
from loader._core.columns import Row
from loader._core.errors import DatasetError, pipeline_error
from loader._execution.origins import Place
from loader._execution.prefetch import Prefetcher
from loader._execution.run import EpochSlice, InThisThread, Run
from loader._execution.team import Steps
from loader._operators.base.node import shards_of
from workers.executor import ExecutorError


class EpochRows:
    """The rows of one epoch from the cursor on. It also tells the cursor how to find its position.

    Args:
        later: How many epochs may follow, into which the workers can run ahead.
        is_last: Whether the sources will be read no further time.
        steps: Decides where the epoch ends, if the ranks must agree on that.
    """

    def __init__(
        self, run: Run, cursor: Cursor, later: int | None, is_last: bool, steps: Steps | None
    ) -> None:
        self.run, self.cursor, self.steps = run, cursor, steps
        self._first = cursor.position - cursor.padding
        self._current = cursor.pass_over(run.plan.root)
        own = EpochSlice(self._current._replace(is_last=is_last), self._first, cursor.place())
        following = itertools.islice(self._following(dataclasses.replace(cursor)), later)
        self._rows, self._milestones = run.open(own, following)
        self._latest: int | None = None
        self._padding: Iterator[Row] | None = None

    def next_row(self) -> Row | None:
        """The row at the cursor, or None at the end."""
        cursor = self.cursor
        row = None if cursor.padding else self._rows.item(cursor.position - self._first)
        if row is not None and (milestones := self._milestones):
            while milestones[0].end <= cursor.position:
                milestones.popleft()
            cursor.locate = milestones[0].locate
        if row is not None:
            self._latest = cursor.position
        if self.steps is None:
            return row
        if not self.steps.goes_on(cursor.position, row is not None):
            return None
        if row is None:
            self._padding = self._padding or self._repeated()
            row = next(self._padding)
            cursor.padding += 1
        return row

    def origins(self) -> Callable[[], list[Place]]:
        """What lists the source rows of the last step, even after later ones. One that only pads has none."""
        if self._latest is None or self.cursor.padding:
            return list
        milestone = self._milestones[0] if self._milestones else None
        step = EpochSlice(self._current, self._latest, None if milestone else self.cursor.start)
        return functools.partial(self.run.origins, step, milestone)

    def can_go_back(self) -> bool:
        """Whether the latest row can be asked for again, since a thread holds it."""
        rows = self._rows
        # It gives a pipeline's error again, as it does a row. Whatever else it raised was an interrupt.
        holds = isinstance(rows, Prefetcher) and isinstance(rows.raised, ExecutorError | DatasetError | None)
        return holds and self._padding is None and not self.run.runner.closed

    def close(self) -> None:
        """Free the rows that were made ahead."""
        self._rows, self._padding = InThisThread(iter(())), None

    def _following(self, cursor: Cursor) -> Iterator[EpochSlice]:
        while True:
            cursor = cursor.following(self.run.plan.root)
            yield EpochSlice(cursor.pass_over(self.run.plan.root))

    def _repeated(self) -> Iterator[Row]:
        """The epoch's batches again and again: this rank's own or, if it has none, another's."""
        skipped, (count, _) = self.cursor.padding, max(shards_of(self.run.plan.root))
        for shard in (None, *((count, rank) for rank in range(count))):
            has_rows = True
            while has_rows:
                has_rows = False
                for row in self.run.rows(EpochSlice(self._current._replace(shard=shard))):
                    has_rows, skipped = True, skipped - 1
                    if skipped < 0:
                        yield row
        raise pipeline_error("This rank has no batch to repeat while the others take their steps.")
