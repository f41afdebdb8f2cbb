"""Runs a plan: cuts its keys into tasks, and sends each task through the phases of its segment."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from loader.columns import Row
from loader.engine import incidents
from loader.engine.cache_reader import Shelf
from loader.engine.helpers import Helpers
from loader.engine.keys import Bad, Key, Pass
from loader.engine.prefetch import Prefetcher
from loader.engine.program import Outcome, Phase, WorkerProgram, compile_phase, options_for
from loader.engine.readers import ITEM, STAGE, Context, Layouts
from loader.engine.recovery import Recovery, SkippedRow
from loader.engine.streams import Streams
from loader.engine.timing import TaskTimes, timed_stream
from loader.engine.watchdog import Watchdog
from loader.errors import DatasetError, pipeline_error
from loader.plan.batching import is_batched
from loader.plan.caching import Cached, stream_under
from loader.plan.nodes import Cut, Node, Read
from loader.plan.planner import LOADED, Plan, Segment
from loader.randomness import globals_preserved
from workers.executor import Executor, ExecutorError, Incident, Launcher, Raised
from workers.pool import Pool
from workers.threads import Threads, join_briefly
from workers.window import Feed, Window, feed_from

# Prefetching counts batches. So many single rows count as one, if they are cheap enough to be sent together.
_ROWS_PER_BATCH = 8
_LARGEST_CHUNK = 64


@dataclass(slots=True)
class Task:
    """Keys that share their random numbers, and the error that follows them in the stream."""

    draw_key: object
    keys: list[Key]
    error: DatasetError | None = None


@dataclass(frozen=True)
class Leg:
    """The rest of one epoch. `root` is the plan's own, or one that deals the same keys differently."""

    root: Node
    current: Pass
    start: int = 0


Tasks = Generator[Task, None, None]


