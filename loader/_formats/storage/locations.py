"""Turns an argument that holds paths, URLs, patterns and braces into the files that it names."""

from __future__ import annotations

import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from loader._core.files import file_names, matching_files
from loader._formats.storage.background import in_parallel
from loader._formats.storage.clients import Version
from loader._formats.storage.data_file import DataFile, LocalFile, MemoryFile
from loader._formats.storage.options import Storage
from loader._formats.storage.remote_file import RemoteFile
from loader._formats.storage.urls import is_chained, is_pattern, is_url, shown

_A = TypeVar("_A")
_T = TypeVar("_T")

MOST_BYTES_IN_MEMORY = 256 << 20
"""Of one dataset's files at URLs. Asking a server for each small row would take far longer."""

MOST_NAMES = 1_000_000
"""How many names the braces of one entry may stand for."""

_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")
# What Spark, Hadoop, macOS and Windows leave beside data.
_STRAY = re.compile(
    r"\..*|.*\.crc|_SUCCESS|_(common_)?metadata|_(started|committed)_.*|_temporary|__MACOSX"
    r"|Thumbs\.db|desktop\.ini"
)


class Location(NamedTuple):
    """Where a file is. One at a URL has the version that it had when it was found."""

    name: str
    remote: RemoteFile | None = None

    @property
    def size(self) -> int:
        """In bytes."""
        return self.remote.size if self.remote else os.path.getsize(self.name)

    def file(self) -> DataFile:
        """The version to read from now on."""
        return self.remote or LocalFile(self.name)


def find_corpus_files(files: object, storage: Storage | None = None) -> list[DataFile]:
    """Return the files of a path, a URL, a glob pattern, a name with braces, or a list of those.

    Entries keep their order, and the matches of each pattern are sorted. Each name must match a file.
    """
    names = [name for entry in file_names("files", files) for name in _expanded(entry)]
    matches = _matches("files", names, storage or Storage())
    found = [each for name, some in zip(names, matches, strict=True) for each in _without_strays(name, some)]
    return in_parallel(lambda match: match.locate().file(), found)


def find_dataset_files(dataset_files: object, storage: Storage) -> list[Location]:
    """Return the files of a `dataset_files` argument, sorted by name. Only a URL may have braces."""
    entries = file_names("dataset_files", dataset_files)
    names = [name for entry in entries for name in (_expanded(entry) if is_url(entry) else [entry])]
    found = sorted(itertools.chain(*_matches("dataset_files", names, storage)), key=lambda match: match.name)
    return _each(lambda match: match.locate(), found, any(map(is_url, names)))


def for_random_access(locations: Sequence[Location]) -> list[DataFile]:
    """Return files whose rows will be read in any order. Those at URLs are copied to memory, if they fit."""
    room, fitting = MOST_BYTES_IN_MEMORY, []
    for location in locations:
        fits = location.remote is not None and location.size <= room
        room -= location.size if fits else 0
        fitting.append((location, fits))
    return _each(_readable_in_any_order, fitting, any(location.remote for location in locations))


def _readable_in_any_order(choice: tuple[Location, bool]) -> DataFile:
    location, fits = choice
    file = location.file()
    if fits:
        return MemoryFile(file)
    file.require_ranges()
    return file


def _each(function: Callable[[_A], _T], arguments: Sequence[_A], is_remote: bool) -> list[_T]:
    return in_parallel(function, arguments) if is_remote else list(map(function, arguments))


class _Match(NamedTuple):
    """A file's name, and how to find out about it, which takes a request."""

    name: str
    locate: Callable[[], Location]


def _matches(argument: str, names: Sequence[str], storage: Storage) -> list[list[_Match]]:
    def of(name: str) -> list[_Match]:
        if is_url(name):
            return _remote_matches(argument, name, storage)
        return [_Match(path, functools.partial(Location, path)) for path in matching_files(argument, name)]

    return _each(of, names, any(map(is_url, names)))


def _remote_matches(argument: str, url: str, storage: Storage) -> list[_Match]:
    def locate(url: str, listed: Version | None) -> Location:
        return Location(shown(url), RemoteFile(url, storage, listed))

    if is_chained(url):
        raise ValueError(f"{argument}: URLs chained with '::' are not read. To keep a copy, pass cache_dir.")
    found = storage.request(url, lambda client: client.glob(url)) if is_pattern(url) else {url: None}
    if not found:
        raise ValueError(f"{argument}: no file matches {shown(url)!r}.")
    return [_Match(shown(each), functools.partial(locate, each, found[each])) for each in sorted(found)]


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
        raise ValueError(
            f"The braces of a file name stand for {count:,} names, and the limit is {MOST_NAMES:,}."
        )


def _without_strays(pattern: str, matches: list[_Match]) -> list[_Match]:
    """Leave out what only a wildcard caught, and is known not to be data."""
    pattern = shown(pattern) if is_url(pattern) else os.path.abspath(pattern)
    named = set(pattern.split("/"))
    kept = [each for each in matches if not any(map(_STRAY.fullmatch, set(each.name.split("/")) - named))]
    if not kept:
        example = matches[0].name
        raise ValueError(f"files: {pattern!r} matches only files that hold no data, such as {example!r}.")
    return kept
