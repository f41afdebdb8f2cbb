"""Steps through the epochs of a plan, and keeps the cursor that says how far the consumer got."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from loader._checkpoint import state
from loader._checkpoint.carrying import carries_on
from loader._checkpoint.counts import SourceCounts
from loader._checkpoint.state import Cursor
from loader._core.columns import Row
from loader._core.errors import DatasetError, copier, pipeline_error
from loader._core.seeds import Seed
from loader._core.settings import Settings
from loader._execution import probes
from loader._execution.binding import Binding, surroundings
from loader._execution.changes import snapshot
from loader._execution.epoch_rows import EpochRows
from loader._execution.failures import as_dataset_error
from loader._execution.job import current_job
from loader._execution.origins import Place
from loader._execution.recovery import SkippedRows
from loader._execution.run import Run
from loader._execution.tasks import locations
from loader._execution.team import LOOK_STEPS
from loader._operators.base.node import ENDLESS, Node, shards_of
from loader._plan.planner import Plan
from workers.executor import ExecutorError, Launcher

# An endless sampler has no pass to finish, so catching one up gives up after this many times the rows.
_LONGEST_PASS = 64


class Snapshot(NamedTuple):
    """A snapshot of what has been consumed, to which a `Progress` can go back from one step further on."""

    cursor: Cursor
    rows: int
    padding: int


class Progress:
    """What steps an iterator through its epochs. Its run starts at the first row, and can be restarted.

    The rank, the seed and the epoch are settled when they are first needed, since a process group may come
    after the iterator.

    Args:
        build: Makes the pipeline for this process's rank.
        start: Gives the first cursor, from one that has the seed.
        is_last: Whether the sources will be read no further time.
    """

    def __init__(
        self,
        build: Callable[[], Node],
        columns: tuple[str, ...] | None,
        settings: Settings,
        seed: Seed,
        start: Callable[[Progress, Cursor], Cursor],
        num_epochs: int | None,
        launch: Launcher,
        is_last: bool = False,
    ) -> None:
        self._build: Callable[[], Node] | None = build
        self._start: Callable[[Progress, Cursor], Cursor] | None = start
        self._columns, self._settings, self._launch, self._is_last = columns, settings, launch, is_last
        self._num_epochs = self._last_epoch_count = num_epochs
        self._seed, self._surroundings = seed, surroundings()
        self._binding = Binding(build(), columns, settings)
        self.first = self._cursor = Cursor(0, False, 0)
        self.skipped = SkippedRows()
        self.run: Run | None = None
        self._open: EpochRows | None = None
        self._loaded: tuple[object, bool] | None = None  # in case the rank changes before the first row
        self._latest: EpochRows | None = None  # that of the last step
        self._used_up: Cursor | None = None  # that of the last epoch that was found to be at its end
        self._users_objects = self._steps = 0
        self._is_settled = self._closed = False
        self._error_again: Callable[[], DatasetError] | None = None

    @property
    def binding(self) -> Binding:
        """The pipeline on this process's rank, as far as that is known."""
        if self._build is not None and (now := surroundings()) != self._surroundings:
            earlier, self._binding = self._binding, Binding(self._build(), self._columns, self._settings)
            self._binding.evaluates, self._binding.keeps_step = earlier.evaluates, earlier.keeps_step
            self._surroundings, self._is_settled = now, False
        return self._binding

    @property
    def root(self) -> Node:
        """The pipeline."""
        return self.binding.root

    @property
    def cursor(self) -> Cursor:
        """What has been consumed."""
        if self._build is not None:
            self._settle()
        return self._cursor

    @property
    def plan(self) -> Plan:
        """The pipeline as it runs."""
        lanes = self.cursor.lanes
        return self._binding.plan(lanes)

    @property
    def length(self) -> int | None:
        """The steps of an epoch, if they are known without reading it."""
        return self.binding.length(self._cursor.lanes)

    @property
    def epochs_done(self) -> int:
        """The epochs that count against `num_epochs`."""
        return self.cursor.epochs_done

    def has_epochs_left(self) -> bool:
        """Whether `num_epochs` allows another row."""
        done = self.cursor.epochs_done
        return self._last_epoch_count is None or done < self._last_epoch_count

    def next_row(self) -> Row | DatasetError | None:
        """Consume the next row. None is the end of an epoch. After an exception, call `go_back`."""
        cursor = self.cursor
        if self._closed:
            return None
        if self._error_again is not None:
            return self._error_again()
        if not self.has_epochs_left():
            return pipeline_error(
                f"The iterator was created with num_epochs={self._num_epochs}, and has none left. "
                "Create it with a larger num_epochs, or with -1 for any number."
            )
        try:
            delivered = None if cursor is self._used_up else self._row_at(cursor)
        except (ExecutorError, DatasetError) as error:
            return self._fail(as_dataset_error(error))
        if self._steps <= LOOK_STEPS:
            self._count_step(delivered is None)
        if delivered is None:
            self._end_epoch()
            return None
        cursor.position += 1
        return delivered

    def end_if_used_up(self) -> bool:
        """End the epoch if it has no more rows, and say whether it did. A row that follows is kept."""
        if self._binding.keeps_step:
            return False  # the ranks would wait for each other at different steps
        before = self.position()
        if self.next_row() is None:
            return True
        self.go_back(before)
        return False

    def origins(self) -> Callable[[], list[Place]]:
        """What lists the source rows of the last step, even after later ones."""
        return list if self._latest is None else self._latest.origins()

    def counts(self, cursor: Cursor) -> dict[str | int, SourceCounts]:
        """What each source has given up to a cursor."""
        return self._binding.counts(cursor)

    def repeated_rows(self, length: int | None) -> int | None:
        """How many rows at the end of the last step only even the ranks. None means all."""
        cursor = self._cursor
        if cursor.padding:
            return None
        is_last = cursor.position == length and not cursor.generation
        return self._binding.padded_rows(cursor.lanes) if is_last else 0

    def keep_step(self) -> None:
        """Take as many steps as the other ranks from now on, since each ends in a collective."""
        if not (self._binding.keeps_step or self._binding.evens):
            self._binding.keeps_step = True
            if self._open is not None and self._open.steps is None:
                self._open.steps = self._binding.steps(self._cursor)

    def position(self) -> Snapshot:
        """What `go_back` takes."""
        cursor = self.cursor
        return Snapshot(cursor, cursor.position, cursor.padding)

    def go_back(self, position: Snapshot) -> None:
        """Undo a `next_row`, however far it got. Unless a thread holds the rows, the run starts anew."""
        self._cursor = cursor = position.cursor
        cursor.position, cursor.padding = position.rows, position.padding
        if self._open is None or not self._open.can_go_back():
            self._stop_run()

    def close(self) -> None:
        """End the run for good."""
        self._closed = True
        self._stop_run()

    def rewind(self) -> None:
        """Go back to where the iterator began."""
        _ = self.cursor
        self.move_to(dataclasses.replace(self.first))

    def move_to(self, cursor: Cursor) -> None:
        """Go on from a cursor."""
        _catch_up(self.root, cursor.sampler_passes)
        self._stop_run()
        self._cursor, self._closed, self._error_again, self._loaded = cursor, False, None, None
        self._latest = None
        # An iterator with fewer epochs than the saved one had done still finishes the saved epoch.
        self._last_epoch_count = self._num_epochs and max(self._num_epochs, cursor.epochs_done + 1)
        if cursor.epochs_done == self._num_epochs and not cursor.position:
            self._closed = True

    def mark(self) -> Cursor:
        """A copy of the cursor as it stands."""
        cursor = self.cursor
        is_open = self._open is not None and self._open.cursor is cursor
        failed_after_opening = self._error_again is not None and bool(cursor.sampler_passes)
        if not (is_open or failed_after_opening or cursor.position):
            return dataclasses.replace(cursor, sampler_passes=self._sampler_passes())
        return dataclasses.replace(cursor)

    def after_leaving(self) -> Cursor:
        """Where a new loop starts, if this one is left where it is."""
        cursor = dataclasses.replace(self._cursor)
        is_midway = cursor.position or (self._loaded is not None and not self._closed)
        if self._binding.root.length == ENDLESS or not is_midway:
            return cursor
        return cursor.following(self._binding.plan(cursor.lanes).root)

    def is_waiting(self) -> bool:
        """Whether it has been given its epoch, and has yet to take a step."""
        return not (self._steps or self._closed)

    def is_like(self, other: Progress) -> bool:
        """Whether it could go on from another's cursor, and has been given no other seed."""
        return self._seed.chosen == other._seed.chosen and self._binding.is_like(other._binding)

    def was_a_look(self) -> bool:
        """Whether it is one of several shards, and has given no more than a batch or two."""
        return self._steps <= LOOK_STEPS and any(count > 1 for count, _ in shards_of(self._binding.root))

    def was_alone(self) -> bool:
        """Whether the other ranks of its process group have stayed out of its first epoch."""
        team = self._binding.team
        return team is not None and team.job is current_job() and not team.went_on_together(self.first)

    def save(self, mark: Cursor | None = None) -> dict[str, Any]:
        """The cursor, or an earlier `mark`, in its stored form."""
        cursor = mark or self.mark()
        return self._binding.stored(cursor)

    def load(self, stored: object, strict: bool = True) -> list[str]:
        """Move to a stored cursor, and return how the pipeline has changed. A list has all shards' states."""
        # The state has a seed, and a trainer may have restored torch's generator already.
        self._seed.value(may_draw=False)
        _ = self.cursor
        cursor, changes = self._binding.restored(stored, strict)
        self.move_to(cursor)
        self._loaded, self._steps = (stored, strict), LOOK_STEPS + 1
        if self._binding.team is not None:
            self._binding.team.note_going_on(self.first)
        return changes

    def _settle(self) -> None:
        binding = self.binding
        if self._is_settled:
            return
        team = binding.team
        fresh = (
            Cursor(team.settle(self._seed), True, 0) if team else Cursor.starting(self._seed, binding.root)
        )
        if self._start is not None:
            self.first, self._start = self._start(self, fresh), None
        else:
            self.first = dataclasses.replace(self.first, seed=fresh.seed, seeded=fresh.seeded)
        self._cursor, self._is_settled = dataclasses.replace(self.first), True
        if self._num_epochs is not None:
            self._num_epochs = self._last_epoch_count = max(self._num_epochs, self.first.epochs_done + 1)
        if self._loaded is not None:
            self.load(*self._loaded)

    def _count_step(self, is_end: bool) -> None:
        self._steps = LOOK_STEPS + 1 if is_end else self._steps + 1
        if self._steps > LOOK_STEPS and self._binding.team is not None:
            self._binding.team.note_going_on(self.first)

    def _row_at(self, cursor: Cursor) -> Row | None:
        epoch = self._open
        if epoch is None or epoch.cursor is not cursor or epoch.run.runner.is_inherited:
            run = self._running()
            if not cursor.position:
                cursor.sampler_passes = self._sampler_passes()
            count = self._last_epoch_count
            later = None if count is None else count - cursor.epochs_done - 1
            steps = self._binding.steps(cursor)
            self._open = epoch = EpochRows(run, cursor, later, self._is_last and steps is None, steps)
        row = epoch.next_row()
        self._latest = epoch
        return row

    def _running(self) -> Run:
        """The run. A new one takes over if the user's objects have changed since its workers copied them."""
        plan, self._build = self.plan, None
        objects = snapshot(each for _, each in locations.users_objects(plan)) if plan.pool_size else 0
        if self.run is not None and not self.run.runner.is_inherited:
            if objects == self._users_objects and self.run.plan is plan:
                return self.run
            self._stop_run()
        self._open, self._users_objects = None, objects
        self.run = run = Run(plan, self.skipped)
        if self._closed:  # by another thread, too early to see this run
            run.close()
        self._binding.check_steps(self._cursor)
        run.start(self._launch)
        return run

    def _fail(self, error: DatasetError) -> DatasetError | None:
        self._error_again = copier(error)  # the error itself would keep the iterator alive, by its traceback
        self._stop_run()
        return None if self._closed else error  # by another thread

    def _end_epoch(self) -> None:
        if self._closed:
            return
        self._used_up, self._loaded = self._cursor, None
        cursor, root = self._cursor, self.plan.root
        following = cursor.following(root, is_through=True)
        if not carries_on(root):  # or else its positions go on counting
            counts = self._binding.counts(cursor).values()
            following.counted = [n for rows, tokens, passes in counts for n in (rows, tokens, passes + 1)]
        self._cursor = following
        if not self.has_epochs_left():
            self._stop_run()

    def _stop_run(self) -> None:
        if (run := self.run) is not None:
            run.close()
        if (epoch := self._open) is not None:
            epoch.close()
        self.run = self._open = None

    def _sampler_passes(self) -> list[int]:
        return [sampler.count_so_far.passes for sampler, _ in state.user_samplers(self.root)]


def _catch_up(root: Node, sampler_passes: list[int]) -> None:
    """Iterate each sampler of the user's until it has made as many passes as the stored one had."""
    for (sampler, rows), passes in zip(state.user_samplers(root), sampler_passes, strict=False):
        for _ in range(passes - sampler.count_so_far.passes):
            n = probes.count_rows(rows) if rows.length is None else rows.length
            collections.deque(itertools.islice(sampler.one_pass(n), _LONGEST_PASS * (n + 1)), maxlen=0)
