"""`Dispatcher`: sends tasks through the fused stages of their subplan, and hands them back in order."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import time
from collections import Counter, deque
from collections.abc import Callable, Generator
from typing import Any

from loader._core.errors import DatasetError, pipeline_error
from loader._core.randomness import DrawState, globals_preserved
from loader._execution import failures, retries
from loader._execution.runner import Runner
from loader._execution.tasks import locations
from loader._execution.tasks.compiler import compile_fused_stage
from loader._execution.tasks.fused_stage import FusedStage, StageResult
from loader._execution.tasks.timing import TaskTimes
from loader._operators.base.node import Stage
from loader._operators.base.readers import Layouts
from loader._operators.base.refs import BadRow, BatchRef, ConcatRef, ZipRef
from loader._operators.base.tasks import Task, Tasks
from loader._plan.planner import LOADED, Place, Plan, Subplan
from workers.executor import Executor, Steps, TaskStatus, Wake, WorkerFailure
from workers.overlap import each_step_within
from workers.window import BYTES_PER_WORKER, Feed, OverlappingWindow, Waits, Window, feed_from

# Prefetching counts batches. So many single rows count as one, if they are cheap enough to be sent together.
_ROWS_PER_BATCH = 8
# Where rows also wait in the trainer process, the windows leave some of the memory bound for them.
_WINDOWS_SHARE = 0.5

_inbound_bytes = operator.attrgetter("nbytes")

Outcome = StageResult | WorkerFailure


class Dispatcher:
    """Sends tasks through a plan's fused stages, each in its place or, if `serial`, in the calling thread."""

    def __init__(
        self, plan: Plan, runner: Runner, serial: bool, on_times: Callable[[TaskTimes], None] | None
    ) -> None:
        self._plan, self._runner, self._serial, self._on_times = plan, runner, serial, on_times
        self._layouts: dict[int, list[tuple[str, int]]] = {}
        self._windows: set[Window[Task]] = set()
        self.places = {
            (subplan.number, number): place
            for subplan in plan.subplans.values()
            for number, place in enumerate(subplan.fused_stages)
        }
        self.fused_stages = {
            (subplan.number, number): compile_fused_stage(
                plan, subplan, number, place.in_workers and not serial, on_times is not None
            )
            for subplan in plan.subplans.values()
            for number, place in enumerate(subplan.fused_stages)
        }
        for at, fused in self.fused_stages.items():
            for pool in fused.pools if serial or not self.places[at].in_workers else ():
                runner.adopted(pool)
        windows = sum(
            not is_inline(place) or bool(self.fused_stages[at].phases) for at, place in self.places.items()
        )
        is_direct = plan.root.indexed and len(self.places) == 1
        self._share = 1.0 if is_direct else _WINDOWS_SHARE / max(1, windows)

    @property
    def inbound_bytes(self) -> int:
        """The size of the rows that the trainer process holds for the tasks under way."""
        return sum(window.inbound_bytes for window in self._windows.copy())

    def finished(self, subplan: Subplan, tasks: Tasks) -> Tasks:
        """Yield each task, perhaps in parts, once all fused stages have worked on it."""
        # `lagging`: asking for the next task does work, or waits, in the thread that asks.
        lagging = LOADED in subplan.fused_stage_of.values()
        for number, place in enumerate(subplan.fused_stages):
            fused = self.fused_stages[subplan.number, number]
            if not fused.phases and (self._serial or is_inline(place)):
                tasks = self._inline(fused, place, tasks)
            elif self._serial and self._plan.settings.pool_size != 0:
                tasks = self._task_by_task(fused, place, tasks)
            else:
                tasks = self._dispatched(subplan, number, tasks, lagging or number > 0)
        return tasks

    def _inline(self, fused: FusedStage, place: Place, tasks: Tasks) -> Tasks:
        def as_in_a_worker(task: Task) -> StageResult:
            with globals_preserved(fused.held):
                return self._run_here(fused, task, True)

        run = as_in_a_worker if place.in_workers else functools.partial(self._run_here, fused)
        parts = _Parts(self, fused, run)
        with contextlib.closing(tasks):
            for task in tasks:
                yield from parts.of(task)

    def _run_here(self, fused: FusedStage, task: Task, seeds_globals: bool = False) -> StageResult:
        status = TaskStatus()
        with self._runner.watchdog.watching(task, status):
            return fused.run(task, status, seeds_globals)

    def _steps_here(self, fused: FusedStage, place: Place, task: Task, wake: Wake) -> Steps[StageResult]:
        status = TaskStatus()
        steps = fused.steps(task, status, place.in_workers, wake)
        watch = self._runner.watchdog.watching(task, status)
        steps = each_step_within(lambda: watch, steps)
        return each_step_within(lambda: globals_preserved(fused.held), steps) if place.in_workers else steps

    def _executor_for(self, fused: FusedStage, place: Place, stack: contextlib.ExitStack) -> Executor[Any]:
        runner = self._runner
        if place.in_workers and not self._serial:
            assert runner.pool is not None
            return runner.pool
        if fused.phases:
            return stack.enter_context(
                runner.ending(runner.inline(functools.partial(self._steps_here, fused, place)))
            )
        return stack.enter_context(
            runner.ending(runner.threads(place.threads, functools.partial(self._run_here, fused)))
        )

    def _task_by_task(self, fused: FusedStage, place: Place, tasks: Tasks) -> Tasks:
        """For a run that wants few rows: a task's calls overlap, and none is made ahead of need."""
        with contextlib.ExitStack() as stack, contextlib.closing(tasks):
            parts = _Parts(self, fused, _waiting_for(self._executor_for(fused, place, stack), fused))
            for task in tasks:
                yield from parts.of(task)

    def _dispatched(self, subplan: Subplan, number: int, tasks: Tasks, lagging: bool) -> Tasks:
        runner, place = self._runner, subplan.fused_stages[number]
        fused, prefetch = self.fused_stages[subplan.number, number], self._plan.settings.prefetch_size
        single_rows = subplan.root is self._plan.root and not subplan.root.is_batched
        with contextlib.ExitStack() as stack:
            executor = self._executor_for(fused, place, stack)
            is_prefetched = lagging and not self._serial
            # Enough for a window to find tasks for all its hands at one look.
            hands = max((pool.options.concurrency for pool in fused.pools), default=executor.size)
            depth = max(prefetch, hands) if single_rows or not fused.phases else prefetch
            feed: Feed[Task]
            if is_prefetched:
                feed = stack.enter_context(
                    runner.ending(runner.prefetcher(_singly(tasks), depth, _inbound_bytes))
                ).feed
            else:
                feed = feed_from(stack.enter_context(contextlib.closing(tasks)))
            parts = _Parts(self, fused, _waiting_for(executor, fused))
            independent = _IndependentTasks(feed)
            feed = independent if lagging else feed
            options: dict[str, Any] = {
                "bytes_per_worker": int(self._share * BYTES_PER_WORKER),
                "weigh": _inbound_bytes if lagging else None,
                "kind": (subplan.number, number),
                "lags": is_prefetched,
            }
            while True:
                window: Window[Task]
                if fused.phases:
                    window = OverlappingWindow(
                        executor, feed, prefetch, _waits_of(subplan, number), **options
                    )
                else:
                    most_tasks = prefetch * (_ROWS_PER_BATCH if single_rows else 1)
                    window = Window(executor, feed, prefetch, most_tasks, **options)
                try:
                    self._windows.add(window)
                    for task, outcome in window:
                        yield from parts.of(task, outcome)
                finally:
                    self._windows.discard(window)
                    window.close()
                if not independent.held:
                    return
                yield from parts.of(independent.held.popleft())

    def retried(
        self, task: Task, failure: WorkerFailure, fused: FusedStage, timeouts: Counter[tuple[int, ...]]
    ) -> Task | None:
        """The task to run in place of one that crashed or hung, unless its first row is the end.

        `timeouts` counts the task's earlier ones, by place.
        """
        status = failure.status
        if status is None:
            return task._replace(by_chunk=True) if len(task.chunks) > 1 and not task.by_chunk else None
        node = self._plan.nodes[status.stage]
        if failure.timed_out and status.stage >= 0 and isinstance(node, Stage):
            timeouts[place := (status.stage, status.item, status.row, status.in_bulk)] += 1
            if timeouts[place] <= node.request.retries:
                self._runner.retries.total += 1
                time.sleep(retries.backoff_seconds(timeouts[place]))
                return task
        if status.in_bulk:
            return task._replace(reads_in_bulk=False)  # row by row, to find the one at fault
        error = failures.error_for(failure, locations.locate(self._plan, task, status))
        if status.stage in fused.tolerated:
            refs: list[object] = list(task.refs)
            refs[status.item] = BadRow(error)
            return task._replace(refs=refs)
        return task.split(status.item)[0]._replace(error=error) if status.item else None

    def result_of(self, task: Task, outcome: Outcome) -> StageResult:
        """An outcome, with a failure or a mismatch between a concat's parts made into an error."""
        result = self._runner.result_of(task, outcome)
        if (notes := result.notes) is not None:
            self._runner.retries.total += notes.retries
            if notes.times and self._on_times:
                self._on_times(notes.times)
            if notes.layouts and (mismatch := self._compare_parts(notes.layouts)):
                return result._replace(values=[], error=mismatch, notes=None)
        return result

    def _compare_parts(self, layouts: Layouts) -> DatasetError | None:
        for (stage, part), layout in layouts.items():
            node = self._plan.nodes[stage]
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


