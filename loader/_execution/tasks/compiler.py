"""Compiles a plan's fused stages into trees of readers."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from loader._core.columns import Row, ensure_row_owned
from loader._core.errors import library_error
from loader._core.operation import materialize
from loader._core.settings import ErrorSamplesMode
from loader._execution.concurrency.calls import CallOptions, CallPool
from loader._execution.concurrency.readers import (
    ConcurrentMapReader,
    ConcurrentReader,
    ConcurrentSourceReader,
    RetryingMapReader,
    RetryingSourceReader,
)
from loader._execution.tasks.fused_stage import Advance, FusedStage, Phase
from loader._execution.tasks.measuring import TimedReader, UntimedReader, WeighingReader
from loader._operators.base.node import Node, Stage
from loader._operators.base.readers import Context, LoadedReader, Reader, ReaderSetup
from loader._operators.base.refs import (
    ConcatRef,
    LoadedRow,
    RowRef,
    ZipRef,
    checksum_of_ref,
    identity_of,
    origin_of,
)
from loader._operators.batch.node import Batch
from loader._operators.cache import Cached, CacheNamespace
from loader._operators.cache_guard import FreezeGuard, needs_a_guard
from loader._operators.chain import Concat
from loader._operators.map import Map
from loader._operators.scan.node import Scan
from loader._operators.source.node import Read
from loader._operators.zip import Zip
from loader._plan.planner import LOADED, Plan, Subplan
from loader._plan.rewrites import can_spoil_a_row
from workers.shm.arena import empty_result


def compile_fused_stage(plan: Plan, subplan: Subplan, fused: int, packed: bool, timed: bool) -> FusedStage:
    """Build a fused stage. Its results are `packed` if they leave a worker as soon as they are made."""
    root = subplan.root
    is_last = subplan.fused_stage_of[root] == fused
    delivers = is_last and root is plan.root
    members = [node for node, number in subplan.fused_stage_of.items() if number == fused]
    pools: dict[Node, CallPool] = {
        node: CallPool(
            CallOptions(node.label, node.concurrency, node.request.retries, node.awaits, plan.settings, timed)
        )
        for node in members
        if isinstance(node, Stage) and node.concurrency
    }
    # A concurrent stage starts its calls in the phase after those of its inputs.
    phases_before: dict[Node, int] = {}
    for node in members:
        below = (phases_before[child] + (child in pools) for child in node.inputs if child in phases_before)
        phases_before[node] = max(below, default=0)

    in_sequence = [node for node in members if node.user_code and node not in pools]

    compiler = _Compiler(plan, subplan, fused, timed, pools)

    def phase(number: int) -> Phase:
        starting = [node for node in pools if phases_before[node] == number]
        below = {member for node in starting for member in node.walk()}
        by_stage = {plan.numbers[node]: pools[node] for node in starting}
        return Phase(compiler.starter(root, starting), by_stage, any(node in below for node in in_sequence))

    if is_last:
        in_place = packed and delivers
        is_fresh = type(root) is Batch and not root.user_code and subplan.fused_stage_of[root.input] == LOADED
        # Only a copy computes what is deferred inside an item.
        may_defer = root.has_items and not _ends_in_a_batch(root)
        is_done = (in_place or is_fresh) and not may_defer
        advance = _finishing(compiler.reader(root, in_place), _materialized if is_done else ensure_row_owned)
    else:
        advance = compiler.carrier(root)

    users = [node for node in members if node.user_code]
    # A source with one worker leaves the fused stage, so it must not decide the other stages' draws.
    users = [node for node in users if not isinstance(node, Read)] or users
    goes_on = plan.settings.error_samples_mode is not ErrorSamplesMode.RETURN and root is not plan.root
    return FusedStage(
        advance=advance,
        seeding_id=max(plan.numbers[node] for node in users) if in_sequence else None,
        # A scan's rows come from readers that outlast a task, so it does its own seeding.
        users_objects=[node.users_objects for node in in_sequence if not isinstance(node, Scan)],
        overlapping_objects=[node.users_objects for node in pools],
        tolerated=frozenset(plan.numbers[node] for node in members if goes_on and can_spoil_a_row(node)),
        timed=timed,
        is_last=is_last,
        delivers=delivers,
        keeps_identities=plan.keeps_identities,
        phases=tuple(map(phase, sorted({phases_before[node] for node in pools}))),
    )


class _Compiler:
    def __init__(
        self, plan: Plan, subplan: Subplan, fused: int, timed: bool, pools: dict[Node, CallPool]
    ) -> None:
        self._numbers, self._fused_stage_of, self._fused = plan.numbers, subplan.fused_stage_of, fused
        self._plan, self._timed, self._pools = plan, timed, pools
        caches = [node for node in plan.nodes if isinstance(node, Cached)]
        self._keeps_identities = plan.keeps_identities
        # What a cache may spare must not count, or the chunks would depend on what it holds.
        spared = {node: plan.numbers[cache] for cache in caches for node in cache.input.walk()}
        weighs = not subplan.root.is_batched and subplan.root is not plan.root
        self._weighed = set(plan.nodes) - set(spared) if weighs else set()
        self._guarded = {node: cache for node, cache in spared.items() if needs_a_guard(node)}

    def reader(self, node: Node, in_place: bool = False) -> Reader:
        """With `in_place`, a batch made here reaches the trainer as it is, so it is made in the arena."""
        reader: Reader = LoadedReader()
        if node in self._pools:
            reader = self._concurrent(node)
            if self._timed:
                reader = UntimedReader(reader)
        elif self._fused_stage_of[node] == self._fused:
            passes_on = in_place and not node.user_code and not isinstance(node, Batch | Zip)
            inputs = [self.reader(child, passes_on) for child in node.inputs]
            reader = self._reader_over(node, inputs, in_place)
            if node in self._guarded:
                reader = FreezeGuard(reader, node, self._guarded[node])
            if self._timed and reader not in inputs:
                reader = TimedReader(self._numbers[node], reader, node.is_batched)
        return WeighingReader(reader) if node in self._weighed else reader

    def _reader_over(self, node: Node, inputs: list[Reader], in_place: bool) -> Reader:
        stage = self._numbers[node]
        if isinstance(node, Read) and node.request.retries:
            return RetryingSourceReader(node, stage)
        if isinstance(node, Map) and node.request.retries:
            return RetryingMapReader(node, stage, *inputs)
        plan = self._plan
        scan = plan.scans.index(node) if isinstance(node, Scan) else -1
        allocate = empty_result if in_place else np.empty
        return node.reader(stage, inputs, ReaderSetup(allocate, plan.settings.error_samples_mode, scan))

    def _concurrent(self, node: Node) -> ConcurrentReader:
        stage, pool = self._numbers[node], self._pools[node]
        if isinstance(node, Read):
            return ConcurrentSourceReader(node, stage, pool, self._keeps_identities)
        assert isinstance(node, Map)
        return ConcurrentMapReader(node, stage, self.reader(node.input), pool, self._keeps_identities)

    def starter(self, node: Node, starting: list[Node]) -> Advance:
        """Start the calls of some concurrent stages, inside the references of a node at or above them."""
        if node in starting:
            return self._concurrent(node).start
        if not any(member in starting for member in node.walk()):
            return lambda refs, context: iter(refs)
        return self._through(node, [self.starter(child, starting) for child in node.inputs])

    def carrier(self, node: Node) -> Advance:
        """Load this fused stage's rows inside the references of a node that belongs to a later one."""
        if self._fused_stage_of[node] == self._fused:
            return self.loading(self.reader(node))
        if self._fused_stage_of[node] < self._fused or not node.inputs:
            return lambda refs, context: iter(refs)
        return self._through(node, list(map(self.carrier, node.inputs)))

    def _through(self, node: Node, inputs: list[Advance]) -> Advance:
        """Advance the references of a node's inputs, inside its own."""

        def carried(number: int, ref: RowRef, context: Context) -> Any:
            return next(inputs[number]([ref], context))

        match node:
            case Cached():
                namespace = CacheNamespace(node)
                return _each(lambda ref, context: namespace.stand_in(ref) or carried(0, ref, context))
            case Batch():
                return _each(lambda ref, context: ref._replace(rows=list(inputs[0](ref.rows, context))))
            case Zip():
                return _each(
                    lambda ref, context: ZipRef(
                        tuple(carried(n, row, context) for n, row in enumerate(ref.rows))
                    )
                )
            case Concat():
                return _each(lambda ref, context: ConcatRef(ref.part, carried(ref.part, ref.row, context)))
            case _:
                return inputs[0]

    def loading(self, reader: Reader) -> Advance:
        """Replace each reference by its loaded row."""
        keeps_identities, rows = self._keeps_identities, _finishing(reader, ensure_row_owned)

        def load(ref: RowRef, row: Row | None) -> RowRef:
            return LoadedRow(
                origin_of(ref), row, checksum_of_ref(ref), identity_of(ref) if keeps_identities else None
            )

        return lambda refs, context: map(load, refs, rows(refs, context))


def _ends_in_a_batch(node: Node) -> bool:
    if isinstance(node, Stage):
        return isinstance(node, Batch)
    return all(map(_ends_in_a_batch, node.inputs))


def _each(advance: Callable[[Any, Context], RowRef]) -> Advance:
    return lambda refs, context: map(advance, refs, itertools.repeat(context))


def _finishing(reader: Reader, finish: Callable[[Row], Row]) -> Advance:
    def finished(ref: RowRef, row: Row | None) -> Row | None:
        try:
            return row and finish(row)
        except Exception as error:  # from a deferred operation
            raise library_error(error, None, origin_of(ref), advice=reader.describe_row(ref)) from error

    return lambda refs, context: map(finished, refs, reader.rows(refs, context))


def _materialized(row: Row) -> Row:
    return list(map(materialize, row))
