"""Makes a batch: stacks, pads, or calls the user's collator."""

from __future__ import annotations

import bisect
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from loader._core.columnar import Column, values_of
from loader._core.columns import Row, ensure_owned, to_column
from loader._core.errors import DataError, DatasetError, library_error, user_error
from loader._operators.base.readers import Allocate, Context, Reader
from loader._operators.base.refs import BatchRef, Block, RowRef, length_of, origin_of
from loader._operators.batch.options import BatchInfo, BatchSpec, Collator, PadShape
from loader._operators.batch.stacking import gather, padded_column, stack_for, stacked, stacked_column


class BatchReader(Reader):
    """`allocate` makes the arrays that rows are stacked into."""

    def __init__(self, spec: BatchSpec, stage: int, source: Reader, allocate: Allocate) -> None:
        self._label, self._stage = spec.label, stage
        self._input, self._allocate = source, allocate
        self._names = spec.names
        self._collator, self._mapping, self._padding = spec.collator, spec.mapping, spec.padding
        self._boundaries = spec.boundaries
        positions = range(len(self._names))
        if spec.mapping:
            self._kept = list(spec.mapping.inputs)
        elif spec.padding:
            named = spec.padding.columns
            self._kept = [position for position in positions if not named or self._names[position] in named]
        else:
            self._kept = []
        self._stacked = [position for position in positions if position not in self._kept]

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, BatchRef)
        try:
            rows = self._input.read_many(ref.rows, context, as_batch=True)
            if isinstance(rows, Block):
                context.status.stage = self._stage
                batch = self._from_block(rows)
            else:
                batch = self._from_rows(cast(Iterator[Row], rows), len(ref.rows))
                context.status.stage = self._stage
            if self._collator:
                return self._collate(self._collator, batch, ref, context)
            for position in self._kept:
                batch[position] = self._pad(position, batch[position], ref)
        except DatasetError:
            raise
        except Exception as error:
            raise library_error(error, self._label, origin_of(ref)) from error
        return batch

    def _from_block(self, block: Block) -> Row:
        batch: Row = block.columns[: len(self._names)]
        for position in self._stacked:
            batch[position] = stacked_column(self._names[position], batch[position], self._allocate)
        for position in self._kept if self._collator else ():
            batch[position] = [ensure_owned([value], 0) for value in values_of(batch[position])]
        return batch

    def _from_rows(self, rows: Iterator[Row], count: int) -> Row:
        """Return each column stacked or, where its rows are needed together, as a list of them."""
        first = next(rows)
        batch: Row = [[] for _ in self._names]
        for position in self._stacked:
            batch[position] = stack_for(self._names[position], first[position], count, self._allocate)
        gather(
            itertools.chain([first], rows),
            [(position, batch[position]) for position in self._stacked],
            [(position, batch[position]) for position in self._kept],
        )
        for position in self._stacked:
            batch[position] = batch[position].result()
        return batch

    def _pad(self, position: int, rows: Column, ref: BatchRef) -> Any:
        assert self._padding is not None
        name = self._names[position]
        shape: PadShape
        shape, fill = self._padding.columns.get(name, (None, None))
        if self._padding.to_bucket_boundary and shape is not None and None in shape:
            shape = to_bucket_boundary(shape, self._boundaries, ref)
        return padded_column(name, rows, shape, fill, self._allocate)

    def _collate(self, collator: Collator, batch: Row, ref: BatchRef, context: Context) -> Row:
        mapping = self._mapping
        assert mapping is not None
        arguments: list[Any] = [batch[position] for position in mapping.inputs]
        if collator.takes_rows:
            arguments = [list(zip(*arguments, strict=True))]
        info = BatchInfo(ref.epoch, ref.number)
        if collator.takes_info:
            arguments.append(info)
        try:
            items = _split(collator.function(*arguments), collator, mapping.outputs)
            items = [_converted(item) for item in items]
        except DataError:
            raise
        except (Exception, SystemExit) as error:
            advice = _advice(collator, [self._names[position] for position in mapping.inputs], arguments)
            raise user_error(error, self._label, origin_of(ref), advice=advice) from error
        context.unrepeatable += info._was_read
        if len(items) != len(mapping.outputs):
            raise DataError(
                f"{collator.argument} returned {len(items)} values for the {len(mapping.outputs)} output "
                f"columns {list(mapping.outputs)}. Return a tuple with one value for each of output_columns."
            )
        if collator.argument == "per_batch_map":
            _check_row_counts(items, len(ref.rows), bool(mapping.untouched))
        results = [
            _stacked_result(name, item, self._allocate) if type(item) is list else item
            for name, item in zip(mapping.outputs, items, strict=True)
        ]
        return mapping.arrange(batch, results)


def to_bucket_boundary(shape: Sequence[int | None], boundaries: Sequence[int], ref: BatchRef) -> PadShape:
    """A shape to pad to, with the longest length of the batch's bucket in place of each None."""
    length = length_of(next(iter(ref.rows[:1])))
    bucket = bisect.bisect_right(boundaries, length)
    if bucket == len(boundaries):
        raise DataError(
            f"pad_to_bucket_boundary needs every length to be below the last boundary, "
            f"{boundaries[-1]}, but a row has length {length}."
        )
    return tuple(boundaries[bucket] - 1 if size is None else size for size in shape)


def _split(result: Any, collator: Collator, outputs: Sequence[str]) -> Sequence[Any]:
    """One item per output column. A PyTorch-style collator may also return them as a list or by name."""
    if collator.takes_rows and len(outputs) > 1:
        if isinstance(result, Mapping) and set(result) == set(outputs):
            return [result[name] for name in outputs]
        if isinstance(result, list):
            return result
    return result if isinstance(result, tuple) else [result]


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
    return stacked(name, rows, allocate)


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
