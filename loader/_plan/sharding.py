"""What the shards of a pipeline ask of the job that runs it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from loader._core.settings import ErrorSamplesMode
from loader._operators.base.node import ENDLESS, Node, RowWise
from loader._operators.batch.node import Batch
from loader._operators.chain import Repeat
from loader._operators.filter import Filter
from loader._operators.map_batches.node import Unbatch
from loader._operators.pack.node import Pack
from loader._operators.sample.index_samplers import Share
from loader._operators.sample.node import Sample
from loader._operators.scan.node import Scan
from loader._plan.rewrites import can_spoil_a_row


def share_at(node: Node) -> Share | None:
    """What `shard()` was given, if this node does its work."""
    if isinstance(node, Sample):
        return node.sampler if isinstance(node.sampler, Share) else None
    return node.share if isinstance(node, Scan) else None


def shares_of(root: Node) -> list[Share]:
    """Those of every `shard()` in a pipeline."""
    return [share for node in root.walk() if (share := share_at(node))]


def lanes_asked(root: Node) -> int:
    """The `lanes` of a pipeline's shards, or 0."""
    asked = sorted({share.lanes for share in shares_of(root) if share.lanes})
    if len(asked) > 1:
        raise ValueError(f"A job has one number of lanes, but the shard() calls ask for {asked}.")
    return max(asked, default=0)


def check_sharded_once(rows: Node, share: Share) -> None:
    """Raise if `share` would divide rows that are already one rank's."""
    for node in rows.walk():
        is_found = getattr(share_at(node), "is_found", False)
        is_alike = node.shard == (share.num_shards, share.shard_id) and share.num_shards > 1
        if (is_found and share.is_found) or (is_alike and (is_found or share.is_found)):
            raise ValueError(
                f"The rows of {node.label} are sharded already, so a second shard() would leave most of them "
                "unread. Keep one of the two."
            )


def uneven_at(root: Node, mode: ErrorSamplesMode) -> str | None:
    """What may give the ranks different numbers of steps, though they asked for equal ones."""
    is_asked = any(share.even and share.num_shards > 1 for share in shares_of(root))
    return _uneven_at(root, mode) if is_asked else None


def _uneven_at(node: Node, mode: ErrorSamplesMode) -> str | None:
    if node.length == ENDLESS or not any(each.shard for each in node.walk()):
        return None
    if any(child.length == ENDLESS for child in node.inputs) and len(node.inputs) == 1:
        return None
    if isinstance(node, Scan):
        skips = mode is ErrorSamplesMode.SKIP
        return (
            None if node.length is not None and not skips else f"{node.label} has not counted its good rows"
        )
    if mode is ErrorSamplesMode.SKIP and _may_lose_rows(node):
        return "the error mode SKIP may leave rows out"
    counts_by_value = isinstance(node, Batch) and node.length is None and not isinstance(node.size, int)
    if isinstance(node, Filter | Pack | Unbatch) or counts_by_value:
        return f"{'map_batches' if isinstance(node, Unbatch) else node.label} comes after shard()"
    return next(filter(None, (_uneven_at(child, mode) for child in node.inputs)), None)


def _may_lose_rows(node: Node) -> bool:
    below = node.walk() if node.shard else [node] if isinstance(node, RowWise) else []
    return any(map(can_spoil_a_row, below))


def with_even(root: Node, even: str | None, where: Callable[[Node], object] = share_at) -> Node:
    """A pipeline whose shards are evened in this way: all, or those at the nodes `where` is true of."""

    def change(node: Node) -> Node:
        if not where(node) or (share := share_at(node)) is None:
            return node
        share = dataclasses.replace(share, even=even)
        return (
            dataclasses.replace(node, share=share) if isinstance(node, Scan) else Sample(node.inputs, share)
        )

    return root.rewritten(change)


def evened_once(root: Node) -> Node:
    """Where whole steps have to be evened, repeating or dropping rows as well would serve nothing."""
    return with_even(root, None) if _uneven_at(root, ErrorSamplesMode.RETURN) else root


def rows_in(root: Node) -> int:
    """The rows that go into the last batches of a plan whose length is known."""
    while root.is_batched and len(root.inputs) == 1:
        root = root.input
    return root.length or 0


def never_empty(root: Node) -> Node:
    """Pad what repeats for ever with fewer rows than ranks, or it would end at once on some of them."""

    def is_short(node: Node) -> bool:
        share, counts = share_at(node), node.corpus.row_counts if isinstance(node, Scan) else None
        rows = node.input.length if node.inputs else None if counts is None else int(counts.sum())
        return share is not None and rows is not None and 0 < rows < share.num_shards

    def change(node: Node) -> Node:
        is_endless = isinstance(node, Repeat) and node.count is None
        return with_even(node, "pad", is_short) if is_endless else node

    return root.rewritten(change) if shares_of(root) else root
