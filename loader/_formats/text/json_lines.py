"""`JsonLinesCorpus`: files with a JSON object on each line."""

from __future__ import annotations

import bisect
import codecs
import contextlib
import itertools
import json
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from loader._core.errors import DataError
from loader._core.items import Item
from loader._core.table import Table
from loader._core.weights import weigh
from loader._formats.corpus import PART_BYTES, UNKNOWN, Corpus, Part, Position
from loader._formats.storage.background import in_parallel
from loader._formats.storage.compression import codec_of
from loader._formats.storage.data_file import DataFile
from loader._formats.text.line_runs import (
    LineFinder,
    LineRun,
    is_streamed,
    range_to_read,
    run_in_range,
    runs_of_stream,
)

_OTHER_FORMATS = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE): "UTF-16 or UTF-32. Save it as UTF-8",
    (b"PAR1",): "a Parquet file",
    (b"PK\x03\x04",): "a zip archive. Unpack it",
}
_MOST_KEYS_SHOWN = 20


class JsonLinesCorpus(Corpus):
    """The objects of JSON Lines files, as `json.loads` gives them, with only the keys in `columns`.

    A block is `PART_BYTES` of a plain file, or all of a streamed one. A blank line is no row.
    """

    def __init__(self, files: Sequence[DataFile], columns: tuple[str, ...] | None) -> None:
        self._files, self._columns = list(files), columns
        self.files = [file.name for file in files]
        samples = in_parallel(lambda file: file.sample(), files)
        self.checksums = [sample.checksum for sample in samples]
        self._codecs = [codec_of(sample.head) for sample in samples]
        self._faults = {
            number: DataError(f"{files[number].name}: This is not JSON Lines in UTF-8. It is {what}.")
            for number, sample in enumerate(samples)
            for starts, what in _OTHER_FORMATS.items()
            if sample.head.startswith(starts)
        }
        self.faults = list(self._faults.values())
        self.is_remote = any(file.is_remote for file in files)
        streamed = list(map(is_streamed, files, self._codecs))
        counts = [
            1 if streamed[number] or number in self._faults else -(-file.size // PART_BYTES)
            for number, file in enumerate(files)
        ]
        self._first_blocks = [0, *itertools.accumulate(counts)]
        self.part_counts = np.repeat(np.where(streamed, UNKNOWN, 1), counts)
        self._finders: dict[int, LineFinder] = {}

    def read(self, block: int, start: Position) -> Generator[Part, None, None]:
        number, begin = self._block(block)
        file, codec = self._files[number], self._codecs[number]
        if number in self._faults:
            file.check()
            if not start.row:
                yield Part(0, Position(1), [], [(0, DataError(*self._faults[number].args))], 0, True)
            return
        finder = self._finder(number)
        runs = (
            runs_of_stream(file, codec)
            if is_streamed(file, codec)
            else (run_in_range(file, at) for at in [begin])
        )
        with contextlib.closing(runs):
            for run in runs:
                finder.note(run)
                if run.end_row > start.row or (run.is_last and run.first_row == start.row):
                    file.check()
                    yield self._part(run, file.name, finder)

    def prefetch(self, block: int, start: Position) -> None:
        number, begin = self._block(block)
        file = self._files[number]
        file.prefetch(
            [(0, file.size) if is_streamed(file, self._codecs[number]) else range_to_read(file, begin)]
        )

    def describe(self, block: int, row: int) -> str:
        number, begin = self._block(block)
        name = self.files[number]
        return name if number in self._faults else f"{self._finder(number).place(begin, row)} of {name}"

    def _block(self, block: int) -> tuple[int, int]:
        """The number of a block's file, and the byte at which it begins."""
        number = bisect.bisect_right(self._first_blocks, block) - 1
        return number, (int(block) - self._first_blocks[number]) * PART_BYTES

    def _finder(self, number: int) -> LineFinder:
        return self._finders.setdefault(number, LineFinder(self._files[number], self._codecs[number]))

    def _part(self, run: LineRun, name: str, finder: LineFinder) -> Part:
        values: list[dict[str, Any]] = []
        faults: list[tuple[int, str]] = []
        for row, line in enumerate(run.lines, run.first_row):
            try:
                values.append(self._parse(line))
            except (ValueError, RecursionError) as error:
                faults.append((row, _explain(error)))
        if run.fault:
            faults.append((run.end_row - 1, run.fault))
        bad = [(row, DataError(f"{name}, {finder.place_in(run, row)}: {message}")) for row, message in faults]
        rows = Table.of(values) or list(map(Item, values))
        nbytes = weigh(rows) if self._columns else sum(map(len, run.lines))
        return Part(run.first_row, Position(run.end_row), rows, bad, nbytes, run.is_last)

    def _parse(self, line: bytes) -> dict[str, Any]:
        value = json.loads(line.decode())
        if type(value) is not dict:
            raise ValueError(f"Each line must hold one JSON object, and this holds a {type(value).__name__}.")
        if not self._columns:
            return value
        if not (row := {name: value[name] for name in self._columns if name in value}):
            keys = list(value)[:_MOST_KEYS_SHOWN]
            raise ValueError(f"It has none of the columns {list(self._columns)}. Its keys are {keys}.")
        return row


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"It is not UTF-8 text, at byte {error.start + 1} of the line. Save the file as UTF-8."
    if isinstance(error, json.JSONDecodeError):
        return (
            f"It is not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}. "
            "Each line must hold one whole object."
        )
    return "It is nested too deeply." if isinstance(error, RecursionError) else str(error)
