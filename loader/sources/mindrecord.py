"""`MindDataset`: rows from MindRecord files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columnar import Column
from loader._core.columns import Row, to_column
from loader._core.dtypes import Array, ColumnSpec, to_dtype
from loader._core.errors import DataError
from loader._core.files import FileNames, file_name, file_names
from loader._core.operation import Specs
from loader._core.ranks import check_shards
from loader._core.strings import pack_objects
from loader._formats.records.mindrecord_reader import INDEX_SUFFIX, Shard, open_set, select_fields
from loader._formats.records.mindrecord_rows import Field
from loader._formats.storage.locations import find_files
from loader.cache import DatasetCache
from loader.samplers import Shuffle
from loader.sources.base import SourceDataset, choose_sampler
from loader.sources.record_files import FileRows, FileSampler, shuffle_mode

__all__ = ["MindDataset"]


class MindDataset(SourceDataset):
    """The rows of MindRecord files. Scalars are 0-d, but a bytes field has the shape [1].

    Each file needs its index, `<file>.db`, beside it, which takes 32 bytes of memory for each row. Only
    version 3.0 is read, and no encrypted files. The format has no checksums, so a damaged value goes
    unnoticed. Unlike MindSpore, this reads a file that was renamed together with its index, and gives an
    empty array as empty.

    Args:
        dataset_files: One file, which stands for all that were written with it, or a list or a glob
            pattern of just the files to read. A list keeps its order.
        columns_list: The fields to read, in order. The default is all, in order of name.
        num_parallel_workers: The number of processes that read.
        shuffle: True, None, GLOBAL and ADAPTIVE shuffle all rows, and PARTIAL each million. FILES
            shuffles only the order of the files, and INFILE only the rows within each.
        num_shards: The number of shards. Each takes every `num_shards`-th row, wrapping round.
        shard_id: This shard's number.
        sampler: Chooses the rows, in place of `shuffle`, the shards and `num_samples`.
        padded_sample: A row, with a value for each of `columns_list`, to put after the last.
        num_padded: How many times to put it there. The total must be divisible by `num_shards`.
        num_samples: The most rows that this shard reads in an epoch.
        cache: A `DatasetCache` for the rows.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        columns_list: Sequence[str] | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        sampler: Any = None,
        padded_sample: Mapping[str, Any] | None = None,
        num_padded: int | None = None,
        num_samples: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        names = checks.optional_column_names("columns_list", None if columns_list == [] else columns_list)
        mode = shuffle_mode(shuffle)
        chosen = choose_sampler(sampler, shuffle, num_samples, num_shards, shard_id)
        padding = _check_padding(padded_sample, num_padded, names)
        source = _MindRows(MindFiles(dataset_files), names, padding, num_padded or 0, num_shards or 1)
        if sampler is None and mode not in (Shuffle.FALSE, Shuffle.GLOBAL):
            chosen = FileSampler(source, mode, num_samples, check_shards(num_shards, shard_id))
        super().__init__(source, sampler=chosen, num_parallel_workers=num_parallel_workers, cache=cache)
        self.dataset_files = dataset_files  # MindSpore's SummaryCollector reads it


class MindFiles:
    """The files that a `dataset_files` argument names. Only their existence is checked until `open`."""

    def __init__(self, dataset_files: object) -> None:
        names = [file_name("dataset_files", name) for name in file_names("dataset_files", dataset_files)]
        paths = [location.name for location in find_files("dataset_files", names)]
        # A pattern such as "train*" matches the indexes too.
        indexes = {path + INDEX_SUFFIX for path in paths}
        self._paths = [path for path in paths if path not in indexes]
        is_list = isinstance(dataset_files, list | tuple)
        self._whole_set = not is_list and os.path.isfile(names[0])

    def open(self) -> list[Shard]:
        """Read the files' headers."""
        return open_set(self._paths[0]) if self._whole_set else list(map(Shard, self._paths))


