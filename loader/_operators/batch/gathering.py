"""Reads a group of rows into columns. Arrays that are alike go straight into one, so they are copied once."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Container, Iterator, Sequence
from typing import Any, cast

import numpy as np

from loader._core.columnar import Column, values_of
from loader._core.columns import Deferred, Row, copy_item_plainly, ensure_owned
from loader._core.compiled import row_loops
from loader._core.dtypes import Array, is_number, text_type
from loader._core.errors import DatasetError, library_error
from loader._core.items import Item
from loader._core.table import Table, TupleTable
from loader._operators.base.column_mapping import Take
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

    __slots__ = ("_own", "_values", "filled", "out")

    def __init__(self, out: Array, own: Take) -> None:
        self._own = own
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
        self._values.append(self._own([value], 0))

    def result(self) -> Column:
        """The rows."""
        if self.out is None:
            return self._values
        return self.out if self.filled == len(self.out) else self.out[: self.filled]


def gathered(rows: Rows | Block, count: int, allocate: Allocate, apart: Container[int] = ()) -> list[Column]:
    """The columns of `count` rows. Those at the positions `apart` are not stacked.

    A column that is an array may be kept and changed, and so may the arrays of a table that is made here.
    The values in any other may be borrowed.
    """
    if isinstance(rows, Block):
        return list(rows.columns)
    first = cast(Row, next(rows))
    every_row = itertools.chain([first], cast(Iterator[Row], rows))
    if len(first) == 1 and 0 not in apart and type(first[0]) is Item and _has_members(first[0].value):
        return [_gathered_by_member(every_row, first[0].value, count, allocate)]
    stacks = {
        position: ArrayStack(allocate((count, *value.shape), value.dtype), ensure_owned)
        for position, value in enumerate(first)
        if position not in apart and _is_stackable(value)
    }
    return _columns(every_row, len(first), stacks, ensure_owned)


def _gathered_by_member(rows: Iterator[Row], first: Any, count: int, allocate: Allocate) -> Column:
    """Items as a table, if all are dicts with the keys of `first` or tuples of its length. Else as a list."""
    is_dict = type(first) is dict
    keys = tuple(first) if is_dict else range(len(first))
    stacks = {
        position: ArrayStack(allocate((count, *value.shape), value.dtype), _owned_member)
        for position, value in enumerate(first.values() if is_dict else first)
        if _is_stackable(value) and value.shape and is_number(value.dtype) and value.dtype.isnative
    }
    unlike: list[Row] = []
    members = (row_loops.members_of if row_loops else _members_of)(rows, keys, unlike)
    fields: list[Any] = _columns(members, len(keys), stacks, _owned_member)
    table = (Table if is_dict else TupleTable)(dict(zip(keys, fields, strict=True)))
    if not unlike:
        return table
    return [*values_of(table), *(ensure_owned(row, 0) for row in itertools.chain(unlike, rows))]


def _members_of(rows: Iterator[Row], keys: Sequence[object], unlike: list[Row]) -> Iterator[Row]:
    """Yield the members of each item, and end at the first that has other keys. That goes into `unlike`."""
    are_dicts = type(keys) is tuple
    for row in rows:
        value = row[0].value
        if are_dicts and type(value) is dict and tuple(value) == keys:
            yield list(value.values())
        elif not are_dicts and type(value) is tuple and len(value) == len(keys):
            yield list(value)
        else:
            unlike.append(row)
            return


def _owned_member(members: Row, position: int) -> Any:
    members[position] = Item(members[position])
    return ensure_owned(members, position).value


def _columns(rows: Iterator[Row], width: int, stacks: dict[int, ArrayStack], own: Take) -> list[Column]:
    """Add each row to the stacks, which are given by position. The other columns are listed, by `own`."""
    lists: dict[int, list[Any]] = {position: [] for position in range(width) if position not in stacks}
    if row_loops:
        row_loops.gather(rows, list(stacks.items()), list(lists.items()), own, copy_item_plainly)
    else:
        for row in rows:
            for position, stack in stacks.items():
                stack.add(row[position])
            for position, kept in lists.items():
                kept.append(own(row, position))
    return [stacks[place].result() if place in stacks else lists[place] for place in range(width)]


def _has_members(value: Any) -> bool:
    return type(value) in (dict, tuple) and len(value) > 0


def _is_stackable(value: Any) -> bool:
    return type(value) is Deferred or (type(value) is np.ndarray and value.size > 0 and not text_type(value))
