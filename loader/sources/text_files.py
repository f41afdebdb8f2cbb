"""`TextFileDataset` and `CSVDataset`: one row per line or record of text files."""

from __future__ import annotations

import io
import logging
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columnar import Column, values_of
from loader._core.columns import Row
from loader._core.dtypes import ColumnSpec
from loader._core.errors import DataError
from loader._core.files import FileName, FileNames
from loader._core.operation import Specs
from loader._core.paths import faults_reported
from loader._core.ranks import check_shards
from loader._formats.storage.data_file import DataFile
from loader._formats.storage.locations import find_dataset_files, texts_for_random_access
from loader._formats.storage.options import Storage
from loader._formats.text.csv_numbers import NumberColumn
from loader._formats.text.csv_syntax import Dialect
from loader._formats.text.delimited import CsvScanner
from loader._formats.text.lines import Span, TextFile, TextRows
from loader.cache import DatasetCache
from loader.samplers import Shuffle
from loader.sources.base import SourceDataset
from loader.sources.record_files import FileRows, FileSampler, shuffle_mode

logger = logging.getLogger("loader")

_TEXT = ColumnSpec((), np.dtype(str))


class _TextRowsSource(FileRows):
    """The base of the sources whose rows are scalars parsed from text files."""

    def __init__(self, files: list[TextRows]) -> None:
        self.files = files
        if not len(self):
            paths = ", ".join(rows.file.path for rows in files)
            raise DataError(f"There are no rows of data in {paths:.500}.")

    def count_rows(self) -> list[int]:
        return list(map(len, self.files))

    def read(self, index: int) -> Row:
        file, number = self.find(index)
        return [values_of(column)[0] for column in self._columns(self._read_texts(file, [number]))]

    def read_many(self, indices: Sequence[int], as_batch: bool) -> list[Column]:
        return self._columns(self.by_file(indices, self._read_texts))

    def place(self, index: int) -> tuple[str, int]:
        file, number = self.find(index)
        return self.files[file].file.path, number

    def describe(self, index: int) -> str:
        file, number = self.find(index)
        return self.files[file].locate(number)

    def _read_texts(self, file: int, numbers: list[int]) -> list[str]:
        return self.files[file].read(numbers)

    @abstractmethod
    def _columns(self, texts: list[str]) -> list[Column]:
        """Parse the text of some rows."""


class TextSource(_TextRowsSource):
    """A source with one string per line."""

    columns = ("text",)

    def __init__(self, files: list[DataFile], encoding: str, keep_blank_lines: bool) -> None:
        texts = (TextFile(file, encoding) for file in files)
        super().__init__([TextRows(text, _kept_lines(text, keep_blank_lines)) for text in texts])

    def specs(self) -> Specs:
        return (_TEXT,)

    def _columns(self, texts: list[str]) -> list[Column]:
        return [[text.rstrip("\r\n") for text in texts]]


class CsvSource(_TextRowsSource):
    """A source with one scalar per field. `numbers` has None for text, and may be shorter than a row."""

    def __init__(
        self, files: list[DataFile], encoding: str, scanner: CsvScanner, numbers: list[NumberColumn | None]
    ) -> None:
        super().__init__([scanner.scan(TextFile(file, encoding)) for file in files])
        self.columns = scanner.names or ()
        if len(numbers) > len(self.columns):
            raise DataError(f"column_defaults has {len(numbers)} items for the columns {list(self.columns)}.")
        self._numbers = numbers + [None] * (len(self.columns) - len(numbers))
        self._dialect = scanner.dialect
        for warning in scanner.warnings.values():
            logger.warning(warning)

    def specs(self) -> Specs:
        return tuple(ColumnSpec((), number.dtype) if number else _TEXT for number in self._numbers)

    def _columns(self, texts: list[str]) -> list[Column]:
        # Unnamed, empty columns on the right fall away here.
        by_column = zip(*self._dialect.parse(texts), strict=False)
        return [
            number.parse(name, fields) if number else list(fields)
            for name, number, fields in zip(self.columns, self._numbers, by_column, strict=False)
        ]


