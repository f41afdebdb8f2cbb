"""Hive's partition columns, whose values are in the names of folders such as `lang=de`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Generator, Sequence
from typing import Any
from urllib.parse import unquote

from loader._core.columnar import values_of
from loader._core.table import Table, field_of
from loader._formats.corpus import PART_BYTES, Corpus, Part, Position, column_of
from loader._formats.storage.locations import Location

_NULL = "__HIVE_DEFAULT_PARTITION__"
_FOLDER = re.compile(r"([^=]+)=(.*)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def partitions_of(locations: Sequence[Location]) -> dict[str, list[Any]]:
    """Return each file's value of each partition column. Folders that the user named for all are none."""
    roots = {location.root.rstrip("/") for location in locations}
    levels = zip(*(root.split("/") for root in roots), strict=False)
    base = list(itertools.takewhile(lambda names: len(set(names)) == 1, levels))
    columns: dict[str, list[Any]] = {}
    for number, location in enumerate(locations):
        for found in filter(None, map(_FOLDER.fullmatch, location.name.split("/")[len(base) : -1])):
            if (name := unquote(found[1])) not in columns:
                columns[name] = [None] * len(locations)
            columns[name][number] = None if found[2] == _NULL else unquote(found[2])
    for name, values in columns.items():
        if all(value is None or _INTEGER.fullmatch(value) for value in values):
            columns[name] = [None if value is None else int(value) for value in values]
    return columns


class Partitioned(Corpus):
    """A corpus whose rows get their file's `values` too, and then keep only `columns`."""

    def __init__(self, corpus: Corpus, values: dict[str, list[Any]], columns: tuple[str, ...] | None) -> None:
        vars(self).update({name: value for name, value in vars(corpus).items() if not name.startswith("_")})
        self._corpus, self._values, self._columns = corpus, values, columns

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        values = {name: each[self.block_files[block]] for name, each in self._values.items()}
        with contextlib.closing(self._corpus.read(block, start, part_bytes)) as parts:
            yield from map(functools.partial(self._extended, values), parts)

    def prefetch(self, block: int, start: Position) -> None:
        self._corpus.prefetch(block, start)

    def describe(self, block: int, row: int) -> str:
        return self._corpus.describe(block, row)

    def rows_in(self, block: int) -> int:
        return self._corpus.rows_in(block)

    def _extended(self, values: dict[str, Any], part: Part) -> Part:
        if isinstance(part.rows, Table):
            fields = {name: field_of([value] * len(part.rows)) for name, value in values.items()}
            return part._replace(rows=Table(self._merged(part.rows.fields, fields)))
        return part._replace(
            rows=column_of([self._merged(item.value, values) for item in values_of(part.rows)])
        )

    def _merged(self, stored: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
        merged = stored | added | stored  # a stored column keeps its place and its value
        return {name: merged[name] for name in self._columns if name in merged} if self._columns else merged
