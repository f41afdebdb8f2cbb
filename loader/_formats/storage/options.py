"""`Storage`: a dataset's arguments about URLs."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping
from typing import TypeVar

from loader._core import checks
from loader._core.files import file_name
from loader._formats.storage.clients import Client, client_for
from loader._formats.storage.disk_cache import DiskCache
from loader._formats.storage.retries import with_retries

RETRY_MINUTES = 5
"""How long requests may fail in a row, without a new byte, unless `storage_options` says otherwise."""

_T = TypeVar("_T")


class Storage:
    """How servers are reached, and where their data is kept. It holds nothing open."""

    def __init__(
        self, storage_options: object = None, cache_dir: object = None, cache_limit: object = None
    ) -> None:
        if not isinstance(storage_options, Mapping | None):  # its value may be a secret
            raise TypeError(f"storage_options must be a dict, got a {type(storage_options).__name__}.")
        self._options = dict(storage_options or {})
        minutes = self._options.pop("retry_minutes", RETRY_MINUTES)
        self._retry_seconds = 60 * checks.number("retry_minutes", minutes, 0)
        self._has_answered = False
        self._id = hashlib.sha256(repr(self._options).encode()).hexdigest()
        limit = checks.optional_integer("cache_limit", cache_limit, 1)
        if cache_dir is None and limit is not None:
            raise ValueError("cache_limit needs a cache_dir.")
        self.cache = None if cache_dir is None else DiskCache(_cache_folder(cache_dir), limit)

    def request(self, url: str, attempt: Callable[[Client], _T]) -> _T:
        """Call `attempt` with a client for the URL, and again while its failure may pass."""
        result = with_retries(
            lambda: attempt(client_for(url, self._options, self._id)),
            url,
            self._options,
            self._retry_seconds,
            self._has_answered,
        )
        self._has_answered = True
        return result


def _cache_folder(cache_dir: object) -> str:
    folder = os.path.abspath(file_name("cache_dir", cache_dir))
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cache_dir: cannot make the folder {folder!r}: {error.strerror}.") from None
    return folder
