"""The operators that give several passes one after another: repeat and concat."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loader._core.columns import Row, is_empty_list
from loader._core.dtypes import Array
from loader._core.errors import pipeline_error
from loader._operators.base.lazy_tables import recently_used
from loader._operators.base.node import ENDLESS, Engine, Node, OfLikeParts, known_lengths, shards_of
from loader._operators.base.orders import Order, from_parts
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Position
from loader._operators.base.readers import Context, Reader, ReaderSetup
from loader._operators.base.refs import ConcatRef, Refs, RowRef
from loader._operators.base.streams import Stream, Stretch
from loader._operators.batch.stacking import type_name

# Under a shuffle and a filter, chance can leave a rank without rows for some passes.
_SPARE_PASSES = 64


@dataclass(frozen=True, eq=False)
class Repeat(Node):
    """The node of `repeat`: `count` passes over its input, each shuffled anew. None never ends."""

    count: int | None

    @property
    def label(self) -> str:
        return f"repeat({self.count or ''})"

    @cached_property
    def length(self) -> int | None:
        n = self.input.length
        if n is None:
            return None if self.count else ENDLESS
        return min(n * (self.count or ENDLESS), ENDLESS)

    @property
    def signature(self) -> str:
        return f"repeat({self.count or ''})"

    @property
    def is_replayed(self) -> bool:
        # The user's code may keep state from one part to the next.
        return any(node.has_replay for node in self.inputs)

    def order(self, current: Pass) -> Order:
        repetition = recently_used(lambda number: self.input.order(current.repetition(number)))
        return lambda positions: from_parts(repetition, *np.divmod(positions, self.input.length or 1))

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        def repetition(number: int, at: Position) -> Stream:
            return engine.open(self.input, current.repetition(number), at)

        ranks = max((current.shard or shard)[0] for shard in shards_of(self) or [(1, 0)])
        return ChainStream(start, repetition, self.count, names_parts=False, ranks=ranks)


@dataclass(frozen=True, eq=False)
class Concat(OfLikeParts):
    """The node of `concat`: the rows of its inputs, one after another."""

    @property
    def label(self) -> str:
        return "concat"

    @cached_property
    def length(self) -> int | None:
        lengths = known_lengths(self.inputs)
        return min(sum(lengths), ENDLESS) if len(lengths) == len(self.inputs) or ENDLESS in lengths else None

    @property
    def signature(self) -> str:
        return "concat"

    @property
    def is_replayed(self) -> bool:
        # The user's code may keep state from one part to the next.
        return any(node.has_replay for node in self.inputs)

    @cached_property
    def positional(self) -> Node | None:
        inputs = [node.positional for node in self.inputs if node.positional is not None]
        return self.over(*inputs) if len(inputs) == len(self.inputs) else None

    def input_pass(self, number: int, current: Pass) -> Pass:
        return current.branch(number)

    def order(self, current: Pass) -> Order:
        starts = [0]
        for node in self.inputs[:-1]:
            starts.append(min(starts[-1] + (node.length or 0), ENDLESS))
        offsets = np.array(starts)

        @functools.cache
        def part(number: int) -> Order:
            order = self.inputs[number].order(current.branch(number))
            return lambda positions: [ConcatRef(number, ref) for ref in order(positions)]

        def order(positions: Array) -> list[RowRef]:
            numbers = np.searchsorted(offsets, positions, side="right") - 1
            return from_parts(part, numbers, positions - offsets[numbers])

        return order

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        def part(number: int, at: Position) -> Stream:
            return engine.open(self.inputs[number], current.branch(number), at)

        return ChainStream(start, part, len(self.inputs), names_parts=True)

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return ConcatReader(stage, inputs)


class ChainStream(Stream):
    """The stream of a repeat or a concat.

    The rows of `total` parts, one after another. Without a total, they end if the parts are empty.

    One of several `ranks` may be dealt no row in some parts. It goes on, since the others do.

    Its state is the number of the part that is open. Its first input position is that part's. After a change
    of ranks, more follow, at which the next parts begin.
    """

    def __init__(
        self,
        start: Position,
        open_part: Callable[[int, Position], Stream],
        total: int | None,
        names_parts: bool,
        ranks: int = 1,
    ) -> None:
        super().__init__(start)
        self._open_part, self._total, self._names_parts = open_part, total, names_parts
        (self._part,) = start.state or (0,)
        self._starts = start.inputs
        self._ranks, self._empty_parts = ranks, 0
        self._begin()

    def _more(self, count: int) -> Stretch | None:
        while self.inputs:
            if stretch := self.inputs[0].read(count):
                self._empty_parts = 0
                return self._own(stretch)
            self.inputs.pop().close()
            self._part += 1
            if self._part != self._total and not (self._total is None and self._has_run_dry()):
                self._begin()
        return None

    def _has_run_dry(self) -> bool:
        if self._ranks == 1:
            return self._empty_parts > 0
        if self._empty_parts > self._ranks + _SPARE_PASSES:
            raise pipeline_error(
                f"This rank got no row in {self._empty_parts} passes, so it cannot keep step with the "
                "others. Shuffle before shard(), or shard after repeat().",
                "repeat()",
            )
        return False

    def _begin(self) -> None:
        start = self._starts[0] if self._starts else BEGINNING
        self._empty_parts += not self._starts  # until it gives a row
        self._starts = self._starts[1:]
        self.inputs.append(self._open_part(self._part, start))

    def _own(self, stretch: Stretch) -> Stretch:
        first, part, later, at = self.made, self._part, self._starts, stretch.at
        rows: Refs = [ConcatRef(part, ref) for ref in stretch.rows] if self._names_parts else stretch.rows
        return Stretch(rows, lambda count: Position(first + count, (part,), (at(count), *later)))


class ConcatReader(Reader):
    """Reads from the part that a ref names, and notes each part's layout for the trainer to compare."""

    def __init__(self, stage: int, inputs: Sequence[Reader]) -> None:
        self.stage = stage
        self._inputs = inputs

    def read(self, ref: RowRef, context: Context) -> Row | None:
        assert isinstance(ref, ConcatRef)
        part, inner = ref
        row: Row | None = self._inputs[part].read(inner, context)
        if row is not None and (self.stage, part) not in context.layouts and not any(map(is_empty_list, row)):
            context.layouts[self.stage, part] = [
                (type_name(value), len(getattr(value, "shape", ()))) for value in row
            ]
        return row

    def describe_row(self, ref: RowRef) -> str:
        return self._inputs[ref.part].describe_row(ref.row) if isinstance(ref, ConcatRef) else ""