class _Parts:
    """Sees tasks through one fused stage, however many runs each takes. `run` runs one and waits for it."""

    def __init__(self, dispatcher: Dispatcher, fused: FusedStage, run: Callable[[Task], Outcome]) -> None:
        self._dispatcher, self._fused, self._run = dispatcher, fused, run
        self._draws: DrawState | None = None

    def of(self, task: Task, outcome: Outcome | None = None) -> Tasks:
        """Yield the task as the next fused stage takes it. `outcome` is that of an earlier run."""
        rest: Task | None = task
        timeouts: Counter[tuple[int, ...]] | None = None
        while rest is not None:
            task, rest = rest, None
            if task.continues:
                task = task._replace(draws=self._draws)
            outcome = self._run(task) if outcome is None else outcome
            if isinstance(outcome, WorkerFailure):
                timeouts = timeouts or Counter()
                if rest := self._dispatcher.retried(task, outcome, self._fused, timeouts):
                    outcome = None
                    continue
            (values, error, notes), outcome = self._dispatcher.result_of(task, outcome), None
            if notes is None:
                chunks = task.chunks if values else []
                yield Task(task.subplan, task.fused + 1, task.seed, chunks, values, error or task.error)
                return
            if notes.done < len(task.refs):
                task, rest = task.split(notes.done)
            self._draws, rest = notes.draws, None if error else rest
            yield task._replace(
                fused=task.fused + 1,
                refs=values,
                error=error or task.error,
                nbytes=notes.nbytes,
                reads_in_bulk=True,
                draws=None,
                largest_row=max(task.largest_row, notes.largest_row),
                seconds=max(notes.seconds, task.seconds),
            )


