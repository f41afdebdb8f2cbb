"""Finds the header and the rows of CSV files, and refuses what could be read in two ways."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from loader._core.errors import DataError
from loader._formats.text.csv_syntax import CsvRows, Dialect, Record, RowSplitter, is_blank
from loader._formats.text.lines import Span, TextFile, TextRows

OnRow = Callable[[list[str]], None]

_MOST_TITLE_ROWS = 20
_NUMERIC = re.compile(r"[-+]?[\d.,]+")


class CsvScanner:
    """The first read of a dataset's CSV files, which finds their rows and checks that the columns agree.

    Args:
        dialect: The separator and the quote.
        names: The columns, or None to take them from each file's first row.
        skip_rows: The lines to pass over at the top of each file. None is 0, unless that looks wrong.
        multiline: Whether a quoted field may hold lines that each look like a tab-separated row.
    """

    def __init__(
        self, dialect: Dialect, names: tuple[str, ...] | None, skip_rows: int | None, multiline: bool
    ) -> None:
        self._trusts_quotes = multiline
        self.names = names
        self._has_header = names is None
        self.dialect = dialect
        self._skip_rows = skip_rows
        self.warnings: dict[str, str] = {}
        """The first warning of each kind."""

    def scan(self, file: TextFile, on_row: OnRow | None = None) -> TextRows:
        """Check a file, and return where each row of data lies. `on_row` sees the fields of each."""
        splitter = RowSplitter(file, self.dialect, self._skip_rows or 0, skip_spaces=True)
        try:
            return self._index(splitter, on_row)
        except DataError as error:
            if not splitter.spaced_quote_line:
                raise
            # A quote after a space can also be prose, as in `1, "Stop" he said`.
            try:
                rows = self._index(
                    RowSplitter(file, self.dialect, self._skip_rows or 0, skip_spaces=False), on_row
                )
            except DataError:
                raise error from error.__cause__
            self.warnings.setdefault(
                "spaced quotes",
                f"{file.path}: quotes that follow a space, as in line {splitter.spaced_quote_line}, are kept "
                f"as text. Pass quote=None if no field is quoted. To read them as quotes, mend this: {error}",
            )
            return rows

    def _index(self, splitter: RowSplitter, on_row: OnRow | None) -> TextRows:
        file, earlier_names = splitter.file, self.names
        try:
            rows = CsvRows(splitter, self._data_spans(file, splitter.rows(), on_row))
        except DataError:
            self.names = earlier_names
            raise
        if splitter.merged_lines and not self._trusts_quotes:
            first, last = splitter.merged_lines
            raise DataError(
                f"{file.path}, lines {first} to {last}: a quoted field joins these lines into one row, "
                "though each looks like a row of its own. If the quotes are part of the text, pass "
                "quote=None. If the field does hold these lines, pass multiline=True."
            )
        return rows

    def _data_spans(self, file: TextFile, rows: Iterator[Record], on_row: OnRow | None) -> Iterator[Span]:
        if (top := next(rows, None)) is None:
            return
        (top_line, _, _), top_fields = top
        if self._has_header:
            names = self._read_header(file, top_line, top_fields)
            if (first := next(rows, None)) is None:
                return
        else:
            names, first = self.names or (), top
            if self._skip_rows is None and _same_names(top_fields, names):
                raise file.error(
                    top_line,
                    f"This looks like a header, but with column_names every row is data. "
                    f"Pass skip_rows={top_line} to drop it, or skip_rows=0 to keep it.",
                )
        width = len(names)
        header = top_fields if self._has_header and width > 1 else None
        # Empty fields on the right are allowed where the top row has them too, or where every row does.
        # In only some rows they may come from a separator that should have been quoted.
        padded_width = len(top_fields)
        if all_padded := padded_width == width < len(first[1]):
            padded_width = len(first[1])
        rows = itertools.chain([first], rows)
        for position, (span, fields) in enumerate(rows):
            if len(fields) == width:
                if all_padded:
                    raise self._width_error(file, top, first, ())
            elif not (width < len(fields) == padded_width and is_blank(fields[width:])):
                near_top = position < (_MOST_TITLE_ROWS if self._has_header else 1)
                raise self._width_error(file, top, (span, fields), rows if near_top else ())
            if header and fields[0] == header[0] and fields[:width] == header[:width]:
                raise file.error(
                    span[0],
                    "This row repeats the header. Delete it or, if it is data, "
                    f"pass column_names and skip_rows={top_line}.",
                )
            if on_row:
                on_row(fields)
            yield span

    def _read_header(self, file: TextFile, line: int, fields: list[str]) -> tuple[str, ...]:
        names = [field.strip() for field in fields]
        while not names[-1]:
            names.pop()
        if any("\0" in name for name in names):
            raise file.error(line, 'The header holds NUL. If the file is UTF-16, pass encoding="utf-16".')
        advice = f"If it is a title, pass skip_rows={line}. If there is no header, pass column_names."
        if len(names) == 1 and (suggestion := self.dialect.suggest_delimiter(names[0])):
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

    def _width_error(self, file: TextFile, top: Record, row: Record, below: Iterable[Record]) -> DataError:
        """Explain a row of the wrong width. `below` has the next rows, if a title could reach this far."""
        (line, _, _), fields = row
        width = len(self.names or ())
        source = f"the header in line {top[0][0]}" if self._has_header else "column_names"
        message = f"The row has {len(fields)} fields, but {source} has {width}."
        if len(fields) < width:
            message += self.dialect.suggest_delimiter("".join(fields))
        nearby = [row]
        with contextlib.suppress(DataError):  # a later fault must not hide this one
            nearby.extend(itertools.islice(below, 2 * _MOST_TITLE_ROWS))
        find_table = _header_below_title if self._has_header else _data_below_title
        if start := find_table(nearby, width):
            advice = f"If the table starts in line {start}, below a title, pass skip_rows={start - 1}."
        else:
            advice = self.dialect.quoting_advice
        return file.error(line, f"{message} {advice}")


def _header_below_title(rows: list[Record], width: int) -> int | None:
    """Return the line of a row that could be the real header: most rows have its width, and not `width`."""
    widths = [len(fields) for _, fields in rows]
    # In a tie the later width wins, since a title comes first.
    table_width, count = Counter(reversed(widths)).most_common(1)[0]
    (line, _, _), fields = rows[widths.index(table_width)]
    return line if table_width != width and count > 1 and _is_wording(fields) else None


def _data_below_title(rows: list[Record], width: int) -> int | None:
    """Return the line of the first row of this width, if only short rows of words are above it."""
    for (line, _, _), fields in rows:
        if len(fields) == width:
            return line
        if len(fields) > width or not _is_wording(fields):
            break
    return None


def _is_wording(fields: list[str]) -> bool:
    """Whether a row could be a title or a header. Columns may be named by years, but most are not."""
    return 2 * sum(bool(_NUMERIC.fullmatch(field.strip())) for field in fields) < len(fields)


def _same_names(fields: list[str], names: tuple[str, ...]) -> bool:
    named, rest = fields[: len(names)], fields[len(names) :]
    return [field.strip().lower() for field in named] == [name.lower() for name in names] and is_blank(rest)
