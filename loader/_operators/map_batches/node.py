"""The two nodes of `map_batches`: one makes a block of each group of rows, and the next takes it apart."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from loader._core.dtypes import ColumnSpec
from loader._core.operation import Specs, name_of
from loader._operators.base.node import ENDLESS, Engine, Node, Unfinished, signature_of
from loader._operators.base.passes import Pass
from loader._operators.base.pending import Trail
from loader._operators.base.positions import Locate, Pending, Position
from loader._operators.base.readers import Reader, ReaderSetup
from loader._operators.base.refs import Block, LoadedRow, RowRef
from loader._operators.base.streams import GeneratedStream, Stream, Stretch
from loader._operators.batch.node import Batch
from loader._operators.map_batches.columns import MapBatchesReader
from loader._operators.map_batches.items import ItemMapBatchesReader


@dataclass(frozen=True, eq=False, kw_only=True)
class MapBatches(Batch):
    """Groups of rows, each made into a block by a function. Without `outputs`, only its names are given."""

    function: Callable[[dict[str, Any]], Any]
    outputs: tuple[str, ...] | None

    @property
    def label(self) -> str:
        return f"map_batches({name_of(self.function)}, {self.size})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.input.columns
        return ("block",)

    @cached_property
    def specs(self) -> Specs:
        return (ColumnSpec(),)

    @property
    def user_code(self) -> bool:
        return True

    @property
    def signature(self) -> str:
        return f"map_batches({signature_of(self.function)}, {self.size})"

    @property
    def users_objects(self) -> Sequence[object]:
        return [self.function]

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        if self.input.has_items:
            return ItemMapBatchesReader(self.label, self.function, stage, *inputs)
        return MapBatchesReader(self.label, self.function, self.input.columns, self.outputs, stage, *inputs)


@dataclass(frozen=True, eq=False)
class Unbatch(Node):
    """The rows of the blocks that its input makes. `batched` says whether each of those is a batch."""

    names: tuple[str, ...]
    batched: bool = False

    @property
    def label(self) -> str:
        return "unbatch"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.input.columns
        return self.names

    @cached_property
    def specs(self) -> Specs:
        return (ColumnSpec(),) * len(self.names)

    @cached_property
    def length(self) -> int | None:
        return ENDLESS if self.input.length == ENDLESS else None

    @cached_property
    def indexed(self) -> bool:
        return False

    @property
    def signature(self) -> str:
        return "unbatch"

    @cached_property
    def is_batched(self) -> bool:
        return self.batched

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        (source,) = self.open_inputs(current, start, engine)
        return UnbatchStream(start, source, Trail(self.input.reopening_rows), engine.differs)

    def unfinished(self, position: Position) -> Unfinished:
        if not position.state:
            return Unfinished()
        used, length = position.state
        return Unfinished(
            1, (Pending(position, tuple(range(position.number, position.number + length - used))),)
        )


class UnbatchStream(GeneratedStream):
    """The rows of the blocks that its input's rows hold. Inside a block, its state is `(used, length)`."""

    def __init__(self, start: Position, source: Stream, trail: Trail, differs: Callable[[], None]) -> None:
        super().__init__(start, source)
        self._trail, self._differs = trail, differs

    def _generate(self) -> Generator[Stretch, None, None]:
        used, length = self.start.state or (0, None)
        while stretch := self.inputs[0].take(1):
            self._trail.add(1, stretch.at)
            self._trail.prune(lambda: np.arange(0))
            block = block_in(*stretch.rows)
            if length not in (None, len(block)):
                self._differs()
            yield Stretch(block[used:] if used else block, self._locator(used, len(block)))
            used, length = 0, None

    def _locator(self, used: int, length: int) -> Locate:
        first, locate, reached = self.made, self._trail.locator(), self._trail.length

        def at(count: int) -> Position:
            is_inside = used + count < length
            state = (used + count, length) if is_inside else ()
            return Position(first + count, state, (locate(np.arange(reached - is_inside, reached), reached),))

        return at


def block_in(ref: RowRef) -> Block:
    """The rows that the function made of one group."""
    assert isinstance(ref, LoadedRow) and ref.row is not None
    block: Block = ref.row[0]
    if ref.identity is None:  # there is no cache
        block.is_private = True
        return block
    return Block(block.columns, block.origins, [(ref.checksum, (ref.identity, n)) for n in range(len(block))])
