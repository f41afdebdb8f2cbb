"""Cuts a plain or compressed file into runs of whole lines, and finds the line number of a row."""

from __future__ import annotations

import bisect
import codecs
import contextlib
from collections.abc import Generator, Iterator
from io import BufferedReader, TextIOWrapper
from typing import NamedTuple

from loader._formats.corpus import Position
from loader._formats.storage.compression import Decoded, codec_of, damage_of, opened, pieces_of
from loader._formats.storage.data_file import ByteRange, DataFile

BLOCK_BYTES = 2 << 20
"""A block of a plain file has the lines that start in so many bytes. Stored states rest on it."""

MOST_BYTES_WITHOUT_RANGES = 32 << 20
"""Of a plain file whose server sends no ranges, so that each block fetches all that is before it."""

LONGEST_LINE = 1 << 26
"""In bytes."""

FARTHEST_COUNT = 1 << 28
"""How many bytes may be read only to learn a line's number."""

_USUAL_OVERHANG = 1 << 15
_TOO_LONG = f"It is longer than the limit of {LONGEST_LINE:,} bytes."


class LineRun(NamedTuple):
    """Some lines of a block. Each is a row, unless it is blank and those are left out.

    Attributes:
        start: Where it begins. An offset counts the bytes of the file's contents.
        end: Where the next run begins.
        lines_before: The lines of the file before it, if they have been counted.
        lines: The rows, without a byte order mark.
        blanks: For each blank line, the rows of the block before it.
        fault: What is wrong with one more row, after `lines`, that could not be read.
    """

    start: Position
    end: Position
    lines_before: int | None
    lines: list[bytes]
    blanks: list[int]
    fault: str | None
    is_last: bool


class LineFile:
    """A file of lines. A block is `BLOCK_BYTES` of it, or all of one that is compressed or recoded."""

    def __init__(self, file: DataFile, head: bytes, encoding: str, keeps_blanks: bool) -> None:
        self.file, self.codec, self._keeps_blanks = file, codec_of(head), keeps_blanks
        self._recoded_from = _encoding_to_recode(b"" if self.codec else head, encoding)
        self.is_streamed = bool(self.codec or self._recoded_from)
        if not self.is_streamed:  # blocks must not depend on what a server answers
            file.require_ranges(MOST_BYTES_WITHOUT_RANGES)
        # Faults come in crowds, so what is learnt in naming one is kept.
        self._lines_before = {0: 0}
        self._last_named: tuple[int, LineRun] | None = None

    def range_of(self, block: int, offset: int) -> ByteRange:
        """The bytes that a block needs from an offset on, unless its last line is a long one."""
        if self.is_streamed:
            return 0, self.file.size
        begin = block * BLOCK_BYTES
        return offset or max(begin - 1, 0), min(begin + BLOCK_BYTES + _USUAL_OVERHANG, self.file.size)

    def runs(self, block: int, start: Position, run_bytes: int) -> Generator[LineRun, None, None]:
        """Yield the run that holds a row, and all after it. Only the last may have no rows."""
        span = self.range_of(block, start.offset)
        with opened(self.file, self.codec, span) as stored:
            source = Decoded(_recoded(stored, self._recoded_from)) if self._recoded_from else stored
            at = start if start.offset else Position()
            if self.is_streamed:
                cutter = _Cutter(source, at, _skip(source, at.offset), None, self._keeps_blanks)
            else:
                stop = min((block + 1) * BLOCK_BYTES, self.file.size)
                source.seek(span[0])
                if block and not at.offset:
                    at = Position(0, span[0] + len(source.readline(stop - span[0])))
                cutter = _Cutter(source, at, None, stop, self._keeps_blanks)
            # Through an iterator, so that no run stays in this frame while the caller waits.
            yield from filter(
                lambda run: _is_wanted(run, start.row), iter(lambda: cutter.next(run_bytes), None)
            )

    def place(self, block: int, row: int) -> str:
        """Name the line of a row."""
        known, run = self._last_named or (None, None)
        if known == block and run and run.start.row <= row < run.end.row:
            return self.place_in(run, row)
        with contextlib.closing(self.runs(block, Position(), BLOCK_BYTES)) as runs:
            for run in runs:
                if row < run.end.row:
                    self._last_named = block, run._replace(lines=[])
                    return self.place_in(run, row)
                if run.end.offset > FARTHEST_COUNT:
                    break
        return f"non-blank line {row + 1}"

    def place_in(self, run: LineRun, row: int) -> str:
        """Name the line of a row of a run."""
        line = row - run.start.row + 1 + bisect.bisect_right(run.blanks, row)
        before = self._count_lines(run.start.offset) if run.lines_before is None else run.lines_before
        return f"line {line} from byte {run.start.offset}" if before is None else f"line {before + line}"

    def _count_lines(self, offset: int) -> int | None:
        if offset > FARTHEST_COUNT:
            return None
        known = max(start for start in list(self._lines_before) if start <= offset)
        if known < offset:
            with opened(self.file, None, (known, offset)) as source:
                source.seek(known)
                self._lines_before[offset] = self._lines_before[known] + _skip(source, offset - known)
        return self._lines_before[offset]


