"""`Scan`, the node that reads a corpus. It does its own shuffling and sharding, a block at a time."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from loader._core.dtypes import ColumnSpec
from loader._core.errors import library_error
from loader._core.items import ITEM
from loader._core.operation import Specs
from loader._core.randomness import generator_for
from loader._core.settings import ErrorSamplesMode
from loader._formats.corpus import Corpus
from loader._operators.base.node import Engine, Node, RowWise, Shuffle, Stage
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.base.readers import Reader, ReaderSetup
from loader._operators.base.streams import Stream
from loader._operators.chain import Repeat
from loader._operators.sample.index_samplers import Share
from loader._operators.scan.part_reader import PartReader
from loader._operators.scan.sizing import Sizing
from loader._operators.scan.stream import ScanStream, ScanTools, Shared
from loader._operators.scan.work import Work

_REOPENING_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Scan(Stage, Shuffle):
    """The items of a corpus.

    Attributes:
        keys: The columns that were asked for, if any were.
        shuffled: Whether the blocks are shuffled, and if so whether ranks get other ones in each pass.
        memory_share: Its part of the pipeline's memory for corpora. The planner sets it.
    """

    corpus: Corpus
    name: str
    keys: tuple[str, ...] | None = None
    shuffled: Literal["before shard", "after shard"] | None = None
    share: Share | None = None
    memory_share: float = 1.0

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

    @property
    def signature(self) -> str:
        return f"scan({self.name}, {self.keys}, {self.shuffled}, {self.share and self.share.signature})"

    @property
    def users_objects(self) -> Sequence[object]:
        return [self.corpus]

    @property
    def shard(self) -> tuple[int, int] | None:
        return (self.share.num_shards, self.share.shard_id) if self.share else None

    @cached_property
    def reopening_rows(self) -> int:
        return _REOPENING_ROWS

    @cached_property
    def sizing(self) -> Sizing:
        """How it spends its memory."""
        return Sizing.of(self.corpus, self.memory_share, bool(self.shuffled))

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        stops = engine.settings.error_samples_mode is ErrorSamplesMode.RETURN
        tools = ScanTools(
            self.corpus,
            self.sizing,
            self.seed_of(current),
            bool(self.shuffled),
            lambda: self.own_work(current),
            engine.workplace(self),
            engine.kept(self, Shared),
            functools.partial(engine.left_out, self, current),
            engine.differs,
            (lambda fault: library_error(fault, self.label)) if stops else None,
        )
        return ScanStream(start, tools)

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return PartReader(self.corpus, self.label, stage, setup.scan, setup.mode)

    def seed_of(self, current: Pass) -> int:
        """That of a pass's order, and of whatever a user's shards draw. It is never 0."""
        return int(generator_for(self.shuffle_seed(current)).integers(1, 2**48))

    def own_work(self, current: Pass, whole: Callable[[int], Work] | None = None) -> Work:
        """The rows of a rank in a pass that it begins itself. `whole` stands in for `whole_work`."""
        seed, counts = self.seed_of(current), self.corpus.row_counts
        work = self.dealt((whole or self.whole_work)(seed), current.shard)
        if not self.shuffled:
            return work
        blocks = len(work.pieces)
        if counts is not None:
            work = work.entered_at(self.sizing.rows_between_entries(self.corpus.sizes, counts))
        return work.shuffled(seed) if self.shuffled == "after shard" or len(work.pieces) > blocks else work

    def whole_work(self, seed: int) -> Work:
        """The rows of all ranks, in the order in which they are dealt."""
        work = Work.all_of(self.corpus, self.sizing.part_bytes)
        return work.shuffled(seed) if self.shuffled == "before shard" else work

    def dealt(self, work: Work, shard: tuple[int, int] | None = None) -> Work:
        """A rank's part of some work. By default that is the rank that it was built for."""
        if (share := self.share) is None:
            return work
        if shard is not None:
            share = dataclasses.replace(share, num_shards=shard[0], shard_id=shard[1])
        return work.dealt(share, self.corpus.row_counts is not None)


def with_share(node: Node, share: Share) -> Node | None:
    """One rank's part of `node`, if a scan below it can leave the other ranks' rows unread."""
    if isinstance(node, Scan):
        return None if node.share else dataclasses.replace(node, share=share)
    if isinstance(node, RowWise | Repeat) and (below := with_share(node.input, share)):
        return node.over(below)
    return None
