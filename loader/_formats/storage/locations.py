"""Turns an argument that holds paths, URLs, patterns and braces into the files that it names."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import bracex

from loader._core.errors import DataError
from loader._core.files import file_names
from loader._core.urls import is_chained, is_http, is_url, shown, split_query
from loader._formats.storage.background import in_parallel
from loader._formats.storage.clients import Entry
from loader._formats.storage.compression import Unpacked, codec_of
from loader._formats.storage.data_file import HEAD_BYTES, DataFile, LocalFile, MemoryFile
from loader._formats.storage.identify import TEXT, wrong_format
from loader._formats.storage.options import Storage
from loader._formats.storage.remote_file import RemoteFile
from loader._formats.storage.search import Search, split_at_wildcard

_A = TypeVar("_A")
_T = TypeVar("_T")

MOST_BYTES_IN_MEMORY = 256 << 20
"""Of one dataset's files at URLs. Asking a server for each small row would take far longer."""

MOST_NAMES = 1_000_000
"""How many names the braces of one entry may stand for."""

MOST_BYTES_UNPACKED = 1 << 30
"""Of one dataset's compressed text files, whose rows are read in any order."""


class Location(NamedTuple):
    """Where a file is. One at a URL has the version that it had when it was found.

    `root` is the part of its name that the user spelt out.
    """

    name: str
    root: str
    remote: RemoteFile | None = None

    @property
    def size(self) -> int:
        """In bytes."""
        return self.remote.size if self.remote else os.path.getsize(self.name)

    def file(self) -> DataFile:
        """The version to read from now on."""
        return self.remote or LocalFile(self.name)


def find_files(
    argument: str, files: object, storage: Storage | None = None, suffixes: Sequence[str] = ()
) -> list[Location]:
    """Return the files of a path, a URL, a folder, a pattern, a name with braces, or a list of those.

    Entries keep their order, and the matches of each are sorted. Each name must match a file. In a folder,
    the files that end in `suffixes` are taken, if there are any.
    """
    names = [name for entry in file_names(argument, files) for name in _expanded(entry)]
    storage, is_remote = storage or Storage(), any(map(is_url, names))

    def matches_of(name: str) -> list[_Match]:
        matches = _remote_matches(name, storage, suffixes) if is_url(name) else _local_matches(name, suffixes)
        if not matches:
            where = "" if is_url(name) or os.path.isabs(name) else f" in {os.getcwd()!r}"
            raise ValueError(f"{argument}: no regular file matches {shown(name)!r}{where}.")
        return matches

    matches = list(itertools.chain.from_iterable(_each(matches_of, names, is_remote)))
    found = _each(lambda match: _located(argument, match, storage), matches, is_remote)
    if not (filled := [location for location in found if location]):
        raise ValueError(f"{argument}: every file is empty, such as {shown(matches[0].name)!r}.")
    return filled


def find_dataset_files(dataset_files: object, storage: Storage, suffixes: Sequence[str]) -> list[Location]:
    """Return the files of a `dataset_files` argument, sorted by name."""
    return sorted(find_files("dataset_files", dataset_files, storage, suffixes), key=lambda each: each.name)


def versions_of(locations: Sequence[Location]) -> list[DataFile]:
    """Return the files as they are now."""
    return in_parallel(Location.file, locations)


def texts_for_random_access(locations: Sequence[Location]) -> list[DataFile]:
    """Like `for_random_access`. Compressed files are unpacked into memory, and other formats are refused."""
    files, room = for_random_access(locations), MOST_BYTES_UNPACKED
    for number, file in enumerate(files):
        (head,) = file.read([HEAD_BYTES], [0])
        if fault := wrong_format(file.name, head, *TEXT):
            raise fault
        if codec := codec_of(head):
            unpacked = Unpacked(file, codec, room + 1)
            if (room := room - unpacked.size) < 0:
                raise DataError(
                    f"With {file.name}, the compressed files take over {MOST_BYTES_UNPACKED:,} bytes. "
                    "Unpack them, or use read_text or read_csv."
                )
            files[number] = MemoryFile(unpacked)
    return files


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
    """A path or a URL, with what a listing has said of it."""

    name: str
    root: str
    entry: Entry = Entry(is_folder=False)
    may_be_empty: bool = False


def _local_matches(name: str, suffixes: Sequence[str]) -> list[_Match]:
    root, segments = (name, []) if os.path.lexists(name) else split_at_wildcard(name)
    root = os.path.abspath(root)
    if not os.path.isdir(root):
        return [_Match(root, os.path.dirname(root))] if not segments and os.path.lexists(root) else []
    root = os.path.join(root, "")
    reached: dict[str, str] = {}

    def list_folder(folder: str) -> dict[str, Entry]:
        if (first := reached.setdefault(os.path.realpath(root + folder), folder)) != folder:
            raise ValueError(
                f"{root}{first} and {root}{folder} are one folder, through a link, so its rows would come "
                "twice. Give a pattern that reaches only one of them."
            )
        with os.scandir(root + folder) as entries:
            return {entry.name: Entry(entry.is_dir()) for entry in entries}

    found = Search(root, list_folder, suffixes).matches(segments)
    return [_Match(root + each.path, root, each.entry, each.is_finished) for each in found]


def _remote_matches(url: str, storage: Storage, suffixes: Sequence[str]) -> list[_Match]:
    if is_chained(url):
        raise ValueError("URLs chained with '::' are not read. To keep a copy, pass cache_dir.")
    address, query = split_query(url)
    *server, path = address.split("/", 3) if address.count("/") > 2 else (address, "")
    folder, segments = split_at_wildcard(path)
    root = "/".join([*server, folder])
    if not segments and not root.endswith("/"):
        entry = Entry(False) if is_http(url) else storage.request(url, lambda client: client.entry(url))
        if not entry.is_folder:
            return [_Match(url, shown(root).rpartition("/")[0], entry)]
        root += "/"

    def list_folder(folder: str) -> dict[str, Entry]:
        place = root + folder + query
        return storage.request(place, lambda client: client.list(place))

    found = Search(shown(root), list_folder, suffixes).matches(segments)
    return [_Match(root + each.path + query, shown(root), each.entry, each.is_finished) for each in found]


def _located(argument: str, match: _Match, storage: Storage) -> Location | None:
    """Check a match. None stands for an empty part of a job that has finished, as Spark writes them."""
    name = match.name
    if is_url(name):
        location = Location(shown(name), match.root, RemoteFile(name, storage, match.entry.version))
    elif not os.path.isfile(name):
        what = "a broken link" if not os.path.exists(name) else "not a regular file"
        raise ValueError(f"{argument}: {name!r} is {what}.")
    elif not os.access(name, os.R_OK):
        raise ValueError(f"{argument}: no permission to read {name!r}.")
    else:
        location = Location(name, match.root)
    if location.size:
        return location
    if match.may_be_empty:
        return None
    raise ValueError(
        f"{argument}: {location.name!r} is empty, as a failed download leaves a file. "
        "Fetch it again, or remove it."
    )


def _expanded(entry: str) -> list[str]:
    """The names that `{08..11}` and `{a,b}` stand for, as in a shell."""
    if "{" not in entry or os.path.exists(entry):
        return [entry]
    try:
        return bracex.expand(entry, keep_escapes=True, limit=MOST_NAMES)
    except bracex.ExpansionLimitException:
        raise ValueError(
            f"The braces of a file name stand for too many names: the limit is {MOST_NAMES:,}."
        ) from None
