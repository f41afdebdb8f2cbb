"""Runs a plan: cuts its row references into tasks, and sends each task through the phases of its segment."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from loader._runtime import failures
from loader._runtime.prefetch import Prefetcher
from loader._runtime.runner import Runner
from loader.checksums import chained
from loader.columns import Row
from loader.engine import locations
from loader.engine.cache_reader import Shelf
from loader.engine.keys import Pass
from loader.engine.program import Phase, PhaseResult, Task, WorkerProgram, compile_phase
from loader.engine.readers import Context, Layouts
from loader.engine.recovery import Recovery, SkippedRow
from loader.engine.refs import BadRow, LoadedRow, RowRef, checksum_of_ref
from loader.engine.streams import Streams
from loader.engine.timing import TaskTimes, timed_stream
from loader.errors import DatasetError, pipeline_error
from loader.plan.batching import is_batched
from loader.plan.caching import Cached, stream_under
from loader.plan.nodes import Cut, Node, Read
from loader.plan.planner import LOADED, Place, Plan, Segment
from loader.randomness import globals_preserved
from workers.executor import Executor, Launcher, TaskStatus, WorkerFailure
from workers.pool import Pool
from workers.window import Window, feed_from

# Prefetching counts batches. So many single rows count as one, if they are cheap enough to be sent together.
_ROWS_PER_BATCH = 8
_LARGEST_CHUNK = 64
_BATCHES_BEHIND_A_WINDOW = 3

_UNPICKLABLE_ADVICE = (
    "Open such handles on first use or in config.set_worker_init_fn(), "
    "or keep the stage here with python_multiprocessing=False."
)
_REPLAY_CURE = (
    "A generator, a sampler or a filter in it must do the same each time an epoch is run: seed it, or give "
    "the source __getitem__ and __len__ and let the loader shuffle."
)


@dataclass(frozen=True)
class Leg:
    """One epoch, from position `start`, up to which a replay must have this `checksum` unless it is 0.

    `root` differs from the plan's only after resuming with another shard count.
    """

    root: Node
    current: Pass
    start: int = 0
    checksum: int = 0


class Delivered(NamedTuple):
    """A row of the plan's root, and the epoch's checksum up to it. That is 0 if the plan needs no replay."""

    row: Row
    checksum: int


class InThisThread:
    """An epoch's rows, made as they are asked for. A Ctrl-C in here ends the run."""

    def __init__(self, rows: Iterator[Delivered]) -> None:
        self._rows = rows

    def item(self, number: int) -> Delivered | None:
        """The next row, or None at the end."""
        return next(self._rows, None)


EpochRows = InThisThread | Prefetcher[Delivered]
Tasks = Generator[Task, None, None]


