"""Checks the arguments that name one file or one folder."""

from __future__ import annotations

import os

from loader.sources.files import file_name


def existing_file(name: str, value: object) -> str:
    """Return the absolute path of a file that can be read."""
    path = os.path.abspath(file_name(name, value))
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise ValueError(f"{name}: the file {path!r} does not exist, is not a file or may not be read.")
    return path


def existing_folder(name: str, value: object) -> str:
    """Return the absolute path of a folder that can be listed."""
    path = os.path.abspath(file_name(name, value))
    if not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
        raise ValueError(f"{name}: the folder {path!r} does not exist, is not a folder or may not be read.")
    return path
