"""Finds the files that a pattern or a folder stands for, on disk and at URLs alike."""

from __future__ import annotations

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from loader._formats.storage.background import in_parallel
from loader._formats.storage.clients import Entry

UNFINISHED = "_UNFINISHED"
"""The file that is in a folder while `write_parquet` has more to write there."""

_WILDCARD = re.compile(r"[*?\[]")
# What Spark, Hadoop, macOS and Windows leave beside data. A data file's name may start with "_" too.
_MARKER = re.compile(r"\..*|.*\.crc|_[^.]*|.*_\$folder\$|Thumbs\.db|desktop\.ini")
_HIDDEN_FOLDER = re.compile(r"\..*|_[^=]*")
_ABOUT_THE_DATA = re.compile(
    r"(README|LICEN[CS]E|NOTICE)(\.\w+)?|(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow"
)
_COMPRESSION = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz)$")
_DOWNLOAD = re.compile(r"(.+)\.(part|partial|crdownload|incomplete|aria2|download)")
_NUMBERED = re.compile(r"(.*?)(\d+)(-of-(\d{1,6}))(\D.*|)")
_SPLIT = re.compile(r"(?<![a-z=])(train|test|validation|valid|val|dev)(?![a-z])")
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


class Match(NamedTuple):
    """A file that a search found, by its path below the root. `is_finished` says that it has a `_SUCCESS`."""

    path: str
    entry: Entry
    is_finished: bool


def split_at_wildcard(path: str) -> tuple[str, list[str]]:
    """Return the folder before a path's first wildcard, with its slash, and the names after it."""
    found = _WILDCARD.search(path)
    cut = path.rfind("/", 0, found.start()) + 1 if found else len(path)
    return path[:cut], [name for name in path[cut:].split("/") if name]


