"""Says which rows of which files went into a delivered row or batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from loader._core.errors import Origin
from loader._operators.base.node import Node
from loader._operators.base.refs import (
    BatchRef,
    Block,
    ConcatRef,
    LoadedRow,
    Refs,
    RowRef,
    ZipRef,
    identity_of,
    origin_of,
)
from loader._operators.batch.node import Batch
from loader._operators.chain import Concat
from loader._operators.map_batches.node import Unbatch
from loader._operators.mix import Mix
from loader._operators.pack.node import Pack
from loader._operators.scan.origins import are_ambiguous, in_corpus
from loader._operators.source.kinds import IndexedSource
from loader._operators.source.node import Read
from loader._operators.zip import Zip
from loader._plan.planner import Plan

Place = tuple[str | None, int]
"""A file, or None for a source without files, and a row's number in it."""


def without_values(refs: Refs) -> Refs:
    """References that say where their rows came from, and keep none of them alive."""
    if isinstance(refs, Block):
        return Block([[None] * len(refs)], refs.origins, refs.marks)
    return refs if not refs or type(refs[0]) is int else list(map(_without_values, refs))


def _without_values(ref: RowRef) -> RowRef:
    if isinstance(ref, BatchRef):
        return BatchRef(ref.epoch, ref.number, without_values(ref.rows))
    if isinstance(ref, LoadedRow):
        return LoadedRow(ref.origin, None, ref.checksum, ref.identity)
    if isinstance(ref, ZipRef):
        return ZipRef(tuple(map(_without_values, ref.rows)))
    return ConcatRef(ref.part, _without_values(ref.row)) if isinstance(ref, ConcatRef) else ref


def source_rows_in(plan: Plan, row: Refs) -> list[Place]:
    """Those of the source rows in one row of a plan, in their order there."""
    if are_ambiguous(plan.nodes):
        found = list(_traced(plan.root, identity_of(next(iter(row)))))
    else:
        found = list(_flat(plan.root, origin_of(BatchRef(0, 0, row))))
    if any(isinstance(node, Pack | Unbatch) for node in plan.nodes):
        found = list(dict.fromkeys(found))  # these give one source row to several rows
    return [_place(plan, node, origin) for node, origin in found]


def _traced(node: Node, identity: Any) -> Iterator[tuple[Node, int]]:
    """Follow a row's identity down to its origins, each with a node that has only its source below it."""
    if isinstance(identity, bytes):
        raise NotImplementedError(
            "origins() cannot tell several sources apart behind a cache of packed or generated rows. "
            "Load the state into the same pipeline without the cache, with strict=False."
        )
    if not isinstance(identity, tuple):
        yield from _flat(node, identity)
    elif isinstance(node, Batch | Pack):
        for member in identity:
            yield from _traced(node.input, member)
    elif isinstance(node, Zip):
        for child, member in zip(node.inputs, identity, strict=True):
            yield from _traced(child, member)
    elif isinstance(node, Concat):
        yield from _traced(node.inputs[identity[0]], identity[1])
    elif isinstance(node, Mix):
        number, origin, member = identity
        yield from _traced(node.inputs[number], origin if member is None else member)
    else:
        yield from _traced(node.input, identity[0] if isinstance(node, Unbatch) else identity)


def _flat(node: Node, origin: Origin) -> Iterator[tuple[Node, int]]:
    return ((node, row) for row in (origin if isinstance(origin, list) else [origin or 0]))


def _place(plan: Plan, node: Node, origin: int) -> Place:
    if (found := in_corpus(origin)) is not None:
        return plan.scans[found.scan].corpus.place(found.block, found.row)
    source = next(member.source for member in node.walk() if isinstance(member, Read))
    return source.place(origin) if isinstance(source, IndexedSource) else (None, origin)
