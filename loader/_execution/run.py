"""`Run`: a plan at work, which turns the references of an epoch into delivered rows."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from loader._core.columnar import weigh
from loader._core.columns import Row, copy_nested
from loader._core.errors import DatasetError, pipeline_error
from loader._core.items import Item
from loader._execution import failures
from loader._execution.opener import Opener
from loader._execution.origins import Place, source_rows_in, without_values
from loader._execution.prefetch import Prefetcher
from loader._execution.recovery import Recovery, SkippedRows
from loader._execution.runner import Runner
from loader._execution.short_errors import worded_for
from loader._execution.tasks import locations
from loader._execution.tasks.dispatch import Dispatcher, is_inline
from loader._execution.tasks.fused_stage import WorkerProgram
from loader._execution.tasks.timing import TaskTimes
from loader._operators.base.node import Node
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Locate, Position
from loader._operators.base.refs import LoadedRow, Refs, size_of, size_of_refs
from loader._operators.base.streams import Stream
from loader._operators.base.tasks import Task, Tasks
from loader._operators.batch.node import Batch
from loader._operators.cache import Cached
from loader._operators.chain import Concat
from loader._operators.map import Map
from loader._operators.source.node import Read
from loader._plan.planner import LOADED, Plan
from workers.executor import Launcher
from workers.pool.local import Pool
from workers.shm.arena import SMALLEST_BYTES

_BATCHES_BEHIND_A_WINDOW = 3
_RUN_BYTES = 4 << 20
_LONGEST_RUN = 64

_UNPICKLABLE_ADVICE = (
    "Open such handles on first use or in config.set_worker_init_fn(), "
    "or keep the stage here with python_multiprocessing=False."
)


class EpochSlice(NamedTuple):
    """One epoch, after `steps`. Unless it is indexed or has the position `start`, that takes a replay."""

    current: Pass
    steps: int = 0
    start: Position | None = None


class Milestone(NamedTuple):
    """The positions after the steps of a stretch, which ends after step `end`, and its valueless rows."""

    end: int
    locate: Locate
    rows: Refs


class InThisThread:
    """An epoch's rows, made as they are asked for. A Ctrl-C in here ends the run."""

    def __init__(self, rows: Iterator[Row]) -> None:
        self._rows = rows

    def item(self, number: int) -> Row | None:
        """The next row, or None at the end."""
        return next(self._rows, None)


class OpenEpoch(NamedTuple):
    """An epoch's rows, by their number from its slice's start, and the positions of those that are made."""

    rows: InThisThread | Prefetcher[Row]
    milestones: deque[Milestone]


