"""Runs a plan: barriers its row references into tasks, and sends each task through the fused stages of its subplan."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from loader._core.checksums import chained
from loader._core.columns import Row
from loader._core.errors import DatasetError, pipeline_error
from loader._core.randomness import globals_preserved
from loader._engine import locations
from loader._engine.cache_reader import CacheNamespace
from loader._engine.epochs import EpochContext
from loader._engine.program import FusedStage, StageResult, Task, WorkerProgram, compile_fused_stage
from loader._engine.readers import Context, Layouts
from loader._engine.recovery import Recovery, SkippedRow
from loader._engine.refs import BadRow, LoadedRow, RowRef, checksum_of_ref
from loader._engine.streams import Streams
from loader._engine.timing import TaskTimes, timed_stream
from loader._plan.batching import is_batched
from loader._plan.caching import Cached, stream_under
from loader._plan.nodes import Barrier, Node, Read
from loader._plan.planner import LOADED, Place, Plan, Subplan
from loader._runtime import failures
from loader._runtime.prefetch import Prefetcher
from loader._runtime.runner import Runner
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
class EpochSlice:
    """One epoch, from position `start`, up to which a replay must have this `checksum` unless it is 0.

    `root` differs from the plan's only after resuming with another shard count.
    """

    root: Node
    current: EpochContext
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
        self._namespaces = {
            stream_under(node): CacheNamespace(node) for node in plan.nodes if isinstance(node, Cached)
        }
        self.streams = Streams(plan, self.runner.watchdog, self._rows_at, self._around_stream)
        self._layouts: dict[int, list[tuple[str, int]]] = {}
        self._fused_stages = {
            (subplan.number, number): compile_fused_stage(
                plan, subplan, number, place.in_workers and not self._serial, on_times is not None
            )
            for subplan in plan.subplans.values()
            for number, place in enumerate(subplan.fused_stages)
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
            (subplan.number, number): self._fused_stages[subplan.number, number]
            for subplan in plan.subplans.values()
            for number, place in enumerate(subplan.fused_stages)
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

    def open(self, epoch_slice: EpochSlice, later: Iterable[EpochSlice] = ()) -> EpochRows:
        """Return an epoch's rows, once the last one's are used up. `later` are those that may follow."""
        root = self.plan.root
        subplan = self.plan.subplans[root]
        if self._serial:
            return InThisThread(self._rows(subplan, self._tasks(subplan, epoch_slice)))
        # Only workers may run into the next epoch, since they hold a mere copy of the user's state.
        if all(place.in_workers for place in subplan.fused_stages) and root.indexed and root.length:
            if self._all_epochs is None:
                slices = itertools.chain([epoch_slice], later)
                self._all_epochs = self._rows(
                    subplan, (task for each in slices for task in self._tasks(subplan, each))
                )
            return InThisThread(
                itertools.islice(self._all_epochs, max(0, (epoch_slice.root.length or 0) - epoch_slice.start))
            )
        # Samplers, streams and stages of the user's cannot be wound back, so they run where no Ctrl-C comes.
        if self._latest is not None:
            self.runner.end(self._latest)
        has_window = subplan.fused_stages and not _is_inline(subplan.fused_stages[-1])
        depth = (
            _BATCHES_BEHIND_A_WINDOW if has_window and is_batched(root) else self.plan.settings.prefetch_size
        )
        self._latest = self.runner.prefetcher(
            self._rows(subplan, self._tasks(subplan, epoch_slice)), depth + 1
        )
        return self._latest

    def rows(self, epoch_slice: EpochSlice) -> Iterator[Row]:
        """Yield one epoch's rows."""
        rows = self.open(epoch_slice)
        for number in itertools.count():
            if (delivered := rows.item(number)) is None:
                return
            yield delivered.row

    def close(self) -> None:
        """End every process and thread."""
        self.runner.close()
        self._all_epochs = self._latest = None

    def _rows(self, subplan: Subplan, tasks: Tasks) -> Generator[Delivered, None, None]:
        with contextlib.closing(self._finished(subplan, tasks)) as finished:
            for task in finished:
                for value in task.refs:
                    yield Delivered(value if subplan.fused_stages else value.row, task.checksum)
                if task.error is not None:
                    raise task.error

    def _rows_at(self, barrier: Barrier, current: EpochContext) -> Iterator[RowRef]:
        subplan = self.plan.subplans[barrier.input]

        def loaded() -> Iterator[LoadedRow | BadRow]:
            with contextlib.closing(
                self._finished(subplan, self._tasks(subplan, EpochSlice(barrier.input, current)))
            ) as done:
                for task in done:
                    yield from task.refs
                    if task.error is not None:
                        raise task.error

        return self._recovery.good_rows(loaded(), current.epoch)

    def _around_stream(self, node: Read, rows: Iterator[LoadedRow]) -> Iterator[LoadedRow]:
        if self._on_times is not None:
            rows = timed_stream(self.plan.numbers[node], rows, self._on_times)
        return self._namespaces[node].instead_of_stream(rows) if node in self._namespaces else rows

    def _tasks(self, subplan: Subplan, epoch_slice: EpochSlice) -> Tasks:
        # What is delivered is a task by itself, so that a resumed run can begin at any position.
        is_last = subplan.root is self.plan.root
        singly = is_last or is_batched(subplan.root)
        replays = is_last and not epoch_slice.root.indexed
        refs = self.streams.refs(epoch_slice.root, epoch_slice.current, 0 if replays else epoch_slice.start)
        checksum = self._replay(refs, epoch_slice) if replays else 0
        position = epoch_slice.start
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
                subplan.number,
                0,
                (epoch_slice.current.seed, subplan.number, position),
                chunk,
                failure,
                checksum,
            )
            if failure is not None:
                return
            position += len(chunk)

    def _replay(self, refs: Iterator[RowRef], epoch_slice: EpochSlice) -> int:
        """Use up the references before the slice's start, and return their checksum."""
        checksum = functools.reduce(
            chained, map(checksum_of_ref, itertools.islice(refs, epoch_slice.start)), 0
        )
        if epoch_slice.checksum and checksum != epoch_slice.checksum:
            failures.replay_differs(self.plan.settings, "The pipeline", _REPLAY_CURE)
        return checksum

    def _finished(self, subplan: Subplan, tasks: Tasks) -> Tasks:
        # `lagging`: asking for the next task does work, or waits, in the thread that asks.
        lagging = LOADED in subplan.fused_stage_of.values()
        for number, place in enumerate(subplan.fused_stages):
            if self._serial or _is_inline(place):
                tasks = self._inline(subplan, number, tasks)
            else:
                tasks = self._dispatched(subplan, number, tasks, lagging or number > 0)
        return tasks

    def _inline(self, subplan: Subplan, number: int, tasks: Tasks) -> Tasks:
        fused = self._fused_stages[subplan.number, number]
        # In debug mode a stage draws what it would have drawn in a worker.
        seeds = subplan.fused_stages[number].in_workers
        with contextlib.closing(tasks):
            for task in tasks:
                with globals_preserved() if seeds else contextlib.nullcontext():
                    result = self._run_here(fused, task, seeds)
                yield self._advanced(task, result)

    def _run_here(self, fused: FusedStage, task: Task, seeds_globals: bool = False) -> StageResult:
        context = Context(task.seed, TaskStatus(), fused.draw_ids, task.reads_in_bulk)
        with self.runner.watchdog.watching(task, context.status):
            return fused.run(task.refs, context, seeds_globals)

    def _dispatched(self, subplan: Subplan, number: int, tasks: Tasks, lagging: bool) -> Tasks:
        runner, place, fused = (
            self.runner,
            subplan.fused_stages[number],
            self._fused_stages[subplan.number, number],
        )
        prefetch = self.plan.settings.prefetch_size
        single_rows = subplan.root is self.plan.root and not is_batched(subplan.root)
        with contextlib.ExitStack() as stack:
            executor: Executor[Any] | None = runner.pool
            if not place.in_workers:
                threads = runner.threads(place.threads, functools.partial(self._run_here, fused))
                executor = stack.enter_context(runner.ending(threads))
            assert executor is not None
            feed = feed_from(tasks)
            if lagging:
                feed = stack.enter_context(runner.ending(runner.prefetcher(tasks, prefetch))).feed
            window = Window(executor, feed, prefetch, prefetch * (_ROWS_PER_BATCH if single_rows else 1))
            stack.callback(window.close)
            for task, outcome in window:
                while isinstance(outcome, WorkerFailure) and (again := self._retried(task, outcome, fused)):
                    task, outcome = again, executor.collect([executor.submit([again])]).results[0]
                yield self._advanced(task, runner.result_of(task, outcome))

    def _retried(self, task: Task, failure: WorkerFailure, fused: FusedStage) -> Task | None:
        """The task to run in place of one that crashed or hung, if the plan can go on."""
        status = failure.status
        if status is not None and status.in_bulk:
            return task._replace(reads_in_bulk=False)  # row by row, to find the one at fault
        if status is None or status.stage not in fused.tolerated:
            return None
        refs = task.refs.copy()
        refs[status.item] = BadRow(failures.error_for(failure, locations.locate(self.plan, task, status)))
        return task._replace(refs=refs)

    def _advanced(self, task: Task, result: StageResult) -> Task:
        values, error, notes = result
        if notes is not None:
            if notes.times and self._on_times:
                self._on_times(notes.times)
            if notes.layouts and (mismatch := self._compare_parts(notes.layouts)):
                values, error = [], mismatch
        return Task(task.subplan, task.fused + 1, task.seed, values, error or task.error, task.checksum)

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
    """Rows per task under a barrier. It starts small so that a short dataset still spreads over the workers."""
    return min(_LARGEST_CHUNK, 1 + position // 8)
