"""Compiles a plan's phases into readers, and runs one task through one of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loader._runtime.tasks import TaskResult, start_worker
from loader.columns import Row, own_row
from loader.engine import readers
from loader.engine.batch_reader import BatchReader
from loader.engine.cache_reader import CacheReader, Shelf
from loader.engine.chunks import compact
from loader.engine.readers import Context, Layouts, Reader
from loader.engine.refs import (
    BadRow,
    BatchRef,
    ConcatRef,
    LoadedRow,
    RowRef,
    ZipRef,
    checksum_of_ref,
    identity_of,
    origin_of,
)
from loader.engine.timing import Stopwatch, TaskTimes, TimedReader
from loader.errors import DatasetError, library_error
from loader.formats.file_version import FileChangedError
from loader.operation import settle
from loader.plan import nodes
from loader.plan.batching import Batch, Measure, is_batched
from loader.plan.caching import Cached
from loader.plan.planner import Plan, Segment
from loader.plan.rewrites import can_spoil_a_row
from loader.randomness import seed_globals
from loader.settings import ErrorSamplesMode, Settings
from workers.arena import empty_result
from workers.executor import TaskStatus

Advance = Callable[[Any, Context], Any]
"""Does a phase's work on a reference. It returns one with that work loaded or, at the very end, the row."""


class Task(NamedTuple):
    """Rows that share their random numbers, on their way to a phase.

    Attributes:
        refs: Their references, or after the plan's last phase the rows themselves.
        error: What follows them in the stream.
        checksum: That of the epoch up to here, where a resume would replay it.
    """

    segment: int
    phase: int
    seed: object
    refs: list[Any]
    error: DatasetError | None = None
    checksum: int = 0
    reads_in_bulk: bool = True


class PhaseNotes(NamedTuple):
    """The layouts that a task's concats saw, and its times if it is profiled."""

    layouts: Layouts
    times: TaskTimes | None


PhaseResult = TaskResult[Any, PhaseNotes]


@dataclass(frozen=True)
class Phase:
    """`last_user_stage` keys the global generators: unlike the first, it does not move with worker counts."""

    advance: Advance
    preload: Callable[[list[RowRef], Context], None] | None
    last_user_stage: int | None
    tolerated: frozenset[int]
    timed: bool
    delivers: bool

    def run(self, refs: list[RowRef | BadRow], context: Context, seeds_globals: bool) -> PhaseResult:
        """Advance each reference. Earlier ones keep their results when one fails."""
        if seeds_globals and self.last_user_stage is not None:
            seed_globals(context.key, self.last_user_stage)
        status = context.status
        results: list[Any] = []
        failure = None
        if self.timed:
            context.stopwatch = Stopwatch()
        with context:
            if self.preload and len(refs) > 1:
                self.preload([ref for ref in refs if not isinstance(ref, BadRow)], context)
            for item, ref in enumerate(refs):
                status.item = item
                try:
                    results.append(ref if type(ref) is BadRow else self.advance(ref, context))
                except DatasetError as error:
                    if status.stage not in self.tolerated or isinstance(error.__cause__, FileChangedError):
                        failure = error
                        break
                    results.append(BadRow(error))
        times = context.stopwatch.finish() if self.timed else None
        return TaskResult(
            results, failure, PhaseNotes(context.layouts, times) if context.layouts or times else None
        )


@dataclass(frozen=True)
class WorkerProgram:
    """All that a worker is given: the phases that run in workers, by segment and phase number."""

    phases: dict[tuple[int, int], Phase]
    settings: Settings

    def start(self, worker_id: int, worker_count: int) -> None:
        """Set a worker up."""
        start_worker(self.settings, worker_id, worker_count)

    def run(self, task: Task, status: TaskStatus) -> PhaseResult:
        """Run one task."""
        phase = self.phases[task.segment, task.phase]
        result = phase.run(task.refs, Context(task.seed, status, task.reads_in_bulk), seeds_globals=True)
        return result if phase.delivers else result._replace(values=compact(result.values))


