from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.executor import TaskStatus

_Row = list[Any]

class ReaderRows(Iterator[_Row | None]):
    def __next__(self) -> _Row | None: ...

class SourceRows(ReaderRows):
    def __init__(self, reader: object, refs: Iterable[object], context: object, data: object) -> None: ...

class LoadedRows(ReaderRows):
    def __init__(self, reader: object, refs: Iterable[object], context: object) -> None: ...

class MappedRows(ReaderRows):
    def __init__(
        self, reader: object, refs: Iterable[object], context: object, rows: Iterator[_Row | None]
    ) -> None: ...

class MappedItems(ReaderRows):
    def __init__(
        self,
        reader: object,
        refs: Iterable[object],
        context: object,
        rows: Iterator[_Row | None],
        key: str | None,
        copy_other: Callable[[Any], Any],
    ) -> None: ...

class FilteredRows(ReaderRows):
    def __init__(
        self, reader: object, refs: Iterable[object], context: object, rows: Iterator[_Row | None]
    ) -> None: ...

class FilteredItems(ReaderRows):
    def __init__(
        self,
        reader: object,
        refs: Iterable[object],
        context: object,
        rows: Iterator[_Row | None],
        keys: tuple[str, ...] | None,
        copy_other: Callable[[Any], Any],
    ) -> None: ...

def copy_item(value: object, copy_other: Callable[[Any], Any]) -> Any: ...
def owned_item(row: _Row, position: int, copy_other: Callable[[Any], Any]) -> Any: ...
def weigh(weigh_other: Callable[[object], int], value: object) -> int: ...
def own_columns(
    row: _Row, ensure_owned: Callable[[_Row, int], Any], copy_other: Callable[[Any], Any]
) -> _Row: ...
def read_items(data: object, indices: Iterable[object], status: TaskStatus) -> list[Any]: ...
def gather(
    rows: Iterator[_Row],
    stacks: Sequence[tuple[int, object]],
    lists: list[tuple[int, list[Any]]],
    ensure_owned: Callable[[_Row, int], Any],
    copy_other: Callable[[Any], Any],
) -> None: ...
def members_of(rows: Iterator[_Row], keys: Sequence[object], unlike: list[_Row]) -> Iterator[_Row]: ...
def stack_alike(
    values: Sequence[object],
    allocate: Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]],
    largest_row: int,
) -> NDArray[Any] | None: ...
