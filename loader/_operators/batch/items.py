"""Makes a batch of items."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from loader._core import columnar
from loader._core.columns import Deferred, Row, copy_item, to_column
from loader._core.errors import DataError, DatasetError, library_error, user_error
from loader._core.items import Item
from loader._core.table import Table
from loader._operators.base.readers import Allocate, Context, Reader
from loader._operators.base.refs import BatchRef, Block, RowRef, origin_of
from loader._operators.batch.collating import Pad, by_key, collated, collated_field
from loader._operators.batch.columns import to_bucket_boundary
from loader._operators.batch.options import BatchInfo, BatchSpec, Collator
from loader._operators.batch.stacking import ArrayStack
from loader._operators.item_steps import named_fields, replaced, values_at


class ItemGroupReader(Reader):
    """The base of readers that make one row of a group of items."""

    def __init__(self, label: str, stage: int, source: Reader) -> None:
        self._label, self._stage, self._input = label, stage, source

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


class ItemBatchReader(ItemGroupReader):
    """Stacks, pads, or calls the user's collator. `allocate` makes the arrays that rows are stacked into."""

    def __init__(self, spec: BatchSpec, stage: int, source: Reader, allocate: Allocate) -> None:
        super().__init__(spec.label, stage, source)
        self._collator, self._padding, self._allocate = spec.collator, spec.padding, allocate
        self._boundaries = spec.boundaries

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
