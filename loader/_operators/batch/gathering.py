"""Reads a group of rows into columns. Arrays that are alike go straight into one, so they are copied once."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Container, Iterator
from typing import Any, cast

import numpy as np

from loader._core.columnar import Column, values_of
from loader._core.columns import Deferred, Row, ensure_owned
from loader._core.compiled import row_loops
from loader._core.dtypes import Array, text_type
from loader._core.errors import DatasetError, library_error
from loader._operators.base.readers import Allocate, Context, Reader, Rows
from loader._operators.base.refs import BatchRef, Block, RowRef, origin_of


class GroupReader(Reader):
    """The base of readers that make one row of a group of their input's."""

    def __init__(self, label: str, stage: int, source: Reader) -> None:
        self._label, self._stage, self._input = label, stage, source

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, BatchRef)
        try:
            return self._combined(self._input.read_many(ref.rows, context, as_batch=True), ref, context)
        except DatasetError:
            raise
        except Exception as error:
            raise library_error(error, self._label, origin_of(ref)) from error

    @abstractmethod
    def _combined(self, rows: Rows | Block, ref: BatchRef, context: Context) -> Row: ...


class ArrayStack:
    """Writes rows into `out` as they come. At the first that differs from them, it becomes a list."""

    __slots__ = ("_values", "filled", "out")

    def __init__(self, out: Array) -> None:
        self.out: Array | None = out
        self.filled = 0
        self._values: list[Any] = []

    def add(self, value: Any) -> None:
        """Take the next row, which need not outlive the call."""
        out = self.out
        if (
            out is not None
            and _is_stackable(value)
            and (value.dtype, value.shape) == (out.dtype, out.shape[1:])
        ):
            if type(value) is Deferred:
                value.write(out[self.filled, ...])
            else:
                out[self.filled] = value
            self.filled += 1
            return
        if out is not None:
            self._values, self.out = values_of(out[: self.filled]), None
        self._values.append(ensure_owned([value], 0))

    def result(self) -> Column:
        """The rows."""
        return self._values if self.out is None else self.out


def gathered(rows: Rows | Block, count: int, allocate: Allocate, apart: Container[int] = ()) -> list[Column]:
    """The columns of `count` rows. Those at the positions `apart` are not stacked.

    A column that is an array may be kept and changed. The values in any other may be borrowed.
    """
    if isinstance(rows, Block):
        return list(rows.columns)
    first = cast(Row, next(rows))
    stacks = {
        position: ArrayStack(allocate((count, *value.shape), value.dtype))
        for position, value in enumerate(first)
        if position not in apart and _is_stackable(value)
    }
    lists: dict[int, list[Any]] = {position: [] for position in range(len(first)) if position not in stacks}
    gather(itertools.chain([first], cast(Iterator[Row], rows)), list(stacks.items()), list(lists.items()))
    return [stacks[place].result() if place in stacks else lists[place] for place in range(len(first))]


def gather(
    rows: Iterator[Row], stacks: list[tuple[int, ArrayStack]], lists: list[tuple[int, list[Any]]]
) -> None:
    """Add the columns of each row to the stacks, and to the lists, that are given by position."""
    if row_loops:
        row_loops.gather(rows, stacks, lists, ensure_owned)
        return
    for row in rows:
        for position, stack in stacks:
            stack.add(row[position])
        for position, kept in lists:
            kept.append(ensure_owned(row, position))


def _is_stackable(value: Any) -> bool:
    return type(value) is Deferred or (type(value) is np.ndarray and value.size > 0 and not text_type(value))
