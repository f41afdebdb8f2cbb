"""`Scan`, the node that reads a corpus. It does its own shuffling and sharding, a block at a time."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from loader._core.dtypes import ColumnSpec
from loader._core.items import ITEM
from loader._core.operation import Specs
from loader._formats.corpus import Corpus
from loader._plan.index_samplers import Share
from loader._plan.nodes import Node, Repeat, RowWise, Shuffle, Stage


@dataclass(frozen=True, eq=False)
class Scan(Stage, Shuffle):
    """The items of a corpus.

    Attributes:
        keys: The columns that were asked for, if any were.
        shuffled: Whether the blocks are shuffled, and if so whether ranks get other ones in each pass.
    """

    corpus: Corpus
    name: str
    keys: tuple[str, ...] | None = None
    shuffled: Literal["before shard", "after shard"] | None = None
    share: Share | None = None

    @property
    def label(self) -> str:
        return f"source({self.name})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return (ITEM,)

    @cached_property
    def specs(self) -> Specs:
        return (ColumnSpec(),)

    @cached_property
    def length(self) -> int | None:
        if self.corpus.row_counts is None:
            return None
        total = int(self.corpus.row_counts.sum())
        return total if self.share is None else self.share.count(total)

    @cached_property
    def indexed(self) -> bool:
        return False

    def with_shuffle(self, seed: int | None) -> Scan:
        """This scan, shuffled."""
        when = self.shuffled or ("before shard" if self.share is None else "after shard")
        return dataclasses.replace(self, shuffled=when, seed=seed)


def with_share(node: Node, share: Share) -> Node | None:
    """One rank's part of `node`, if a scan below it can leave the other ranks' rows unread."""
    if isinstance(node, Scan):
        return None if node.share else dataclasses.replace(node, share=share)
    if isinstance(node, RowWise | Repeat) and (below := with_share(node.input, share)):
        return node.over(below)
    return None