class _IndependentTasks:
    """A feed that ends before a task that needs the draws of the one before it."""

    def __init__(self, feed: Feed[Task]) -> None:
        self._feed = feed
        self.held: deque[Task] = deque()

    def __call__(self, count: int, wait: bool) -> list[Task] | None:
        if not self.held:
            if not (tasks := self._feed(count, wait)):
                return tasks
            self.held.extend(tasks)
        ready = list(itertools.takewhile(lambda task: not task.continues, itertools.islice(self.held, count)))
        return [self.held.popleft() for _ in ready] or None


def _waiting_for(executor: Executor[Any], fused: FusedStage) -> Callable[[Task], Outcome]:
    return lambda task: executor.collect([executor.submit([task], overlaps=bool(fused.phases))]).results[0]


def _waits_of(subplan: Subplan, number: int) -> Waits[Task]:
    """A fused stage's window is sized for its widest concurrent stage, and bounded by its narrowest."""
    members = [node for node, fused in subplan.fused_stage_of.items() if fused == number]
    stages = [node for node in members if isinstance(node, Stage) and node.concurrency]
    counts = [stage.concurrency or 0 for stage in stages]
    widest = stages[counts.index(max(counts))]
    by_batch = widest.is_batched or not subplan.root.is_batched
    return Waits(max(counts), min(counts), _count_refs if by_batch else _count_rows)


def _count_refs(task: Task) -> int:
    return len(task.refs)


def _count_rows(task: Task) -> int:
    return sum(map(_rows_in, task.refs))


def _rows_in(ref: object) -> int:
    if isinstance(ref, BatchRef):
        return len(ref.rows) * (_rows_in(ref.rows[0]) if isinstance(ref.rows, list) and ref.rows else 1)
    if isinstance(ref, ZipRef):
        return max(map(_rows_in, ref.rows))
    return _rows_in(ref.row) if isinstance(ref, ConcatRef) else 1


def _singly(tasks: Tasks) -> Generator[list[Task], None, None]:
    with contextlib.closing(tasks):
        yield from ([task] for task in tasks)


def is_inline(place: Place) -> bool:
    """Whether a fused stage runs on the thread that asks for its rows."""
    return not place.in_workers and place.threads == 1
