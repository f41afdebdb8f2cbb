"""Refuses a `zip` of text files that have dropped different blank lines."""

from __future__ import annotations

import numpy as np

from loader._core.dtypes import Array
from loader._formats.text.lines import TextRows


def check_in_step(sides: list[list[TextRows]]) -> None:
    """Raise at the first pair that is out of step. Each side lists the text files of one input."""
    sides = [files for files in sides if files]
    for other in sides[1:]:
        if (row := _first_shifted_row(sides[0], other)) is not None:
            raise ValueError(
                f"zip would pair {_locate(sides[0], row)} with {_locate(other, row)}, "
                "because different blank lines were left out. Pass keep_blank_lines=True to each "
                "TextFileDataset, and filter the pairs after the zip."
            )


def _first_shifted_row(left: list[TextRows], right: list[TextRows]) -> int | None:
    if all(len(rows) == rows.file.line_count for rows in left + right):
        return None
    # Sides that are cut into files differently agree in their running numbers. Sides whose files end in
    # different numbers of blank lines agree within each file. Either way the pairs are right.
    running = _first_difference(_running_numbers(left), _running_numbers(right))
    within_files = _first_difference(_numbers_within_files(left), _numbers_within_files(right))
    return None if running is None or within_files is None else max(running, within_files)


def _numbers_within_files(files: list[TextRows]) -> Array:
    """Each row's line, with its file's position in the high bits."""
    return np.concatenate([rows.line_numbers() + (n << 40) for n, rows in enumerate(files)])


def _running_numbers(files: list[TextRows]) -> Array:
    lines_before = np.cumsum([0] + [rows.file.line_count for rows in files[:-1]])
    return np.concatenate([rows.line_numbers() + n for rows, n in zip(files, lines_before, strict=True)])


def _first_difference(left: Array, right: Array) -> int | None:
    differs = left[: len(right)] != right[: len(left)]
    return int(differs.argmax()) if differs.any() else None


def _locate(files: list[TextRows], row: int) -> str:
    for rows in files:
        if row < len(rows):
            break
        row -= len(rows)
    return rows.locate(row)