class Run:
    """A plan at work. A `serial` run uses only the calling thread."""

    def __init__(
        self,
        plan: Plan,
        skipped: list[SkippedRow] | None = None,
        serial: bool = False,
        on_times: Callable[[TaskTimes], None] | None = None,
    ) -> None:
        self.plan = plan
        self.runner = Runner(plan.settings, functools.partial(locations.locate, plan))
        self._serial = serial or plan.settings.debug_mode
        self._recovery = Recovery(plan.settings, skipped)
        self._on_times = on_times
        self._shelves = {stream_under(node): Shelf(node) for node in plan.nodes if isinstance(node, Cached)}
        self.streams = Streams(plan, self.runner.watchdog, self._rows_at, self._around_stream)
        self._layouts: dict[int, list[tuple[str, int]]] = {}
        self._phases = {
            (segment.number, number): compile_phase(
                plan, segment, number, place.in_workers and not self._serial, on_times is not None
            )
            for segment in plan.segments.values()
            for number, place in enumerate(segment.phases)
        }
        self._all_epochs: Iterator[Delivered] | None = None
        self._latest: Prefetcher[Delivered] | None = None

    def start(self, launch: Launcher = Pool) -> None:
        """Start the workers."""
        plan = self.plan
        if launch is not Pool and not plan.pool_size:
            failures.logger.warning("No stage runs in workers, so the executor is not used. See explain().")
        if self._serial or not plan.pool_size:
            return
        in_workers = {
            (segment.number, number): self._phases[segment.number, number]
            for segment in plan.segments.values()
            for number, place in enumerate(segment.phases)
            if place.in_workers
        }
        if launch is not Pool and any(
            isinstance(node, Cached) and plan.places[node].in_workers for node in plan.nodes
        ):
            raise pipeline_error(
                "A DatasetCache lives in this machine's shared memory, which remote workers cannot reach. "
                "Remove the cache, or use the local executor."
            )
        program = WorkerProgram(in_workers, plan.settings)
        self.runner.start_pool(
            launch, program, plan.pool_size, locations.users_objects(plan), _UNPICKLABLE_ADVICE
        )

    def open(self, leg: Leg, later: Iterable[Leg] = ()) -> EpochRows:
        """Return an epoch's rows, once the last one's are used up. `later` are those that may follow."""
        root = self.plan.root
        segment = self.plan.segments[root]
        if self._serial:
            return InThisThread(self._rows(segment, self._tasks(segment, leg)))
        # Only workers may run into the next epoch, since they hold a mere copy of the user's state.
        if all(place.in_workers for place in segment.phases) and root.indexed and root.length:
            if self._all_epochs is None:
                legs = itertools.chain([leg], later)
                self._all_epochs = self._rows(
                    segment, (task for each in legs for task in self._tasks(segment, each))
                )
            return InThisThread(
                itertools.islice(self._all_epochs, max(0, (leg.root.length or 0) - leg.start))
            )
        # Samplers, streams and stages of the user's cannot be wound back, so they run where no Ctrl-C comes.
        if self._latest is not None:
            self.runner.end(self._latest)
        has_window = segment.phases and not _is_inline(segment.phases[-1])
        depth = (
            _BATCHES_BEHIND_A_WINDOW if has_window and is_batched(root) else self.plan.settings.prefetch_size
        )
        self._latest = self.runner.prefetcher(self._rows(segment, self._tasks(segment, leg)), depth + 1)
        return self._latest

    def rows(self, leg: Leg) -> Iterator[Row]:
        """Yield one epoch's rows."""
        rows = self.open(leg)
        for number in itertools.count():
            if (delivered := rows.item(number)) is None:
                return
            yield delivered.row

    def close(self) -> None:
        """End every process and thread."""
        self.runner.close()
        self._all_epochs = self._latest = None

    def _rows(self, segment: Segment, tasks: Tasks) -> Generator[Delivered, None, None]:
        with contextlib.closing(self._finished(segment, tasks)) as finished:
            for task in finished:
                for value in task.refs:
                    yield Delivered(value if segment.phases else value.row, task.checksum)
                if task.error is not None:
                    raise task.error

    def _rows_at(self, cut: Cut, current: Pass) -> Iterator[RowRef]:
        segment = self.plan.segments[cut.input]

        def loaded() -> Iterator[LoadedRow | BadRow]:
            with contextlib.closing(
                self._finished(segment, self._tasks(segment, Leg(cut.input, current)))
            ) as done:
                for task in done:
                    yield from task.refs
                    if task.error is not None:
                        raise task.error

        return self._recovery.good_rows(loaded(), current.epoch)

    def _around_stream(self, node: Read, rows: Iterator[LoadedRow]) -> Iterator[LoadedRow]:
        if self._on_times is not None:
            rows = timed_stream(self.plan.numbers[node], rows, self._on_times)
        return self._shelves[node].instead_of_stream(rows) if node in self._shelves else rows

    def _tasks(self, segment: Segment, leg: Leg) -> Tasks:
        # What is delivered is a task by itself, so that a resumed run can begin at any position.
        is_last = segment.root is self.plan.root
        singly = is_last or is_batched(segment.root)
        replays = is_last and not leg.root.indexed
        refs = self.streams.refs(leg.root, leg.current, 0 if replays else leg.start)
        checksum = self._replay(refs, leg) if replays else 0
        position = leg.start
        while True:
            chunk: list[RowRef] = []
            failure = None
            try:
                chunk.extend(itertools.islice(refs, 1 if singly else _chunk_size(position)))
            except DatasetError as error:
                failure = error
            if not chunk and failure is None:
                return
            if replays and chunk:
                checksum = chained(checksum, checksum_of_ref(chunk[0]))
            yield Task(
                segment.number, 0, (leg.current.draw_key, segment.number, position), chunk, failure, checksum
            )
            if failure is not None:
                return
            position += len(chunk)

    def _replay(self, refs: Iterator[RowRef], leg: Leg) -> int:
        """Use up the references before the leg's start, and return their checksum."""
        checksum = functools.reduce(chained, map(checksum_of_ref, itertools.islice(refs, leg.start)), 0)
        if leg.checksum and checksum != leg.checksum:
            failures.replay_differs(self.plan.settings, "The pipeline", _REPLAY_CURE)
        return checksum

    def _finished(self, segment: Segment, tasks: Tasks) -> Tasks:
        # `lagging`: asking for the next task does work, or waits, in the thread that asks.
        lagging = LOADED in segment.phase_of.values()
        for number, place in enumerate(segment.phases):
            if self._serial or _is_inline(place):
                tasks = self._inline(segment, number, tasks)
            else:
                tasks = self._dispatched(segment, number, tasks, lagging or number > 0)
        return tasks

    def _inline(self, segment: Segment, number: int, tasks: Tasks) -> Tasks:
        phase = self._phases[segment.number, number]
        # In debug mode a stage draws what it would have drawn in a worker.
        seeds = segment.phases[number].in_workers
        with contextlib.closing(tasks):
            for task in tasks:
                with globals_preserved() if seeds else contextlib.nullcontext():
                    result = self._run_here(phase, task, seeds)
                yield self._advanced(task, result)

    def _run_here(self, phase: Phase, task: Task, seeds_globals: bool = False) -> PhaseResult:
        context = Context(task.seed, TaskStatus(), task.reads_in_bulk)
        with self.runner.watchdog.watching(task, context.status):
            return phase.run(task.refs, context, seeds_globals)

    def _dispatched(self, segment: Segment, number: int, tasks: Tasks, lagging: bool) -> Tasks:
        runner, place, phase = self.runner, segment.phases[number], self._phases[segment.number, number]
        prefetch = self.plan.settings.prefetch_size
        single_rows = segment.root is self.plan.root and not is_batched(segment.root)
        with contextlib.ExitStack() as stack:
            executor: Executor[Any] | None = runner.pool
            if not place.in_workers:
                threads = runner.threads(place.threads, functools.partial(self._run_here, phase))
                executor = stack.enter_context(runner.ending(threads))
            assert executor is not None
            feed = feed_from(tasks)
            if lagging:
                feed = stack.enter_context(runner.ending(runner.prefetcher(tasks, prefetch))).feed
            window = Window(executor, feed, prefetch, prefetch * (_ROWS_PER_BATCH if single_rows else 1))
            stack.callback(window.close)
            for task, outcome in window:
                while isinstance(outcome, WorkerFailure) and (again := self._retried(task, outcome, phase)):
                    task, outcome = again, executor.collect([executor.submit([again])]).results[0]
                yield self._advanced(task, runner.result_of(task, outcome))

    def _retried(self, task: Task, failure: WorkerFailure, phase: Phase) -> Task | None:
        """The task to run in place of one that crashed or hung, if the plan can go on."""
        status = failure.status
        if status is not None and status.in_bulk:
            return task._replace(reads_in_bulk=False)  # row by row, to find the one at fault
        if status is None or status.stage not in phase.tolerated:
            return None
        refs = task.refs.copy()
        refs[status.item] = BadRow(failures.error_for(failure, locations.locate(self.plan, task, status)))
        return task._replace(refs=refs)

    def _advanced(self, task: Task, result: PhaseResult) -> Task:
        values, error, notes = result
        if notes is not None:
            if notes.times and self._on_times:
                self._on_times(notes.times)
            if notes.layouts and (mismatch := self._compare_parts(notes.layouts)):
                values, error = [], mismatch
        return Task(task.segment, task.phase + 1, task.seed, values, error or task.error, task.checksum)

    def _compare_parts(self, layouts: Layouts) -> DatasetError | None:
        for (stage, part), layout in layouts.items():
            node = self.plan.nodes[stage]
            for name, first, this in zip(
                node.columns, self._layouts.setdefault(stage, layout), layout, strict=True
            ):
                if first != this:
                    return pipeline_error(
                        f"The parts of a concat differ in column '{name}': it was {first[0]} of rank "
                        f"{first[1]}, and in part {part} it is {this[0]} of rank {this[1]}.",
                        node.label,
                    )
        return None


def _is_inline(place: Place) -> bool:
    return not place.in_workers and place.threads == 1


def _chunk_size(position: int) -> int:
    """Rows per task under a cut. It starts small so that a short dataset still spreads over the workers."""
    return min(_LARGEST_CHUNK, 1 + position // 8)