class TextFileDataset(SourceDataset):
    """The lines of text files, in the column "text".

    The files are read once now, to keep 24 bytes for each row, so they shuffle perfectly. Compressed files
    are unpacked into memory, up to 1 GiB. A line ends at LF or CRLF, or at CR in a file without LF, and may
    have 2**26 characters. Unlike in MindSpore, byte order marks and the CR of CRLF are dropped. A wrong
    single-byte `encoding` cannot be noticed, nor can UTF-16 without its mark.

    Args:
        dataset_files: A path, a URL, a glob pattern or a list of them. The files are sorted by name.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: A bool or a `Shuffle` mode.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
        cache: A `DatasetCache` to keep the rows in.
        encoding: The files' encoding, as Python names it.
        keep_blank_lines: Whether empty lines and lines of only spaces are rows. Parallel files need this.
        storage_options: For URLs, the arguments of fsspec's file system, such as credentials.
        cache_dir: A local folder that keeps what is fetched from URLs.
        cache_limit: The most bytes in `cache_dir`. By default there is no limit.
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
        keep_blank_lines: bool = False,
        storage_options: Mapping[str, object] | None = None,
        cache_dir: FileName | None = None,
        cache_limit: int | None = None,
    ) -> None:
        mode, shards = shuffle_mode(shuffle), check_shards(num_shards, shard_id)
        checks.boolean("keep_blank_lines", keep_blank_lines)
        found = find_dataset_files(dataset_files, Storage(storage_options, cache_dir, cache_limit), [".txt"])
        self.dataset_files = [location.name for location in found]
        with faults_reported(self):
            source = TextSource(texts_for_random_access(found), check_encoding(encoding), keep_blank_lines)
        sampler = FileSampler(source, mode, num_samples, shards, "runs")
        super().__init__(source, sampler=sampler, num_parallel_workers=num_parallel_workers, cache=cache)

    def _text_files(self) -> list[TextRows]:
        assert isinstance(self._source, TextSource)
        return self._source.files


class CSVDataset(SourceDataset):
    """The rows of CSV files, with one scalar column per field. Rows without any value are left out.

    The files are indexed as by `TextFileDataset`, and must all have the same header. Without `column_names`,
    the first row is always taken for the header. Quoting follows RFC 4180, and spaces before an opening quote
    are dropped. So are spaces around names and numbers, a separator at the end of each row, and empty columns
    without a name. What could be read in two ways, such as a title above the header, is an error that names
    the argument to pass.

    A number has ASCII digits and a dot as its decimal point. Any other field in a column of numbers makes a
    bad row. Reading raises the process-wide `csv.field_size_limit()`.

    Args:
        dataset_files: A path, a URL, a glob pattern or a list of them. The files are sorted by name.
        field_delim: The character between fields.
        column_defaults: One value per column, whose type sets the column's: int32, float32 or string,
            or 64 bits for a 64-bit NumPy scalar. Columns without one are strings. NaN makes missing
            cells NaN; no other value fills a cell.
        column_names: The columns of files that have no header. By default each file's first row names them.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: A bool or a `Shuffle` mode.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
        cache: A `DatasetCache` to keep the rows in.
        encoding: The files' encoding, as Python names it.
        skip_rows: The number of lines to pass over at the top of each file, such as a title.
        quote: The character around fields that hold a separator or a line break. None turns quoting off.
        multiline: Whether a quoted field may hold lines that each look like a tab-separated row.
        storage_options: For URLs, the arguments of fsspec's file system, such as credentials.
        cache_dir: A local folder that keeps what is fetched from URLs.
        cache_limit: The most bytes in `cache_dir`. By default there is no limit.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        field_delim: str | None = ",",
        column_defaults: list[int | float | str | np.number[Any]] | None = None,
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
        quote: str | None = '"',
        multiline: bool = False,
        storage_options: Mapping[str, object] | None = None,
        cache_dir: FileName | None = None,
        cache_limit: int | None = None,
    ) -> None:
        mode, shards = shuffle_mode(shuffle), check_shards(num_shards, shard_id)
        dialect = check_dialect(field_delim, quote)
        defaults = (
            [] if column_defaults is None else checks.instance("column_defaults", column_defaults, list)
        )
        numbers = list(map(_number_column, defaults))
        names = checks.optional_column_names("column_names", None if column_names == [] else column_names)
        scanner = CsvScanner(
            dialect,
            names,
            checks.optional_integer("skip_rows", skip_rows),
            checks.boolean("multiline", multiline),
        )
        found = find_dataset_files(
            dataset_files, Storage(storage_options, cache_dir, cache_limit), [".csv", ".tsv"]
        )
        self.dataset_files = [location.name for location in found]
        with faults_reported(self):
            source = CsvSource(texts_for_random_access(found), check_encoding(encoding), scanner, numbers)
        sampler = FileSampler(source, mode, num_samples, shards, "runs")
        super().__init__(source, sampler=sampler, num_parallel_workers=num_parallel_workers, cache=cache)


def check_encoding(encoding: str) -> str:
    """Return the name of a text encoding."""
    try:
        io.TextIOWrapper(io.BytesIO(), checks.instance("encoding", encoding, str))
    except LookupError:
        raise ValueError(f'encoding must name a text encoding, such as "utf-8", got {encoding!r}.') from None
    return encoding


def check_dialect(field_delim: str | None, quote: str | None) -> Dialect:
    """Return the dialect of these arguments."""
    delimiter = "," if field_delim is None else checks.instance("field_delim", field_delim, str)
    if quote is not None and (len(checks.instance("quote", quote, str)) != 1 or quote in " \r\n\0"):
        raise ValueError(f"quote must be None or one character, not a space or a line break, got {quote!r}.")
    if len(delimiter) != 1 or delimiter in "\r\n\0" or delimiter == quote:
        raise ValueError(
            f"field_delim must be one character, not the quote or a line break, got {delimiter!r}."
        )
    return Dialect(delimiter, quote)


def _kept_lines(file: TextFile, keep_blank: bool) -> Iterator[Span]:
    return (line[:3] for line in file.lines() if keep_blank or not line[3].isspace())


def _number_column(default: object) -> NumberColumn | None:
    if isinstance(default, str):
        return None
    if not isinstance(default, int | float | np.integer | np.floating):
        raise checks.wrong_type("Each of column_defaults", default, "an int, a float or a str")
    wide = isinstance(default, np.generic) and default.itemsize >= 8
    if isinstance(default, int | np.integer):
        return NumberColumn(np.asarray(default).dtype if wide else np.dtype(np.int32))
    return NumberColumn(np.dtype(np.float64 if wide else np.float32), allows_missing=bool(np.isnan(default)))
