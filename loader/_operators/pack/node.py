"""The node of `pack`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.dtypes import ColumnSpec
from loader._core.model_inputs import IGNORED, LABELS
from loader._core.operation import Specs
from loader._operators.base.column_mapping import positions_of
from loader._operators.base.node import ENDLESS, Engine, Node, Unfinished
from loader._operators.base.passes import Pass
from loader._operators.base.pending import Trail
from loader._operators.base.positions import Pending, Position
from loader._operators.base.streams import Stream
from loader._operators.pack.sequences import ADDED_NAMES, PackSpec
from loader._operators.pack.streams import BestFitStream, InGroup, InSequence, SplitStream
from loader._operators.tokenize.node import Tokenize


@dataclass(frozen=True, eq=False)
class Pack(Node):
    """The node that makes rows of `size` tokens from the keys `names`. See `PackSpec` for the rest."""

    size: int
    names: tuple[str, ...]
    method: str
    pad_values: tuple[float, ...]
    overlong: str = "split"
    carried: tuple[str, ...] = ()
    needs_labels: bool = False

    @property
    def label(self) -> str:
        return f"pack({self.size}, {self.method})"

    @cached_property
    def positions(self) -> tuple[int, ...]:
        """Where the packed columns are, in an input that has columns."""
        return positions_of(self.input.columns, self.names, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        if self.input.has_items:
            return self.input.columns
        _ = self.positions
        return (*self.names, *ADDED_NAMES)

    @cached_property
    def specs(self) -> Specs:
        if self.has_items:
            return (ColumnSpec(),)
        added = ColumnSpec((self.size,), np.dtype(np.int32))
        return (*[ColumnSpec((self.size,))] * len(self.names), added, added)

    @cached_property
    def length(self) -> int | None:
        return ENDLESS if self.input.length == ENDLESS else None

    @cached_property
    def indexed(self) -> bool:
        return False

    @property
    def signature(self) -> str:
        return f"pack({self.size}, {list(self.names)}, {self.method})"

    @property
    def details(self) -> list[object]:
        return [] if self.overlong == "split" else ["overlong", self.overlong]

    @cached_property
    def spec(self) -> PackSpec:
        """What its stream needs to know."""
        positions = () if self.has_items else self.positions
        options = self.overlong, self.carried, self.needs_labels
        return PackSpec(self.label, self.size, self.names, self.pad_values, positions, *options)

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        (source,) = self.open_inputs(current, start, engine)
        kind = SplitStream if self.method == "split" else BestFitStream
        spec = self.spec._replace(keeps_identities=engine.keeps_identities)
        return kind(start, source, Trail(self.input.reopening_rows), spec, engine.differs)

    def unfinished(self, position: Position) -> Unfinished:
        if not position.state:
            return Unfinished()
        if self.method == "split":
            cut = InSequence(*position.state)
            start, spent, rows = (
                position._replace(state=cut._replace(is_last=True)),
                1,
                -(-cut.left // self.size),
            )
        else:
            group = InGroup(*position.state)
            start, spent, rows = position, group.sequences, group.rows - group.used
        return Unfinished(spent, (Pending(start, tuple(range(start.number, start.number + rows))),))


def pack_builder(
    length: object,
    column: object,
    method: object,
    pad_value: object,
    overlong: object,
    carry: object,
) -> Callable[[tuple[Node, ...]], Node]:
    """Check the arguments of `pack`, and return what builds its node."""
    names = checks.column_names("column", column)
    carried = checks.optional_column_names("carry", carry) or ()
    if both := set(names) & set(carried):
        raise ValueError(f"'{both.pop()}' is both packed and carried.")
    if clashing := {*names, *carried} & set(ADDED_NAMES):
        raise ValueError(f"pack makes '{clashing.pop()}' itself. Rename that column first.")
    if method not in ("split", "best_fit"):
        raise ValueError(f"method must be 'split' or 'best_fit', got {method!r:.80}.")
    if overlong not in ("split", "truncate", "drop", "error"):
        raise ValueError(f"overlong must be 'split', 'truncate', 'drop' or 'error', got {overlong!r:.80}.")
    pads: Mapping[str, Any]
    pads = pad_value if isinstance(pad_value, Mapping) else dict.fromkeys(names, pad_value)
    if unknown := [name for name in pads if name not in names]:
        raise ValueError(f"pad_value names {unknown}, but the packed columns are {list(names)}.")
    for value in pads.values():
        if not isinstance(value, int | float | np.number | np.bool_):
            raise checks.wrong_type("pad_value", value, "a number")
    if not (isinstance(pad_value, Mapping) and LABELS in pad_value):
        pads = {**pads, LABELS: IGNORED}
    build = partial(
        Pack,
        size=checks.integer("length", length, 1, checks.INT32_MAX),
        names=names,
        method=str(method),
        pad_values=tuple(pads.get(name, 0) for name in names),
        overlong=str(overlong),
        carried=carried,
    )

    def built(inputs: tuple[Node, ...]) -> Node:
        follows_tokenize = any(isinstance(node, Tokenize) for node in inputs[0].walk())
        return build(inputs, needs_labels=follows_tokenize and LABELS not in (*names, *carried))

    return built
