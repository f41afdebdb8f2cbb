"""Checks the arguments that name one file or one folder, and reports faults in what they name."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from loader._core.errors import DataError, library_error
from loader._core.files import file_name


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


@contextlib.contextmanager
def faults_reported(dataset: object) -> Iterator[None]:
    """Give the pipeline layout to what goes wrong while a dataset's constructor reads its files."""
    try:
        yield
    except (DataError, OSError) as error:
        raise library_error(error, f"source({type(dataset).__name__})") from error
