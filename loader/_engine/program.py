"""Compiles a plan's fused stages into readers, and runs one task through one of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loader._core.columns import Row, ensure_row_owned
from loader._core.errors import DatasetError, library_error
from loader._core.operation import materialize
from loader._core.randomness import seed_globals
from loader._core.settings import ErrorSamplesMode, Settings
from loader._engine import operator_readers, readers
from loader._engine.batch_reader import BatchReader
from loader._engine.cache_reader import CacheNamespace, CacheReader
from loader._engine.chunks import compact
from loader._engine.readers import Context, Layouts, Reader
from loader._engine.refs import (
    BadRow,
    ConcatRef,
    LoadedRow,
    Refs,
    RowRef,
    ZipRef,
    checksum_of_ref,
    identity_of,
    origin_of,
)
from loader._engine.timing import Stopwatch, TaskTimes
from loader._formats.file_version import FileChangedError
from loader._plan import nodes
from loader._plan.batching import Batch, Measure, is_batched
from loader._plan.caching import Cached
from loader._plan.planner import Plan, Subplan
from loader._plan.rewrites import can_spoil_a_row
from loader._runtime.tasks import TaskResult, start_worker
from workers.arena import empty_result
from workers.executor import TaskStatus

Advance = Callable[[Refs, Context], Iterator[Any]]
"""Does a fused stage's work on references. It yields each with that work loaded or, at the end, its row."""


class Task(NamedTuple):
    """Rows that share their random numbers, on their way to a fused stage.

    Attributes:
        refs: Their references, or after the plan's last fused stage the rows themselves.
        error: What follows them in the stream.
        checksum: That of the epoch up to here, where a resume would replay it.
    """

    subplan: int
    fused: int
    seed: object
    refs: list[Any]
    error: DatasetError | None = None
    checksum: int = 0
    reads_in_bulk: bool = True


class StageNotes(NamedTuple):
    """The layouts that a task's concats saw, and its times if it is profiled."""

    layouts: Layouts
    times: TaskTimes | None


StageResult = TaskResult[Any, StageNotes]


@dataclass(frozen=True)
class FusedStage:
    """`last_user_stage` keys the global generators: unlike the first, it does not move with worker counts."""

    advance: Advance
    draw_ids: tuple[int, ...]
    last_user_stage: int | None
    tolerated: frozenset[int]
    timed: bool
    delivers: bool

    def run(self, refs: list[RowRef | BadRow], context: Context, seeds_globals: bool) -> StageResult:
        """Advance each reference. Earlier ones keep their results when one fails."""
        if seeds_globals and self.last_user_stage is not None:
            seed_globals(context.seed, self.last_user_stage)
        status = context.status
        results: list[Any] = []
        failure = None
        if self.timed:
            context.stopwatch = Stopwatch()
        with context:
            advanced = self.advance([ref for ref in refs if not isinstance(ref, BadRow)], context)
            for item, ref in enumerate(refs):
                status.item = item
                try:
                    results.append(ref if type(ref) is BadRow else next(advanced))
                except DatasetError as error:
                    if status.stage not in self.tolerated or isinstance(error.__cause__, FileChangedError):
                        failure = error
                        break
                    results.append(BadRow(error))
        times = context.stopwatch.finish() if self.timed else None
        return TaskResult(
            results, failure, StageNotes(context.layouts, times) if context.layouts or times else None
        )


@dataclass(frozen=True)
class WorkerProgram:
    """All that a worker is given: the fused stages that run in workers, by subplan and fused stage number."""

    fused_stages: dict[tuple[int, int], FusedStage]
    settings: Settings

    def start(self, worker_id: int, worker_count: int) -> None:
        """Set a worker up."""
        start_worker(self.settings, worker_id, worker_count)

    def run(self, task: Task, status: TaskStatus) -> StageResult:
        """Run one task."""
        fused = self.fused_stages[task.subplan, task.fused]
        result = fused.run(
            task.refs, Context(task.seed, status, fused.draw_ids, task.reads_in_bulk), seeds_globals=True
        )
        return result if fused.delivers else result._replace(values=compact(result.values))


def compile_fused_stage(plan: Plan, subplan: Subplan, fused: int, packed: bool, timed: bool) -> FusedStage:
    """Build a fused stage. Its results are `packed` if they are copied out of a worker as soon as they are made."""
    compiler = _Compiler(plan, subplan, fused, timed)
    root = subplan.root
    delivers = root is plan.root and subplan.fused_stage_of[root] == fused
    if subplan.fused_stage_of[root] > fused:
        advance = compiler.carrier(root)
    else:
        reader = compiler.reader(root, in_place=packed and delivers)
        advance = (
            _delivering(reader, _materialized if packed else ensure_row_owned)
            if delivers
            else compiler.loading(reader)
        )
    members = [node for node, number in subplan.fused_stage_of.items() if number == fused]
    users = [node for node in members if node.user_code]
    # A source with one worker leaves the fused stage, so it must not decide the other stages' draws.
    users = [node for node in users if not isinstance(node, nodes.Read)] or users
    goes_on = plan.settings.error_samples_mode is not ErrorSamplesMode.RETURN and root is not plan.root
    return FusedStage(
        advance,
        plan.draw_ids,
        max((node.draw_id for node in users), default=None),
        frozenset(plan.numbers[node] for node in members if goes_on and can_spoil_a_row(node)),
        timed,
        delivers,
    )


