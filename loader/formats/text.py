"""Reads the lines of text files, and finds any of them again by its byte offset."""

from __future__ import annotations

import codecs
import itertools
import os
import re
from array import array
from collections.abc import Iterable, Iterator

from loader.errors import DataError

LONGEST_LINE = 2**26
"""In characters."""

Span = tuple[int, int, int]
"""The number of a row's first line, counted from 1, and the byte offsets of its start and its end."""

_BOM = "\ufeff"
_ENCODING_ADVICE = (
    'Pass its encoding, such as encoding="cp1252", "gbk" or "utf-16", or unpack it if it is compressed.'
)


class TextFile:
    """One file in a given encoding."""

    def __init__(self, path: str, encoding: str, advice: str = _ENCODING_ADVICE) -> None:
        self.path = path
        self._advice = advice
        with open(path, "rb") as file:
            head = file.read(2**16)
            self._version = _version(file.fileno())
        self._codec = _plain_codec(encoding, head)
        # Only the commoner ending splits lines, or a stray one would put parallel files out of step.
        text = head.decode(self._codec, "replace")
        self._newline = "\r" if len(re.findall("\r[^\r\n]", text)) > text.count("\n") else "\n"

    def lines(self) -> Iterator[tuple[int, int, int, str]]:
        """Yield each line's span and its text, which always ends in "\\n" and never in "\\r\\n"."""
        number, start = 1, 0
        # Undecodable bytes get as far as `encode` below, which knows their line.
        with open(self.path, encoding=self._codec, errors="surrogateescape", newline=self._newline) as file:
            try:
                while line := file.readline(LONGEST_LINE + 1):
                    if len(line) > LONGEST_LINE:
                        raise self.error(number, f"It is longer than the limit of {LONGEST_LINE} characters.")
                    if "\0" in line:
                        raise UnicodeError
                    end = start + len(line.encode(self._codec))
                    yield number, start, end, _clean(line)
                    number, start = number + 1, end
            except UnicodeError as error:
                raise self.error(number, f"The file is not {self._codec} text. {self._advice}") from error
        if start != self._version[0]:
            raise DataError(
                f"{self.path} cannot be indexed: it is still being written, is not a plain file, "
                f"or has lines that {self._codec} can spell in several ways. Save a copy as UTF-8."
            )

    def read(self, ranges: Iterable[tuple[int, int]]) -> list[str]:
        """Return the whole lines in each range of bytes, cleaned as `lines` cleans them."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            if _version(descriptor) != self._version:
                raise DataError(f"{self.path} has changed since the dataset was created. Create it again.")
            texts = [os.pread(descriptor, end - start, start).decode(self._codec) for start, end in ranges]
        finally:
            os.close(descriptor)
        newline = self._newline
        return ["".join(map(_clean, text.removesuffix(newline).split(newline))) for text in texts]

    def error(self, line: int, message: str) -> DataError:
        """Build the error for a fault in one line."""
        return DataError(f"{self.path}, line {line}: {message}")


class TextRows:
    """Where each row of a text file lies. It takes 24 bytes a row, and does not hold the file open."""

    def __init__(self, file: TextFile, spans: Iterable[Span]) -> None:
        self._file = file
        self._spans = array("q", itertools.chain.from_iterable(spans))

    def __len__(self) -> int:
        return len(self._spans) // 3

    def read(self, numbers: Iterable[int]) -> list[str]:
        """Return the text of some rows."""
        return self._file.read(
            (self._spans[3 * number + 1], self._spans[3 * number + 2]) for number in numbers
        )

    def locate(self, number: int) -> str:
        """Name a row's file and line."""
        return f"{self._file.path}, line {self._spans[3 * number]}"


def _clean(line: str) -> str:
    # Files that were joined have a byte order mark at each seam.
    return line.removeprefix(_BOM).rstrip("\r\n") + "\n"


def _plain_codec(encoding: str, head: bytes) -> str:
    """Name the codec that neither reads nor writes a byte order mark, so that it can start mid-file."""
    name = codecs.lookup(encoding).name
    if name in ("utf-16", "utf-32"):
        return name + ("-be" if head.startswith(_BOM.encode(name + "-be")) else "-le")
    return name.removesuffix("-sig")


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
