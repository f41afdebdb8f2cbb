"""The operator that puts the columns of several inputs side by side."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from loader._core.columns import Row, ensure_row_owned
from loader._core.operation import Specs
from loader._operators.base.column_mapping import distinct
from loader._operators.base.node import Engine, Node, known_lengths
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.base.readers import Context, Reader, ReaderSetup
from loader._operators.base.refs import Refs, RowRef, ZipRef
from loader._operators.base.streams import Stream, Stretch


@dataclass(frozen=True, eq=False)
class Zip(Node):
    """The node of `zip`: its inputs' columns side by side, for as long as the shortest lasts.

    Attributes:
        orders: A number for each input. Inputs with the same number are shuffled alike, and stay paired.
    """

    orders: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        return "zip"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return distinct([name for node in self.inputs for name in node.columns], self.label)

    @cached_property
    def specs(self) -> Specs:
        return tuple(spec for node in self.inputs for spec in node.specs)

    @cached_property
    def length(self) -> int | None:
        lengths = known_lengths(self.inputs)
        return min(lengths) if len(lengths) == len(self.inputs) else None

    @property
    def signature(self) -> str:
        return "zip"

    @property
    def memory_shares(self) -> Sequence[float]:
        return [1 / len(self.inputs)] * len(self.inputs)

    def input_pass(self, number: int, current: Pass) -> Pass:
        if current.earlier_orders or current.is_fixed:
            return current.branch(number)
        return current.apart(self.orders[number]) if self.orders and self.orders[number] else current

    def order(self, current: Pass) -> Order:
        orders = [node.order(self.input_pass(number, current)) for number, node in enumerate(self.inputs)]
        return lambda positions: list(map(ZipRef, zip(*(order(positions) for order in orders), strict=True)))

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        return ZipStream(start, *self.open_inputs(current, start, engine))

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return ZipReader(inputs)


class ZipStream(Stream):
    """The stream that gives a row of each input together, for as long as all have one."""

    def _more(self, count: int) -> Stretch | None:
        count = max(1, min(source.rows_at_hand for source in self.inputs))
        parts = list(itertools.takewhile(len, (source.take(count) for source in self.inputs)))
        if len(parts) < len(self.inputs):
            return None
        first, locates = self.made, [part.at for part in parts]
        rows: Refs = list(map(ZipRef, zip(*(part.rows for part in parts), strict=True)))
        return Stretch(rows, lambda count: Position(first + count, inputs=tuple(at(count) for at in locates)))


class ZipReader(Reader):
    """Joins one row of each input."""

    def __init__(self, inputs: Sequence[Reader]) -> None:
        self._inputs = inputs

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, ZipRef)
        row: Row = []
        for reader, part in zip(self._inputs, ref.rows, strict=True):
            # The next input may read from the same source, and refill its buffer.
            ensure_row_owned(row).extend(reader.read(part, context) or ())
        return row

    def describe_row(self, ref: RowRef) -> str:
        return self._inputs[0].describe_row(ref.rows[0]) if isinstance(ref, ZipRef) else ""
