"""Makes a batch: stacks, pads, or calls the user's collator."""

from __future__ import annotations

import bisect
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loader.columns import Row, own, to_column
from loader.engine.readers import Context, LoadedReader, Reader
from loader.engine.refs import BatchRef, LoadedRow, RowRef, length_of, origin_of
from loader.engine.stacking import Allocate, padded, stack_for, stacked
from loader.engine.tight_loop import TightLoop
from loader.errors import DataError, DatasetError, library_error, user_error
from loader.plan.batching import Batch, BatchInfo, Buckets, Collator, PadShape


class BatchReader(Reader):
    """`allocate` makes the arrays that rows are stacked into."""

    def __init__(self, node: Batch, stage: int, source: Reader, allocate: Allocate) -> None:
        self._label, self._stage = node.label, stage
        self._input, self._allocate = source, allocate
        self._names = node.input.columns
        self._collator, self._wiring, self._padding = node.collator, node.wiring, node.padding
        self._boundaries = node.size.boundaries if isinstance(node.size, Buckets) else ()
        positions = range(len(self._names))
        if node.wiring:
            self._kept = list(node.wiring.inputs)
        elif node.padding:
            named = node.padding.columns
            self._kept = [position for position in positions if not named or self._names[position] in named]
        else:
            self._kept = []
        self._stacked = [position for position in positions if position not in self._kept]
        self._tight_loop = None if self._kept else TightLoop.over(source)

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, BatchRef)
        try:
            if not self._kept and (batch := self._input.gather(ref.rows, context)) is not None:
                return batch
            batch = self._read_rows(ref.rows, context)
            context.status.stage = self._stage
            if self._collator:
                return self._collate(self._collator, batch, ref)
            for position in self._kept:
                batch[position] = self._pad(position, batch[position], ref)
        except DatasetError:
            raise
        except Exception as error:
            raise library_error(error, self._label, origin_of(ref)) from error
        return batch

    def _read_rows(self, refs: Sequence[RowRef], context: Context) -> Row:
        """Return each column stacked or, where its rows are needed together, as a list of them."""
        if isinstance(self._input, LoadedReader) and not self._collator:
            # These rows stay as they are, and no user code will see them, so they need no copy.
            columns = zip(*[ref.row for ref in refs if isinstance(ref, LoadedRow) and ref.row], strict=True)
            return [
                rows if position in self._kept else stacked(name, rows, self._allocate)
                for position, (name, rows) in enumerate(zip(self._names, columns, strict=False))
            ]
        self._input.preload(refs, context)
        read: Any = self._input.read
        batch: Row = [[] for _ in self._names]
        keeps = [(position, batch[position].append) for position in self._kept]
        adds, tight_loop = None, self._tight_loop
        for ref in refs:
            row = read(ref, context)
            if adds is None:
                for position in self._stacked:
                    batch[position] = stack_for(
                        self._names[position], row[position], len(refs), self._allocate
                    )
                adds = [(position, batch[position].add) for position in self._stacked]
            for position, add in adds:
                add(row[position])
            for position, keep in keeps:
                keep(own(row, position))
            if tight_loop is not None:
                if tight_loop.suits(batch):
                    tight_loop.fill(refs[1:], context, batch)
                    break
                tight_loop = None
        for position in self._stacked:
            batch[position] = batch[position].result()
        return batch

    def _pad(self, position: int, rows: list[Any], ref: BatchRef) -> Any:
        assert self._padding is not None
        name = self._names[position]
        shape: PadShape
        shape, fill = self._padding.columns.get(name, (None, None))
        if self._padding.to_bucket_boundary and shape is not None and None in shape:
            length = length_of(ref.rows[0])
            bucket = bisect.bisect_right(self._boundaries, length)
            if bucket == len(self._boundaries):
                raise DataError(
                    f"pad_to_bucket_boundary needs every length to be below the last boundary, "
                    f"{self._boundaries[-1]}, but a row has length {length}."
                )
            shape = tuple(self._boundaries[bucket] - 1 if size is None else size for size in shape)
        return padded(name, rows, shape, fill, self._allocate)

    def _collate(self, collator: Collator, batch: Row, ref: BatchRef) -> Row:
        wiring = self._wiring
        assert wiring is not None
        arguments: list[Any] = [batch[position] for position in wiring.inputs]
        if collator.takes_rows:
            arguments = [list(zip(*arguments, strict=True))]
        if collator.takes_info:
            arguments.append(BatchInfo(ref.epoch, ref.number))
        try:
            items = _split(collator.function(*arguments), collator, wiring.outputs)
            items = [_converted(item) for item in items]
        except DataError:
            raise
        except (Exception, SystemExit) as error:
            advice = _advice(collator, [self._names[position] for position in wiring.inputs], arguments)
            raise user_error(error, self._label, origin_of(ref), advice=advice) from error
        if len(items) != len(wiring.outputs):
            raise DataError(
                f"{collator.argument} returned {len(items)} values for the {len(wiring.outputs)} output "
                f"columns {list(wiring.outputs)}. Return a tuple with one value for each of output_columns."
            )
        if collator.argument == "per_batch_map":
            _check_row_counts(items, len(ref.rows), bool(wiring.untouched))
        results = [
            _from_rows(name, item, self._allocate) if type(item) is list else item
            for name, item in zip(wiring.outputs, items, strict=True)
        ]
        return wiring.arrange(batch, results)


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


def _from_rows(name: str, rows: list[Any], allocate: Allocate) -> Any:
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
