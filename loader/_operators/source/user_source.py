"""The user's own Python object as a source."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from loader._core.columnar import Column, converted
from loader._core.columns import Row, copy_nested, is_empty_list, to_column
from loader._core.dtypes import ColumnSpec, text_type, without_width
from loader._core.items import Item
from loader._core.operation import Specs
from loader._core.replay import Recording, replayable
from loader._operators.source.kinds import IndexedSource, IterableSource, Source

Types = Sequence[np.dtype[Any] | None]


class UserSource(Source):
    """The base of the sources over an object of the user's, `data`. `types` are checked, and never cast."""

    user_code = True

    def __init__(self, data: Any, columns: tuple[str, ...], types: Types | None) -> None:
        self.data = data
        self.columns = columns
        self.types = types

    def specs(self) -> Specs:
        return tuple(ColumnSpec(None, dtype) for dtype in self.types) if self.types else super().specs()

    def to_row(self, value: Any) -> Row:
        """Turn what the object gave into columns."""
        row = list(map(to_column, value)) if isinstance(value, _SEVERAL_COLUMNS) else [to_column(value)]
        if len(row) != len(self.columns):
            raise ValueError(
                f"The source gave {len(row)} values for {len(self.columns)} columns {list(self.columns)}. "
                "A tuple or a list is one value per column; an array or a dict is one column."
            )
        if self.types:
            for position, (name, column, dtype) in enumerate(zip(self.columns, row, self.types, strict=True)):
                if dtype is None:
                    continue
                if is_empty_list(column):
                    row[position] = np.empty(column.shape, dtype)
                elif not _has_type(column, dtype):
                    found = getattr(column, "dtype", "a dict")
                    raise TypeError(
                        f"The column '{name}' is declared as {dtype.name}, but the source gave {found}."
                    )
        return row


_SEVERAL_COLUMNS = (tuple, list, set)


def _has_type(column: Any, dtype: np.dtype[Any]) -> bool:
    if isinstance(column, dict):
        return False
    return bool(text_type(column)) if dtype.kind in "US" else without_width(column.dtype) == dtype


class UserRows(UserSource, IndexedSource):
    """The source over an object with `__getitem__` and `__len__`."""

    def __init__(self, data: Any, columns: tuple[str, ...], types: Types | None) -> None:
        super().__init__(data, columns, types)
        self._length = len(data)
        self.reads_in_bulk = has_own_getitems(data)

    def __len__(self) -> int:
        return self._length

    def read(self, index: int) -> Row:
        return self.to_row(self.data[index])

    def read_many(self, indices: Sequence[int], as_batch: bool) -> list[Column] | None:
        if not self.reads_in_bulk:
            return None
        values = self.data.__getitems__(list(indices))
        if not isinstance(values, list | np.ndarray) or len(values) != len(indices):
            found = f"{len(values)} items in a " if isinstance(values, Sized) else ""
            raise TypeError(
                f"__getitems__ must return a list of {len(indices)} rows, got {found}{type(values).__name__}."
            )
        if as_batch and not self.types and set(map(type, values)) == {tuple}:
            columns = list(zip(*values, strict=True))
            if len(columns) == len(self.columns):
                return list(map(converted, columns))
        return list(map(list, zip(*map(self.to_row, values), strict=True)))


class UserItems(UserRows):
    """The same, whose values are items and stay as they are."""

    def to_row(self, value: Any) -> Row:
        return [Item(value)]

    def read_many(self, indices: Sequence[int], as_batch: bool) -> list[Column] | None:
        return super().read_many(indices, as_batch=False)  # a tuple is one item, not a row of columns


def plain_data_of(source: Source) -> object:
    """The user's object, if reading a row is only indexing it and converting the values. Otherwise None."""
    if type(source) is UserItems:
        return source.data
    return source.data if type(source) is UserRows and not source.types else None


def has_own_getitems(data: object) -> bool:
    """Whether `__getitems__` gives the rows of `__getitem__`. An inherited one may bypass an override."""
    for kind in type(data).__mro__:
        if "__getitems__" in vars(kind):
            if kind.__module__.startswith("torch.") and hasattr(data, "dataset"):
                return has_own_getitems(data.dataset)  # a Subset, which only passes the call on
            return callable(vars(kind)["__getitems__"])
        if "__getitem__" in vars(kind):
            break
    return False


class UserIterable(UserSource, IterableSource):
    """The source over an iterable, or over a function that returns one."""

    def __init__(self, data: Any, columns: tuple[str, ...], types: Types | None, limit: int | None) -> None:
        super().__init__(replayable(data, copy_nested), columns, types)
        self._stated = len(data) if isinstance(data, Sized) else None
        self._limit = limit
        self._used_up: Iterator[Any] | None = None  # the iterator of the last pass that had rows

    def length(self) -> int | None:
        return self._stated and min(self._stated, self._limit or self._stated)

    def rows(self, rng: np.random.Generator, is_last: bool) -> Iterator[Row]:
        values = self.data if isinstance(self.data, Iterable) else self.data()
        if isinstance(values, Recording):
            values = values.items(may_forget=is_last)
        # `map` hides `__iter__`, which would start over in a source that is its own iterator.
        iterator, count = iter(values), 0
        for count, value in enumerate(
            itertools.islice(map(next, itertools.repeat(iterator)), self._limit), 1
        ):
            if self._stated is not None and count > self._stated:
                raise ValueError(f"The source's len() is {self._stated}, but it yields more rows than that.")
            yield self.to_row(value)
        if count:
            self._used_up = iterator
        elif iterator is self._used_up:
            raise ValueError(
                "The source gave the iterator that an earlier pass has used up, so this pass would be empty. "
                "Make a new one in each call, or start over in __iter__."
            )
        if self._stated is not None and count != self.length():
            raise ValueError(f"The source's len() is {self._stated}, but it yielded {count} rows.")
