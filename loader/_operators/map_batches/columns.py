"""Calls the function of `map_batches` on a batch of columns, and makes a block of what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from loader._core import columnar
from loader._core.columnar import Column, Texts
from loader._core.columns import Row, ensure_owned, ensure_row_owned, to_column
from loader._core.dtypes import Array, is_number, text_type
from loader._core.errors import DataError, DatasetError, Origin, library_error, user_error
from loader._core.ragged import Ragged
from loader._operators.base.readers import Context, Reader
from loader._operators.base.refs import BatchRef, Block, RowRef, origin_of
from loader._operators.batch.stacking import joined_columns, stacked_column


class MapBatchesReader(Reader):
    """Its row has one column, a `Block`. If the node names no outputs, that is a dict of their names."""

    def __init__(
        self,
        label: str,
        function: Callable[..., Any],
        names: tuple[str, ...],
        outputs: tuple[str, ...] | None,
        stage: int,
        source: Reader,
    ) -> None:
        self._label, self._stage, self._input = label, stage, source
        self._function, self._names, self._outputs = function, names, outputs

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, BatchRef)
        try:
            batch = dict(zip(self._names, map(_given, self._names, self._columns(ref, context)), strict=True))
            try:
                result = self._function(batch)
            except (Exception, SystemExit) as error:
                raise user_error(error, self._label, origin_of(ref)) from error
            del batch
            if not isinstance(result, Mapping) or not result or not all(type(name) is str for name in result):
                raise DataError(f"The function must return a dict of columns by name, got {result!r:.80}.")
            if self._outputs is None:
                return [dict.fromkeys(result)]
            if set(result) != set(self._outputs):
                raise DataError(
                    f"The function returned the columns {list(result)}, not {list(self._outputs)}."
                )
            values = [result[name] for name in self._outputs]
            del result
            return [self._block(values, ref)]
        except DatasetError:
            raise
        except Exception as error:
            raise library_error(error, self._label, origin_of(ref)) from error

    def _columns(self, ref: BatchRef, context: Context) -> list[Column]:
        rows = self._input.read_many(ref.rows, context, as_batch=True)
        if isinstance(rows, Block):
            columns = rows.columns
        else:
            columns = joined_columns(cast(Iterator[Row], rows), len(self._names))
        context.status.stage = self._stage
        return columns

    def _block(self, values: list[Any], ref: BatchRef) -> Block:
        assert self._outputs is not None
        columns = [_returned(name, values, position) for position, name in enumerate(self._outputs)]
        if len(set(map(len, columns))) > 1:
            lengths = dict(zip(self._outputs, map(len, columns), strict=True))
            raise DataError(f"The function must return equally long columns, got the lengths {lengths}.")
        return Block(columns, origins_of_results(ref, len(columns[0])))


def origins_of_results(ref: BatchRef, count: int) -> Array | list[Origin]:
    """Those of the rows that a function made of a batch. Unless it kept their number, each has them all."""
    if count != len(ref.rows):
        return [origin_of(ref)] * count
    if isinstance(ref.rows, Block):
        return ref.rows.origins
    origins: list[Any] = ref.rows if set(map(type, ref.rows)) == {int} else list(map(origin_of, ref.rows))
    return np.array(origins) if set(map(type, origins)) == {int} else origins


def _given(name: str, column: Column) -> Any:
    """An array if the rows are numbers of one shape, and else a list."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, Texts):
        return list(column)
    if isinstance(column, Ragged):
        column = column.take(np.arange(len(column)))
        if column.lengths.min() < column.lengths.max():
            return columnar.values_of(column)
    else:
        values = [ensure_owned([value], 0) for value in columnar.values_of(column)]
        if any(isinstance(value, dict) or text_type(value) for value in values):
            return [value if isinstance(value, dict) else value.tolist() for value in values]
        if len({value.shape for value in values}) > 1:
            return values
    return stacked_column(name, column, np.empty)


def _returned(name: str, values: list[Any], position: int) -> Column:
    """A column that the function can no longer change."""
    if not isinstance(values[position], list | tuple):
        values[position] = to_column(values[position])
        if not getattr(values[position], "ndim", 0):
            raise DataError(
                f"The column '{name}' must be a list or an array of rows, got {values[position]!r:.80}."
            )
        if is_number(values[position].dtype) and values[position][:1].size:
            array: Column = ensure_owned(values, position)
            return array
    rows = values[position]
    column = columnar.converted(
        rows.tolist() if isinstance(rows, np.ndarray) and text_type(rows) else list(rows)
    )
    return ensure_row_owned(column) if type(column) is list else column