class Run:
    """A plan that is running, with its workers. A `serial` run uses only the calling thread."""

    def __init__(
        self,
        plan: Plan,
        skipped: SkippedRows | None = None,
        serial: bool = False,
        on_times: Callable[[TaskTimes], None] | None = None,
    ) -> None:
        self.plan = plan
        self.runner = Runner(plan.settings, functools.partial(locations.locate, plan))
        self._serial = serial or plan.settings.debug_mode or plan.settings.pool_size == 0
        self._dispatcher = Dispatcher(plan, self.runner, self._serial, on_times)
        self._recovery = Recovery(plan, skipped)
        self.opener = Opener(plan, self.runner, self._dispatcher, self._recovery, on_times)
        self._subplan = plan.subplans[plan.root]
        self._all_epochs: Iterator[Row] | None = None
        self._latest: OpenEpoch | None = None

    @property
    def buffered_bytes(self) -> int:
        """The size of the rows that wait in the trainer process, for a worker or for the consumer."""
        return self.runner.prefetched_bytes + self._dispatcher.inbound_bytes + self.opener.held_bytes

    def start(self, launch: Launcher = Pool) -> None:
        """Start the workers."""
        plan, places = self.plan, self._dispatcher.places
        if launch is not Pool and not plan.pool_size:
            failures.logger.warning("No stage runs in workers, so the executor is not used. See explain().")
        if self._serial or not plan.pool_size:
            return
        if launch is not Pool and any(
            isinstance(node, Cached) and plan.places[node].in_workers for node in plan.nodes
        ):
            raise pipeline_error(
                "A DatasetCache lives in this machine's shared memory, which remote workers cannot reach. "
                "Remove the cache, or use the local executor."
            )
        stages = {at: fused for at, fused in self._dispatcher.fused_stages.items() if places[at].in_workers}
        program = WorkerProgram(stages, plan.settings)
        self.runner.start_pool(
            launch,
            program,
            plan.pool_size,
            locations.users_objects(plan),
            _UNPICKLABLE_ADVICE,
            program.overlaps,
        )

    def open(self, first: EpochSlice, later: Iterable[EpochSlice] = ()) -> OpenEpoch:
        """Return an epoch's rows, once the last one's are used up. `later` are those that may follow."""
        root, stream = self.plan.root, self._stream(first)
        milestones: deque[Milestone] = deque()
        tasks = self._tasks(first, stream, None if root.indexed or first.current.dry_run else milestones)
        if self._serial:
            return OpenEpoch(InThisThread(self._rows(tasks)), milestones)
        # Only workers may run into the next epoch, since they hold a mere copy of the user's state.
        if all(place.in_workers for place in self._subplan.fused_stages) and root.indexed and root.length:
            count = stream.rows_left
            if self._all_epochs is None:
                later_tasks = (task for each in later for task in self._tasks(each, self._stream(each), None))
                self._all_epochs = self._rows(task for task in itertools.chain(tasks, later_tasks))
            return OpenEpoch(InThisThread(itertools.islice(self._all_epochs, count)), milestones)
        # Samplers, streams and stages of the user's cannot be wound back, so they run where no Ctrl-C comes.
        if self._latest is not None and isinstance(self._latest.rows, Prefetcher):
            self.runner.end(self._latest.rows)
        self._latest = OpenEpoch(self._prefetched(tasks), milestones)
        return self._latest

    def rows(self, epoch_slice: EpochSlice) -> Iterator[Row]:
        """Yield one epoch's rows."""
        rows = self.open(epoch_slice).rows
        for number in itertools.count():
            if (row := rows.item(number)) is None:
                return
            yield row

    def origins(self, step: EpochSlice, milestone: Milestone | None) -> list[Place]:
        """Those of the first row of a slice. Only an indexed plan has no milestone for it."""
        if milestone is None:
            return source_rows_in(self.plan, self._stream(step).take(1).rows)
        place = len(milestone.rows) - (milestone.end - step.steps)
        return source_rows_in(self.plan, milestone.rows[place : place + 1])

    def close(self) -> None:
        """End every process and thread."""
        self.runner.close()
        self.opener.close()
        self._all_epochs = self._latest = None

    def _stream(self, epoch_slice: EpochSlice) -> Stream:
        root, start = self.plan.root, epoch_slice.start or BEGINNING
        if root.indexed:
            start = start._replace(number=epoch_slice.steps)
        return self.opener.open(root, epoch_slice.current, start)

    def _prefetched(self, tasks: Tasks) -> Prefetcher[Row]:
        places = self._subplan.fused_stages
        behind_window = places and not is_inline(places[-1]) and self.plan.root.is_batched
        depth = _BATCHES_BEHIND_A_WINDOW if behind_window else self.plan.settings.prefetch_size
        return self.runner.prefetcher(self._runs(tasks), depth + 1, weigh)

    def _rows(self, tasks: Tasks) -> Iterator[Row]:
        return itertools.chain.from_iterable(self._runs(tasks))

    def _runs(self, tasks: Tasks) -> Generator[list[Row], None, None]:
        has_stages, copies = bool(self._subplan.fused_stages), self._recovery.replaces
        with contextlib.closing(self._dispatcher.finished(self._subplan, tasks)) as finished:
            for task in finished:
                yield task.refs if has_stages else [_delivered(row, copies) for row in task.refs]
                if task.error is not None:
                    raise worded_for(self.plan, task.error)

    def _tasks(self, epoch_slice: EpochSlice, stream: Stream, milestones: deque[Milestone] | None) -> Tasks:
        """Each delivered row has draws of its own, so that a resumed run can begin at any position."""
        number, seed, position = self._subplan.number, epoch_slice.current.seed, epoch_slice.steps
        is_here = all(map(is_inline, self._subplan.fused_stages))
        is_loaded = LOADED in self._subplan.fused_stage_of.values()
        only_stacks = is_here and is_loaded and all(map(_only_arranges, self._subplan.fused_stage_of))
        with contextlib.closing(stream):
            try:
                stream.catch_up()
                if epoch_slice.start is None and not self.plan.root.indexed:
                    stream.drop(position)
                while stretch := stream.read(1):
                    refs = stretch.rows
                    if milestones is not None:
                        locate = _by_step(stretch.at, position)
                        milestones.append(Milestone(position + len(refs), locate, without_values(refs)))
                    # Where nothing is drawn, small rows share the cost of a task and of waking the consumer.
                    count = _RUN_BYTES // (size_of(next(iter(refs[:1]))) + 1) if only_stacks else 1
                    for first in range(0, len(refs), count := max(1, min(count, _LONGEST_RUN))):
                        run = refs[first : first + count]
                        nbytes = size_of_refs(run) if is_loaded and not is_here else 0
                        yield Task(number, 0, seed, [(position, len(run))], run, None, nbytes)
                        position += len(run)
            except DatasetError as error:
                yield Task(number, 0, seed, [], [], error)


def _by_step(at: Locate, first: int) -> Locate:
    return lambda step: at(step - first)


def _only_arranges(node: Node) -> bool:
    """Whether a node draws nothing, and makes rows about as large as those that it is given."""
    if isinstance(node, Read):
        return not node.indexed
    if isinstance(node, Batch) and node.padding and any(shape for shape, _ in node.padding.columns.values()):
        return False
    return not node.user_code and not isinstance(node, Map | Concat)


def _delivered(loaded: LoadedRow, may_come_twice: bool) -> Row:
    """A row that keeps no block alive, and that the consumer may change."""
    assert loaded.row is not None
    if may_come_twice or type(loaded.row[0]) is Item:
        return list(map(copy_nested, loaded.row))
    return [
        value.copy() if type(value) is np.ndarray and value.nbytes < SMALLEST_BYTES else value
        for value in loaded.row
    ]
