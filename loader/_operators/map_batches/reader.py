"""Calls the function of `map_batches` on a group of rows, and makes a block of what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from loader._core import columnar
from loader._core.columnar import Column
from loader._core.columns import Row, copy_item, ensure_owned, ensure_row_owned, to_array, to_column
from loader._core.dtypes import Array, is_number, text_type
from loader._core.errors import DataError, DatasetError, Origin, user_error
from loader._core.items import ITEM, Item
from loader._core.settings import ErrorSamplesMode
from loader._core.table import Field, Table, field_of, field_values
from loader._operators.base.readers import Context, Reader, Rows, came_from
from loader._operators.base.refs import BatchRef, Block, Refs, origin_of
from loader._operators.batch.collating import by_key, collated, is_array_type
from loader._operators.batch.gathering import GroupReader, gathered


class MapBatchesReader(GroupReader):
    """The reader that calls the function of `map_batches`.

    Its row is a `Block`, and the errors of the rows that the error mode left out of the call.

    If the node names no outputs, a dict of their names stands in for the block.
    """

    def __init__(
        self,
        label: str,
        function: Callable[..., Any],
        names: tuple[str, ...],
        outputs: tuple[str, ...] | None,
        mode: ErrorSamplesMode,
        stage: int,
        source: Reader,
    ) -> None:
        super().__init__(label, stage, source)
        self._function, self._names, self._outputs, self._mode = function, names, outputs, mode

    def _combined(self, rows: Rows | Block, ref: BatchRef, context: Context) -> Row:
        block = Block(gathered(rows, len(ref.rows), np.empty), _origins(ref.rows))
        context.status.stage = self._stage
        try:
            return [self._returned(self._call(block), block), []]
        except DatasetError as error:
            failure = error
        faults = self._bad_rows(block, ref, failure)
        context.unrepeatable += 1
        is_good = ~np.isin(np.arange(len(block)), list(faults))
        good = np.flatnonzero(is_good)
        if not len(good):  # so none can be replaced either
            if self._outputs is None:
                raise faults[0]
            return [Block([[] for _ in self._outputs], []), list(faults.values())]
        if self._mode is ErrorSamplesMode.REPLACE:
            good = good[np.maximum(0, is_good.cumsum() - 1)]
        block = block.take(good)
        return [self._returned(self._call(block), block), list(faults.values())]

    def _call(self, rows: Block) -> Any:
        """The function gets copies, so the rows can be given to it again."""
        if self._names == (ITEM,):
            batch = _given_items(rows.columns[0])
        else:
            batch = dict(zip(self._names, map(_given_column, self._names, rows.columns), strict=True))
        try:
            return self._function(batch)
        except (Exception, SystemExit) as error:
            raise user_error(error, self._label, origin_of(BatchRef(0, 0, rows))) from error

    def _bad_rows(self, rows: Block, ref: BatchRef, error: DatasetError) -> dict[int, DatasetError]:
        """The error of each row that fails alone, by place. Raises unless the error mode goes on.

        The whole group is blamed if no row alone fails as it did.
        """
        faults, is_explained = {}, False
        for place, cause in self._failing_alone(rows, np.arange(len(rows)), error):
            (row,) = ref.rows[place : place + 1]
            advice = came_from(self._input.describe_row(row))
            faults[place] = user_error(cause, self._label, origin_of(row), advice=advice)
            is_explained = is_explained or type(cause) is type(error.__cause__)
            if is_explained and self._mode is ErrorSamplesMode.RETURN:
                raise faults[place]
        if not is_explained:
            raise error
        return faults

    def _failing_alone(self, rows: Block, places: Array, error: DatasetError) -> Iterator[tuple[int, Any]]:
        """Halve some rows that have failed together, down to single ones. Yield each with its exception."""
        if len(places) == 1:
            yield int(places[0]), error.__cause__
            return
        for half in np.array_split(places, 2):
            try:
                self._call(rows.take(half))
                continue
            except DatasetError as failure:
                error = failure
            yield from self._failing_alone(rows, half, error)

    def _returned(self, result: Any, given: Block) -> Block | dict[str, None]:
        """The rows of the function's result, which it can no longer change."""
        columns: list[Column]
        if self._names == (ITEM,) and isinstance(result, Mapping) and result:
            keys, values = list(result), list(result.values())
            del result  # so that an array which nothing else holds is not copied
            fields = {key: _returned_field(key, values, place) for place, key in enumerate(keys)}
            _check_lengths(fields)
            columns = [Table(fields)]
        elif self._names == (ITEM,):
            columns = [_returned_rows(result)]
        elif not isinstance(result, Mapping) or not result or not all(type(name) is str for name in result):
            raise DataError(f"The function must return a dict of columns by name, got {result!r:.80}.")
        elif self._outputs is None:
            return dict.fromkeys(result)
        elif set(result) != set(self._outputs):
            raise DataError(f"The function returned the columns {list(result)}, not {list(self._outputs)}.")
        else:
            values = [result[name] for name in self._outputs]
            del result
            columns = [_returned_column(name, values, place) for place, name in enumerate(self._outputs)]
            _check_lengths(dict(zip(self._outputs, columns, strict=True)))
        if (count := len(columns[0])) == len(given):
            return Block(columns, given.origins)
        return Block(columns, [origin_of(BatchRef(0, 0, given))] * count)