class _Compiler:
    def __init__(self, plan: Plan, subplan: Subplan, fused: int, timed: bool) -> None:
        self._numbers, self._fused_stage_of, self._fused = plan.numbers, subplan.fused_stage_of, fused
        self._timed = timed
        self._has_cache = any(isinstance(node, Cached) for node in plan.nodes)

    def reader(self, node: nodes.Node, in_place: bool = False) -> Reader:
        """With `in_place`, a batch made here reaches the trainer as it is, so it is made in the arena."""
        if self._fused_stage_of[node] < self._fused:
            return readers.LoadedReader()
        passes_on = in_place and not node.user_code and not isinstance(node, Batch | nodes.Zip)
        inputs = [self.reader(child, passes_on) for child in node.inputs]
        reader = self._reader_over(node, inputs, in_place)
        return (
            operator_readers.TimedReader(self._numbers[node], reader, is_batched(node))
            if self._timed and reader not in inputs
            else reader
        )

    def _reader_over(self, node: nodes.Node, inputs: list[Reader], in_place: bool) -> Reader:
        stage = self._numbers[node]
        match node:
            case Cached():
                return CacheReader(node, stage, *inputs)
            case nodes.Read():
                return readers.SourceReader(node, stage)
            case nodes.Map():
                return operator_readers.MapReader(node, stage, *inputs)
            case nodes.Filter():
                return operator_readers.FilterReader(node, stage, *inputs)
            case Measure():
                return operator_readers.MeasureReader(node, stage, *inputs)
            case nodes.Project():
                return operator_readers.ProjectReader(node, stage, *inputs)
            case nodes.Zip():
                return operator_readers.ZipReader(inputs)
            case nodes.Concat():
                return operator_readers.ConcatReader(stage, inputs)
            case Batch():
                return BatchReader(node, stage, inputs[0], empty_result if in_place else np.empty)
            case _:
                return inputs[0]

    def carrier(self, node: nodes.Node) -> Advance:
        """Load this fused stage's rows inside the references of a node that belongs to a later one."""
        if self._fused_stage_of[node] == self._fused:
            return self.loading(self.reader(node))
        if self._fused_stage_of[node] < self._fused or not node.inputs:
            return lambda refs, context: iter(refs)
        inputs = list(map(self.carrier, node.inputs))

        def carried(number: int, ref: RowRef, context: Context) -> Any:
            return next(inputs[number]([ref], context))

        match node:
            case Cached():
                namespace = CacheNamespace(node)
                return _each(lambda ref, context: namespace.stand_in(ref) or carried(0, ref, context))
            case Batch():
                return _each(lambda ref, context: ref._replace(rows=list(inputs[0](ref.rows, context))))
            case nodes.Zip():
                return _each(
                    lambda ref, context: ZipRef(
                        tuple(carried(n, row, context) for n, row in enumerate(ref.rows))
                    )
                )
            case nodes.Concat():
                return _each(lambda ref, context: ConcatRef(ref.part, carried(ref.part, ref.row, context)))
            case _:
                return inputs[0]

    def loading(self, reader: Reader) -> Advance:
        """Replace each reference by its loaded row."""
        has_cache = self._has_cache

        def load(ref: RowRef, row: Row | None) -> RowRef:
            row = row and _finished(ensure_row_owned, row, reader, ref)
            return LoadedRow(
                origin_of(ref), row, checksum_of_ref(ref), identity_of(ref) if has_cache else None
            )

        return lambda refs, context: map(load, refs, reader.rows(refs, context))


def _each(advance: Callable[[Any, Context], RowRef]) -> Advance:
    return lambda refs, context: map(advance, refs, itertools.repeat(context))


def _delivering(reader: Reader, finish: Callable[[Row], Row]) -> Advance:
    def deliver(ref: RowRef, row: Row | None) -> Row:
        return _finished(finish, row or [], reader, ref)

    return lambda refs, context: map(deliver, refs, reader.rows(refs, context))


def _finished(finish: Callable[[Row], Row], row: Row, reader: Reader, ref: RowRef) -> Row:
    try:
        return finish(row)
    except Exception as error:  # from a deferred operation
        raise library_error(error, None, origin_of(ref), advice=reader.describe_row(ref)) from error


def _materialized(row: Row) -> Row:
    return list(map(materialize, row))
