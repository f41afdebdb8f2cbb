"""Datasets over arrays and lists that are already in memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columnar import Column
from loader._core.columns import Row, to_array, to_column
from loader._core.dtypes import Array, ColumnSpec, is_number
from loader._core.errors import SYNTAX_HEADLINE, DataError, pipeline_error
from loader._core.operation import Specs
from loader._operators.source.kinds import IndexedSource
from loader.samplers import BuiltinSampler, PKSampler
from loader.sources.base import SourceDataset, choose_sampler

_EXACT_FLOAT_END = 2**53


class MemorySource(IndexedSource):
    """A source over columns of equal length: arrays with a row per index, or sequences of values."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.columns = tuple(values)
        rows_and_batches = list(map(_stacked, values.values()))
        self._values = [rows for rows, _ in rows_and_batches]
        self._stacked = [stacked for _, stacked in rows_and_batches]
        self._dense = list(map(_is_dense, self._values))

    def __len__(self) -> int:
        return len(self._values[0])

    def specs(self) -> Specs:
        return tuple(
            ColumnSpec(values.shape[1:], values.dtype) if dense else ColumnSpec()
            for values, dense in zip(self._values, self._dense, strict=True)
        )

    def read(self, index: int) -> Row:
        return [
            values[index, ...] if dense else to_column(values[index])
            for values, dense in zip(self._values, self._dense, strict=True)
        ]

    def read_many(self, indices: Sequence[int], as_batch: bool) -> list[Column] | None:
        if not as_batch:
            return None  # a single row is a view, which needs no copy
        positions = np.asarray(indices)
        batch: list[Column] = []
        for values, stacked in zip(self._values, self._stacked, strict=True):
            if stacked is not None:
                # `take` is the faster, but would first copy the whole of an array that has gaps.
                contiguous = stacked.flags.c_contiguous
                batch.append(
                    stacked.take(positions, 0) if contiguous else np.ascontiguousarray(stacked[positions])
                )
                continue
            items = [values[index] for index in indices]
            if not all(type(item) in (str, np.str_) for item in items):
                return None
            batch.append(items)
        return batch


class NumpySlicesDataset(SourceDataset):
    """A source class over arrays or lists in memory. Row `i` is item `i` of each. Arrays are not copied.

    Args:
        data: A list or an array for one column, a tuple of those for several, or a dict of them or
            a pandas DataFrame for named columns.
        column_names: One name per column. By default the dict's keys, or "column_0", "column_1" and so on.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: Whether each epoch has a new order. None means True, unless there is a `sampler`.
        sampler: A sampler or a list of indices, in place of `shuffle` and shards.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
    """

    def __init__(
        self,
        data: Any,
        column_names: str | Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: BuiltinSampler | Iterable[int] | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        given = _split_columns(data)
        names = checks.column_names("column_names", list(given) if column_names is None else column_names)
        if len(names) != len(given):
            raise ValueError(
                f"column_names has {len(names)} names, but data has {len(given)} columns. "
                "A list or an array is one column; a tuple or a dict holds several."
            )
        values = {name: _to_values(name, column) for name, column in zip(names, given.values(), strict=True)}
        lengths = {name: len(column) for name, column in values.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The columns of data must have the same length, got {lengths}.")
        if 0 in lengths.values():
            raise pipeline_error("The columns of data have no rows.", headline=SYNTAX_HEADLINE)
        if isinstance(sampler, PKSampler):
            raise ValueError(
                "NumpySlicesDataset does not support PKSampler: no column is known to be a label."
            )
        super().__init__(
            MemorySource(values),
            sampler=choose_sampler(sampler, shuffle, num_samples, num_shards, shard_id),
            num_parallel_workers=num_parallel_workers,
        )


class PaddedDataset(SourceDataset):
    """Filler rows, in order, to join to another dataset so that its shards come out even.

    Args:
        padded_samples: One dict per row, from column names to values. The first one's keys are the columns.
    """

    def __init__(self, padded_samples: list[dict[str, Any]]) -> None:
        if not checks.instance("padded_samples", padded_samples, list):
            raise ValueError("padded_samples must not be empty.")
        rows = padded_samples
        for row in rows:
            if not isinstance(row, Mapping):
                raise checks.wrong_type("Each of padded_samples", row, "of type dict")
        names = checks.column_names("The keys of padded_samples[0]", list(rows[0]))
        for position, row in enumerate(rows):
            if missing := [name for name in names if name not in row]:
                message = f"padded_samples[{position}] lacks the columns {missing}."
                raise pipeline_error(message, headline=SYNTAX_HEADLINE)
        super().__init__(
            MemorySource({name: [row[name] for row in rows] for name in names}),
            sampler=choose_sampler(None, False, None, None, None),
            num_parallel_workers=1,
        )
        self.padded_samples = padded_samples


def _split_columns(data: Any) -> dict[Any, Any]:
    if _is_pandas(data) and data.ndim == 2:
        checks.column_names("The columns of data", [str(name) for name in data.columns])
        return {str(name): column for name, column in data.items()}
    if not isinstance(data, list | tuple | Mapping | np.ndarray) and not _is_pandas(data):
        raise checks.wrong_type("data", data, "a list, a tuple, a dict, a NumPy array or a DataFrame")
    if len(data) == 0:
        raise ValueError("data must not be empty.")
    if isinstance(data, Mapping):
        return dict(data)
    return {f"column_{n}": column for n, column in enumerate(data if isinstance(data, tuple) else [data])}


def _to_values(name: str, column: Any) -> Any:
    """Return a column as an array or a sequence."""
    if isinstance(column, list | tuple | range):
        return column
    if not hasattr(column, "shape") or len(column.shape) == 0:
        raise checks.wrong_type(f"The column '{name}' of data", column, "a list or an array of rows")
    try:
        array = to_array(column)
    except ValueError as error:
        raise ValueError(f"Cannot use the column '{name}' of data. {error}") from error
    return array.tolist() if array.dtype.kind == "O" and array.ndim == 1 else array


def _stacked(rows: Any) -> tuple[Any, Array | None]:
    """Return where to read single rows, and the array to gather batches from if there is one.

    Numbers, or lists of numbers, of one shape are stacked. Arrays stay uncopied. Where ints stand among
    floats, a single row keeps its own type, and every batch is of floats, even one that drew only ints.
    """
    if isinstance(rows, np.ndarray):
        return rows, rows if _is_dense(rows) else None
    kinds = set(map(type, rows))
    scalars = all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds)
    if not scalars and not kinds <= {list, tuple}:
        return rows, None
    try:
        if not _is_dense(to_column(rows[0])):
            return rows, None
        stacked = to_column(rows)
    except (DataError, TypeError, ValueError):  # ragged, or a bad row that its own read will name
        return rows, None
    if not _is_dense(stacked) or not stacked.size:
        return rows, None
    if not scalars:
        samples = rows
    elif stacked.dtype == np.uint64:  # the smaller Python ints are int64
        samples = [min(rows), max(rows)]
    else:
        samples = [next(row for row in rows if type(row) is kind) for kind in kinds]
    dtypes = {np.array(row).dtype for row in samples}
    if dtypes == {stacked.dtype}:
        return stacked, stacked
    ints_among_floats = dtypes == {np.dtype(np.int64), np.dtype(np.float64)}
    return rows, stacked if ints_among_floats and not (abs(stacked) >= _EXACT_FLOAT_END).any() else None


def _is_dense(values: Array | Sequence[Any]) -> bool:
    return isinstance(values, np.ndarray) and is_number(values.dtype) and values.dtype.isnative


def _is_pandas(data: object) -> bool:
    return hasattr(data, "iloc")
