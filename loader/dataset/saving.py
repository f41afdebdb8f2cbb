"""`Dataset.save`: writes one pass of a dataset as MindRecord or TFRecord files."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.casts import conformed, model_of
from loader._core.dtypes import Array, ColumnSpec, is_extension, text_type, widened
from loader._core.errors import DataError, library_error, pipeline_error
from loader._core.extras import require
from loader._core.files import output_path
from loader._core.items import fields_by_name
from loader._formats.records import example, tfrecord
from loader._formats.records.mindrecord_reader import MOST_SHARDS, PAGE_SIZES, Layout
from loader._formats.records.mindrecord_rows import NOT_IN_NAMES, RowCodec
from loader._formats.records.mindrecord_writer import SetWriter, default_index_fields, with_indexes
from loader._formats.storage.staging import Staging, numbered
from loader._operators.base.node import ENDLESS
from loader.dataset.pipeline import Pipeline

_STAGE = "save"
_MOST_SAMPLE_ROWS = 1000
_BUFFER_BYTES = 16 * 2**20
_OTHER_SUFFIXES = dict.fromkeys(
    [
        ".parquet",
        ".pq",
        ".arrow",
        ".feather",
        ".json",
        ".jsonl",
        ".csv",
        ".tsv",
        ".txt",
        ".tar",
        ".npy",
        ".gz",
    ],
    "For a format that other tools read, use write_parquet(folder).",
)


def save(dataset: Any, file_name: object, num_files: object = 1, file_type: object = "mindrecord") -> None:
    """Write the files, or leave nothing behind."""
    path = output_path("file_name", file_name)
    names = numbered(path, checks.integer("num_files", num_files, 1, MOST_SHARDS))
    if checks.instance("file_type", file_type, str) not in _SINKS:
        raise ValueError(f"file_type must be 'mindrecord' or 'tfrecord', got {file_type!r}.")
    suffix = os.path.splitext(path)[1].lower()
    if cure := _OTHER_SUFFIXES.get(suffix):
        raise ValueError(f"save writes MindRecord or TFRecord files, and not {suffix} files. {cure}")
    if suffix.removesuffix("s") in (".mindrecord", ".tfrecord") and str(file_type) not in suffix:
        raise ValueError(f"The name ends in {suffix}, but file_type is {file_type!r}. Change one.")
    kind = _SINKS[str(file_type)]
    files = with_indexes(names) if kind is _MindRecordSink else names
    if dataset._has_items:
        dataset = dataset.map(
            functools.partial(_with_no_other_keys, set(dataset.get_col_names()))
        )._as_columns()
    progress_bar = require("tqdm", "records").tqdm
    total = known_length(dataset, _STAGE)
    with (
        contextlib.closing(Staging(os.path.dirname(path), files)) as staging,
        dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator,
    ):
        # The bar starts a thread, so it comes after the first rows, when the workers have been forked.
        epoch = (row for row in iterator)  # stays ended, where the iterator would start another epoch
        sample = _first_rows(epoch)
        rows = itertools.chain(sample, epoch)
        try:
            if not sample:
                raise DataError("The dataset has no rows, so there is nothing to save.")
            columns = dataset.get_col_names()
            models = list(map(_model, columns, zip(*sample, strict=True)))
            specs = list(map(_describe, columns, models))
            sink = kind(staging, names, dict(zip(columns, models, strict=True)))
            with progress_bar(rows, os.path.basename(path), total, unit=" rows", disable=None) as shown:
                for number, row in enumerate(shown):
                    # Runs of rows keep their order across the files, but need the total.
                    file = min(number * len(names) // total, len(names) - 1) if total else number % len(names)
                    try:
                        sink.add(file, list(map(_checked, columns, models, specs, row)))
                    except DataError as error:
                        raise DataError(f"Cannot save row {number}. {error}") from None
            sink.finish()
        except DataError as error:
            raise library_error(error, _STAGE) from None
        staging.publish()


def known_length(dataset: Pipeline, stage: str) -> int | None:
    """Return the number of rows, if it is known, and refuse an endless dataset."""
    length = dataset._node().length
    if length == ENDLESS:
        raise pipeline_error(
            "An endless dataset cannot be saved. Give repeat() a count, or add take().", stage
        )
    return length


def _with_no_other_keys(keys: set[str], item: Any) -> Any:
    if others := [key for key in fields_by_name(item) or () if key not in keys]:
        raise ValueError(
            f"The row has the keys {others}, which are not among the first row's names, {sorted(keys)}, and "
            "would not be saved. Give all rows the same keys, or use write_parquet."
        )
    return item


def _first_rows(rows: Iterator[list[Any]]) -> list[list[Any]]:
    """Read the rows that settle the types: the very first may hold an empty list, or an int among floats."""
    sample, nbytes = [], 0
    for row in itertools.islice(rows, _MOST_SAMPLE_ROWS):
        sample.append(row)
        nbytes += sum(map(_weight, row))
        if nbytes > _BUFFER_BYTES:
            break
    return sample


def _weight(value: Any) -> int:
    if not isinstance(value, np.ndarray):
        return _BUFFER_BYTES  # it cannot be saved, so there is no point in reading on
    return sum(map(len, value.flat)) if value.dtype.kind == "O" else value.nbytes


def _model(name: str, values: Sequence[Any]) -> Array:
    _describe(name, values[0])
    return widened(model_of([value for value in values if isinstance(value, np.ndarray)]))


def _describe(name: str, value: Any) -> ColumnSpec:
    if isinstance(value, np.ndarray):
        if kind := text_type(value):
            return ColumnSpec(value.shape, np.dtype(kind))
        if value.dtype.kind in "biuf" or is_extension(value.dtype):
            return ColumnSpec(value.shape, value.dtype)
    held = value.dtype if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
    raise DataError(f"Column '{name}' holds {held}. Only real numbers, strings and bytes can be saved.")


def _checked(name: str, model: Array, expected: ColumnSpec, value: Any) -> Array:
    """Return a value in the type and rank of its column."""
    _describe(name, value)
    array: Array = value
    if array.dtype is not model.dtype or array.dtype.hasobject or not array.size:
        array = conformed(widened(array), model, name)
        if _describe(name, array).dtype != expected.dtype:
            raise _differs(name, array, expected)
    if array.ndim != model.ndim or array.shape[1:] != model.shape[1:]:
        raise _differs(name, array, expected)
    return array


def _differs(name: str, value: Array, expected: ColumnSpec) -> DataError:
    return DataError(
        f"Column '{name}' is {_describe(name, value)}, but it is {expected} in the first rows. "
        "Only the first dimension may vary. TypeCast gives all rows one type."
    )


class _MindRecordSink:
    def __init__(self, staging: Staging, names: list[str], first: dict[str, Array]) -> None:
        self._fields = _field_names(first)
        try:
            codec = RowCodec(
                dict(zip(self._fields, itertools.starmap(_field_entry, first.items()), strict=True))
            )
        except ValueError as error:
            raise DataError(str(error)) from None
        layout = Layout(codec, names, default_index_fields(codec), "mindrecord")
        if sum(map(_weight, first.values())) > layout.page_size // 32:
            layout = dataclasses.replace(layout, page_size=PAGE_SIZES[1])
        self._writer = SetWriter(staging, layout)

    def add(self, file: int, row: Sequence[Array]) -> None:
        self._writer.add(file, self._writer.encode(dict(zip(self._fields, row, strict=True))))

    def finish(self) -> None:
        self._writer.finish()


def _field_names(columns: Iterable[str]) -> list[str]:
    owners: dict[str, str] = {}
    for column in columns:
        field = NOT_IN_NAMES.sub("_", column)
        if owners.setdefault(field, column) != column:
            raise DataError(
                f"Columns {owners[field]!r} and {column!r} would both be saved as '{field}': MindRecord "
                "allows only ASCII letters, digits and '_' in a name. Rename one."
            )
    if renamed := {column: field for field, column in owners.items() if field != column}:
        warnings.warn(f"Names that MindRecord does not allow are saved as {renamed}.", stacklevel=5)
    return list(owners)


def _field_entry(name: str, value: Array) -> dict[str, Any]:
    kind = value.dtype.kind
    if text_type(value) is str and not value.ndim:
        return {"type": "string"}
    if text_type(value) is bytes and value.shape in ((), (1,)):
        return {"type": "bytes"}
    if kind not in "biuf":
        raise DataError(
            f"Column '{name}' is {_describe(name, value)}, but a MindRecord field holds only one string. "
            "Use file_type='tfrecord'."
        )
    small = "float32" if kind == "f" else "int32"
    entry = {"type": small if np.can_cast(value.dtype, small) else small.replace("32", "64")}
    return entry | {"shape": [-1, *value.shape[1:]]} if value.ndim else entry


class _TFRecordSink:
    def __init__(self, staging: Staging, names: list[str], first: dict[str, Array]) -> None:
        self._columns = list(first)
        self._paths = [staging.path(name) for name in names]
        self._waiting = [bytearray() for _ in names]
        self._waiting_bytes = 0
        self._rounded: set[str] = set()

    def add(self, file: int, row: Sequence[Array]) -> None:
        features = {name: self._values(name, value) for name, value in zip(self._columns, row, strict=True)}
        record = tfrecord.frame(example.encode_example(features))
        self._waiting[file] += record
        self._waiting_bytes += len(record)
        if self._waiting_bytes > _BUFFER_BYTES:
            self.finish()

    def finish(self) -> None:
        # No file stays open, since there may be a thousand.
        for path, records in zip(self._paths, self._waiting, strict=True):
            with open(path, "ab") as file:
                file.write(records)
            records.clear()
        self._waiting_bytes = 0

    def _values(self, name: str, value: Array) -> example.Values:
        flat, kind = value.ravel(), value.dtype.kind
        if text_type(value) is bytes:
            return list(flat.tolist())
        if text_type(value) is str:
            try:
                return [text.encode() for text in flat.tolist()]
            except UnicodeEncodeError as error:
                raise DataError(f"Column '{name}' cannot be written as UTF-8: {error}.") from None
        if value.dtype == np.uint8 and value.ndim:
            return [flat.tobytes()]
        if kind == "f":
            return self._floats(name, flat)
        if value.dtype == np.uint64 and (largest := int(flat.max(initial=0))) > checks.INT64_MAX:
            raise DataError(f"Column '{name}' holds {largest}, which does not fit int64.")
        return flat.astype(np.int64, copy=False)

    def _floats(self, name: str, values: Array) -> Array:
        if values.itemsize <= 4:
            return values
        with np.errstate(over="ignore"):
            floats = values.astype(np.float32)
        if (lost := np.isinf(floats) & ~np.isinf(values)).any():
            raise DataError(f"Column '{name}' holds {values[lost][0]}, which does not fit float32.")
        if name not in self._rounded and not np.array_equal(floats, values, equal_nan=True):
            self._rounded.add(name)
            warnings.warn(f"TFRecord stores only float32, so column '{name}' is rounded.", stacklevel=2)
        return floats


_SINKS: dict[str, type[_MindRecordSink | _TFRecordSink]] = {
    "mindrecord": _MindRecordSink,
    "tfrecord": _TFRecordSink,
}