class _Cutter:
    """Reads one run after another, of the lines that start before the byte `stop`."""

    def __init__(
        self, source: BufferedReader, at: Position, lines: int | None, stop: int | None, keeps_blanks: bool
    ) -> None:
        self._keeps_blanks = keeps_blanks
        self._source, self._at, self._lines, self._stop = source, at, lines, stop
        self._has_ended = False

    def next(self, size: int) -> LineRun | None:
        if self._has_ended:
            return None
        source, start, lines_before = self._source, self._at, self._lines
        data = source.read(size if self._stop is None else min(size, self._stop - start.offset))
        *lines, last = data.split(b"\n")
        offset, fault = start.offset + len(data), None
        if last:
            rest = source.readline(max(0, LONGEST_LINE + 1 - len(last)))
            offset += len(rest)
            last += rest
        if len(last) > LONGEST_LINE and not last.endswith(b"\n"):
            fault = _TOO_LONG
            while (self._stop is None or offset < self._stop) and (rest := source.readline(BLOCK_BYTES)):
                offset += len(rest)
                if rest.endswith(b"\n"):
                    break
        self._has_ended = offset >= self._stop if self._stop is not None and data else not source.peek(1)
        self._has_ended |= not data
        if self._has_ended and (damage := damage_of(source)):
            fault = fault or f"The file is cut off or damaged, at this line or before: {damage}."
        if last.endswith(b"\n") or (last and not fault):
            lines.append(last.removesuffix(b"\n"))
        rows, blanks = _rows_and_blanks(lines, start.row, self._keeps_blanks)
        self._at = Position(start.row + len(rows) + bool(fault), offset)
        if lines_before is not None:
            self._lines = lines_before + len(lines) + bool(fault)
        return LineRun(start, self._at, lines_before, rows, blanks, fault, self._has_ended)


def _is_wanted(run: LineRun, row: int) -> bool:
    return run.end.row > max(row, run.start.row) or (run.is_last and run.start.row >= row)


def _skip(source: BufferedReader, size: int) -> int:
    """Pass over some bytes, and count their newlines."""
    return sum(piece.count(b"\n") for piece in pieces_of(source, size))


def _encoding_to_recode(head: bytes, encoding: str) -> str | None:
    """The encoding of a file whose bytes are not UTF-8 lines that end in LF."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    ends_lines_in_cr = b"\n" not in head and b"\r" in head.rstrip(b"\r")
    return encoding if ends_lines_in_cr or not codecs.lookup(encoding).name.startswith("utf-8") else None


def _recoded(source: BufferedReader, encoding: str) -> Iterator[bytes]:
    """Yield a file as UTF-8. A lone CR ends a line only in a file that does not start with other endings."""
    text = TextIOWrapper(source, encoding, newline="")
    piece = text.read(1 << 14)
    ending = "\r" if "\r" in piece[:-1] and "\n" not in piece else "\n"
    while piece:
        yield piece.replace(ending, "\n").encode()
        piece = text.read(1 << 14)
    if damage := damage_of(source):
        raise EOFError(damage)


def _rows_and_blanks(lines: list[bytes], first_row: int, keeps_blanks: bool) -> tuple[list[bytes], list[int]]:
    rows: list[bytes] = []
    blanks = []
    for line in lines:
        line = line.removeprefix(codecs.BOM_UTF8)  # files that were joined have one at each seam
        if keeps_blanks or (line and not line.isspace()):
            rows.append(line)
        else:
            blanks.append(first_row + len(rows))
    return rows, blanks
