"""Splits CSV text into rows and fields with the `csv` module, and notes where each row lies."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from loader._core.errors import DataError
from loader._formats.text.lines import LONGEST_LINE, Line, Span, TextFile, TextRows

Record = tuple[Span, list[str]]
"""Where a row lies, and its fields."""

_COMMON_DELIMITERS = ",;\t|"
_BYTES_PARSED_IN_FULL = 2**20


@dataclass(frozen=True)
class Dialect:
    """The character between fields, and the one around them, if any."""

    delimiter: str
    quote: str | None

    def parse(self, lines: Iterable[str], skip_spaces: bool = False) -> Iterator[list[str]]:
        """Split text into rows of fields."""
        # The csv module has one limit for the whole process, by default shorter than many documents.
        # A field that passes the scan has a first line, a last line and at most as much between them.
        if csv.field_size_limit() < 3 * LONGEST_LINE:
            csv.field_size_limit(3 * LONGEST_LINE)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=skip_spaces,
            strict=True,
        )

    @cached_property
    def quoted_field(self) -> re.Pattern[str]:
        """Matches a quoted field, as group 1, and the spaces before it."""
        delimiter, quote = re.escape(self.delimiter), re.escape(self.quote or "")
        return re.compile(f"(?<![^{delimiter}]) *+((?:{quote}[^{quote}]*+{quote})++)")

    @property
    def quoting_advice(self) -> str:
        """What to do about a row that does not split as it should."""
        if self.quote is None:
            return "With quote=None, no field can hold the separator or a line break."
        return (
            "A field that holds the separator, a line break or a quote must be quoted, with its quotes "
            "doubled. If quotes are ordinary text in this file, pass quote=None."
        )

    def suggest_delimiter(self, text: str) -> str:
        """Return a sentence that names another common separator in `text`, or nothing."""
        other = max(_COMMON_DELIMITERS.replace(self.delimiter, ""), key=text.count)
        return f" If {other!r} separates the fields, pass field_delim={other!r}." if other in text else ""


class RowSplitter:
    """A single-use parser of a file's rows. With `skip_spaces`, a quote after spaces opens a field too."""

    def __init__(self, file: TextFile, dialect: Dialect, skip_lines: int, *, skip_spaces: bool) -> None:
        self.file = file
        self.dialect = dialect
        self._lines = itertools.islice(file.lines(split_at_cr=True), skip_lines, None)
        self._skip_spaces = skip_spaces and dialect.quote is not None and dialect.delimiter != " "
        self.spaced_quote_line = 0
        """The first line where `skip_spaces` may have made a difference, or 0."""
        self.merged_lines: tuple[int, int] | None = None
        """The first and last line of the first tab-separated row whose every line could be a row."""

    def rows(self) -> Iterator[Record]:
        """Yield the rows that are not blank. Their fields serve for checks, and may lack spaces or lines."""
        dialect = self.dialect
        quote = dialect.quote or ""
        spaced_quote = " " + quote
        opens_field = re.compile(f"(?<![^{re.escape(dialect.delimiter)}]) ++{re.escape(quote)}")
        first: Line | None = None
        open_row: _OpenRow | None = None

        def feed() -> Iterator[str]:
            nonlocal first, open_row
            watching = self._skip_spaces
            for line in self._lines:
                text = line[3]
                if watching and spaced_quote in text and opens_field.search(text):
                    self.spaced_quote_line, watching = line[0], False
                if first is None:
                    first = line
                else:
                    # The parser has asked for more without ending the row, so it is inside quotes.
                    open_row = open_row or _OpenRow(self.file, dialect, first)
                    if not open_row.add(line):
                        continue
                yield text

        try:
            for fields in dialect.parse(feed(), self._skip_spaces):
                assert first is not None
                if open_row is None:
                    if not is_blank(fields):
                        yield first[:3], fields
                elif open_row.has_text or not is_blank(fields):
                    if not self.merged_lines and 1 < len(fields) <= open_row.fewest_tabs + 1:
                        self.merged_lines = first[0], open_row.last_line
                    yield (first[0], first[1], open_row.end), fields
                first = open_row = None
        except csv.Error as error:
            assert first is not None
            raise self._syntax_error(error, first[0], first[3], open_row) from error

    def _syntax_error(self, error: csv.Error, line: int, text: str, open_row: _OpenRow | None) -> DataError:
        message = f"The row is not valid CSV ({error})."
        if open_row:
            message += f" A quote in it is still open in line {open_row.last_line}."
        dialect = self.dialect
        return self.file.error(line, f"{message} {dialect.quoting_advice}{dialect.suggest_delimiter(text)}")


class _OpenRow:
    """A row that goes on past its first line, inside quotes."""

    def __init__(self, file: TextFile, dialect: Dialect, first: Line) -> None:
        self._file, self._dialect, self._quote = file, dialect, dialect.quote or ""
        self._first_line, self._start, self.end, text = first
        self.last_line = self._first_line
        self.fewest_tabs = text.count("\t") if dialect.delimiter == "\t" else 0
        self.has_text = False
        """Whether a line that the parser did not get is more than white space."""
        self._field_length = 0

    def add(self, line: Line) -> bool:
        """Note the next line, and return whether the parser needs it."""
        self.last_line, _, self.end, text = line
        if self.fewest_tabs and not text.isspace():
            self.fewest_tabs = min(self.fewest_tabs, text.count("\t"))
        if self._quote in text and self._quote in text.replace(2 * self._quote, ""):
            self._field_length = 0
            return True
        self._field_length += len(text)
        if self._field_length > LONGEST_LINE:
            raise self._file.error(
                self._first_line,
                f"A quote in this row is not closed within the limit of {LONGEST_LINE} characters. "
                + self._dialect.quoting_advice,
            )
        if self.end - self._start < _BYTES_PARSED_IN_FULL:
            return True
        # This line cannot close the field, and the parser would hold it at four bytes a character.
        self.has_text = self.has_text or not text.isspace()
        return False


class CsvRows(TextRows):
    """The rows that a splitter found, without the spaces that it skipped before opening quotes."""

    def __init__(self, splitter: RowSplitter, spans: Iterable[Span]) -> None:
        super().__init__(splitter.file, spans)
        self._quoted_field = splitter.dialect.quoted_field if splitter.spaced_quote_line else None

    def decode(self, pieces: list[bytes]) -> list[str]:
        texts = super().decode(pieces)
        # The csv module's `skipinitialspace` would take the spaces of unquoted text too.
        return [self._quoted_field.sub(r"\1", text) for text in texts] if self._quoted_field else texts


def is_blank(fields: list[str]) -> bool:
    """Whether no field has a value."""
    return not "".join(fields).strip()
