"""Deals what is left of a sharded epoch to another number of shards."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

from loader._plan.batching import Batch
from loader._plan.index_samplers import Shard, Share
from loader._plan.nodes import ENDLESS, Node, RowWise, Sample


@dataclass(frozen=True, eq=False)
class Redealt(Node):
    """One new shard's share of the old shards, `inputs`, taken in turn after their first `dealt` rows."""

    dealt: int
    num_shards: int
    shard_id: int

    @property
    def label(self) -> str:
        return "resharded"

    @cached_property
    def left(self) -> int:
        """The rows that the old shards had not reached, without the padding that evened them."""
        core = self.input
        while isinstance(core, RowWise):
            core = core.input
        total = sum(node.length or 0 for node in self.inputs)
        if isinstance(core, Sample) and isinstance(core.sampler, Shard):
            total = min(total, core.input.length or 0)
        return ENDLESS if total >= ENDLESS else max(0, total - self.dealt)

    @cached_property
    def length(self) -> int:
        if self.left == ENDLESS:
            return ENDLESS
        samplers = (node.sampler for node in self.input.walk() if isinstance(node, Sample))
        share = next((sampler for sampler in samplers if isinstance(sampler, Share)), None)
        if share is not None:
            return dataclasses.replace(share, num_shards=self.num_shards, shard_id=self.shard_id).count(
                self.left
            )
        return -(-self.left // self.num_shards)


def unpadded_length(shard: Node) -> int:
    """The rows of an indexed shard, without those at its end that only even it."""
    core = shard
    while isinstance(core, RowWise):
        core = core.input
    if isinstance(core, Sample) and isinstance(core.sampler, Shard) and core.length != ENDLESS:
        return min(
            shard.length or 0, len(range(core.sampler.first, core.input.length or 0, core.sampler.num_shards))
        )
    return shard.length or 0


def rows_per_step(root: Node) -> int:
    """How many of the rows that `redealt` deals go into one row of `root`."""
    if isinstance(root, Batch):
        assert isinstance(root.size, int)
        return root.size * rows_per_step(root.input)
    return rows_per_step(root.input) if isinstance(root, RowWise) else 1


def redealt(root: Node, old_shards: int, dealt: int, num_shards: int, shard_id: int) -> Node:
    """Return an indexed plan for the rest of an epoch that began on `old_shards`. Batches are formed anew."""
    if isinstance(root, Batch | RowWise):
        return root.over(redealt(root.input, old_shards, dealt, num_shards, shard_id))
    shards = tuple(as_shard(root, old_shards, old_id) for old_id in range(old_shards))
    return Redealt(shards, dealt, num_shards, shard_id)


def can_redeal(root: Node, old_shards: int) -> bool:
    """Whether taking a row from each old shard in turn reaches all their rows and nothing else."""
    (old,) = (node for node in redealt(root, old_shards, 0, 1, 0).walk() if isinstance(node, Redealt))
    lengths = [shard.length or 0 for shard in old.inputs]
    return lengths == sorted(lengths, reverse=True) and lengths[0] - lengths[-1] <= 1


def as_shard(root: Node, num_shards: int, shard_id: int) -> Node:
    """Return the plan that another shard runs."""

    def change(node: Node) -> Node:
        if isinstance(node, Sample) and isinstance(node.sampler, Shard):
            return Sample(
                node.inputs, dataclasses.replace(node.sampler, num_shards=num_shards, shard_id=shard_id)
            )
        return node

    return root.rewritten(change)
