"""The readers of `batch` and `map_batches`, for items."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from loader._core import columnar
from loader._core.columnar import Column
from loader._core.columns import Deferred, Row, copy_item, to_array, to_column
from loader._core.dtypes import is_number
from loader._core.errors import DataError, DatasetError, library_error, user_error
from loader._core.items import Item
from loader._core.table import Field, Table, field_of, field_values
from loader._engine.batch_reader import to_bucket_boundary
from loader._engine.items.collating import Pad, by_key, collated, collated_field, is_array_type
from loader._engine.map_batches_reader import origins_of_results
from loader._engine.readers import Context, Reader
from loader._engine.refs import BatchRef, Block, RowRef, origin_of
from loader._engine.stacking import Allocate, ArrayStack
from loader._plan.batching import Batch, BatchInfo, Buckets, Collator, MapBatches
from loader._plan.item_steps import named_fields, replaced, values_at


class _ItemGroupReader(Reader):
    """The base of readers that make one row of a group of items."""

    def __init__(self, node: Batch, stage: int, source: Reader) -> None:
        self._label, self._stage, self._input = node.label, stage, source

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, BatchRef)
        try:
            rows = self._input.read_many(ref.rows, context, as_batch=True)
            if not isinstance(rows, Block):
                values = (row[0].value for row in cast(Iterator[Row], rows))
            elif isinstance(rows.columns[0], Table):
                context.status.stage = self._stage
                return [self._of_table(rows.columns[0], rows.is_private, ref, context)]
            else:
                values = (item.value for item in columnar.values_of(rows.columns[0]))
            return [self._of_values(values, ref, context)]
        except DatasetError:
            raise
        except Exception as error:
            raise library_error(error, self._label, origin_of(ref)) from error

    @abstractmethod
    def _of_table(self, table: Table, is_private: bool, ref: BatchRef, context: Context) -> object: ...

    @abstractmethod
    def _of_values(self, values: Iterator[Any], ref: BatchRef, context: Context) -> object:
        """`values` are borrowed, and made as they are asked for."""

    def _owned(self, values: Iterator[Any], context: Context) -> list[Any]:
        copies = list(map(copy_item, values))
        context.status.stage = self._stage
        return copies

    def _call(self, function: Any, ref: BatchRef, *arguments: object) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            raise user_error(error, self._label, origin_of(ref)) from error


class ItemBatchReader(_ItemGroupReader):
    """Stacks, pads, or calls the user's collator. `allocate` makes the arrays that rows are stacked into."""

    def __init__(self, node: Batch, stage: int, source: Reader, allocate: Allocate) -> None:
        super().__init__(node, stage, source)
        self._collator, self._padding, self._allocate = node.collator, node.padding, allocate
        self._boundaries = node.size.boundaries if isinstance(node.size, Buckets) else ()

    def _of_table(self, table: Table, is_private: bool, ref: BatchRef, context: Context) -> Item:
        if self._collator:
            return self._of_values(iter(table.rows()), ref, context)
        if self._padding:
            named_fields(table.fields, list(self._padding.columns))
        elif is_private and set(map(type, table.fields.values())) == {np.ndarray}:
            return Item(table.fields)
        return Item(
            {
                key: collated_field(str(key), field, self._pad(key, ref), self._allocate)
                for key, field in table.fields.items()
            }
        )

    def _of_values(self, values: Iterator[Any], ref: BatchRef, context: Context) -> Item:
        if self._collator:
            return Item(self._collate(self._collator, self._owned(values, context), ref))
        if self._padding is None:
            return Item(self._stacked(values, len(ref.rows), context))
        rows = self._owned(values, context)
        if not self._padding.columns:
            return Item(collated("", rows, self._pad(None, ref), self._allocate))
        columns = by_key([named_fields(row, list(self._padding.columns)) for row in rows]) or {}
        return Item(
            {
                key: collated(str(key), column, self._pad(key, ref), self._allocate)
                for key, column in columns.items()
            }
        )

    def _stacked(self, values: Iterator[Any], count: int, context: Context) -> Any:
        """Deferred arrays are written into the batch as they come, and the rest is collated."""
        first = next(values)
        members = first.items() if type(first) is dict else ()
        stacks = {
            key: ArrayStack(str(key), value, count, self._allocate)
            for key, value in members
            if type(value) is Deferred
        }

        def without_stacked(value: Any) -> Any:
            fields = named_fields(value, list(stacks))
            for key, stack in stacks.items():
                stack.add(to_column(fields[key]))
            return {**fields, **dict.fromkeys(stacks)}

        values = itertools.chain([first], values)
        rows = self._owned(map(without_stacked, values) if stacks else values, context)
        batch = collated("", rows, None, self._allocate)
        return batch | {key: stack.result() for key, stack in stacks.items()} if stacks else batch

    def _pad(self, key: Any, ref: BatchRef) -> Pad | None:
        padding = self._padding
        if padding is None or (padding.columns and key not in padding.columns):
            return None
        shape, fill = padding.columns.get(key, (None, None))
        if padding.to_bucket_boundary and shape is not None and None in shape:
            shape = to_bucket_boundary(shape, self._boundaries, ref)
        return shape, fill

    def _collate(self, collator: Collator, rows: list[Any], ref: BatchRef) -> Any:
        info = [BatchInfo(ref.epoch, ref.number)] * collator.takes_info
        keys, outputs = collator.input_columns, collator.output_columns
        if collator.takes_rows and not keys and not outputs:
            return self._call(collator.function, ref, rows, *info)
        keys = keys or tuple(named_fields(rows[0], ()))
        picked = [values_at(row, keys) for row in rows]
        given = [picked] if collator.takes_rows else list(map(list, zip(*picked, strict=True)))
        result, outputs = self._call(collator.function, ref, *given, *info), outputs or keys
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(outputs):
            raise DataError(
                f"{collator.argument} returned {len(results)} values for the {len(outputs)} keys "
                f"{list(outputs)}. Return a tuple with one value for each of output_columns."
            )
        others = [{**named_fields(row, ()), **dict.fromkeys(keys)} for row in rows]
        members = [
            collated(key, member, None, self._allocate) if type(member) is list and member else member
            for key, member in zip(outputs, results, strict=True)
        ]
        return replaced(collated("", others, None, self._allocate), keys, outputs, members)


class ItemMapBatchesReader(_ItemGroupReader):
    """Its row has one column, the `Block` of what the function returned."""

    def __init__(self, node: MapBatches, stage: int, source: Reader) -> None:
        super().__init__(node, stage, source)
        self._function = node.function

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
