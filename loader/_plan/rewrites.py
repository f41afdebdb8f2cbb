"""Rewrites of a plan that keep its rows: fusing built-in operations, and placing barriers and caches."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable

from loader._core.operation import Operation, Transform
from loader._core.settings import ErrorSamplesMode
from loader._plan.batching import Batch, Measure, Unbatch
from loader._plan.caching import Cached, sink_caches
from loader._plan.mixing import Mix
from loader._plan.nodes import (
    Barrier,
    Concat,
    Filter,
    Map,
    Node,
    Project,
    Read,
    Repeat,
    Request,
    RowWise,
    Skip,
    Stage,
    Take,
    Zip,
)
from loader._plan.packing import Pack
from loader._plan.scan import Scan
from loader._plan.user_sampler import UserSampler


def canonical(root: Node, mode: ErrorSamplesMode) -> Node:
    """The form of a pipeline that decides its random draws, with each node's `draw_id` set.

    Seeded runs and stored states rest on it, so it must never change for a pipeline that can be built today.
    Further rewrites go after it, where they may add, drop and change nodes without moving a draw.
    """
    ids = itertools.count()
    root = sink_caches(insert_barriers(fuse_operations(root), mode))
    return root.rewritten(lambda node: dataclasses.replace(node, draw_id=next(ids)))


def fuse_operations(root: Node) -> Node:
    """Give each random operation its own stream, then fuse neighbours, within a map and across maps."""
    streams = itertools.count()

    def prepare(step: Transform) -> Transform:
        return step.on_stream(next(streams)) if isinstance(step, Operation) and step.random else step

    def change(node: Node) -> Node:
        if not isinstance(node, Map):
            return node
        node = dataclasses.replace(node, steps=fused(map(prepare, flattened(node.steps))))
        while joined := _joined_with_input(node):
            node = joined
        return node

    return root.rewritten(change)


def flattened(steps: Iterable[Transform]) -> Iterable[Transform]:
    """The steps, with those of plain containers in their place."""
    for step in steps:
        members = step.flatten() if isinstance(step, Operation) else (step,)
        yield from members if len(members) == 1 and members[0] is step else flattened(members)


def fused(steps: Iterable[Transform]) -> tuple[Transform, ...]:
    """The steps, with neighbours joined wherever `Operation.fuse` pairs them."""
    done: list[Transform] = []
    for step in steps:
        while done and (both := _fuse(done[-1], step)):
            done.pop()
            step = both
        done.append(step)
    return tuple(done)


def _fuse(first: Transform, second: Transform) -> Operation | None:
    return first.fuse(second) if isinstance(first, Operation) and isinstance(second, Operation) else None


def _joined_with_input(second: Map) -> Map | None:
    first = second.input
    if not isinstance(first, Map) or first.user_code or second.user_code:
        return None
    column = first.mapping.outputs
    on_one_column = len(first.mapping.inputs) == len(column) == len(second.mapping.outputs) == 1
    if not on_one_column or second.mapping.inputs != first.mapping.inputs:
        return None
    if _fuse(first.steps[-1], second.steps[0]) is None:
        return None
    workers = max(first.request.workers or 0, second.request.workers or 0) or None
    processes = second.request.processes if first.request.processes is None else first.request.processes
    concurrency = max(first.request.concurrency or 0, second.request.concurrency or 0) or None
    retries = max(first.request.retries, second.request.retries)
    return dataclasses.replace(
        first,
        steps=fused(first.steps + second.steps),
        output_columns=second.mapping.outputs,
        request=Request(workers, processes, concurrency, retries),
    )


def can_spoil_a_row(node: Node) -> bool:
    """Whether the error mode covers this node's failures."""
    return isinstance(node, Map) or (isinstance(node, Read) and node.indexed)


def insert_barriers(root: Node, mode: ErrorSamplesMode) -> Node:
    """Put a barrier wherever a node counts rows that may turn out to be missing, or looks at their values."""
    counters = {ErrorSamplesMode.SKIP: (Batch, Take, Skip, Repeat), ErrorSamplesMode.REPLACE: (Batch,)}

    def may_be_bad(node: Node) -> bool:
        return not isinstance(node, Barrier) and (can_spoil_a_row(node) or any(map(may_be_bad, node.inputs)))

    def may_be_filtered(node: Node) -> bool:
        passes_gaps = isinstance(node, RowWise | Concat)
        return isinstance(node, Filter) or (passes_gaps and any(map(may_be_filtered, node.inputs)))

    def needs_barrier(consumer: Node, node: Node) -> bool:
        if isinstance(consumer, Unbatch) or isinstance(node, Measure | Scan):
            return True
        if isinstance(consumer, Mix | Pack):
            return not _is_loaded(node)
        if isinstance(consumer, Batch) and isinstance(consumer.size, UserSampler):
            return False  # a batch sampler names its rows, so they are never left out
        if may_be_filtered(node) and not isinstance(consumer, RowWise | Concat):
            return True
        return isinstance(consumer, counters.get(mode, ())) and may_be_bad(node)

    def change(consumer: Node) -> Node:
        return consumer.over(
            *(Barrier((node,)) if needs_barrier(consumer, node) else node for node in consumer.inputs)
        )

    root = root.rewritten(change)
    has_gaps = may_be_filtered(root) or (mode in counters and may_be_bad(root))
    return Barrier((root,)) if has_gaps or isinstance(root, Scan) else root


def _is_loaded(node: Node) -> bool:
    """Whether a node's stream yields finished rows, and not references that still need work."""
    if isinstance(node, Barrier | Unbatch | Mix | Pack):
        return True
    if isinstance(node, Read):
        return not node.indexed
    return not isinstance(node, Stage | Project | Zip | Concat | Cached) and _is_loaded(node.input)
