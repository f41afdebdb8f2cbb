"""`CsvCorpus`: CSV files as dicts. One pass finds the rows and the types, so that both are exact."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from loader._core.errors import DataError
from loader._core.table import Table, field_of
from loader._formats.corpus import PART_BYTES, Corpus, Part, Position
from loader._formats.storage.compression import Unpacked, codec_of, pieces_of
from loader._formats.storage.data_file import DataFile
from loader._formats.storage.identify import TEXT, wrong_format
from loader._formats.text import line_runs
from loader._formats.text.delimited import CsvScanner
from loader._formats.text.lines import TextFile, TextRows

_MISSING = frozenset({"", "NA", "N/A", "#N/A", "<NA>", "NULL", "null", "None"})
# A leading zero or a plus marks a code, such as a postcode or a phone number.
_WHOLE = r"-?(?:0|[1-9][0-9]{0,99})"
_SPELLINGS: dict[type, re.Pattern[str]] = {
    int: re.compile(_WHOLE),
    float: re.compile(rf"(?:{_WHOLE}(?:\.[0-9]*)?|-?\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|-?inf(?:inity)?)"),
}
_ROWS_AT_ONCE = 4096


class CsvCorpus(Corpus):
    """The rows of CSV files. A block is about `BLOCK_BYTES` of rows, or all of a compressed file."""

    def __init__(
        self,
        files: Sequence[DataFile],
        columns: tuple[str, ...] | None,
        scanner: CsvScanner,
        encoding: str,
        types: Mapping[str, Callable[[str], Any]],
    ) -> None:
        self.files, self.checksums = [file.name for file in files], []
        self.is_remote = any(file.is_remote for file in files)
        self._dialect, guesses = scanner.dialect, _TypeGuesses()
        self._files: list[tuple[DataFile, TextRows]] = []
        blocks = []
        for number, file in enumerate(files):
            sample = file.sample()
            if not (codec := codec_of(sample.head)):
                file.require_ranges(line_runs.MOST_BYTES_WITHOUT_RANGES)
            self.checksums.append(sample.checksum)
            if fault := wrong_format(file.name, sample.head, *TEXT):
                raise fault
            contents = Unpacked(file, codec) if codec else file
            rows = scanner.scan(TextFile(contents, encoding), guesses.add)
            self._files.append((contents, rows))
            starts, ends = rows.byte_ranges()
            stretches = starts // line_runs.BLOCK_BYTES * (codec is None)
            edges = [*np.unique(stretches, return_index=True)[1], len(rows)]
            blocks += [(number, a, b - a, ends[b - 1] - starts[a]) for a, b in itertools.pairwise(edges)]
        self.block_files, self._firsts, self.row_counts, self.sizes = (
            np.array(blocks, np.int64).reshape(-1, 4).T
        )
        names = list(scanner.names or ())
        if unknown := [name for name in (*(columns or ()), *types) if name not in names]:
            raise DataError(f"{self.files[0]}: It has no column {unknown[0]!r}. Its columns are {names}.")
        found = dict(zip(names, guesses.types(), strict=False))
        self._columns = {
            name: (names.index(name), types.get(name) or found.get(name, str)) for name in columns or names
        }

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        assert self.row_counts is not None
        (file, rows), base = self._files[self.block_files[block]], int(self._firsts[block])
        starts, ends = (each[base : base + self.row_counts[block]] for each in rows.byte_ranges())
        if (first := start.row) >= len(starts):
            return
        at = int(starts[first])
        with file.open([(at, int(ends[-1]))]) as source:
            if source.seekable():
                source.seek(at)
            else:
                sum(map(len, pieces_of(source, at)))
            while first < len(starts):
                end = max(first + 1, int(ends.searchsorted(starts[first] + part_bytes, "right")))
                data = source.read(int(ends[end - 1]) - at)
                file.check()
                spans = zip((starts[first:end] - at).tolist(), (ends[first:end] - at).tolist(), strict=True)
                texts = rows.decode([data[a:b] for a, b in spans])
                yield self._part(texts, block, first, end == len(starts))
                first, at = end, at + len(data)

    def describe(self, block: int, row: int) -> str:
        _, rows = self._files[int(self.block_files[block])]
        return rows.locate(int(self._firsts[block]) + row)

    def _part(self, texts: list[str], block: int, first: int, is_last: bool) -> Part:
        records = list(self._dialect.parse(texts))
        bad: list[tuple[int, BaseException]] = []
        try:
            table = self._table(records)
        except ValueError:
            good = []
            for row, record in enumerate(records, first):
                try:
                    self._table([record])
                    good.append(record)
                except ValueError as error:
                    bad.append((row, DataError(f"{self.describe(block, row)}: {error}.")))
            table = self._table(good)
        return Part(first, Position(first + len(texts)), table, bad, table.nbytes, is_last)

    def _table(self, records: list[list[str]]) -> Table:
        fields = {}
        for name, (number, convert) in self._columns.items():
            values: list[Any] = [record[number] for record in records]
            if convert is not str:
                values = [None if text in _MISSING else convert(text) for text in map(str.strip, values)]
            fields[name] = field_of(values)
        return Table(fields)


class _TypeGuesses:
    """Finds for each column the first of int, float and str that all its values fit."""

    def __init__(self) -> None:
        self._types: dict[int, type | None] = {}
        self._waiting: list[list[str]] = []

    def add(self, fields: list[str]) -> None:
        self._waiting.append(fields)
        if len(self._waiting) == _ROWS_AT_ONCE:
            self.types()

    def types(self) -> list[type]:
        for number, column in enumerate(zip(*self._waiting, strict=False)):
            kind = self._types.setdefault(number, None)
            if kind is not str and (texts := set(map(str.strip, column)) - _MISSING):
                candidates = [float] if kind is float else [int, float]
                fitting = (each for each in candidates if all(map(_SPELLINGS[each].fullmatch, texts)))
                self._types[number] = next(fitting, str)
        self._waiting.clear()
        return [kind or str for kind in self._types.values()]
