"""Turns the `files` argument of a reader into the files that it names."""

from __future__ import annotations

import itertools
import math
import os
import re

from loader._core.files import file_name, matching_files
from loader._formats.data_file import DataFile, LocalFile

MOST_NAMES = 1_000_000
"""How many names the braces of one entry may stand for."""

_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")
# What Spark, Hadoop, macOS and Windows leave beside data.
_STRAY = re.compile(
    r"\..*|.*\.crc|_SUCCESS|_(common_)?metadata|_(started|committed)_.*|_temporary|__MACOSX"
    r"|Thumbs\.db|desktop\.ini"
)


def find_corpus_files(files: object) -> list[DataFile]:
    """Return the files of a path, a glob pattern, a name with braces, or a list of those.

    Entries keep their order, and the matches of each pattern are sorted. Each name must match a file.
    """
    entries = files if isinstance(files, list | tuple) else [files]
    if not entries:
        raise ValueError("files must name at least one file, got an empty list.")
    names = [name for entry in entries for name in _expanded(file_name("files", entry))]
    return [
        LocalFile(path) for name in names for path in _without_strays(name, matching_files("files", name))
    ]


def _expanded(entry: str) -> list[str]:
    """The names that `{08..11}` and `{a,b}` stand for, as in a shell."""
    pieces = _BRACES.split(entry)
    if len(pieces) == 1 or os.path.exists(entry):
        return [entry]
    choices = [_choices(piece) if number % 2 else [piece] for number, piece in enumerate(pieces)]
    _check_count(math.prod(map(len, choices)))
    return list(map("".join, itertools.product(*choices)))


def _choices(braced: str) -> list[str]:
    if "," in braced:
        return braced.split(",")
    ends = braced.split("..")
    width = max(map(len, ends)) if any(len(end) > 1 and end[0] == "0" for end in ends) else 0
    first, last = map(int, ends)
    _check_count(abs(last - first) + 1)
    step = 1 if first <= last else -1
    return [str(number).zfill(width) for number in range(first, last + step, step)]


def _check_count(count: int) -> None:
    if count > MOST_NAMES:
        raise ValueError(f"files: the braces stand for {count:,} names, and the limit is {MOST_NAMES:,}.")


def _without_strays(pattern: str, paths: list[str]) -> list[str]:
    """Leave out what only a wildcard caught, and is known not to be data."""
    named = set(os.path.abspath(pattern).split("/"))
    kept = [path for path in paths if not any(map(_STRAY.fullmatch, set(path.split("/")) - named))]
    if not kept:
        raise ValueError(f"files: {pattern!r} matches only files that hold no data, such as {paths[0]!r}.")
    return kept