class Search:
    """One walk below a root. A listing that fails is an error, where `glob` would give fewer files.

    Args:
        root: Its name, fit to be shown.
        list_folder: Gives the entries of a folder below the root, by name.
        suffixes: What the names of the format's files end in. Other files in a folder are left out.
    """

    def __init__(
        self, root: str, list_folder: Callable[[str], Mapping[str, Entry]], suffixes: Sequence[str]
    ) -> None:
        self._root, self._list_folder, self._suffixes = root, list_folder, tuple(suffixes)
        self._listings: dict[str, Mapping[str, Entry]] = {}

    def matches(self, segments: Sequence[str]) -> list[Match]:
        """Return the files that match a pattern's segments, and those in folders that do, sorted."""
        folders, files = [""], []
        for number, segment in enumerate(segments, 1):
            is_last = number == len(segments)
            if segment == "**":
                folders = self._with_descendants(folders)
                if not is_last:
                    continue
            self._list(folders)
            found = [each for folder in folders for each in self._matching(folder, segment)]
            folders = [f"{each.path}/" for each in found if each.entry.is_folder]
            files = [each for each in found if not each.entry.is_folder] if is_last else []
        inside = self._files_in(self._with_descendants(folders))
        if not segments:
            self._refuse_several_splits(inside)
        return sorted({each.path: each for each in files + inside}.values())

    def _list(self, folders: Iterable[str]) -> None:
        new = [folder for folder in folders if folder not in self._listings]
        for folder, entries in zip(new, in_parallel(self._list_folder, new), strict=True):
            self._listings[folder] = entries
            if UNFINISHED in entries:
                raise ValueError(
                    f"The writing of {self._root}{folder} has not finished. Call write_parquet again "
                    f"on every rank, or remove {UNFINISHED} to read what is there."
                )
            for log in _TABLE_LOGS.keys() & entries.keys():
                raise ValueError(
                    f"{self._root}{folder} is a {_TABLE_LOGS[log]} table, whose folder also keeps deleted "
                    "and replaced rows. Pass the list of its present files, which the table's own library "
                    "gives, or export it as plain Parquet."
                )

    def _with_descendants(self, folders: list[str]) -> list[str]:
        everything, level = dict.fromkeys(folders), folders
        while level:
            self._list(level)
            below = (each for folder in level for each in self._children(folder))
            level = [each for each in below if each not in everything]
            everything |= dict.fromkeys(level)
        return list(everything)

    def _children(self, folder: str) -> list[str]:
        names = [name for name, entry in self._listings[folder].items() if entry.is_folder]
        return [f"{folder}{name}/" for name in names if not _HIDDEN_FOLDER.fullmatch(name)]

    def _matching(self, folder: str, segment: str) -> list[Match]:
        entries = self._listings[folder]
        if segment in entries:  # a real name wins, so that "data[v2]" needs no escaping
            return self._checked(folder, [segment], segment.__eq__)
        literal = segment.replace("[", "[[]")
        pattern = literal if fnmatch.filter(entries, literal) else segment

        def is_wanted(name: str) -> bool:
            is_folder = name in entries and entries[name].is_folder
            is_hidden = (_HIDDEN_FOLDER if is_folder else _MARKER).fullmatch(name)
            return fnmatch.fnmatchcase(name, pattern) and (not is_hidden or segment[0] in "._")

        return self._checked(folder, list(filter(is_wanted, entries)), is_wanted)

    def _files_in(self, folders: list[str]) -> list[Match]:
        def is_data(name: str) -> bool:
            return not (_MARKER.fullmatch(name) or _ABOUT_THE_DATA.fullmatch(name))

        def has_suffix(name: str) -> bool:
            plain = _COMPRESSION.sub("", name.lower())
            return is_data(name) and (plain.endswith(self._suffixes) or "." not in plain)

        names = {
            folder: [name for name, entry in self._listings[folder].items() if not entry.is_folder]
            for folder in folders
        }
        is_wanted = (
            has_suffix if any(has_suffix(name) for some in names.values() for name in some) else is_data
        )
        return [
            each
            for folder, some in names.items()
            for each in self._checked(folder, list(filter(is_wanted, some)), is_wanted)
        ]

    def _checked(self, folder: str, names: list[str], is_wanted: Callable[[str], bool]) -> list[Match]:
        """Refuse a folder that shows that a wanted file has not arrived."""
        entries, place = self._listings[folder], self._root + folder
        for name in entries:
            if (download := _DOWNLOAD.fullmatch(name)) and is_wanted(download[1]):
                raise ValueError(f"{place}{name} is an unfinished download. Complete it, or remove it.")
        if missing := next(filter(is_wanted, _missing_shards(names)), None):
            raise ValueError(
                f"{place}{missing} is missing from its numbered set. Fetch it or, to read only some of the "
                "files, name them in a list or with braces."
            )
        return [Match(folder + name, entries[name], "_SUCCESS" in entries) for name in names]

    def _refuse_several_splits(self, files: list[Match]) -> None:
        splits = {found[1] for each in files if (found := _SPLIT.search(each.path.lower()))}
        if "train" in splits and len(splits) > 1:
            raise ValueError(
                f"{self._root} holds the splits {sorted(splits)}, which would be mixed. Name one, as in "
                f"'{self._root}**/*train*', or pass '{self._root}*' to read them all."
            )


def _missing_shards(names: Iterable[str]) -> Iterable[str]:
    """Yield the gaps among names such as "train-00002-of-00004.parquet", which count from 0 or from 1."""
    sets = defaultdict(list)
    for found in filter(None, map(_NUMBERED.fullmatch, names)):
        sets[found[1], int(found[4])].append(found)
    for (prefix, total), members in sets.items():
        present = {int(member[2]) for member in members}
        first, (_, digits, middle, _, rest) = int(total in present), members[0].groups()
        for number in range(first, first + total):
            if number not in present:
                yield f"{prefix}{number:0{len(digits)}}{middle}{rest}"
