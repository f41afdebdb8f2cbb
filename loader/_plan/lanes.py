"""Where a rank's lanes are merged: just before the last batch of one size, or else at the end."""

from __future__ import annotations

from loader._operators.barrier.node import Barrier
from loader._operators.base.node import ENDLESS, Node, RowWise, for_shard, shards_of
from loader._operators.batch.node import Batch
from loader._operators.lanes import Lanes
from loader._operators.take import Skip, Take


def above_the_lanes(root: Node) -> list[Node]:
    """The nodes that come after the merge, from the root down. They count the rows of a whole rank."""
    path: list[Node] = []
    end, node = 0, root
    while node.positional is None:
        is_last_batch = type(node) is Batch and isinstance(node.size, int) and Batch not in map(type, path)
        counts = is_last_batch or isinstance(node, Take | Skip)
        if not (counts or isinstance(node, RowWise) or (isinstance(node, Barrier) and node.is_batched)):
            break
        path.append(node)
        end, node = len(path) if counts else end, node.input
    return path[:end]


def lane_of(root: Node) -> Node:
    """The part of a plan that each lane runs."""
    above = above_the_lanes(root)
    node = above[-1].input if above else root
    return node.input if isinstance(node, Lanes) else node


def can_have_lanes(root: Node) -> bool:
    """Whether a plan needs lanes, and can read as any other rank would. A generator cannot."""
    return not root.indexed and len(set(shards_of(root))) == 1 and root.reopening_rows != ENDLESS


def in_lanes(root: Node, count: int) -> Node:
    """This rank's plan in a job of `count` lanes, which its number of ranks divides."""
    ranks, rank = shards_of(root)[0]
    node: Node = Lanes((for_shard(lane_of(root), (count, rank)),), count, range(rank, count, ranks))
    for above in reversed(above_the_lanes(root)):
        node = above.over(node)
    return node
