"""Writes columns of Python values and arrays as a Parquet file that `read_parquet` gives back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from loader._formats.parquet.arrow_fields import pa
from loader._formats.parquet.footer import pq

_ROW_GROUP_BYTES = 8 << 20  # row groups are what is shuffled, and a resume decodes one from its start


def write_columns(columns: Mapping[str, Any], path: str) -> None:
    """Write a file, or raise `ValueError` with the column that Parquet cannot hold."""
    arrays = {}
    for name, values in columns.items():
        try:
            arrays[name] = _array(values)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise ValueError(f"The column {name!r} has no Parquet type: {error}") from None
    table = pa.table(arrays)
    rows = max(1, len(table) * _ROW_GROUP_BYTES // max(table.nbytes, _ROW_GROUP_BYTES))
    try:
        pq.write_table(table, path, rows, compression="zstd", write_page_checksum=True)
    except pa.ArrowNotImplementedError as error:
        raise ValueError(str(error)) from None


def _array(values: Any) -> Any:
    """Arrays become lists, not tensors, since rows that are alike in one file may not be in the next."""
    if isinstance(values, Mapping):
        return pa.StructArray.from_arrays(list(map(_array, values.values())), list(values))
    if isinstance(values, np.ndarray):
        array = pa.array(values.ravel().tolist() if values.dtype.kind in "OSUT" else values.ravel())
        for axis in reversed(range(1, values.ndim)):
            offsets = np.arange(np.prod(values.shape[:axis]) + 1) * values.shape[axis]
            array = pa.LargeListArray.from_arrays(offsets, array)
        return array
    return pa.array(list(map(_plain, values)))


def _plain(value: Any) -> Any:
    """pyarrow takes vectors, but no array of another rank."""
    if isinstance(value, np.ndarray) and value.ndim != 1:
        return list(map(_plain, value)) if value.ndim else value[()]
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    return value
