"""Compiles a plan's phases into readers, and runs one task through one of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader import forked_jax, settings, worker_info
from loader.columns import Row, own_row
from loader.engine import readers
from loader.engine.batch_reader import BatchReader
from loader.engine.cache_reader import CacheReader, Shelf
from loader.engine.chunks import compact
from loader.engine.keys import BATCH, PART, ZIP, Bad, Key, identity_of, origin_of
from loader.engine.readers import ITEM, STAGE, Context, Layouts, Reader
from loader.engine.timing import Stopwatch, TaskTimes, TimedReader
from loader.errors import DatasetError, library_error
from loader.operation import settle
from loader.plan import nodes
from loader.plan.batching import Batch, Measure, is_batched
from loader.plan.caching import Cached
from loader.plan.planner import Plan, Segment
from loader.plan.rewrites import can_spoil_a_row
from loader.randomness import seed_globals
from loader.settings import ErrorSamplesMode, Settings
from workers.arena import empty_result
from workers.executor import Marks, Options

Advance = Callable[[Key, Context], Any]
"""Does a phase's work on a key. It returns the key with that work loaded or, at the very end, the row."""

Outcome = tuple[list[Any], DatasetError | None, Layouts, TaskTimes | None]
"""What a task's keys became, the error that stopped it early, the layouts that its concats saw, its times."""


@dataclass(frozen=True)
class Phase:
    """`last_user_stage` keys the global generators: unlike the first, it does not move with worker counts."""

    advance: Advance
    preload: Callable[[list[Key], Context], None] | None
    last_user_stage: int | None
    tolerated: frozenset[int]
    timed: bool
    delivers: bool

    def run(self, keys: list[Key], context: Context, seeds_globals: bool) -> Outcome:
        """Advance each key. Earlier keys keep their results when one fails."""
        if seeds_globals and self.last_user_stage is not None:
            seed_globals(context.key, self.last_user_stage)
        marks = context.marks
        marks[STAGE] = -1
        results: list[Any] = []
        failure = None
        if self.timed:
            context.stopwatch = Stopwatch()
        with context:
            if self.preload and len(keys) > 1:
                self.preload([key for key in keys if type(key) is not Bad], context)
            for marks[ITEM], key in enumerate(keys):
                try:
                    results.append(key if type(key) is Bad else self.advance(key, context))
                except DatasetError as error:
                    if marks[STAGE] not in self.tolerated:
                        failure = error
                        break
                    results.append(Bad(error))
        return results, failure, context.layouts, context.stopwatch.finish() if self.timed else None


@dataclass(frozen=True)
class WorkerProgram:
    """All that a worker is given: the phases that run in workers, by segment and phase number."""

    phases: dict[tuple[int, int], Phase]
    settings: Settings

    def start(self, worker_id: int, worker_count: int) -> None:
        """Set a worker up."""
        start_worker(self.settings, worker_id, worker_count)

    def run(self, task: tuple[tuple[int, int], object, list[Key]], marks: Marks) -> Outcome:
        """Run one task."""
        phase, draw_key, keys = task
        results, error, layouts, times = self.phases[phase].run(
            keys, Context(draw_key, marks), seeds_globals=True
        )
        return results if self.phases[phase].delivers else compact(results), error, layouts, times


def start_worker(adopted: Settings, worker_id: int, worker_count: int) -> None:
    """Make this process a worker under the trainer's settings, and call the user's set-up hook."""
    settings.current = adopted
    worker_info.enter_worker(worker_id, worker_count)
    forked_jax.refuse_to_compile()
    if adopted.worker_init_fn is not None:
        adopted.worker_init_fn(worker_id)


def options_for(settings: Settings, size: int) -> Options:
    """How the settings want a pool of `size` workers to be run."""
    return Options(
        size=size,
        spawn=settings.multiprocessing_start_method == "spawn",
        shared_memory=settings.enable_shared_mem,
        task_timeout=settings.task_timeout,
        warn_after=settings.multiprocessing_timeout_interval if settings.enable_watchdog else None,
        memory_limit=settings.worker_memory_limit,
    )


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
        """Load this phase's rows inside the key of a node that belongs to a later phase."""
        if self._phase_of[node] == self._phase:
            return self.loading(self.reader(node))
        if self._phase_of[node] < self._phase or not node.inputs:
            return lambda key, context: key
        inputs = list(map(self.carrier, node.inputs))
        first = inputs[0]
        match node:
            case Cached():
                shelf = Shelf(node)
                return lambda key, context: shelf.stand_in(key) or first(key, context)
            case Batch():
                return lambda key, context: (BATCH, key[1], key[2], [first(row, context) for row in key[3]])
            case nodes.Zip():
                return lambda key, context: (
                    ZIP,
                    [carry(row, context) for carry, row in zip(inputs, key[1], strict=True)],
                )
            case nodes.Concat():
                return lambda key, context: (PART, key[1], inputs[key[1]](key[2], context))
            case _:
                return first

    def loading(self, reader: Reader) -> Advance:
        """Replace a key by its loaded row."""
        has_cache = self._has_cache

        def load(key: Key, context: Context) -> Key:
            row = reader.read(key, context)
            loaded = [origin_of(key), row and _finished(own_row, row, reader, key)]
            return [*loaded, identity_of(key)] if has_cache else loaded

        return load


def _delivering(reader: Reader, finish: Callable[[Row], Row]) -> Advance:
    return lambda key, context: _finished(finish, reader.read(key, context) or [], reader, key)


def _finished(finish: Callable[[Row], Row], row: Row, reader: Reader, key: Key) -> Row:
    try:
        return finish(row)
    except Exception as error:  # from a deferred operation
        raise library_error(error, None, origin_of(key), advice=reader.whence(key)) from error


def _settled(row: Row) -> Row:
    return list(map(settle, row))