def compile_phase(plan: Plan, segment: Segment, phase: int, packed: bool, timed: bool) -> Phase:
    """Build a phase. Its results are `packed` if they are copied out of a worker as soon as they are made."""
    compiler = _Compiler(plan, segment, phase, timed)
    root = segment.root
    preload = None
    delivers = root is plan.root and segment.phase_of[root] == phase
    if segment.phase_of[root] > phase:
        advance = compiler.carrier(root)
    else:
        reader = compiler.reader(root, in_place=packed and delivers)
        preload = reader.preload
        advance = (
            _delivering(reader, _settled if packed else own_row) if delivers else compiler.loading(reader)
        )
    members = [node for node, number in segment.phase_of.items() if number == phase]
    users = [node for node in members if node.user_code]
    # A source with one worker leaves the phase, so it must not decide the other stages' draws.
    users = [node for node in users if not isinstance(node, nodes.Read)] or users
    goes_on = plan.settings.error_samples_mode is not ErrorSamplesMode.RETURN and root is not plan.root
    return Phase(
        advance,
        preload,
        max((plan.numbers[node] for node in users), default=None),
        frozenset(plan.numbers[node] for node in members if goes_on and can_spoil_a_row(node)),
        timed,
        delivers,
    )


class _Compiler:
    def __init__(self, plan: Plan, segment: Segment, phase: int, timed: bool) -> None:
        self._numbers, self._phase_of, self._phase = plan.numbers, segment.phase_of, phase
        self._timed = timed
        self._has_cache = any(isinstance(node, Cached) for node in plan.nodes)

    def reader(self, node: nodes.Node, in_place: bool = False) -> Reader:
        """With `in_place`, a batch made here reaches the trainer as it is, so it is made in the arena."""
        if self._phase_of[node] < self._phase:
            return readers.LoadedReader()
        passes_on = in_place and not node.user_code and not isinstance(node, Batch | nodes.Zip)
        inputs = [self.reader(child, passes_on) for child in node.inputs]
        reader = self._reader_over(node, inputs, in_place)
        return (
            TimedReader(self._numbers[node], reader, is_batched(node))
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
                return readers.MapReader(node, stage, *inputs)
            case nodes.Filter():
                return readers.FilterReader(node, stage, *inputs)
            case Measure():
                return readers.MeasureReader(node, stage, *inputs)
            case nodes.Project():
                return readers.ProjectReader(node, stage, *inputs)
            case nodes.Zip():
                return readers.ZipReader(inputs)
            case nodes.Concat():
                return readers.ConcatReader(stage, inputs)
            case Batch():
                return BatchReader(node, stage, inputs[0], empty_result if in_place else np.empty)
            case _:
                return inputs[0]

    def carrier(self, node: nodes.Node) -> Advance:
        """Load this phase's rows inside the ref of a node that belongs to a later phase."""
        if self._phase_of[node] == self._phase:
            return self.loading(self.reader(node))
        if self._phase_of[node] < self._phase or not node.inputs:
            return lambda ref, context: ref
        inputs = list(map(self.carrier, node.inputs))
        first = inputs[0]
        match node:
            case Cached():
                shelf = Shelf(node)
                return lambda ref, context: shelf.stand_in(ref) or first(ref, context)
            case Batch():
                return lambda ref, context: BatchRef(
                    ref.epoch, ref.number, [first(row, context) for row in ref.rows]
                )
            case nodes.Zip():
                return lambda ref, context: ZipRef(
                    tuple(carry(row, context) for carry, row in zip(inputs, ref.rows, strict=True))
                )
            case nodes.Concat():
                return lambda ref, context: ConcatRef(ref.part, inputs[ref.part](ref.row, context))
            case _:
                return first

    def loading(self, reader: Reader) -> Advance:
        """Replace a ref by its loaded row."""
        has_cache = self._has_cache

        def load(ref: RowRef, context: Context) -> RowRef:
            row = reader.read(ref, context)
            row = row and _finished(own_row, row, reader, ref)
            return LoadedRow(
                origin_of(ref), row, checksum_of_ref(ref), identity_of(ref) if has_cache else None
            )

        return load


def _delivering(reader: Reader, finish: Callable[[Row], Row]) -> Advance:
    return lambda ref, context: _finished(finish, reader.read(ref, context) or [], reader, ref)


def _finished(finish: Callable[[Row], Row], row: Row, reader: Reader, ref: RowRef) -> Row:
    try:
        return finish(row)
    except Exception as error:  # from a deferred operation
        raise library_error(error, None, origin_of(ref), advice=reader.whence(ref)) from error


def _settled(row: Row) -> Row:
    return list(map(settle, row))
