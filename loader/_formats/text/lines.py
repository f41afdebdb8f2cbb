"""Reads the lines of text files, and finds any of them again by its byte offset."""

from __future__ import annotations

import codecs
import io
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._formats.storage.data_file import DataFile, LocalFile
from loader._formats.storage.identify import ZEROS

LONGEST_LINE = 2**26
"""In characters."""

Span = tuple[int, int, int]
"""The number of a row's first line, counted from 1, and the byte offsets of its start and its end."""

Line = tuple[int, int, int, str]
"""A line's span, and then its text. A plain tuple, since a named one would slow the scan."""

_ZEROS = ZEROS.decode()
_BOM = "\ufeff"
_ENCODING_ADVICE = 'Pass its encoding, such as encoding="cp1252", "gbk" or "utf-16".'


class TextFile:
    """One file in a given encoding."""

    def __init__(self, file: str | DataFile, encoding: str, advice: str = _ENCODING_ADVICE) -> None:
        self._file = LocalFile(file) if isinstance(file, str) else file
        self.path = self._file.name
        self._advice = advice
        self._codec = _plain_codec(encoding, self._file.read([4], [0])[0])
        self.line_count = 0
        """Known once `lines` has run to the end."""

    def lines(self, *, split_at_cr: bool = False) -> Iterator[Line]:
        """Yield each line's span and its text, with its ending and without a byte order mark.

        A line ends at LF, as for `wc -l` and `paste`, so a stray CR cannot put parallel files out of step.
        A lone CR ends one too if `split_at_cr` is set, or if the file would otherwise be a single line.
        """
        newline = "" if split_at_cr or self._is_one_line() else "\n"
        number, start, previous = 0, 0, ""
        # Undecodable bytes get as far as `encode` below, which knows their line.
        with self._open(self._file.size, "surrogateescape", newline) as file:
            try:
                while line := file.readline(LONGEST_LINE + 1):
                    if len(line) > LONGEST_LINE:
                        message = f"It is longer than the limit of {LONGEST_LINE} characters."
                        raise self.error(number + 1, message)
                    if _ZEROS in line:
                        raise self.error(number + 1, "It holds zeros, as an unfinished download does.")
                    end = start + len(line.encode(self._codec))
                    # Files that were joined have a byte order mark at each seam.
                    text = line.removeprefix(_BOM)
                    # CR CR LF, which is CRLF written in text mode on Windows, is one ending.
                    if text and not (text == "\r\n" and previous.endswith("\r")):
                        number += 1
                        yield number, start, end, text
                    start, previous = end, text
            except UnicodeError as error:
                raise self.error(number + 1, f"The file is not {self._codec} text. {self._advice}") from error
        self.line_count = number
        if start != self._file.size:
            raise DataError(
                f"{self.path} cannot be indexed: it is still being written, is not a plain file, "
                f"or has lines that {self._codec} can spell in several ways. Save a copy as UTF-8."
            )

    def read(self, sizes: Iterable[int], starts: Iterable[int]) -> list[bytes]:
        """Return some ranges of bytes."""
        return self._file.read(sizes, starts)

    def decode(self, pieces: list[bytes]) -> list[str]:
        """Return the text of some ranges of bytes, without a byte order mark at their start."""
        return [data.decode(self._codec).removeprefix(_BOM) for data in pieces]

    def error(self, line: int, message: str) -> DataError:
        """Build the error for a fault in one line."""
        return DataError(f"{self.path}, line {line}: {message}")

    def _open(self, size: int, errors: str, newline: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._file.open([(0, size)]), self._codec, errors, newline)

    def _is_one_line(self) -> bool:
        with self._open(0, "replace", "\n") as file:
            return not (file.readline(LONGEST_LINE + 1).endswith("\n") and file.read(2**12).strip())


class TextRows:
    """An index of where each row of a text file lies. It takes 24 bytes a row, and holds no file open."""

    def __init__(self, file: TextFile, spans: Iterable[Span]) -> None:
        self.file = file
        self._spans = array("q", itertools.chain.from_iterable(spans))

    def __len__(self) -> int:
        return len(self._spans) // 3

    def read(self, numbers: Sequence[int]) -> list[str]:
        """Return the text of some rows."""
        spans = self._spans
        sizes = [spans[3 * number + 2] - spans[3 * number + 1] for number in numbers]
        return self.decode(self.file.read(sizes, [spans[3 * number + 1] for number in numbers]))

    def decode(self, pieces: list[bytes]) -> list[str]:
        """Return the text of some rows' bytes."""
        return self.file.decode(pieces)

    def byte_ranges(self) -> tuple[Array, Array]:
        """Return where each row starts, and where it ends."""
        spans = np.asarray(self._spans)
        return spans[1::3], spans[2::3]

    def locate(self, number: int) -> str:
        """Name a row's file and line."""
        return f"{self.file.path}, line {self._spans[3 * number]}"

    def line_numbers(self) -> Array:
        """Return the line that each row starts in."""
        return np.asarray(self._spans)[::3]


def _plain_codec(encoding: str, head: bytes) -> str:
    """Name the codec that neither reads nor writes a byte order mark, so that it can start mid-file."""
    name = codecs.lookup(encoding).name
    if (
        name == "utf-8"
        and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        and head[2:] != bytes(2)
    ):
        name = "utf-16"  # what Excel and PowerShell call Unicode
    if name in ("utf-16", "utf-32"):
        return name + ("-be" if head.startswith(_BOM.encode(name + "-be")) else "-le")
    return name.removesuffix("-sig")
