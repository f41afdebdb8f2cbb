"""Turns arguments such as `dataset_files` into the files that they name."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence

from loader._core import checks

FileName = str | os.PathLike[str]
FileNames = FileName | Sequence[FileName]


def file_name(name: str, value: object) -> str:
    """Return a str or a path object as a str, with a leading `~` expanded."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise checks.wrong_type(name, value, "a str or a path")
    if not text:
        raise ValueError(f"{name} must not be an empty name.")
    return os.path.expanduser(text)


def file_names(name: str, value: object) -> list[str]:
    """Return each entry of an argument that holds one file name, or a list of them."""
    entries = value if isinstance(value, list | tuple) else [value]
    if not entries:
        raise ValueError(f"{name} must name at least one file, got an empty list.")
    return [file_name(name, entry) for entry in entries]


def output_path(name: str, value: object) -> str:
    """Return the absolute path of a file to write, in a folder that exists."""
    folder, base = os.path.split(file_name(name, value))
    if base in ("", os.curdir, os.pardir):
        raise ValueError(f"{name} must name a file, not a folder, got {value!r}.")
    if not os.path.isdir(folder := os.path.abspath(folder)):
        raise ValueError(f"{name}: the folder {folder!r} does not exist.")
    return os.path.join(folder, base)


def find_files(dataset_files: object, *, sort: bool = True) -> list[str]:
    """Return the absolute paths of the files that a name, a glob pattern or a list of them stands for.

    Each entry must match a file. A file that two entries match is listed twice. With `sort=False`
    the entries keep their order, and only the matches of each pattern are sorted.
    """
    names = file_names("dataset_files", dataset_files)
    paths = [path for name in names for path in matching_files("dataset_files", name)]
    return sorted(paths) if sort else paths


def matching_files(argument: str, entry: str) -> list[str]:
    """Return the sorted, absolute paths of the files that one name or pattern matches: one at least."""
    if os.path.isdir(entry):
        raise ValueError(
            f"{argument} names the folder {entry!r}. "
            f"Name its files, or give a pattern such as {os.path.join(entry, '*')!r}."
        )
    # A real name wins over a pattern, so that "take[1].csv" needs no escaping.
    names = [entry] if os.path.exists(entry) else glob.glob(entry, recursive=True)
    paths = sorted(os.path.abspath(name) for name in names if os.path.isfile(name))
    if not paths:
        where = "" if os.path.isabs(entry) else f" in {os.getcwd()!r}"
        raise ValueError(f"{argument}: no regular file matches {entry!r}{where}.")
    for path in paths:
        if not os.access(path, os.R_OK):
            raise ValueError(f"{argument}: no permission to read {path!r}.")
    return paths
