"""Rewrites of a plan that keep its rows: fusing built-in operations, and placing barriers and caches."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable

from loader._core.operation import Operation, Transform
from loader._core.settings import ErrorSamplesMode
from loader._plan.batching import Batch, Measure, Unbatch
from loader._plan.caching import sink_caches
from loader._plan.nodes import Barrier, Concat, Filter, Map, Node, Read, Repeat, Request, RowWise, Skip, Take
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
        node = dataclasses.replace(node, steps=_fused(map(prepare, _flattened(node.steps))))
        while joined := _joined_with_input(node):
            node = joined
        return node

    return root.rewritten(change)


def _flattened(steps: Iterable[Transform]) -> Iterable[Transform]:
    for step in steps:
        members = step.flatten() if isinstance(step, Operation) else (step,)
        yield from members if len(members) == 1 and members[0] is step else _flattened(members)


def _fused(steps: Iterable[Transform]) -> tuple[Transform, ...]:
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
    return dataclasses.replace(
        first,
        steps=_fused(first.steps + second.steps),
        output_columns=second.mapping.outputs,
        request=Request(workers, processes),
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
        if isinstance(consumer, Unbatch) or isinstance(node, Measure):
            return True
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
    return Barrier((root,)) if may_be_filtered(root) or (mode in counters and may_be_bad(root)) else root
