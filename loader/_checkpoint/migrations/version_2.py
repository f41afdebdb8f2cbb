"""Reads the checkpoints of dataset states of version 2, and lays them beside the nodes of a plan.

A checkpoint had the number of a stream's next row, the numbers of the earlier rows that it still owed, named
lists of ints, and its inputs' checkpoints. After a change of ranks, a handover had how far each old rank had
read each source, and the checkpoints of the old ranks' tails: the rows that this rank was to finish for them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loader._checkpoint.text import unpacked
from loader._core.dtypes import Array
from loader._operators.barrier.node import Barrier, scan_under
from loader._operators.base.node import Node, RowWise, shards_of
from loader._operators.base.passes import Pass
from loader._operators.batch.node import Batch
from loader._operators.chain import Concat, Repeat
from loader._operators.iterable_scan import IterableScan
from loader._operators.lanes import Lanes
from loader._operators.sample.node import Sample
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.take import Take

PART_BYTES = 2 << 20
"""The size in which every corpus was read."""

Frontier = tuple[int, int, Mapping[str, list[int]]]
"""The repetition of a source that an old rank was in, its next row there, and a corpus's fields."""


class Checkpoint(NamedTuple):
    """The checkpoint of one stream, as version 2 stored it."""

    start: int = 0
    pending: Array = np.arange(0)
    fields: Mapping[str, Any] = {}
    inputs: Sequence[Checkpoint] = ()

    @classmethod
    def of(cls, stored: Sequence[Any]) -> Checkpoint:
        """Each list of numbers was stored as their distances."""
        start, pending, fields, inputs = stored
        fields = {name: list(itertools.accumulate(steps)) for name, steps in fields.items()}
        return cls(start, np.cumsum(pending, dtype=np.int64), fields, list(map(cls.of, inputs)))

    def input(self, number: int = 0) -> Checkpoint:
        """That of one input."""
        return self.inputs[number] if self.inputs else Checkpoint()

    def number(self, name: str, default: int = 0) -> int:
        """A field that holds one number."""
        return int(self.fields.get(name, [default])[0])

    def array(self, name: str) -> Array:
        """A field, which is empty if it is not there."""
        return np.array(self.fields.get(name, ()), np.int64)

    def wants(self, numbers: Array) -> Array:
        """Which of these rows were still to come."""
        wanted: Array = (numbers >= self.start) | np.isin(numbers, self.pending)
        return wanted


class Old(NamedTuple):
    """A stream as it stood. A node that had none of its own is left out.

    Attributes:
        history: For each earlier generation of ranks, each one's frontiers by source.
        parts: For a repeat, a concat or a handover, which part each of `inputs` is.
        tails: Where a handover joined them to the rank's own rows, those that it had not begun.
    """

    node: Node
    current: Pass
    checkpoint: Checkpoint
    inputs: Sequence[Old] = ()
    history: Sequence[Sequence[Mapping[Node | None, Frontier]]] = ()
    parts: Sequence[int] = ()
    tails: Sequence[Old] | None = None

    def walk(self) -> Iterator[Old]:
        """Yield this and all below it."""
        yield self
        for below in (*self.inputs, *(self.tails or ())):
            yield from below.walk()


def read(root: Node, current: Pass, replaces: bool, checkpoint: str, handover: str) -> Old:
    """The streams of a stored state. `replaces` says whether its error mode is REPLACE."""
    stored = Checkpoint.of(unpacked(checkpoint)) if checkpoint else Checkpoint()
    if not handover:
        return laid_out(root, current, stored, ())
    frontiers, tails, _ = unpacked(handover)
    names = _sources_by_id(root, {source for ranks in frontiers for rank in ranks for source, _ in rank})
    history = [[{names[source]: tuple(at) for source, at in rank} for rank in ranks] for ranks in frontiers]

    def tail(node: Node, number: int, at: Checkpoint | None = None) -> Old:
        generation, shard_id, seed, first = tails[number]
        shard = len(history[generation]), shard_id
        draws = seed, current.epoch, (shard,) * len(shards_of(root)), generation
        own = current._replace(seed=draws, shard=shard)
        return laid_out(node, own, at or Checkpoint.of(first), history[:generation])

    def above_the_join(node: Node, at: Checkpoint) -> Old:
        is_above = isinstance(node, RowWise | Take | ShuffleBuffer | Batch) and node.positional is None
        if isinstance(node, Barrier) and node.is_batched and not replaces:
            is_above = True
        if (is_above and not node.has_stream) or isinstance(node, Lanes):
            return above_the_join(node.input, at)
        if is_above:
            return Old(node, current, at, [above_the_join(node.input, at.input())])
        begun = dict(zip(at.fields.get("parts", ()), at.inputs, strict=True))
        parts = [tail(node, number, each) for number, each in begun.items() if number < len(tails)]
        parts.append(laid_out(node, current, begun.get(len(tails), Checkpoint()), history))
        later = [tail(node, number) for number in range(max(begun, default=-1) + 1, len(tails))]
        return Old(node, current, at, parts, parts=list(begun), tails=later)

    return above_the_join(root, stored)


def laid_out(node: Node, current: Pass, at: Checkpoint, history: Sequence[Any]) -> Old:
    """The streams of a node with no handover above it."""
    if node.positional is not None or scan_under(node) or node.is_replayed or replayed_an_iterable(node):
        return Old(node, current, at, history=history)
    if not node.has_stream or isinstance(node, Lanes):
        return laid_out(node.input, node.input_pass(0, current), at, history)
    if isinstance(node, Repeat | Concat):
        parts = at.fields.get("parts", [0])
        inputs = [part_of(node, current, part, at.input(n), history) for n, part in enumerate(parts)]
        return Old(node, current, at, inputs, history, parts)
    # A shard of a stream had two streams, one inside the other.
    below = at.input() if isinstance(node, Sample) and node.shard else at
    inputs = [
        laid_out(child, node.input_pass(number, current), below.input(number), history)
        for number, child in enumerate(node.inputs)
    ]
    return Old(node, current, at, inputs, history)


def replayed_an_iterable(node: Node) -> bool:
    """Whether a node was replayed from its beginning, because of an iterable that is now scanned."""
    below = node.walk() if node.is_replayed or isinstance(node, Repeat | Concat) else [node]
    return any(isinstance(scan_under(each), IterableScan) for each in below)


def part_of(node: Node, current: Pass, part: int, at: Checkpoint, history: Sequence[Any]) -> Old:
    """The streams of one part of a repeat or a concat."""
    if isinstance(node, Repeat):
        return laid_out(node.input, current.repetition(part), at, history)
    return laid_out(node.inputs[part], current.branch(part), at, history)


def _sources_by_id(root: Node, ids: set[int]) -> dict[int, Node | None]:
    """Sources were known by their numbers in the plan, which new fusions may lower. -1 means all."""

    def sources(node: Node) -> Iterator[Node]:
        if node.positional is not None or scan_under(node):
            yield node
        else:
            for child in node.inputs:
                yield from sources(child)

    numbers = {node: number for number, node in enumerate(root.walk())}
    found = {numbers[scan_under(node) or node]: node for node in sources(root)}
    if not ids - {-1} <= found.keys():
        found = dict(zip(sorted(ids - {-1}), found.values(), strict=True))
    return {-1: None, **found}
