"""Calls the function of `map_batches` on a batch of items, and makes a block of what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from loader._core import columnar
from loader._core.columnar import Column
from loader._core.columns import copy_item, to_array
from loader._core.dtypes import is_number
from loader._core.errors import DataError
from loader._core.items import Item
from loader._core.table import Field, Table, field_of, field_values
from loader._operators.base.readers import Context, Reader
from loader._operators.base.refs import BatchRef, Block
from loader._operators.batch.collating import by_key, collated, is_array_type
from loader._operators.batch.items import ItemGroupReader
from loader._operators.map_batches.columns import origins_of_results


class ItemMapBatchesReader(ItemGroupReader):
    """Its row has one column, the `Block` of what the function returned."""

    def __init__(self, label: str, function: Callable[..., Any], stage: int, source: Reader) -> None:
        super().__init__(label, stage, source)
        self._function = function

    def _of_table(self, table: Table, is_private: bool, ref: BatchRef, context: Context) -> Block:
        batch = {
            key: field.copy()
            if isinstance(field, np.ndarray)
            else _given(key, copy_item(field_values(field)))
            for key, field in table.fields.items()
        }
        return self._block(batch, ref)

    def _of_values(self, values: Iterator[Any], ref: BatchRef, context: Context) -> Block:
        rows = self._owned(values, context)
        if all(isinstance(row, dict | Mapping) for row in rows):
            return self._block(
                {key: _given(key, column) for key, column in (by_key(rows) or {}).items()}, ref
            )
        return self._block(_given("", rows), ref)

    def _block(self, batch: object, ref: BatchRef) -> Block:
        result = self._call(self._function, ref, batch)
        rows: Column
        if isinstance(result, Mapping) and result:
            fields = {key: _returned(key, column) for key, column in result.items()}
            if len(set(map(len, fields.values()))) > 1:
                lengths = {key: len(field) for key, field in fields.items()}
                raise DataError(f"The function must return equally long columns, got the lengths {lengths}.")
            rows = Table(fields)
        elif isinstance(result, list | np.ndarray):
            rows = columnar.joined(list(map(Item, field_values(_returned("", result)))))
        else:
            raise DataError(
                f"The function must return a dict of columns or a list of rows, got {result!r:.80}."
            )
        return Block([rows], origins_of_results(ref, len(rows)))


def _given(key: object, values: list[Any]) -> Any:
    """An array if the rows are numbers or arrays of one shape, and else their list."""
    if all(map(is_array_type, set(map(type, values)))) and len(set(map(np.shape, values))) == 1:
        return collated(str(key), values, None, np.empty)
    return values


def _returned(key: object, column: Any) -> Field:
    """A field that the function can no longer change."""
    if isinstance(column, list | tuple):
        field = field_of(list(column))
        return copy_item(field) if isinstance(field, list) else field
    if isinstance(column, str | bytes) or not getattr(column, "shape", ()):
        raise DataError(f"The column {key!r} must be a list or an array of rows, got {column!r:.80}.")
    array = to_array(column)
    return array.copy() if is_number(array.dtype) else _returned(key, array.tolist())
