"""Makes a batch: stacks, pads, or calls the user's collator."""

from __future__ import annotations

import bisect
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loader._core.columnar import Column, values_of
from loader._core.columns import Row, ensure_row_owned, to_column
from loader._core.errors import DataError, user_error
from loader._core.items import ITEM, Item
from loader._core.table import Table
from loader._operators.base.readers import Allocate, Context, Reader, Rows
from loader._operators.base.refs import BatchRef, Block, length_of, origin_of
from loader._operators.batch.collating import by_key, collated
from loader._operators.batch.gathering import GroupReader, gathered
from loader._operators.batch.options import BatchInfo, BatchSpec, Collator, Pad
from loader._operators.batch.stacking import stacked_column
from loader._operators.item_steps import KeyMapping, named_fields, values_at


class BatchReader(GroupReader):
    """The reader that stacks and pads rows into a batch. `allocate` makes the arrays that they go into."""

    def __init__(self, spec: BatchSpec, stage: int, source: Reader, allocate: Allocate) -> None:
        super().__init__(spec.label, stage, source)
        self._spec, self._allocate, self._has_items = spec, allocate, spec.names == (ITEM,)
        self._padded = [place for place, name in enumerate(spec.names) if self._is_padded(name)]
        if self._has_items and spec.padding:
            self._padded = [0]  # whichever of its keys are named

    def _combined(self, rows: Rows | Block, ref: BatchRef, context: Context) -> Row:
        columns = gathered(rows, len(ref.rows), self._allocate, self._padded)
        context.status.stage = self._stage
        return [
            self._batched(name, column, ref) for name, column in zip(self._spec.names, columns, strict=False)
        ]

    def _batched(self, name: str, column: Column, ref: BatchRef) -> Any:
        allocate, padding = self._allocate, self._spec.padding
        if not self._has_items:
            return stacked_column(name, column, self._pad(name, ref), allocate)
        rows = column if isinstance(column, Table) else [item.value for item in values_of(column)]
        if not padding or not padding.columns:
            return Item(collated("", rows, self._pad(name, ref), allocate))
        if type(rows) is Table:
            fields = named_fields(rows.fields, padding.columns)
        else:
            fields = by_key([named_fields(item.value, padding.columns) for item in values_of(column)]) or {}
        return Item(
            {key: collated(str(key), field, self._pad(key, ref), allocate) for key, field in fields.items()}
        )

    def _is_padded(self, name: str) -> bool:
        padding = self._spec.padding
        return padding is not None and (not padding.columns or name in padding.columns)

    def _pad(self, name: str, ref: BatchRef) -> Pad | None:
        padding, boundaries = self._spec.padding, self._spec.boundaries
        if padding is None or not self._is_padded(name):
            return None
        shape, fill = padding.columns.get(name, (None, None))
        if not padding.to_bucket_boundary or shape is None or None not in shape:
            return shape, fill
        length = length_of(next(iter(ref.rows[:1])))
        if (bucket := bisect.bisect_right(boundaries, length)) == len(boundaries):
            raise DataError(
                f"pad_to_bucket_boundary needs every length to be below the last boundary, "
                f"{boundaries[-1]}, but a row has length {length}."
            )
        return tuple(boundaries[bucket] - 1 if size is None else size for size in shape), fill


