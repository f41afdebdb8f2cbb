"""Rewrites of a plan: fusing built-in operations, placing barriers and caches, and sharing out memory."""

from __future__ import annotations

import dataclasses
import itertools

from loader._core.operation import Operation, Transform
from loader._core.settings import ErrorSamplesMode
from loader._operators.barrier.node import Barrier
from loader._operators.base.node import Node, Request, RowWise, Stage
from loader._operators.batch.measure import Measure
from loader._operators.batch.node import Batch
from loader._operators.cache import Cached
from loader._operators.chain import Concat, Repeat
from loader._operators.filter import Filter
from loader._operators.fusion import flattened, fused, fusion_of
from loader._operators.iterable_scan import with_iterable_scans
from loader._operators.map import Map
from loader._operators.map_batches.node import Unbatch
from loader._operators.mix import Mix
from loader._operators.pack.node import Pack
from loader._operators.project import Project
from loader._operators.sample.user_sampler import UserSampler
from loader._operators.scan.node import Scan
from loader._operators.scan.part_reader import Conversion
from loader._operators.source.node import Read
from loader._operators.take import Skip, Take
from loader._operators.tokenize.node import Tokenize
from loader._operators.zip import Zip
from loader._plan.caching import sink_caches


def rewritten(root: Node, mode: ErrorSamplesMode) -> Node:
    """A pipeline in the form that runs."""
    root = count_tokens(fuse_operations(tokenize_in_scans(root)))
    root = insert_barriers(with_iterable_scans(root), mode)
    return share_memory(sink_caches(root))


def count_tokens(node: Node, column: str | None = None) -> Node:
    """Have each mix count the tokens of the column that is packed after it."""
    column = node.names[0] if isinstance(node, Pack) else column
    node = node.over(*(count_tokens(child, column) for child in node.inputs))
    return dataclasses.replace(node, counted=column) if isinstance(node, Mix) else node


def share_memory(node: Node, share: float = 1.0) -> Node:
    """Divide the memory for corpora among the scans. No node of the result is in it twice."""
    if isinstance(node, Scan):
        return dataclasses.replace(node, memory_share=share)
    parts = zip(node.inputs, node.memory_shares, strict=True)
    return node.over(*(share_memory(child, share * part) for child, part in parts))


def tokenize_in_scans(root: Node) -> Node:
    """Have corpora tokenized as they are read, so that no text leaves its worker."""
    if isinstance(root, Cached):
        return root  # it keeps no rows of a scan
    root = root.over(*map(tokenize_in_scans, root.inputs))
    if not isinstance(root, Tokenize):
        return root
    conversion, is_fast = Conversion(root.label, root.tokenizing.apply_to_part), root.is_fast
    details = root.signature, *root.details

    def moved_into(node: Node) -> Node | None:
        if type(node) is Scan and not (node.conversion or node.part) and (is_fast or not node.shuffled):
            return dataclasses.replace(node, conversion=conversion, conversion_details=details)
        if not (isinstance(node, Repeat) or (isinstance(node, Mix) and not node.by)):
            return None
        inputs = list(filter(None, map(moved_into, node.inputs)))
        return node.over(*inputs) if len(inputs) == len(node.inputs) else None

    return moved_into(root.input) or root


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


def _joined_with_input(second: Map) -> Map | None:
    first = second.input
    if not isinstance(first, Map) or first.user_code or second.user_code:
        return None
    column = first.mapping.outputs
    on_one_column = len(first.mapping.inputs) == len(column) == len(second.mapping.outputs) == 1
    if not on_one_column or second.mapping.names != column:
        return None
    if fusion_of(first.steps[-1], second.steps[0]) is None:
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