def _origins(refs: Refs) -> Array | list[Origin]:
    if isinstance(refs, Block):
        return refs.origins
    origins: list[Any] = refs if type(refs[0]) is int else list(map(origin_of, refs))
    return np.array(origins, np.int64) if origins is refs or set(map(type, origins)) == {int} else origins


def _given(name: object, field: Field) -> Any:
    """An array if the rows are numbers or arrays of one shape, and else their list."""
    if isinstance(field, list) and field and type(field[0]) in (int, float):
        field = field_of(field)
    if isinstance(field, np.ndarray):
        return field.copy()
    values = field_values(field)
    if all(map(is_array_type, set(map(type, values)))) and len(set(map(np.shape, values))) == 1:
        return collated(str(name), values, None, np.empty)
    return copy_item(values)


def _given_column(name: str, column: Column) -> Any:
    assert not isinstance(column, Table)
    if isinstance(column, list):
        column = [
            value.tolist() if type(value) is np.ndarray and text_type(value) else value for value in column
        ]
    return _given(name, column)


def _given_items(column: Column) -> Any:
    fields: Mapping[Any, Field]
    if type(column) is Table:
        fields = column.fields
    else:
        rows = [item.value for item in columnar.values_of(column)]
        if not all(isinstance(row, dict | Mapping) for row in rows):
            return _given("", rows)
        fields = by_key(rows) or {}
    return {key: _given(key, field) for key, field in fields.items()}


def _returned_column(name: str, values: list[Any], place: int) -> Column:
    if not isinstance(values[place], list | tuple):
        values[place] = to_column(values[place])
        _check_is_array(name, values[place])
        if is_number(values[place].dtype) and values[place][:1].size:
            array: Column = ensure_owned(values, place)
            return array
    rows = values[place]
    column = columnar.converted(
        rows.tolist() if isinstance(rows, np.ndarray) and text_type(rows) else list(rows)
    )
    return ensure_row_owned(column) if type(column) is list and str not in map(type, column[:1]) else column


def _returned_rows(result: Any) -> Column:
    if not isinstance(result, list | np.ndarray):
        raise DataError(f"The function must return a dict of columns or a list of rows, got {result!r:.80}.")
    return columnar.joined(list(map(Item, field_values(_returned_field("", [result], 0)))))


def _returned_field(key: object, values: list[Any], place: int) -> Field:
    if not isinstance(values[place], list | tuple):
        _check_is_array(key, values[place])
        values[place] = to_array(values[place])
        if is_number(values[place].dtype):
            array: Field = ensure_owned(values, place)
            return array
        values[place] = values[place].tolist()
    field = field_of(list(values[place]))
    return copy_item(field) if isinstance(field, list) else field


def _check_is_array(name: object, column: Any) -> None:
    if not getattr(column, "shape", ()):
        raise DataError(f"The column {name!r} must be a list or an array of rows, got {column!r:.80}.")


def _check_lengths(columns: Mapping[Any, Column]) -> None:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The function must return equally long columns, got the lengths {lengths}.")
