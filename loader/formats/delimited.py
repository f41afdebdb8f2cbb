"""Finds the header and the rows of CSV files, and refuses what could be read in two ways."""

from __future__ import annotations

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from loader.formats.text import LONGEST_LINE, Span, TextFile

_COMMON_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_QUOTING_ADVICE = (
    "A field that holds the separator, a line break or a quote must be quoted, with its quotes doubled."
)


def parse_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Split text into rows of fields."""
    # The csv module has one limit for the whole process, by default shorter than many documents.
    if csv.field_size_limit() < LONGEST_LINE:
        csv.field_size_limit(LONGEST_LINE)
    return csv.reader(lines, delimiter=delimiter, strict=True)


class CsvScanner:
    """Checks files that must all have the same columns.

    Args:
        delimiter: The character between fields.
        names: The columns, or None to take them from each file's first row.
        skip_rows: The lines to pass over at the top of each file. None is 0, unless that looks wrong.
    """

    def __init__(self, delimiter: str, names: tuple[str, ...] | None, skip_rows: int | None) -> None:
        self.names = names
        self._has_header = names is None
        self.delimiter = delimiter
        self._skip_rows = skip_rows

    def scan(self, file: TextFile) -> Iterator[Span]:
        """Yield where each row of data lies."""
        rows = self._rows(file)
        if (first := next(rows, None)) is None:
            return
        (first_line, _, _), first_fields = first
        if self._has_header:
            names = self._read_header(file, first_line, first_fields)
        else:
            names = self.names or ()
            rows = itertools.chain([first], rows)
            if self._skip_rows is None and _same_names(first_fields, names):
                raise file.error(
                    first_line,
                    f"This looks like a header, but with column_names every row is data. "
                    f"Pass skip_rows={first_line} to drop it, or skip_rows=0 to keep it.",
                )
        width = len(names)
        for position, (span, fields) in enumerate(rows):
            # Spreadsheets add empty columns on the right, to every row alike.
            if len(fields) != width and not (
                width < len(fields) == len(first_fields) and _blank(fields[width:])
            ):
                raise file.error(span[0], self._explain_width(fields, width, first_line, span[0], position))
            if self._has_header and width > 1 and fields == first_fields:
                raise file.error(
                    span[0],
                    "This row repeats the header. Delete it or, if it is data, "
                    f"pass column_names and skip_rows={first_line}.",
                )
            yield span

    def _rows(self, file: TextFile) -> Iterator[tuple[Span, list[str]]]:
        """Yield the rows that are not blank."""
        taken: list[tuple[int, int, int, str]] = []

        def texts() -> Iterator[str]:
            for line in itertools.islice(file.lines(), self._skip_rows, None):
                taken.append(line)
                yield line[3]

        try:
            for fields in parse_rows(texts(), self.delimiter):
                if not _blank(fields):
                    yield (taken[0][0], taken[0][1], taken[-1][2]), fields
                taken.clear()
        except csv.Error as error:
            number, _, _, text = taken[0]
            message = f"The row is not valid CSV ({error}). {_QUOTING_ADVICE}{self._suggest_delimiter(text)}"
            raise file.error(number, message) from error

    def _read_header(self, file: TextFile, line: int, fields: list[str]) -> tuple[str, ...]:
        names = [field.strip() for field in fields]
        while not names[-1]:
            names.pop()
        advice = f"If it is a title, pass skip_rows={line}. If there is no header, pass column_names."
        if len(names) == 1 and (suggestion := self._suggest_delimiter(names[0])):
            raise file.error(line, f"The header is one field, {names[0]!r:.200}.{suggestion} {advice}")
        # The first may be empty: that is how pandas writes its index.
        if "" in names[1:]:
            raise file.error(line, f"Column {names.index('', 1) + 1} of the header has no name. {advice}")
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise file.error(line, f"The header has the name {name!r:.80} {count} times. {advice}")
        if self.names is not None and tuple(names) != self.names:
            raise file.error(
                line,
                f"The header {names!r:.300} differs from the earlier files' {list(self.names)!r:.300}. "
                "Make a dataset for each kind of file.",
            )
        self.names = tuple(names)
        return self.names

    def _explain_width(self, fields: list[str], width: int, first_line: int, line: int, position: int) -> str:
        source = f"the header in line {first_line}" if self._has_header else "column_names"
        message = f"The row has {len(fields)} fields, but {source} has {width}."
        if len(fields) < width:
            message += self._suggest_delimiter("".join(fields))
        if position < _MOST_TITLE_ROWS and self._has_header:
            message += f" If this line is the header, below a title, pass skip_rows={line - 1}."
        elif position == 0:
            message += f" If this line is a title, pass skip_rows={line}."
        return f"{message} {_QUOTING_ADVICE}"

    def _suggest_delimiter(self, text: str) -> str:
        other = max(_COMMON_DELIMITERS.replace(self.delimiter, ""), key=text.count)
        return f" If {other!r} separates the fields, pass field_delim={other!r}." if other in text else ""


def _blank(fields: list[str]) -> bool:
    return not "".join(fields).strip()


def _same_names(fields: list[str], names: tuple[str, ...]) -> bool:
    return [field.strip().lower() for field in fields] == [name.lower() for name in names]
