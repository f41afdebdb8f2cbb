"""`FusedStage`: neighbouring stages that run in one place, and take a task in one call."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loader._core.columnar import weigh
from loader._core.errors import DatasetError
from loader._core.randomness import DrawState, seed_globals
from loader._core.settings import Settings
from loader._engine.readers import Context, Layouts
from loader._engine.refs import BadRow, Block, Refs, size_of
from loader._engine.tasks import PART_BYTES, Made, Task
from loader._engine.timing import Stopwatch, TaskTimes
from loader._formats.file_version import FileChangedError, StorageError
from loader._runtime.tasks import TaskResult, start_worker
from workers.executor import TaskStatus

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


StageResult = TaskResult[Any, StageNotes]


@dataclass(frozen=True)
class FusedStage:
    """The compiled form of some stages.

    Attributes:
        weighing: Like `advance`, and it notes the size of every stage's rows.
        seeding_id: The draw id that seeds the global generators: that of its last stage with user code.
        tolerated: The stages whose failures the error mode covers.
        is_last: Whether it finishes its subplan's rows.
        delivers: Whether those go to the consumer, and not to a barrier.
    """

    advance: Advance
    weighing: Advance
    draw_ids: tuple[int, ...]
    seeding_id: int | None
    tolerated: frozenset[int]
    timed: bool
    is_last: bool
    delivers: bool
    has_cache: bool

    def run(self, task: Task, status: TaskStatus, seeds_globals: bool) -> StageResult:
        """Advance a task's references. Earlier ones keep their results when one fails."""
        began = time.perf_counter()
        seeds_globals = seeds_globals and self.seeding_id is not None
        stopwatch = Stopwatch() if self.timed else None
        results: list[Any] = []
        refs = list(task.refs)
        layouts: Layouts = {}
        failure = draws = None
        nbytes = largest_row = 0
        for position, count in task.chunks:
            context = Context((task.seed, task.subplan, position), status, self.draw_ids, task.reads_in_bulk)
            context.layouts = layouts
            if stopwatch is not None:
                context.stopwatch = stopwatch
            if task.draws is not None and not results:
                context.restore(task.draws)
            elif seeds_globals:
                seed_globals(context.seed, self.seeding_id)
            end = len(results) + count
            try:
                with context:
                    advance = self.weighing if task.weighs_rows else self.advance
                    nbytes += self._run_chunk(advance, refs[len(results) : end], context, results)
            except DatasetError as error:
                failure = error
                break
            largest_row = max(largest_row, context.largest_row)
            if len(results) < end or (task.is_unfinished and end == len(refs)):
                draws = context.save(seeds_globals)
            if len(results) < end or nbytes > _TASK_BYTES or task.by_chunk:
                break
        times = stopwatch.finish() if stopwatch else None
        if self.delivers:
            return TaskResult(
                results, failure, StageNotes(layouts, times, len(refs)) if layouts or times else None
            )
        values = [self._made(refs, results)] if self.is_last and results else results
        seconds = time.perf_counter() - began
        return TaskResult(
            values, failure, StageNotes(layouts, times, len(results), draws, nbytes, largest_row, seconds)
        )

    def _run_chunk(self, advance: Advance, refs: list[Any], context: Context, results: list[Any]) -> int:
        """Append each row's result until they are too large for one part, and return their size."""
        status, nbytes, is_last = context.status, 0, self.is_last
        status.item = len(results)
        advanced = advance([ref for ref in refs if type(ref) is not BadRow], context)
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
            if self.delivers:
                continue
            if type(result) is list and is_last:
                for value in result:
                    if type(value) is np.ndarray:
                        nbytes += value.nbytes
                    elif type(value) is not int:  # a length
                        nbytes += weigh(value)
            elif not is_last:
                nbytes += size_of(result)
            if nbytes > PART_BYTES:
                break
        return nbytes

    def _made(self, refs: list[Any], results: list[Any]) -> Made:
        kept = [place for place, row in enumerate(results) if type(row) is list]
        if len(kept) == len(results):
            return Made(len(results), Block.of(results, refs[: len(results)], self.has_cache), None, [])
        block = Block.of([results[place] for place in kept], [refs[place] for place in kept], self.has_cache)
        bad = [(place, row.error) for place, row in enumerate(results) if type(row) is BadRow]
        return Made(len(results), block, np.array(kept, np.int64), bad)


@dataclass(frozen=True)
class WorkerProgram:
    """All that a worker is given: the fused stages that run in workers, by subplan and number."""

    fused_stages: dict[tuple[int, int], FusedStage]
    settings: Settings

    def start(self, worker_id: int, worker_count: int) -> None:
        """Set a worker up."""
        start_worker(self.settings, worker_id, worker_count)

    def run(self, task: Task, status: TaskStatus) -> StageResult:
        """Run one task."""
        return self.fused_stages[task.subplan, task.fused].run(task, status, seeds_globals=True)
