"""Checks the arguments that name files."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from loader._core.urls import is_url, shown, without_secrets

FileName = str | os.PathLike[str]
FileNames = FileName | Sequence[FileName]


def file_name(name: str, value: object) -> str:
    """Like `file_name_or_url`, for an argument that takes no URL."""
    if is_url(text := file_name_or_url(name, value)):
        raise ValueError(f"{name} must be on a local or mounted disk, got the URL {shown(text)!r}.")
    return text


def file_name_or_url(name: str, value: object) -> str:
    """Return a str or a path object as a str, with a leading `~` expanded."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        kind = type(value).__name__
        raise TypeError(f"{name} must be a str or a path, got {kind} {without_secrets(repr(value)):.80}.")
    if isinstance(value, os.PathLike) and re.match(r"(https?|s3|gs|az|hf):/", text):
        raise ValueError(f"{name}: give a URL as a str. A path object has dropped one of its slashes.")
    if not text:
        raise ValueError(f"{name} must not be an empty name.")
    return os.path.expanduser(text)


def file_names(name: str, value: object) -> list[str]:
    """Return each entry of an argument that holds one file name, or a list of them."""
    entries = value if isinstance(value, list | tuple) else [value]
    if not entries:
        raise ValueError(f"{name} must name at least one file, got an empty list.")
    return [file_name_or_url(name, entry) for entry in entries]


def output_path(name: str, value: object) -> str:
    """Return the absolute path of a file to write, in a folder that exists."""
    folder, base = os.path.split(file_name(name, value))
    if base in ("", os.curdir, os.pardir):
        raise ValueError(f"{name} must name a file, not a folder, got {value!r}.")
    if not os.path.isdir(folder := os.path.abspath(folder)):
        raise ValueError(f"{name}: the folder {folder!r} does not exist.")
    return os.path.join(folder, base)
