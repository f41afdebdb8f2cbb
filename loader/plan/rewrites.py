"""Rewrites of a plan that keep its rows: fusing built-in operations, and cutting where rows must exist."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from loader.operation import Operation
from loader.plan.batching import Batch, Buckets
from loader.plan.nodes import Concat, Cut, Filter, Map, Node, Read, Repeat, Request, RowWise, Skip, Take
from loader.settings import ErrorSamplesMode

Step = Callable[..., Any]


def fuse_operations(root: Node) -> Node:
    """Give each random operation its own stream, then fuse neighbours, within a map and across maps."""
    streams = itertools.count()

    def prepare(step: Step) -> Step:
        return step.on_stream(next(streams)) if isinstance(step, Operation) and step.random else step

    def change(node: Node) -> Node:
        if not isinstance(node, Map):
            return node
        node = dataclasses.replace(node, steps=_fused(map(prepare, _flattened(node.steps))))
        while joined := _joined_with_input(node):
            node = joined
        return node

    return root.rewritten(change)


def _flattened(steps: Iterable[Step]) -> Iterable[Step]:
    for step in steps:
        members = step.flatten() if isinstance(step, Operation) else (step,)
        yield from members if len(members) == 1 and members[0] is step else _flattened(members)


def _fused(steps: Iterable[Step]) -> tuple[Step, ...]:
    done: list[Step] = []
    for step in steps:
        while done and (both := _fuse(done[-1], step)):
            done.pop()
            step = both
        done.append(step)
    return tuple(done)


def _fuse(first: Step, second: Step) -> Operation | None:
    return first.fuse(second) if isinstance(first, Operation) and isinstance(second, Operation) else None


def _joined_with_input(second: Map) -> Map | None:
    first = second.input
    if not isinstance(first, Map) or first.user_code or second.user_code:
        return None
    column = first.wiring.outputs
    on_one_column = len(first.wiring.inputs) == len(column) == len(second.wiring.outputs) == 1
    if not on_one_column or second.wiring.inputs != first.wiring.inputs:
        return None
    if _fuse(first.steps[-1], second.steps[0]) is None:
        return None
    workers = max(first.request.workers or 0, second.request.workers or 0) or None
    processes = second.request.processes if first.request.processes is None else first.request.processes
    return dataclasses.replace(
        first,
        steps=_fused(first.steps + second.steps),
        output_columns=second.wiring.outputs,
        request=Request(workers, processes),
    )


def can_spoil_a_row(node: Node) -> bool:
    """Whether the error mode covers this node's failures."""
    return isinstance(node, Map) or (isinstance(node, Read) and node.indexed)


def insert_cuts(root: Node, mode: ErrorSamplesMode) -> Node:
    """Cut the plan wherever a step counts rows that may turn out to be missing, or looks at their values."""
    counters = {ErrorSamplesMode.SKIP: (Batch, Take, Skip, Repeat), ErrorSamplesMode.REPLACE: (Batch,)}

    def may_be_bad(node: Node) -> bool:
        return not isinstance(node, Cut) and (can_spoil_a_row(node) or any(map(may_be_bad, node.inputs)))

    def may_be_filtered(node: Node) -> bool:
        passes_gaps = isinstance(node, RowWise | Concat)
        return isinstance(node, Filter) or (passes_gaps and any(map(may_be_filtered, node.inputs)))

    def needs_cut(consumer: Node, node: Node) -> bool:
        if isinstance(consumer, Batch) and not (isinstance(consumer.size, int) or callable(consumer.size)):
            # A batch sampler names its rows, so they are never left out.
            return isinstance(consumer.size, Buckets)
        if may_be_filtered(node) and not isinstance(consumer, RowWise | Concat):
            return True
        return isinstance(consumer, counters.get(mode, ())) and may_be_bad(node)

    def change(consumer: Node) -> Node:
        return consumer.over(
            *(Cut((node,)) if needs_cut(consumer, node) else node for node in consumer.inputs)
        )

    root = root.rewritten(change)
    return Cut((root,)) if may_be_filtered(root) or (mode in counters and may_be_bad(root)) else root
