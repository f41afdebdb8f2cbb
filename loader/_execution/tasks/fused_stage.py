"""`FusedStage`: neighbouring stages that run in one place, and take a task in one call."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loader._core import generators
from loader._core.columnar import weigh
from loader._core.errors import DatasetError
from loader._core.randomness import DrawState, HeldGenerators, seed_globals
from loader._core.settings import Settings
from loader._execution.concurrency.calls import CallGroup, CallPool
from loader._execution.results import TaskResult, start_worker
from loader._execution.retries import RetryCount
from loader._execution.tasks.timing import Stopwatch, TaskTimes
from loader._formats.storage.file_version import FileChangedError, StorageError
from loader._operators.base.readers import Context, Layouts
from loader._operators.base.refs import BadRow, Block, Refs, size_of
from loader._operators.base.tasks import LARGEST_TASK_BYTES, Made, Task
from workers.executor import Pause, Steps, TaskStatus, Wake
from workers.overlap import without_pauses

Advance = Callable[[Refs, Context], Iterator[Any]]
"""Does a fused stage's work on references. It yields each with that work loaded or, at the end, its row."""

# A task whose rows have grown past this goes on with no further chunk.
_TASK_BYTES = 8 << 20


class StageNotes(NamedTuple):
    """What a task reports beside its rows.

    Attributes:
        layouts: Those that its concats saw.
        times: Its stages', if it is profiled.
        done: How many of its references it got through. The rest must be run as a task of their own.
        draws: Where its last chunk's random numbers stand, if that chunk is to go on.
    """

    layouts: Layouts
    times: TaskTimes | None
    done: int
    draws: DrawState | None = None
    nbytes: int = 0
    largest_row: int = 0
    seconds: float = 0.0
    retries: int = 0


StageResult = TaskResult[Any, StageNotes]


class Phase(NamedTuple):
    """A pass over a task's references that starts the calls of some concurrent stages.

    Attributes:
        pools: Those of its concurrent stages, by stage.
        runs_user_code: Whether it calls any, besides starting those calls.
    """

    start: Advance
    pools: dict[int, CallPool]
    runs_user_code: bool

    def has_room(self) -> bool:
        """Whether its pools want more calls."""
        return all(pool.has_room() for pool in self.pools.values())


@dataclass(frozen=True)
class FusedStage:
    """Neighbouring stages that run in one place, compiled into one call that turns a task into rows.

    Attributes:
        seeding_id: What seeds the global generators: the number of its last stage with user code.
        users_objects: Those of its stages that run in turn, and `overlapping_objects` those of the others.
        tolerated: The stages whose failures the error mode covers.
        is_last: Whether it finishes its subplan's rows.
        delivers: Whether those go to the consumer, and not to a barrier.
        phases: One for each concurrent stage that a row may pass. They come before `advance`.
    """

    advance: Advance
    seeding_id: int | None
    users_objects: list[object]
    overlapping_objects: list[object]
    tolerated: frozenset[int]
    timed: bool
    is_last: bool
    delivers: bool
    keeps_identities: bool
    phases: tuple[Phase, ...] = ()

    @property
    def pools(self) -> list[CallPool]:
        """Those of its concurrent stages."""
        return [pool for phase in self.phases for pool in phase.pools.values()]

    @cached_property
    def held(self) -> HeldGenerators:
        """The generators in `users_objects`. Each process finds its own, since a module may make them."""
        return HeldGenerators(self.users_objects)

    @cached_property
    def _held_by_calls(self) -> HeldGenerators:
        return HeldGenerators(self.overlapping_objects)

    def run(self, task: Task, status: TaskStatus, seeds_globals: bool) -> StageResult:
        """Advance a task's references. Earlier ones keep their results when one fails.

        Concurrent stages make one call at a time here, so that the status names the row of a crash.
        """
        if self.phases:
            return without_pauses(self.steps(task, status, seeds_globals, None))
        return self._finish(task, _Running(self, task, status, seeds_globals))

    def steps(
        self, task: Task, status: TaskStatus, seeds_globals: bool, wake: Wake | None
    ) -> Steps[StageResult]:
        """Like `run`, with a pause before each phase and before the rest."""
        running = _Running(self, task, status, seeds_globals)
        awaited: list[CallGroup] = []
        if seeds_globals:  # calls draw from these in any order, but never as another task's do
            self._held_by_calls.seed(task.seed, task.subplan, task.chunks)

        def is_ready() -> bool:
            return all(map(CallGroup.is_ready, awaited))

        with contextlib.ExitStack() as stack:
            for phase in self.phases:
                yield Pause(is_ready, phase.has_room)
                groups = {stage: CallGroup(pool, wake) for stage, pool in phase.pools.items()}
                awaited = [stack.enter_context(contextlib.closing(group)) for group in groups.values()]
                running.start_calls(phase, groups)
            yield Pause(is_ready)
            return self._finish(task, running)

    def _finish(self, task: Task, running: _Running) -> StageResult:
        began = time.perf_counter()
        results: list[Any] = []
        refs, layouts = running.refs, running.layouts
        failure = draws = None
        nbytes = largest_row = 0
        for context, chunk in running.chunks(running.seeds_globals):
            end = len(results) + len(chunk)
            try:
                nbytes += context.run(self._run_chunk, chunk, context, results)
            except DatasetError as error:
                failure = error
                break
            largest_row = max(largest_row, context.largest_row)
            if len(results) < end or (task.is_unfinished and end == len(refs)):
                draws = context.save(self.held if running.seeds_globals else None)
            if len(results) < end or nbytes > _TASK_BYTES or task.by_chunk:
                break
        times = running.stopwatch.finish() if running.stopwatch else None
        retries = running.retries.total
        if self.delivers:
            has_notes = layouts or times or retries
            notes = StageNotes(layouts, times, len(refs), retries=retries) if has_notes else None
            return TaskResult(results, failure, notes)
        values = [self._made(refs, results)] if self.is_last and results else results
        seconds = time.perf_counter() - began
        notes = StageNotes(layouts, times, len(results), draws, nbytes, largest_row, seconds, retries)
        return TaskResult(values, failure, notes)

    def _run_chunk(self, refs: list[Any], context: Context, results: list[Any]) -> int:
        """Append each row's result until they are too large for one part, and return their size."""
        status, nbytes, is_last = context.status, 0, self.is_last
        status.item = len(results)
        advanced = self.advance([ref for ref in refs if type(ref) is not BadRow], context)
        for status.item, ref in enumerate(refs, len(results)):
            try:
                result = ref if type(ref) is BadRow else next(advanced)
            except DatasetError as error:
                if status.stage not in self.tolerated or isinstance(
                    error.__cause__, FileChangedError | StorageError
                ):
                    raise
                result = BadRow(error)
            results.append(result)
            if not self.delivers and type(result) is not BadRow:
                nbytes += weigh(result) if is_last else size_of(result)
            if nbytes > LARGEST_TASK_BYTES:
                break
        return nbytes

    def _made(self, refs: list[Any], results: list[Any]) -> Made:
        kept = [place for place, row in enumerate(results) if type(row) is list]
        if len(kept) == len(results):
            return Made(
                len(results), Block.of(results, refs[: len(results)], self.keeps_identities), None, []
            )
        block = Block.of(
            [results[place] for place in kept], [refs[place] for place in kept], self.keeps_identities
        )
        bad = [(place, row.error) for place, row in enumerate(results) if type(row) is BadRow]
        return Made(len(results), block, np.array(kept, np.int64), bad)


