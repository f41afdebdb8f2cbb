"""Column names: finding them, and placing a stage's outputs among those that it leaves alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from loader._core.columns import Row, to_column
from loader._core.errors import pipeline_error

T = TypeVar("T")

Take = Callable[[Row, int], Any]
"""Gives the value at a position of a row: `borrowed`, `copied` or `ensure_owned`."""


def positions_of(columns: Sequence[str], names: Sequence[str], stage: str) -> tuple[int, ...]:
    """Find `names` among `columns`."""
    for name in names:
        if name not in columns:
            raise pipeline_error(
                f"The column '{name}' does not exist. The columns are {list(columns)}.", stage
            )
    return tuple(map(columns.index, names))


def distinct(columns: Sequence[str], stage: str) -> tuple[str, ...]:
    """Return `columns` if no name is there twice."""
    for name in columns:
        if columns.count(name) > 1:
            raise pipeline_error(
                f"The column '{name}' would exist twice: the columns would be {list(columns)}.", stage
            )
    return tuple(columns)


@dataclass(frozen=True)
class ColumnMapping:
    """Which columns a stage reads, and where its results go among the columns that it leaves alone."""

    names: tuple[str, ...]
    inputs: tuple[int, ...]
    outputs: tuple[str, ...]
    untouched: tuple[int, ...]
    columns: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, columns: Sequence[str], inputs: Sequence[str], outputs: Sequence[str] | None, stage: str
    ) -> ColumnMapping:
        """Wire a stage into `columns`. Its outputs are named like its inputs by default."""
        positions, names = positions_of(columns, inputs, stage), tuple(outputs or inputs)
        untouched = tuple(position for position in range(len(columns)) if position not in positions)
        arranged = cls(tuple(inputs), positions, names, untouched).arrange(list(columns), names)
        return cls(tuple(inputs), positions, names, untouched, distinct(arranged, stage))

    def given(self, row: Row, take: Take) -> tuple[Any, ...]:
        """The arguments of a stage's function."""
        return tuple([take(row, position) for position in self.inputs])

    def results(self, value: Any) -> Row:
        """What the function returned, as a value for each output. Raises as `to_column` does."""
        return list(map(to_column, value)) if isinstance(value, tuple) else [to_column(value)]

    def arrange(self, row: list[T], results: Sequence[T]) -> list[T]:
        """Put results in their inputs' places or, if their number differs, first. `row` is used up."""
        if len(results) != len(self.inputs):
            return [*results, *(row[position] for position in self.untouched)]
        for position, result in zip(self.inputs, results):  # noqa: B905 (`strict` doubles this loop's cost)
            row[position] = result
        return row
