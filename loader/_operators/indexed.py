"""The stream of any indexed node, also after the number of ranks has changed.

Each such change adds a generation to the stream's state. It says where each old rank had stopped. What those
ranks had left is taken from them in turn, and dealt to the new ones.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._operators.base.lazy_tables import grouped
from loader._operators.base.node import ENDLESS, Node, RowWise, for_shard, shards_of
from loader._operators.base.orders import Order, from_parts
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.base.refs import RowRef
from loader._operators.base.streams import Stream, Stretch
from loader._operators.batch.node import Batch
from loader._operators.batch.options import Buckets
from loader._operators.sample.index_samplers import Shard, Share
from loader._operators.sample.node import Sample
from loader._operators.take import Take

# A look-up has a fixed cost in each input that it reaches, so it takes many source rows at once.
_FIRST_LOOKUP_ROWS, _LOOKUP_ROWS, _LOOKUP_ROWS_PER_INPUT = 64, 4096, 64

Generation = tuple[tuple[int, ...], tuple[int, ...]]
"""The ranks of one generation in the order of their turns, and how many rows each had read."""


class Dealt(NamedTuple):
    """An indexed stream's own part of a position, once its rows have been dealt to other ranks.

    Attributes:
        is_whole_plan: Whether nothing follows that could make steps unequal. The new ranks' shares are then
            evened, and the plan's last batches are formed anew.
        steps: How far the plan's last `take` had got, if that goes on counting steps.
    """

    history: tuple[Generation, ...] = ()
    is_whole_plan: bool = False
    steps: int | None = None


class IndexedStream(Stream):
    """The stream of an indexed node. Its rows are found by arithmetic, so it can start anywhere."""

    def __init__(self, node: Node, current: Pass, start: Position) -> None:
        super().__init__(start)
        node = dealt(node, Dealt(*start.state), current.shard)
        self._length, self._rows_per_ref = node.length or 0, _rows_per_ref(node)
        self._order = functools.cache(lambda: node.order(current))
        self._most_rows = max(_LOOKUP_ROWS, _LOOKUP_ROWS_PER_INPUT * max(len(n.inputs) for n in node.walk()))
        self._lookup_rows = _FIRST_LOOKUP_ROWS

    @property
    def rows_left(self) -> int:
        return max(0, self._length - self.number)

    def _more(self, count: int) -> Stretch | None:
        first, state = self.made, self.start.state
        count = min(max(count, self._lookup_rows // self._rows_per_ref), self._length - first)
        if count <= 0:
            return None
        self._lookup_rows = min(4 * self._lookup_rows, self._most_rows)
        return Stretch(
            self._order()(np.arange(first, first + count)), lambda count: Position(first + count, state)
        )


def dealt(node: Node, state: Dealt, shard: tuple[int, int] | None = None) -> Node:
    """The indexed node whose rows are one rank's. By default that is the rank that `node` was built for."""
    if not state.history:
        return node if shard is None else for_shard(node, shard)
    if state.is_whole_plan and isinstance(node, Batch | RowWise):
        return node.over(dealt(node.input, state, shard))
    if state.steps is not None and isinstance(node, Take):
        below = dealt(node.input, state._replace(steps=None), shard)
        return Take((below,), max(0, node.count - state.steps), is_rest=True)
    rest = None
    for ranks, starts in state.history:
        shares = tuple(share_of(node, rest, len(ranks), rank) for rank in ranks)
        rest = _Rest(shares, starts)
    assert rest is not None
    samplers = (member.sampler for member in node.walk() if isinstance(member, Sample))
    even = next((sampler.even for sampler in samplers if isinstance(sampler, Share)), "pad")
    num_shards, shard_id = shard or next(iter(shards_of(node)), (1, 0))
    return Sample(
        (rest,), Share(num_shards=num_shards, shard_id=shard_id, even=even if state.is_whole_plan else None)
    )


def share_of(node: Node, rest: Node | None, num_shards: int, shard_id: int) -> Node:
    """One rank's rows of `node` or, after a change of ranks, of its `rest`, without padding."""
    if rest is not None:
        return Sample((rest,), Share(num_shards=num_shards, shard_id=shard_id, even=None))
    core = shard = for_shard(node, (num_shards, shard_id))
    while isinstance(core, RowWise):
        core = core.input
    if isinstance(core, Sample) and isinstance(core.sampler, Shard) and core.length != ENDLESS:
        return Take((shard,), len(range(core.sampler.first, core.input.length or 0, num_shards)))
    return shard


@dataclass(frozen=True, eq=False)
class _Rest(Node):
    """The rows of its inputs from their `starts` on, one from each in turn while it has any."""

    starts: tuple[int, ...]

    @property
    def label(self) -> str:
        return "resharded"

    @property
    def signature(self) -> str:
        return self.label

    @cached_property
    def left(self) -> list[int]:
        """The rows that each input has left."""
        return [
            max(0, (node.length or 0) - start) for node, start in zip(self.inputs, self.starts, strict=True)
        ]

    @cached_property
    def length(self) -> int:
        is_endless = any(
            node.length == ENDLESS and left for node, left in zip(self.inputs, self.left, strict=True)
        )
        return ENDLESS if is_endless else min(sum(self.left), ENDLESS)

    def order(self, current: Pass) -> Order:
        share = functools.cache(lambda number: self.inputs[number].order(current))
        left, starts = np.minimum(self.left, ENDLESS // len(self.inputs)), np.array(self.starts)
        # The same inputs take part in all turns from one of these up to the next.
        first_turns = np.union1d(left, 0)
        first_rows = np.minimum(left, first_turns[:, None]).sum(1)

        def order(rows: Array) -> list[RowRef]:
            periods = first_rows.searchsorted(rows, "right") - 1
            numbers, turns = np.empty_like(rows), np.empty_like(rows)
            for period, places in grouped(periods):
                active = np.flatnonzero(left > first_turns[period])
                turn, within = np.divmod(rows[places] - first_rows[period], len(active))
                numbers[places], turns[places] = active[within], first_turns[period] + turn
            return from_parts(share, numbers, starts[numbers] + turns)

        return order

    def walk(self) -> Iterator[Node]:
        yield from self.input.walk()  # the inputs are alike, and each shares all earlier generations
        yield self

    @cached_property
    def indexed(self) -> bool:
        return True


def _rows_per_ref(node: Node) -> int:
    below = max(map(_rows_per_ref, node.inputs[:1] if isinstance(node, _Rest) else node.inputs), default=1)
    if isinstance(node, Batch) and isinstance(node.size, Buckets):
        return below * node.size.sizes[len(node.size.sizes) // 2]
    return below * node.size if isinstance(node, Batch) and isinstance(node.size, int) else below
