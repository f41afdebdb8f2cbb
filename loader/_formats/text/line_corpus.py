"""`JsonLinesCorpus` and `TextCorpus`: files with a row on each line."""

from __future__ import annotations

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from loader._core.errors import DataError
from loader._core.weights import weigh
from loader._formats.corpus import PART_BYTES, Corpus, Part, Position, column_of, faulty_block
from loader._formats.storage.background import in_parallel
from loader._formats.storage.compression import estimated_size
from loader._formats.storage.data_file import DataFile
from loader._formats.storage.identify import TEXT, ZEROS, wrong_format
from loader._formats.text import json_values, line_runs
from loader._formats.text.line_runs import LineFile, LineRun


class _LineCorpus(Corpus):
    """The base of the corpora of lines. `accepted` are the kinds of file that `wrong_format` lets pass."""

    def __init__(
        self, files: Sequence[DataFile], encoding: str, keeps_blanks: bool, accepted: Sequence[str]
    ) -> None:
        self.files = [file.name for file in files]
        self.is_remote = any(file.is_remote for file in files)
        samples = in_parallel(lambda file: file.sample(), files)
        self.checksums = [sample.checksum for sample in samples]
        self._files: list[LineFile] = []
        self._faults: dict[int, DataError] = {}
        self._counted: dict[int, int] = {}
        sizes = []
        for number, (file, sample) in enumerate(zip(files, samples, strict=True)):
            self._files.append(lines := LineFile(file, sample.head, encoding, keeps_blanks))
            if fault := wrong_format(file.name, sample.head, *accepted):
                self._faults[number] = fault
            size = estimated_size(file, lines.codec, 3)
            if not (file.has_ranges or lines.is_streamed) and size > line_runs.BLOCK_BYTES:
                self.checksums[number] = file.sample(at_any_cost=True).checksum  # as where ranges are sent
            is_whole = fault or lines.is_streamed
            sizes.append([size] if is_whole else np.diff([*range(0, size, line_runs.BLOCK_BYTES), size]))
        self.faults = list(self._faults.values())
        self.sizes = np.concatenate(sizes)
        self.block_files = np.repeat(np.arange(len(files)), list(map(len, sizes)))

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        number, block = self._block(block)
        file = self._files[number]
        if number in self._faults:
            file.file.check()
            yield from faulty_block(self._faults[number], start)
            return
        with contextlib.closing(file.runs(block, start, part_bytes)) as runs:
            yield from map(functools.partial(self._part, file), runs)

    def prefetch(self, block: int, start: Position) -> None:
        number, block = self._block(block)
        file = self._files[number]
        file.file.prefetch([file.range_of(block, start.offset)])

    def describe(self, block: int, row: int) -> str:
        number, block = self._block(block)
        name = self.files[number]
        return name if number in self._faults else f"{self._files[number].place(block, row)} of {name}"

    def rows_in(self, block: int) -> int:
        if block not in self._counted:
            number, own = self._block(block)
            runs = self._files[number].runs(own, Position(), line_runs.BLOCK_BYTES)
            self._counted[block] = max((run.end.row for run in runs), default=0)
        return self._counted[block]

    def _block(self, block: int) -> tuple[int, int]:
        """The number of a block's file, and its own number in that file."""
        number = int(self.block_files[block])
        return number, int(block - self.block_files.searchsorted(number))

    def _part(self, file: LineFile, run: LineRun) -> Part:
        file.file.check()
        name = file.file.name
        values: list[dict[str, Any]] = []
        faults: list[tuple[int, str]] = []
        is_whole_file = (
            not run.start.offset
            and run.is_last
            and (file.is_streamed or run.end.offset >= file.file.size - 2)
        )
        for row, line in enumerate(run.lines, run.start.row):
            try:
                if is_whole_file and len(run.lines) == 1:
                    self._check_only_line(name, line)
                values.append(self._parse(line))
            except (ValueError, RecursionError) as error:
                faults.append((row, self._explain(error)))
        if run.fault:
            faults.append((run.end.row - 1, run.fault))
        bad = [(row, DataError(f"{name}, {file.place_in(run, row)}: {message}")) for row, message in faults]
        rows = column_of(values)
        end = Position(run.end.row) if run.is_last else run.end
        return Part(run.start.row, end, rows, bad, weigh(rows), run.is_last)

    @abstractmethod
    def _parse(self, line: bytes) -> dict[str, Any]:
        """Return a line's row, or raise `ValueError`."""

    @abstractmethod
    def _explain(self, error: Exception) -> str:
        """Say what is wrong with a line."""

    def _check_only_line(self, name: str, line: bytes) -> None:
        """Raise `ValueError` if a file of one line is not meant as one row."""


class JsonLinesCorpus(_LineCorpus):
    """The objects of JSON Lines files, as `json.loads` gives them, with only the keys in `columns`.

    A blank line is no row.
    """

    def __init__(self, files: Sequence[DataFile], columns: tuple[str, ...] | None) -> None:
        super().__init__(files, "utf-8", False, ())
        self._columns = columns

    def _parse(self, line: bytes) -> dict[str, Any]:
        return json_values.row_of(json_values.loads(line), self._columns)

    def _explain(self, error: Exception) -> str:
        advice = "Each line must hold one JSON object. For a whole document, use read_json."
        return f"{json_values.explain(error)} {advice}"

    def _check_only_line(self, name: str, line: bytes) -> None:
        if ".jsonl" in name.rpartition("/")[2] or name.endswith(".ndjson"):
            return
        document = json_values.loads(line)
        if json_values.is_by_column(document) or json_values.keys_of_records(document):
            raise ValueError(
                "It is the only line, and holds many records. If it is one row, name the file .jsonl."
            )


class TextCorpus(_LineCorpus):
    """The lines of text files, each as `{"text": line}` without its ending."""

    def __init__(self, files: Sequence[DataFile], encoding: str, keeps_blanks: bool) -> None:
        super().__init__(files, encoding, keeps_blanks, TEXT)

    def _parse(self, line: bytes) -> dict[str, Any]:
        if line.startswith(b"\0") or line.endswith(b"\0") or ZEROS in line:
            raise ValueError('It holds NUL. The file is half downloaded, or needs encoding="utf-16-le".')
        return {"text": line.decode().rstrip("\r")}

    def _explain(self, error: Exception) -> str:
        if isinstance(error, UnicodeDecodeError):
            return f'It is not UTF-8 text, at byte {error.start + 1}. Pass its encoding, such as "cp1252".'
        return str(error)