class CollatorReader(GroupReader):
    """Calls the user's collator on some columns or keys, and stacks the others."""

    def __init__(self, spec: BatchSpec, stage: int, source: Reader, allocate: Allocate) -> None:
        super().__init__(spec.label, stage, source)
        assert spec.collator is not None
        self._names, self._collator, self._mapping = spec.names, spec.collator, spec.mapping
        self._allocate = allocate

    def _combined(self, rows: Rows | Block, ref: BatchRef, context: Context) -> Row:
        mapping, allocate = self._mapping, self._allocate
        given = mapping.inputs if mapping else (0,)
        batch: Row = gathered(rows, len(ref.rows), allocate, given)
        context.status.stage = self._stage
        for place in given if isinstance(rows, Block) else ():
            batch[place] = ensure_row_owned(values_of(batch[place]))
        if mapping is None:
            return self._of_items([item.value for item in batch[0]], ref, context)
        for place in mapping.untouched:
            batch[place] = stacked_column(self._names[place], batch[place], None, allocate)
        results = self._results(
            [batch[place] for place in given], mapping.names, mapping.outputs, ref, context
        )
        if self._collator.argument == "per_batch_map":
            _check_row_counts(results, len(ref.rows), bool(mapping.untouched))
        for place, (name, result) in enumerate(zip(mapping.outputs, results, strict=True)):
            results[place] = _stacked_result(name, result, allocate) if type(result) is list else result
        return mapping.arrange(batch, results)

    def _of_items(self, rows: list[Any], ref: BatchRef, context: Context) -> Row:
        collator, allocate = self._collator, self._allocate
        if collator.takes_rows and not collator.input_columns and not collator.output_columns:
            return [Item(self._call([rows], (), ref, context))]
        keys = collator.input_columns or tuple(named_fields(rows[0], ()))
        outputs = collator.output_columns or keys
        given = list(map(list, zip(*(values_at(row, keys) for row in rows), strict=True)))
        results = self._results(given, keys, outputs, ref, context)
        others = [{**named_fields(row, ()), **dict.fromkeys(keys)} for row in rows]
        if collator.argument == "per_batch_map" and len(others[0]) > len(keys):
            _check_row_counts(results, len(rows), True)
        for place, (key, result) in enumerate(zip(outputs, results, strict=True)):
            results[place] = (
                collated(key, result, None, allocate) if type(result) is list and result else result
            )
        return KeyMapping(keys, outputs).arrange([Item(collated("", others, None, allocate))], results)

    def _results(
        self, given: list[Any], names: Sequence[str], outputs: Sequence[str], ref: BatchRef, context: Context
    ) -> list[Any]:
        """A value for each output. A PyTorch-style collator may also return them as a list or by name."""
        collator = self._collator
        result = self._call(
            [list(zip(*given, strict=True))] if collator.takes_rows else given, names, ref, context
        )
        if collator.takes_rows and len(outputs) > 1:
            if isinstance(result, Mapping) and set(result) == set(outputs):
                result = [result[name] for name in outputs]
            result = tuple(result) if isinstance(result, list) else result
        results = list(result) if isinstance(result, tuple) else [result]
        try:
            results = list(map(_converted, results)) if self._mapping else results
        except (TypeError, ValueError) as error:
            raise user_error(error, self._label, origin_of(ref)) from error
        if len(results) != len(outputs):
            raise DataError(
                f"{collator.argument} returned {len(results)} values for the {len(outputs)} "
                f"{'output columns' if self._mapping else 'keys'} {list(outputs)}. "
                "Return a tuple with one value for each of output_columns."
            )
        return results

    def _call(self, arguments: list[Any], names: Sequence[str], ref: BatchRef, context: Context) -> Any:
        info = BatchInfo(ref.epoch, ref.number)
        arguments = [*arguments, info] if self._collator.takes_info else arguments
        try:
            result = self._collator.function(*arguments)
        except DataError:
            raise
        except (Exception, SystemExit) as error:
            advice = _advice(self._collator, names, arguments) if names else ""
            raise user_error(error, self._label, origin_of(ref), advice=advice) from error
        context.unrepeatable += info._was_read
        return result


def _converted(item: Any) -> Any:
    return list(map(to_column, item)) if isinstance(item, list | tuple) else to_column(item)


def _check_row_counts(items: Sequence[Any], count: int, has_other_columns: bool) -> None:
    lengths = [len(item) for item in items if type(item) is list]
    if lengths and (
        min(lengths) != max(lengths) or lengths[0] > count or (has_other_columns and lengths[0] < count)
    ):
        raise DataError(
            f"per_batch_map was given {count} rows and returned lists of {lengths} rows. "
            "Lists may drop rows only if all columns drop as many. Return arrays for any other shape."
        )


def _stacked_result(name: str, rows: list[Any], allocate: Allocate) -> Any:
    if not rows:
        return np.empty(0)
    if all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        return {key: [row[key] for row in rows] for key in rows[0]}
    return stacked_column(name, rows, None, allocate)


def _advice(collator: Collator, names: Sequence[str], arguments: Sequence[Any]) -> str:
    """Explain how a collator is called, if its signature is why the call failed."""
    try:
        inspect.signature(collator.function).bind(*arguments)
    except TypeError:
        parameters = ", ".join(["rows"] if collator.takes_rows else names)
        return (
            f"{collator.argument} was passed the columns {list(names)}"
            + ("" if collator.takes_rows else ", one list of rows for each")
            + (", and then a BatchInfo" if collator.takes_info else "")
            + f", so its signature must be f({parameters}{', batch_info' if collator.takes_info else ''}). "
            "For a function that takes one list of samples, use batch(n, collate_fn=f, output_columns=[...])."
        )
    except ValueError:
        pass  # a built-in function has no signature to check
    return ""
