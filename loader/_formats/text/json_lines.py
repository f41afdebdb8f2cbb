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
from loader._formats.storage.compression import codec_of, estimated_size
from loader._formats.storage.data_file import DataFile
from loader._formats.text import line_runs
from loader._formats.text.line_runs import LineFile, LineRun

_OTHER_FORMATS = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE): "UTF-16 or UTF-32. Save it as UTF-8",
    (b"PAR1",): "a Parquet file",
    (b"PK\x03\x04",): "a zip archive. Unpack it",
}
_MOST_KEYS_SHOWN = 20


class JsonLinesCorpus(Corpus):
    """The objects of JSON Lines files, as `json.loads` gives them, with only the keys in `columns`.

    A blank line is no row.
    """

    def __init__(self, files: Sequence[DataFile], columns: tuple[str, ...] | None) -> None:
        self._columns = columns
        self.files = [file.name for file in files]
        samples = in_parallel(lambda file: file.sample(), files)
        self.checksums = [sample.checksum for sample in samples]
        codecs = [codec_of(sample.head) for sample in samples]
        self._files = list(map(LineFile, files, codecs))
        self._faults = {
            number: DataError(f"{files[number].name}: This is not JSON Lines in UTF-8. It is {what}.")
            for number, sample in enumerate(samples)
            for starts, what in _OTHER_FORMATS.items()
            if sample.head.startswith(starts)
        }
        self.faults = list(self._faults.values())
        self.is_remote = any(file.is_remote for file in files)
        counts = [
            1 if number in self._faults else file.block_count for number, file in enumerate(self._files)
        ]
        self._first_blocks = [0, *itertools.accumulate(counts)]
        self.part_counts = np.repeat([UNKNOWN if file.is_streamed else 1 for file in self._files], counts)
        sizes = [estimated_size(file, codec, 3) for file, codec in zip(files, codecs, strict=True)]
        self.sizes = np.repeat(np.array(sizes, np.int64), counts)
        for size, first, count in zip(sizes, self._first_blocks, counts, strict=False):
            if count > 1:
                self.sizes[first : first + count] = np.diff([*range(0, size, line_runs.BLOCK_BYTES), size])

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        number, block = self._block(block)
        file = self._files[number]
        if number in self._faults:
            file.file.check()
            if not start.row:
                yield Part(0, Position(1), [], [(0, DataError(*self._faults[number].args))], 0, True)
            return
        with contextlib.closing(file.runs(block, start, part_bytes)) as runs:
            yield from map(lambda run: self._part(run, file), runs)  # noqa: C417  # it keeps no run

    def prefetch(self, block: int, start: Position) -> None:
        number, block = self._block(block)
        file = self._files[number]
        file.file.prefetch([file.range_of(block, start.offset)])

    def describe(self, block: int, row: int) -> str:
        number, block = self._block(block)
        name = self.files[number]
        return name if number in self._faults else f"{self._files[number].place(block, row)} of {name}"

    def _block(self, block: int) -> tuple[int, int]:
        """The number of a block's file, and its own number in that file."""
        number = bisect.bisect_right(self._first_blocks, block) - 1
        return number, int(block) - self._first_blocks[number]

    def _part(self, run: LineRun, file: LineFile) -> Part:
        file.file.check()
        name = file.file.name
        values: list[dict[str, Any]] = []
        faults: list[tuple[int, str]] = []
        for row, line in enumerate(run.lines, run.start.row):
            try:
                values.append(self._parse(line))
            except (ValueError, RecursionError) as error:
                faults.append((row, _explain(error)))
        if run.fault:
            faults.append((run.end.row - 1, run.fault))
        bad = [(row, DataError(f"{name}, {file.place_in(run, row)}: {message}")) for row, message in faults]
        rows = Table.of(values) or list(map(Item, values))
        nbytes = weigh(rows)
        end = Position(run.end.row) if run.is_last else run.end
        return Part(run.start.row, end, rows, bad, nbytes, run.is_last)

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
