"""Steps through the epochs of a plan, and keeps the cursor that says how far the consumer got."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from loader._checkpoint import resuming, state
from loader._checkpoint.file_checks import check_files, file_checksums
from loader._checkpoint.fingerprint import fingerprint
from loader._checkpoint.migrations.dataset_states import upgraded
from loader._checkpoint.state import Cursor
from loader._core.columns import Row
from loader._core.errors import DatasetError, copier, pipeline_error
from loader._core.settings import Settings
from loader._execution import probes, traps
from loader._execution.failures import as_dataset_error
from loader._execution.prefetch import Prefetcher
from loader._execution.recovery import SkippedRows
from loader._execution.run import EpochSlice, InThisThread, Milestone, Run
from loader._operators.base.node import Node, shards_of
from loader._operators.project import Project
from loader._plan.item_nodes import on_items
from loader._plan.planner import Plan
from workers.executor import ExecutorError, Launcher

# An endless sampler has no pass to finish, so catching one up gives up after this many times the rows.
_LONGEST_PASS = 64


class Snapshot(NamedTuple):
    """A snapshot of what has been consumed, to which a `Progress` can go back from one step further on."""

    cursor: Cursor
    rows: int
    has_failed: bool


class _OpenEpoch(NamedTuple):
    cursor: Cursor
    start: int
    rows: InThisThread | Prefetcher[Row]
    milestones: deque[Milestone]


class Progress:
    """The engine behind an iterator. The run starts at the first row, and can be restarted at the cursor.

    `on_load` is told, whenever a state is loaded, the first epoch that this iterator will not deliver.
    `on_first_epoch` is told the plan, the seed if there is one, and the epoch, once that is through.
    """

    def __init__(
        self,
        root: Node,
        columns: tuple[str, ...] | None,
        settings: Settings,
        cursor: Cursor,
        num_epochs: int | None,
        launch: Launcher,
        on_load: Callable[[int], None] | None = None,
        on_first_epoch: Callable[[Plan, int | None, int], None] | None = None,
    ) -> None:
        self._pipeline = root
        self.root = root if columns is None else Project((root,), columns)
        if root.has_items:
            self.root = on_items(self.root, [root])
        self._settings = settings
        self._launch, self._on_load, self._on_first_epoch = launch, on_load, on_first_epoch
        self._first = dataclasses.replace(cursor)
        self._cursor = cursor
        self._num_epochs = self._last_epoch_count = num_epochs
        self.skipped = SkippedRows()
        self.run: Run | None = None
        self._open: _OpenEpoch | None = None
        self._used_up: Cursor | None = None  # that of the last epoch that was found to be at its end
        self._closed = self._has_failed = False
        self._error_again: Callable[[], DatasetError] | None = None  # for a failed step that is undone

    @cached_property
    def _identity(self) -> str:
        """What a state knows the pipeline and its files by."""
        return " ".join([fingerprint(self._pipeline, self._settings), *file_checksums(self.root)])

    @property
    def epochs_done(self) -> int:
        """The epochs that count against `num_epochs`."""
        return self._cursor.epochs_done

    def has_epochs_left(self) -> bool:
        """Whether `num_epochs` allows another row."""
        return self._last_epoch_count is None or self._cursor.epochs_done < self._last_epoch_count

    def next_row(self) -> Row | DatasetError | None:
        """Consume the next row. None is the end of an epoch. After an exception, call `go_back`."""
        cursor = self._cursor
        if self._closed or self._has_failed:
            return None
        if not self.has_epochs_left():
            return pipeline_error(
                f"The iterator was created with num_epochs={self._num_epochs}, and has none left. "
                "Create it with a larger num_epochs, or with -1 for any number."
            )
        if self._error_again is not None:
            return self._fail(self._error_again())
        try:
            delivered = None if cursor is self._used_up else self._row_at(cursor)
        except (ExecutorError, DatasetError) as error:
            return self._fail(as_dataset_error(error))
        if delivered is None:
            self._end_epoch()
            return None
        cursor.position += 1
        return delivered

    def position(self) -> Snapshot:
        """What `go_back` takes."""
        cursor = self._cursor
        return Snapshot(cursor, cursor.position, self._has_failed)

    def go_back(self, position: Snapshot) -> None:
        """Undo a `next_row`, however far it got. Unless a thread holds the rows, the run starts anew."""
        cursor = position.cursor
        self._cursor, self._has_failed = cursor, position.has_failed
        cursor.position = position.rows
        rows = self._open and self._open.rows
        # It gives a pipeline's error again, as it does a row. Whatever else it raised was an interrupt.
        holds = isinstance(rows, Prefetcher) and isinstance(rows.raised, ExecutorError | DatasetError | None)
        if not holds or self.run is None or self.run.runner.closed:
            self._stop_run()

    def close(self) -> None:
        """End the run for good."""
        self._closed = True
        self._stop_run()

    def rewind(self) -> None:
        """Go back to where the iterator began."""
        self._move_to(dataclasses.replace(self._first))

    def mark(self) -> Cursor:
        """A copy of the cursor as it stands."""
        cursor = self._cursor
        is_open = self._open is not None and self._open.cursor is cursor
        failed_after_opening = self._error_again is not None and bool(cursor.sampler_passes)
        if not (is_open or failed_after_opening or cursor.position):
            return dataclasses.replace(cursor, sampler_passes=self._sampler_passes())
        return dataclasses.replace(cursor)

    def save(self, mark: Cursor | None = None) -> dict[str, Any]:
        """The cursor, or an earlier `mark`, in its stored form."""
        shards = shards_of(self.root)
        counts, numbers = (count for count, _ in shards), (shard_id for _, shard_id in shards)
        return state.dump(mark or self.mark(), self._identity, counts, numbers)

    def load(self, stored: object) -> None:
        """Move to a stored cursor. A list has the states of all shards."""
        has_all = isinstance(stored, list | tuple) and bool(stored)
        listed = stored if isinstance(stored, list | tuple) and stored else [stored]
        plan, (pipeline, *_) = Plan(self.root, self._settings), self._identity.split(" ")
        with contextlib.closing(Run(plan, serial=True)) as run:
            listed = [upgraded(each, self._identity, plan, run.opener) for each in listed]
        states = [state.parse(each, pipeline) for each in listed]
        for each in states:
            check_files(self.root, each.file_checksums)
        cursor = resuming.cursor_from(states, plan, has_all)
        _catch_up(self.root, cursor.sampler_passes)
        self._move_to(cursor)
        if self._on_load is not None:
            self._on_load(cursor.epoch if self._closed else cursor.epoch + 1)

    def _move_to(self, cursor: Cursor) -> None:
        self._stop_run()
        self._cursor, self._closed, self._has_failed = cursor, False, False
        self._error_again = self._on_first_epoch = None
        # An iterator with fewer epochs than the saved one had done still finishes the saved epoch.
        self._last_epoch_count = self._num_epochs and max(self._num_epochs, cursor.epochs_done + 1)
        if cursor.epochs_done == self._num_epochs and not cursor.position:
            self._closed = True

    def _row_at(self, cursor: Cursor) -> Row | None:
        run, epoch = self.run, self._open
        if run is None or run.runner.is_inherited:
            self._open = epoch = None
            self.run = run = Run(Plan(self.root, self._settings), self.skipped)
            if self._closed:  # by another thread, too early to see this run
                run.close()
            traps.warn_of_uneven_steps(run.plan)
            run.start(self._launch)
        if epoch is None or epoch.cursor is not cursor:
            if not cursor.position:
                cursor.sampler_passes = self._sampler_passes()
            slices = self._slices(run.plan.root, dataclasses.replace(cursor))
            self._open = epoch = _OpenEpoch(cursor, cursor.position, *run.open(next(slices), slices))
        row = epoch.rows.item(cursor.position - epoch.start)
        if row is not None and (milestones := epoch.milestones):
            while milestones[0].end <= cursor.position:
                milestones.popleft()
            cursor.locate = milestones[0].locate
        return row

    def _fail(self, error: DatasetError) -> DatasetError | None:
        self._error_again = copier(error)  # the error itself would keep the iterator alive, by its traceback
        self._stop_run()
        if self._closed:
            return None  # by another thread
        self._has_failed = True
        return error

    def _end_epoch(self) -> None:
        if self._closed:
            return
        cursor, run = self._cursor, self.run
        self._used_up = cursor
        on_first_epoch, self._on_first_epoch = self._on_first_epoch, None
        if on_first_epoch is not None and run is not None:
            on_first_epoch(run.plan, cursor.seed if cursor.seeded else None, cursor.epoch)
        self._cursor = Cursor(cursor.seed, cursor.seeded, cursor.epoch + 1, cursor.epochs_done + 1)
        if not self.has_epochs_left():
            self._stop_run()

    def _slices(self, root: Node, cursor: Cursor) -> Iterator[EpochSlice]:
        later = None if self._last_epoch_count is None else self._last_epoch_count - cursor.epochs_done - 1
        is_last = self._num_epochs == 1 and self._on_load is None  # a loop over a dataset has others after it
        current = cursor.pass_over(root, cursor.epoch)._replace(is_last=is_last)
        yield EpochSlice(current, cursor.position, cursor.place())
        for epoch in itertools.islice(itertools.count(cursor.epoch + 1), later):
            yield EpochSlice(cursor.pass_over(root, epoch))

    def _stop_run(self) -> None:
        if (run := self.run) is not None:
            run.close()
        self.run = self._open = None

    def _sampler_passes(self) -> list[int]:
        return [sampler.count_so_far.passes for sampler, _ in state.user_samplers(self.root)]


def _catch_up(root: Node, sampler_passes: list[int]) -> None:
    """Iterate each sampler of the user's until it has made as many passes as the stored one had."""
    for (sampler, rows), passes in zip(state.user_samplers(root), sampler_passes, strict=False):
        for _ in range(passes - sampler.count_so_far.passes):
            n = probes.count_rows(rows) if rows.length is None else rows.length
            collections.deque(itertools.islice(sampler.one_pass(n), _LONGEST_PASS * (n + 1)), maxlen=0)