class _Running:
    """A task in a fused stage: what its chunks share, and what each keeps from one phase to the next."""

    def __init__(self, fused: FusedStage, task: Task, status: TaskStatus, seeds_globals: bool) -> None:
        self._fused, self._status = fused, status
        self.seeds_globals = seeds_globals and fused.seeding_id is not None
        self.refs = list(task.refs)
        self.layouts: Layouts = {}
        self.retries = RetryCount()
        self.stopwatch = Stopwatch() if fused.timed else None
        self._chunks: list[tuple[Context, list[Any]]] = []
        self._draws: dict[int, DrawState] = {}  # where a chunk's global generators stand, by its number
        first = 0
        for position, count in task.chunks:
            context = Context((task.seed, task.subplan, position), status, task.reads_in_bulk)
            context.layouts, context.retries, context.weighs_rows = (
                self.layouts,
                self.retries,
                task.weighs_rows,
            )
            if self.stopwatch is not None:
                context.stopwatch = self.stopwatch
            if task.draws is not None and not first:
                context.restore(task.draws)
                self._draws[0] = task.draws
            self._chunks.append((context, self.refs[first : first + count]))
            first += count

    def chunks(self, sets_globals: bool) -> Iterator[tuple[Context, list[Any]]]:
        """Yield each chunk's context and references, perhaps with the global generators set for it."""
        if self.stopwatch is not None:
            self.stopwatch.resume()
        for number, (context, refs) in enumerate(self._chunks):
            if sets_globals:
                draws = self._draws.get(number)
                if draws is None or draws.of_users is None:
                    seed_globals(context.seed, self._fused.seeding_id)
                    self._fused.held.seed(context.seed, self._fused.seeding_id)
                else:
                    generators.restore(self._fused.held, draws.of_users)
            yield context, refs

    def start_calls(self, phase: Phase, groups: dict[int, CallGroup]) -> None:
        """Run a phase. A row's error waits in its reference until the last pass comes to it."""
        uses_globals = self.seeds_globals and phase.runs_user_code

        def start_chunk(context: Context, refs: list[Any], item: int) -> None:
            started = phase.start([ref for ref in refs if type(ref) is not BadRow], context)
            for place, ref in enumerate(refs):
                self._status.item = item + place
                refs[place] = ref if type(ref) is BadRow else next(started)

        item = 0
        for number, (context, refs) in enumerate(self.chunks(uses_globals)):
            context.groups, context.calls_of = groups, {}
            context.run(start_chunk, context, refs, item)
            item += len(refs)
            if uses_globals:
                self._draws[number] = context.save(self._fused.held)


@dataclass(frozen=True)
class WorkerProgram:
    """All that a worker is given: the fused stages that run in workers, by subplan and number."""

    fused_stages: dict[tuple[int, int], FusedStage]
    settings: Settings

    @property
    def overlaps(self) -> bool:
        """Whether it has concurrent stages."""
        return any(fused.phases for fused in self.fused_stages.values())

    def start(self, worker_id: int, worker_count: int) -> None:
        """Set a worker up."""
        start_worker(self.settings, worker_id, worker_count)
        for fused in self.fused_stages.values():
            for pool in fused.pools:
                pool.share_with(worker_id, worker_count)

    def run(self, task: Task, status: TaskStatus) -> StageResult:
        """Run one task."""
        return self.fused_stages[task.subplan, task.fused].run(task, status, seeds_globals=True)

    def steps(self, task: Task, status: TaskStatus, wake: Wake) -> Steps[StageResult]:
        """Run one task that has concurrent stages."""
        return self.fused_stages[task.subplan, task.fused].steps(task, status, True, wake)