class Run:
    """The processes and threads of one iterator. A `serial` run uses only the calling thread."""

    def __init__(
        self,
        plan: Plan,
        skipped: list[SkippedRow] | None = None,
        serial: bool = False,
        on_times: Callable[[TaskTimes], None] | None = None,
    ) -> None:
        self.plan = plan
        self.pid = os.getpid()
        self._serial = serial or plan.settings.debug_mode
        self._watchdog = Watchdog(plan)
        self._recovery = Recovery(plan.settings, skipped)
        self._on_times = on_times
        self._shelves = {stream_under(node): Shelf(node) for node in plan.nodes if isinstance(node, Cached)}
        self.streams = Streams(plan, self._watchdog, self._rows_at, self._around_stream)
        self._layouts: dict[int, list[tuple[str, int]]] = {}
        self._phases = {
            (segment.number, number): compile_phase(
                plan, segment, number, place.in_workers and not self._serial, on_times is not None
            )
            for segment in plan.segments.values()
            for number, place in enumerate(segment.phases)
        }
        self._helpers = Helpers()
        self.pool: Executor | None = None

    def epochs(self, legs: Iterable[Leg]) -> Iterator[Iterator[Row]]:
        """Yield each leg's rows. One must be used up before the next is asked for."""
        segment = self.plan.segments[self.plan.root]
        # Only workers may run into the next epoch, since they hold a mere copy of the user's state.
        in_workers = all(place.in_workers for place in segment.phases) and not self._serial
        if in_workers and self.plan.root.indexed and self.plan.root.length:
            ahead, behind = itertools.tee(legs)
            rows = self._rows(segment, (task for leg in ahead for task in self._tasks(segment, leg)))
            for leg in behind:
                yield itertools.islice(rows, max(0, (leg.root.length or 0) - leg.start))
        else:
            for leg in legs:
                yield self._rows(segment, self._tasks(segment, leg))

    def start(self, launch: Launcher = Pool) -> None:
        """Start the workers. Call this before anything that starts a thread."""
        plan, settings = self.plan, self.plan.settings
        if launch is not Pool and not plan.pool_size:
            incidents.logger.warning("No stage runs in workers, so the executor is not used. See explain().")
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

        def listen(incident: Incident, task: Any) -> None:
            incidents.warn_of(plan, incident, task and task[2])

        try:
            self.pool = launch(
                WorkerProgram(in_workers, settings), options_for(settings, plan.pool_size), listen
            )
        except (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            if isinstance(error, ExecutorError):
                raise
            raise incidents.error_for_unpicklable(plan, error) from error

    def close(self) -> None:
        """End every process and thread."""
        if os.getpid() != self.pid:
            return
        threads = self._helpers.stop()
        if self.pool is not None:
            self.pool.close()  # this also wakes the threads that wait for it
        join_briefly(threads)

    def _rows(self, segment: Segment, tasks: Tasks) -> Iterator[Row]:
        results = self._results(segment, tasks)
        return results if segment.phases else (key[1] for key in results)

    def _rows_at(self, cut: Cut, current: Pass) -> Iterator[Key]:
        segment = self.plan.segments[cut.input]
        results = self._results(segment, self._tasks(segment, Leg(cut.input, current)))
        return self._recovery.good_rows(results, current.epoch)

    def _around_stream(self, node: Read, keys: Iterator[Key]) -> Iterator[Key]:
        if self._on_times is not None:
            keys = timed_stream(self.plan.numbers[node], keys, self._on_times)
        return self._shelves[node].instead_of_stream(keys) if node in self._shelves else keys

    def _tasks(self, segment: Segment, leg: Leg) -> Tasks:
        # What is delivered is a task by itself, so that a resumed run can begin at any position.
        singly = segment.root is self.plan.root or is_batched(segment.root)
        keys = self.streams.keys(leg.root, leg.current, leg.start)
        position = leg.start
        while True:
            task = Task((leg.current.draw_key, segment.number, position), [])
            try:
                task.keys.extend(itertools.islice(keys, 1 if singly else _chunk_size(position)))
            except DatasetError as error:
                task.error = error
            if not task.keys and task.error is None:
                return
            position += len(task.keys)
            yield task

    def _results(self, segment: Segment, tasks: Tasks) -> Iterator[Any]:
        # `lagging`: asking for the next task does work, or waits, in the thread that asks.
        lagging = LOADED in segment.phase_of.values()
        for number, place in enumerate(segment.phases):
            if self._serial or (not place.in_workers and place.threads == 1):
                tasks, lagging = self._inline(segment, number, tasks), True
            else:
                tasks, lagging = self._dispatched(segment, number, tasks, lagging or number > 0), False
        with contextlib.ExitStack() as stack:
            stack.callback(tasks.close)
            ready: Iterable[Task] = tasks
            if lagging and segment.root is self.plan.root and not self._serial:
                stack.pop_all()
                ready = stack.enter_context(self._prefetching(tasks))
            for task in ready:
                yield from task.keys
                if task.error is not None:
                    raise task.error

    def _inline(self, segment: Segment, number: int, tasks: Tasks) -> Tasks:
        phase = self._phases[segment.number, number]
        # In debug mode a stage draws what it would have drawn in a worker.
        seeds = segment.phases[number].in_workers
        for task in tasks:
            if seeds:
                with globals_preserved():
                    outcome = self._run_here(phase, task, seeds)
            else:
                outcome = self._run_here(phase, task)
            yield self._advanced(task, outcome)
            if task.error is not None:
                return

    def _run_here(self, phase: Phase, task: Task, seeds_globals: bool = False) -> Outcome:
        context = Context(task.draw_key, [-1, 0, 0])
        with self._watchdog.watching(context, task.keys):
            return phase.run(task.keys, context, seeds_globals)

    def _dispatched(self, segment: Segment, number: int, tasks: Tasks, lagging: bool) -> Tasks:
        name, place = (segment.number, number), segment.phases[number]
        phase = self._phases[name]

        def describe(task: Task) -> Any:
            return (name, task.draw_key, task.keys) if place.in_workers else task

        with contextlib.ExitStack() as stack:
            executor = (
                self.pool if place.in_workers else stack.enter_context(self._threads(phase, place.threads))
            )
            assert executor is not None
            feed: Feed[Task] = (
                stack.enter_context(self._prefetching(tasks)).feed if lagging else feed_from(tasks)
            )
            prefetch = self.plan.settings.prefetch_size
            single_rows = segment.root is self.plan.root and not is_batched(segment.root)
            window = Window(executor, describe, prefetch, prefetch * (_ROWS_PER_BATCH if single_rows else 1))
            for task, result in stack.enter_context(contextlib.closing(window.run(feed))):
                while isinstance(result, Incident) and result.marks[STAGE] in phase.tolerated:
                    task.keys[result.marks[ITEM]] = Bad(incidents.error_for(self.plan, result, task.keys))
                    result = executor.collect([executor.submit([describe(task)])]).results[0]
                if isinstance(result, Incident):
                    result = [], incidents.error_for(self.plan, result, task.keys), {}, None
                elif isinstance(result, Raised):
                    stage = [
                        node
                        for node, at in segment.phase_of.items()
                        if at == number and node in self.plan.places
                    ]
                    result = [], incidents.error_for_raised(result, stage[-1].label, task.keys), {}, None
                yield self._advanced(task, result)

    def _advanced(self, task: Task, outcome: Outcome) -> Task:
        task.keys, error, layouts, times = outcome
        if times and self._on_times:
            self._on_times(times)
        task.error = error or task.error
        if layouts and (mismatch := self._compare_parts(layouts)):
            task.keys, task.error = [], mismatch
        return task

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

    def _prefetching(self, tasks: Tasks) -> AbstractContextManager[Prefetcher[Task]]:
        depth = self.plan.settings.prefetch_size
        return self._helpers.running(lambda: Prefetcher(tasks, depth, self._watchdog.check))

    def _threads(self, phase: Phase, count: int) -> AbstractContextManager[Threads]:
        run = functools.partial(self._run_here, phase)
        return self._helpers.running(lambda: Threads(count, run, _weigh, self._watchdog.check))


def _chunk_size(position: int) -> int:
    """Rows per task under a cut. It starts small so that a short dataset still spreads over the workers."""
    return min(_LARGEST_CHUNK, 1 + position // 8)


def _weigh(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_weigh, value))
    return int(getattr(value, "nbytes", 0))
