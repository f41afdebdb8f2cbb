"""`TextFileDataset` and `CSVDataset`: one row per line or record of text files."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from loader import checks
from loader.columns import Row
from loader.dtypes import ColumnSpec
from loader.errors import DataError
from loader.formats.delimited import CsvScanner, parse_rows
from loader.formats.text import Span, TextFile, TextRows
from loader.operation import Specs
from loader.samplers import Shuffle
from loader.sources.base import SourceDataset, check_shards
from loader.sources.files import FileNames, find_files
from loader.sources.paths import faults_reported
from loader.sources.record_files import FileRows, FileSampler, shuffle_mode

if TYPE_CHECKING:
    from loader.cache import DatasetCache

_TEXT = np.dtype(str)

Values = tuple[Any, ...]
"""A row as strings and NumPy scalars."""


class TextSource(FileRows):
    """One string per line."""

    columns: tuple[str, ...] = ("text",)

    def __init__(self, paths: list[str], encoding: str, scan: Callable[[TextFile], Iterator[Span]]) -> None:
        files = (TextFile(path, encoding) for path in paths)
        self._files = [TextRows(file, scan(file)) for file in files]
        if not len(self):
            raise DataError(f"There are no rows of data in {', '.join(paths):.500}.")

    def count_rows(self) -> list[int]:
        return list(map(len, self._files))

    def specs(self) -> Specs:
        return (ColumnSpec((), _TEXT),)

    def read(self, index: int) -> Row:
        file, number = self.find(index)
        return list(map(np.array, self._parse(self._files[file].read([number]))[0]))

    def read_many(self, indices: Sequence[int]) -> list[Row]:
        return [list(map(np.array, values)) for values in self._values(indices)]

    def gather(self, indices: Sequence[int]) -> Row:
        return list(map(np.array, zip(*self._values(indices), strict=True)))

    def describe(self, index: int) -> str:
        file, number = self.find(index)
        return self._files[file].locate(number)

    def _values(self, indices: Sequence[int]) -> list[Values]:
        return self._parse(self.by_file(indices, lambda file, numbers: self._files[file].read(numbers)))

    def _parse(self, texts: list[str]) -> list[Values]:
        return [(text[:-1],) for text in texts]


class CsvSource(TextSource):
    """One scalar per field."""

    def __init__(
        self, paths: list[str], encoding: str, scanner: CsvScanner, types: list[np.dtype[Any]]
    ) -> None:
        super().__init__(paths, encoding, scanner.scan)
        self.columns = scanner.names or ()
        if len(types) > len(self.columns):
            raise DataError(f"column_defaults has {len(types)} items for the columns {list(self.columns)}.")
        self._types = types + [_TEXT] * (len(self.columns) - len(types))
        self._delimiter = scanner.delimiter

    def specs(self) -> Specs:
        return tuple(ColumnSpec((), dtype) for dtype in self._types)

    def _parse(self, texts: list[str]) -> list[Values]:
        # Unnamed, empty columns on the right fall away here.
        by_column = zip(*parse_rows(texts, self._delimiter), strict=False)
        return list(zip(*map(_convert, self.columns, self._types, by_column), strict=True))


class TextFileDataset(SourceDataset):
    """The lines of text files, in the column "text". Blank lines are left out.

    Args:
        dataset_files: A path, a glob pattern or a list of them. The files are sorted by name.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: A bool or a `Shuffle` mode.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
        cache: A `DatasetCache` to keep the rows in.
        encoding: The files' encoding, as Python names it.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        mode, shards = shuffle_mode(shuffle), check_shards(num_shards, shard_id)
        self.dataset_files = find_files(dataset_files)
        with faults_reported(self):
            source = TextSource(self.dataset_files, _check_encoding(encoding), _filled_lines)
        sampler = FileSampler(source, mode, num_samples, shards, "runs")
        super().__init__(source, sampler=sampler, num_parallel_workers=num_parallel_workers, cache=cache)


class CSVDataset(SourceDataset):
    """The rows of CSV files, with one scalar column per field. Rows without any value are left out.

    Args:
        dataset_files: A path, a glob pattern or a list of them. The files are sorted by name.
        field_delim: The character between fields.
        column_defaults: One value per column, whose type sets the column's: int32, float32 or string.
            Columns without one are strings. The values themselves are not used.
        column_names: The columns of files that have no header. By default each file's first row names them.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: A bool or a `Shuffle` mode.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
        cache: A `DatasetCache` to keep the rows in.
        encoding: The files' encoding, as Python names it.
        skip_rows: The number of lines to pass over at the top of each file, such as a title.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        field_delim: str | None = ",",
        column_defaults: list[int | float | str] | None = None,
        column_names: str | Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        encoding: str = "utf-8",
        skip_rows: int | None = None,
    ) -> None:
        mode, shards = shuffle_mode(shuffle), check_shards(num_shards, shard_id)
        delimiter = "," if field_delim is None else checks.instance("field_delim", field_delim, str)
        if len(delimiter) != 1 or delimiter in '"\r\n\0':
            raise ValueError(
                f"field_delim must be one character, not a quote or a line break, got {delimiter!r}."
            )
        defaults = (
            [] if column_defaults is None else checks.instance("column_defaults", column_defaults, list)
        )
        types = list(map(_type_of_default, defaults))
        names = checks.optional_column_names("column_names", None if column_names == [] else column_names)
        scanner = CsvScanner(delimiter, names, checks.optional_integer("skip_rows", skip_rows))
        self.dataset_files = find_files(dataset_files)
        with faults_reported(self):
            source = CsvSource(self.dataset_files, _check_encoding(encoding), scanner, types)
        sampler = FileSampler(source, mode, num_samples, shards, "runs")
        super().__init__(source, sampler=sampler, num_parallel_workers=num_parallel_workers, cache=cache)


def _check_encoding(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), checks.instance("encoding", encoding, str))
    except LookupError:
        raise ValueError(f'encoding must name a text encoding, such as "utf-8", got {encoding!r}.') from None
    return encoding


def _filled_lines(file: TextFile) -> Iterator[Span]:
    return ((number, start, end) for number, start, end, text in file.lines() if not text.isspace())


def _type_of_default(value: object) -> np.dtype[Any]:
    if isinstance(value, str):
        return _TEXT
    if isinstance(value, int | np.integer):
        return np.dtype(np.int32)
    if isinstance(value, float | np.floating):
        return np.dtype(np.float32)
    raise checks.wrong_type("Each of column_defaults", value, "an int, a float or a str")


def _convert(name: str, dtype: np.dtype[Any], fields: tuple[str, ...]) -> Iterable[Any]:
    if dtype.kind == "U":
        return fields
    try:
        if dtype.kind == "f":
            with np.errstate(over="raise"):
                return np.array(list(map(float, fields))).astype(dtype)
        # pandas writes 3 as 3.0 once a column has had a gap.
        integers = np.array([int(field.removesuffix(".0")) for field in fields], np.int64)
        if (integers != integers.astype(dtype)).any():
            raise OverflowError
        return integers.astype(dtype)
    except (ValueError, ArithmeticError) as error:
        # After a fault in several rows the engine reads each alone, so only that message is seen.
        raise DataError(
            f"The column '{name}' holds {fields[0]!r:.80}, which is no {dtype.name}. "
            'To read it as text and convert it in a map, give it "" in column_defaults.'
        ) from error
