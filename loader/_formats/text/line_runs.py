"""Cuts a plain or compressed file into runs of whole lines, and finds the line number of a row."""

from __future__ import annotations

import bisect
import codecs
import contextlib
import itertools
from collections.abc import Generator
from typing import BinaryIO, NamedTuple

from loader._formats.corpus import PART_BYTES
from loader._formats.storage.compression import damage_of, opened
from loader._formats.storage.data_file import ByteRange, DataFile

LONGEST_LINE = 1 << 26
"""In bytes."""

FARTHEST_COUNT = 1 << 28
"""How many bytes may be read only to learn a line's number."""

_USUAL_OVERHANG = 1 << 15
_TOO_LONG = f"It is longer than the limit of {LONGEST_LINE:,} bytes."


class LineRun(NamedTuple):
    """The lines that start in about `PART_BYTES` of a file. Each is a row, unless it is blank.

    Attributes:
        offset: The byte at which the first line starts or, in a stream, the runs before it.
        first_row: The rows of the block before it.
        lines: The rows, without a byte order mark.
        blanks: For each blank line, the rows of the block before it.
        fault: What is wrong with one more row, after `lines`, that could not be read.
    """

    offset: int
    first_row: int
    lines: list[bytes]
    blanks: list[int]
    fault: str | None
    is_last: bool

    @property
    def end_row(self) -> int:
        """The rows of the block up to its end."""
        return self.first_row + len(self.lines) + bool(self.fault)


def is_streamed(file: DataFile, codec: str | None) -> bool:
    """Whether a file can only be read from its start."""
    return bool(codec) or not file.has_ranges


def range_to_read(file: DataFile, begin: int) -> ByteRange:
    """The bytes that `run_in_range` needs, unless its last line is a long one."""
    return max(begin - 1, 0), min(begin + PART_BYTES + _USUAL_OVERHANG, file.size)


def run_in_range(file: DataFile, begin: int) -> LineRun:
    """Return the lines that start in the `PART_BYTES` from `begin` on."""
    before, end = max(begin - 1, 0), min(begin + PART_BYTES, file.size)
    with file.open([range_to_read(file, begin)]) as source:
        source.seek(before)
        offset = before + len(source.readline(end - before)) if begin else 0
        lines, is_too_long = _read_lines(source, end - offset)
    if lines and not lines[-1]:
        lines.pop()
    return _run(offset, 0, lines, _TOO_LONG if is_too_long else None, True)


def runs_of_stream(file: DataFile, codec: str | None) -> Generator[LineRun, None, None]:
    """Yield all the lines of a file."""
    first_row = 0
    with opened(file, codec, 0) as source:
        for number in itertools.count():
            lines, is_too_long = _read_lines(source, PART_BYTES)
            is_last = not is_too_long and not source.peek(1)
            fault = _TOO_LONG if is_too_long else None
            if is_last and (damage := damage_of(source)):
                fault = f"The compressed data is cut off or damaged, at this line or before: {damage}."
            if lines and (fault or not lines[-1]):
                lines.pop()
            run = _run(number, first_row, lines, fault, is_last)
            yield run
            if is_last:
                return
            first_row = run.end_row
            while is_too_long and (rest := source.readline(PART_BYTES)):
                is_too_long = not rest.endswith(b"\n")


def _read_lines(source: BinaryIO, size: int) -> tuple[list[bytes], bool]:
    """Read `size` bytes and the rest of their last line, and say whether that is too long.

    The last of the lines is what follows the last newline. It is empty in the place of one too long.
    """
    lines = source.read(size).split(b"\n")
    if lines[-1]:
        last = lines.pop()
        last += source.readline(LONGEST_LINE + 1 - len(last))
        if last.endswith(b"\n"):
            return [*lines, last[:-1], b""], False
        if len(last) > LONGEST_LINE:
            return [*lines, b""], True
        lines.append(last)
    return lines, False


def _run(offset: int, first_row: int, lines: list[bytes], fault: str | None, is_last: bool) -> LineRun:
    rows: list[bytes] = []
    blanks = []
    for line in lines:
        line = line.removeprefix(codecs.BOM_UTF8)  # files that were joined have one at each seam
        if line and not line.isspace():
            rows.append(line)
        else:
            blanks.append(first_row + len(rows))
    return LineRun(offset, first_row, rows, blanks, fault, is_last)


class LineFinder:
    """Says which line of a file a row is on. It keeps its counts, since faults come in crowds."""

    def __init__(self, file: DataFile, codec: str | None) -> None:
        self._file, self._codec = file, codec
        self._is_streamed = is_streamed(file, codec)
        self._lines_before = {0: 0}  # by offset, in a file of ranges
        self._last_run: tuple[int, LineRun] | None = None
        self._runs_seen = self._rows_seen = 0  # in a stream, with the blank lines among them
        self._blanks: list[int] = []

    def note(self, run: LineRun) -> None:
        """Learn from a run that was read anyway."""
        if self._is_streamed and run.offset == self._runs_seen:
            self._blanks += run.blanks
            self._runs_seen, self._rows_seen = run.offset + 1, run.end_row

    def place(self, begin: int, row: int) -> str:
        """Name the line of a row of the block that begins at a byte."""
        if not self._is_streamed:
            if not (last := self._last_run) or last[0] != begin:
                last = self._last_run = begin, run_in_range(self._file, begin)._replace(lines=[])
            return self.place_in(last[1], row)
        if row >= self._rows_seen:
            with contextlib.closing(runs_of_stream(self._file, self._codec)) as runs:
                for _, run in zip(range(FARTHEST_COUNT // PART_BYTES), runs, strict=False):
                    self.note(run)
                    if row < self._rows_seen:
                        break
        if row >= self._rows_seen:
            return f"non-blank line {row + 1}"
        return f"line {row + 1 + bisect.bisect_right(self._blanks, row)}"

    def place_in(self, run: LineRun, row: int) -> str:
        """Name the line of a row of a run that has been noted."""
        if self._is_streamed:
            return self.place(0, row)
        line = row + 1 + bisect.bisect_right(run.blanks, row)
        before = self._count_lines(run.offset)
        return f"line {line} from byte {run.offset}" if before is None else f"line {before + line}"

    def _count_lines(self, offset: int) -> int | None:
        if offset > FARTHEST_COUNT:
            return None
        known = max(start for start in list(self._lines_before) if start <= offset)
        count = self._lines_before[known]
        if known < offset:
            with self._file.open([(known, offset)]) as source:
                source.seek(known)
                for start in range(known, offset, PART_BYTES):
                    count += source.read(min(PART_BYTES, offset - start)).count(b"\n")
            self._lines_before[offset] = count
        return count
