"""The two nodes of `map_batches`: one calls the function, and one takes its results apart into rows."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loader._core.dtypes import ColumnSpec
from loader._core.errors import DatasetError
from loader._core.operation import Specs, name_of
from loader._operators.barrier.fruitless import EndlessWatch, refuse_if_hopeless
from loader._operators.base.node import ENDLESS, Engine, Node, Unfinished, signature_of
from loader._operators.base.passes import Pass
from loader._operators.base.pending import Trail
from loader._operators.base.positions import Locate, Pending, Position
from loader._operators.base.readers import Reader, ReaderSetup
from loader._operators.base.refs import Block, LoadedRow, RowRef
from loader._operators.base.streams import GeneratedStream, Stream, Stretch
from loader._operators.batch.node import Batch
from loader._operators.map_batches.reader import MapBatchesReader


@dataclass(frozen=True, eq=False, kw_only=True)
class MapBatches(Batch):
    """The node that makes a `Block` of each group of rows. Without `outputs`, it gives only the names."""

    function: Callable[[Any], Any]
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
        names = self.input.columns
        return MapBatchesReader(self.label, self.function, names, self.outputs, setup.mode, stage, *inputs)


@dataclass(frozen=True, eq=False)
class Unbatch(Node):
    """The node that gives the rows of each `Block` of its input. `batched` says whether those are batches."""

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
        return UnbatchStream(self, current, start, engine)

    def unfinished(self, position: Position) -> Unfinished:
        used, length, _ = UnbatchState(*position.state)
        if not used:
            return Unfinished()
        return Unfinished(
            1, (Pending(position, tuple(range(position.number, position.number + length - used))),)
        )


class UnbatchState(NamedTuple):
    """How many rows are `used` of a block that is begun, its `length`, and how many rows have failed."""

    used: int = 0
    length: int = 0
    bad: int = 0


class UnbatchStream(GeneratedStream):
    """The stream of an `Unbatch`."""

    def __init__(self, node: Unbatch, current: Pass, start: Position, engine: Engine) -> None:
        super().__init__(start, *node.open_inputs(current, start, engine))
        self._node, self._current, self._engine = node, current, engine
        self._trail = Trail(node.input.reopening_rows)

    def _generate(self) -> Generator[Stretch, None, None]:
        engine, watch = self._engine, EndlessWatch(self._node.input.input)
        used, length, bad = UnbatchState(*self.start.state)
        engine.left_out(self._node, self._current, bad)
        while stretch := self.inputs[0].take(1):
            self._trail.add(1, stretch.at)
            self._trail.prune(lambda: np.arange(0))
            (ref,) = refs = list(stretch.rows)
            block = block_in(ref)
            if used and length != len(block):
                engine.differs()
            for error in () if used else _errors_in(ref):
                bad += 1
                engine.left_out(self._node, self._current, bad, error)
                refuse_if_hopeless(bad, self.made + len(block), error, engine.settings)
            watch.note(refs)
            watch.check(self._trail.length, self.made + len(block))
            yield Stretch(block[used:] if used else block, self._locator(used, len(block), bad))
            used = 0

    def _locator(self, used: int, length: int, bad: int) -> Locate:
        first, locate, reached = self.made, self._trail.locator(), self._trail.length

        def at(count: int) -> Position:
            is_inside = used + count < length
            state = UnbatchState(used + count, length, bad) if is_inside else UnbatchState(bad=bad)
            below = locate(np.arange(reached - is_inside, reached), reached)
            return Position(first + count, state if any(state) else (), (below,))

        return at


def block_in(ref: RowRef) -> Block:
    """The rows that the function made of one group."""
    assert isinstance(ref, LoadedRow) and ref.row is not None
    block: Block = ref.row[0]
    if ref.identity is None:  # there is no cache
        block.is_private = True
        return block
    bad = [error.index for error in _errors_in(ref)]
    marks: list[tuple[int, object]] = [(ref.checksum, (ref.identity, n, *bad)) for n in range(len(block))]
    return Block(block.columns, block.origins, marks)


def _errors_in(ref: RowRef) -> list[DatasetError]:
    assert isinstance(ref, LoadedRow) and ref.row is not None
    errors: list[DatasetError] = ref.row[1]
    return errors