def _check_padding(sample: object, count: object, names: Sequence[str] | None) -> dict[str, Any]:
    checks.optional_integer("num_padded", count)
    if (sample is None) != (count is None):
        raise RuntimeError("padded_sample and num_padded must be given together.")
    if sample is None:
        return {}
    values = checks.instance("padded_sample", sample, dict)
    if names is None:
        raise RuntimeError("padded_sample needs columns_list, to say which of its values to use.")
    if missing := [name for name in names if name not in values]:
        raise ValueError(f"padded_sample has no value for {missing} of columns_list.")
    return {name: values[name] for name in names}


class _MindRows(FileRows):
    """A source over the rows of MindRecord files, followed by any padding rows."""

    def __init__(
        self,
        files: MindFiles,
        names: Sequence[str] | None,
        padding: dict[str, Any],
        num_padded: int,
        num_shards: int,
    ) -> None:
        self._files, self._names = files, names
        self._padding, self._num_padded, self._num_shards = padding, num_padded, num_shards

    @cached_property
    def _shards(self) -> list[Shard]:
        return self._files.open()

    @cached_property
    def _fields(self) -> list[Field]:
        return select_fields(self._shards, self._names)

    @cached_property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(field.name for field in self._fields)

    def specs(self) -> Specs:
        return tuple(map(_spec, self._fields))

    def count_rows(self) -> list[int]:
        # Loading the indexes now lets the workers share them.
        counts = [len(shard.load_index()) for shard in self._shards]
        if self._num_padded:
            self._padded_row()
            if (total := sum(counts) + self._num_padded) % self._num_shards:
                raise DataError(
                    f"With num_padded={self._num_padded} there are {total} rows, which cannot be divided "
                    f"among {self._num_shards} shards. Use num_padded={-sum(counts) % self._num_shards}."
                )
        return counts

    def __len__(self) -> int:
        return super().__len__() + self._num_padded

    def read(self, index: int) -> Row:
        file, number = self.find(index)
        return self._read_from(file, [number])[0]

    def read_many(self, indices: Sequence[int], as_batch: bool) -> list[Column]:
        return list(map(list, zip(*self.by_file(indices, self._read_from), strict=True)))

    def place(self, index: int) -> tuple[str | None, int]:
        file, number = self.find(index)
        return self._shards[file].path if file < len(self._shards) else None, number

    def describe(self, index: int) -> str:
        file, number = self.find(index)
        return self._shards[file].locate(number) if file < len(self._shards) else "padded_sample"

    def classes(self, column: str) -> Array:
        (field,) = select_fields(self._shards, [column])
        if field.is_blob:
            raise DataError(f"PKSampler needs a scalar or string field, but '{column}' is {field}.")
        return np.array(
            [label for shard in self._shards for (label,) in shard.rows(range(len(shard)), [field])]
        )

    def _read_from(self, file: int, numbers: list[int]) -> list[Row]:
        if file == len(self._shards):
            return [self._padded_row() for _ in numbers]
        return [
            list(map(_column, self._fields, row)) for row in self._shards[file].rows(numbers, self._fields)
        ]

    def _padded_row(self) -> Row:
        try:
            return [_column(field, field.convert(self._padding[field.name])).copy() for field in self._fields]
        except DataError as error:
            raise DataError(f"padded_sample does not fit the schema. {error}") from None


def _spec(field: Field) -> ColumnSpec:
    if field.type == "bytes":
        # Its type depends on whether the bytes end in NUL.
        return ColumnSpec((1,))
    shape = tuple(None if size == -1 else size for size in field.shape or ())
    return ColumnSpec(shape, to_dtype("type", field.type))


def _column(field: Field, value: Any) -> Array:
    if field.type == "bytes":
        return pack_objects(np.array([value], object))
    column: Array = to_column(value) if field.type == "string" else np.asarray(value, field.type)
    return column
