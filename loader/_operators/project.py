"""The operators that pick and rename columns."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from loader._core.columns import Row
from loader._core.operation import Specs
from loader._operators.base.column_mapping import ColumnMapping, positions_of
from loader._operators.base.node import RowWise
from loader._operators.base.readers import Context, Reader, ReaderSetup, Rows, RowWiseReader
from loader._operators.base.refs import Block, Refs, RowRef


@dataclass(frozen=True, eq=False)
class Project(RowWise):
    """The node of `project`: some of the columns, in a new order."""

    names: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"project({', '.join(self.names)})"

    @cached_property
    def positions(self) -> tuple[int, ...]:
        """Where the kept columns are in the input."""
        return positions_of(self.input.columns, self.names, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.input.columns[position] for position in self.positions)

    @cached_property
    def specs(self) -> Specs:
        return tuple(self.input.specs[position] for position in self.positions)

    @property
    def signature(self) -> str:
        return f"project({', '.join(self.names)})"

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return ProjectReader(self, stage, *inputs)


@dataclass(frozen=True, eq=False)
class Rename(RowWise):
    """The node of `rename`: the same columns under other names."""

    old: tuple[str, ...]
    new: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"rename({', '.join(self.old)} to {', '.join(self.new)})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return ColumnMapping.of(self.input.columns, self.old, self.new, self.label).columns

    @property
    def signature(self) -> str:
        return f"rename({', '.join(self.old)} to {', '.join(self.new)})"


class ProjectReader(RowWiseReader):
    """Picks columns."""

    def __init__(self, node: Project, stage: int, source: Reader) -> None:
        super().__init__(node.label, stage, source)
        self._positions = node.positions

    def apply(self, ref: RowRef, row: Row | None, context: Context) -> Row | None:
        return row and [row[position] for position in self._positions]

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        rows = self.input.read_many(refs, context, as_batch)
        if isinstance(rows, Block):
            return Block([rows.columns[position] for position in self._positions], rows.origins)
        return map(self.apply, refs, rows, itertools.repeat(context))
