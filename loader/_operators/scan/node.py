"""`Scan`, the node that reads a corpus. It does its own shuffling and sharding, a block at a time."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, cast

from loader._core.dtypes import Array, ColumnSpec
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
from loader._operators.sample.index_samplers import Scattered, Share
from loader._operators.scan.layout import Layout
from loader._operators.scan.part_reader import Conversion, PartReader
from loader._operators.scan.sizing import Sizing
from loader._operators.scan.split_reader import SplitReader
from loader._operators.scan.stream import ScanStream, ScanTools, Shared
from loader._operators.scan.work import Work, by_size

_REOPENING_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Scan(Stage, Shuffle):
    """The node that reads a corpus, and gives its rows as items.

    Attributes:
        keys: The columns that were asked for, if any were.
        shuffled: Whether the blocks are shuffled, and if so whether ranks get other ones in each pass.
        part: Its part of a split, and `first_rows` the number of each block's first row in the corpus.
        memory_share: Its part of the pipeline's memory for corpora. The planner sets it.
        conversion: A later stage that the planner has moved into it, and `conversion_details` its `details`.
        stored_layout: That of the files as a state knew them, to work out what that state had left.
    """

    corpus: Corpus
    name: str
    keys: tuple[str, ...] | None = None
    shuffled: Literal["before shard", "after shard"] | None = None
    share: Share | None = None
    part: Scattered | None = None
    first_rows: Array | None = None
    memory_share: float = 1.0
    conversion: Conversion | None = None
    conversion_details: tuple[object, ...] = ()
    stored_layout: Layout | None = None

    skips_bad_rows: ClassVar[bool] = True
    """Whether the error mode covers what goes wrong in reading it."""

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
        if self.part is not None:
            return None if self.share and self.share.num_shards > 1 else self.part.limit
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
    def details(self) -> list[object]:
        return [*super().details, *([self.part.signature] if self.part else []), *self.conversion_details]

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
    def layout(self) -> Layout:
        """What decides the order of its pieces."""
        return self.stored_layout or Layout.of(self.corpus)

    def sizing(self, shard: tuple[int, int] | None = None) -> Sizing:
        """How it spends its memory as one of some shards, by default the one that it was built for."""
        # A global batch mixes the lanes, so together they shuffle as widely as a single one would.
        lanes = (shard or self.shard or (1, 0))[0] if self.share and self.shuffled else 1
        layout, share = cast(Corpus, self.layout), self.memory_share / lanes
        return Sizing.of(layout, share, bool(self.shuffled), is_tokenized=self.conversion is not None)

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        # Rows that were read under other weights of a mix are found again with the memory that they had.
        node = dataclasses.replace(self, memory_share=start.state[2]) if len(start.state) > 2 else self
        stops = engine.settings.error_samples_mode is ErrorSamplesMode.RETURN or not self.skips_bad_rows
        tools = ScanTools(
            self.corpus,
            node.sizing(current.shard),
            self.seed_of(current),
            bool(self.shuffled),
            lambda: node.own_work(current),
            engine.workplace(self),
            engine.kept(self, Shared),
            functools.partial(engine.left_out, self, current),
            engine.differs,
            (lambda fault: library_error(fault, self.label)) if stops else None,
        )
        return ScanStream(start._replace(state=start.state[:2]), tools)

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        reader = PartReader(self.corpus, self.label, stage, setup.scan, setup.mode, self.conversion)
        if self.part is None or self.first_rows is None:
            return reader
        return SplitReader(reader, self.part, self.first_rows)

    def seed_of(self, current: Pass) -> int:
        """That of a pass's order, and of whatever a user's shards draw. It is never 0."""
        return int(generator_for(self.shuffle_seed(current)).integers(1, 2**48))

    def own_work(self, current: Pass, whole: Callable[[int, int], Work] | None = None) -> Work:
        """The rows of a rank in a pass that it begins itself. `whole` stands in for `whole_work`."""
        seed, layout, sizing = self.seed_of(current), self.layout, self.sizing(current.shard)
        work = (whole or self.whole_work)(seed, sizing.part_bytes)
        if current.earlier_orders or layout.row_counts is not None or self.share is None:
            work = self.dealt(work, current.shard)
        else:
            ranks, rank = current.shard or self.shard or (1, 0)
            turn = current.repetitions[-1] if current.repetitions else 0
            sizes = layout.sizes[work.pieces[:, 0]]
            work = Work((), by_size(work.pieces, sizes, ranks, rank, turn, not layout.user_code))
        if not self.shuffled:
            return work
        blocks = len(work.pieces)
        if layout.row_counts is not None:
            work = work.entered_at(sizing.rows_between_entries(layout.sizes, layout.row_counts))
        return work.shuffled(seed) if self.shuffled == "after shard" or len(work.pieces) > blocks else work

    def whole_work(self, seed: int, part_bytes: int) -> Work:
        """The rows of all ranks, in the order in which they are dealt."""
        work = Work.all_of(cast(Corpus, self.layout), part_bytes)
        return work.shuffled(seed) if self.shuffled == "before shard" else work

    def dealt(self, work: Work, shard: tuple[int, int] | None = None) -> Work:
        """A rank's part of some work. By default that is the rank that it was built for."""
        if (share := self.share) is None:
            return work
        return work.dealt(share.of(shard) if shard else share, self.layout.row_counts is not None)

    def as_shard(self, shard: tuple[int, int]) -> Node:
        return dataclasses.replace(self, share=self.share.of(shard)) if self.share else self


def with_share(node: Node, share: Share) -> Node | None:
    """One rank's part of `node`, if a scan below it can leave the other ranks' rows unread."""
    if isinstance(node, Scan):
        return None if node.share else dataclasses.replace(node, share=share)
    if isinstance(node, RowWise | Repeat) and (below := with_share(node.input, share)):
        return node.over(below)
    return None
