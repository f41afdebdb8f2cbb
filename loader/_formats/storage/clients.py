"""Makes one request at a time through fsspec, with this process's own connections.

`cat_file` on HTTP takes a whole body for the range that it asked for, hides the ETag and drops a body that
ends early, and `info` turns every failure into FileNotFoundError. So HTTP requests go to the aiohttp session
of fsspec's file system. Every other scheme goes through `cat_file` and `info`.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from loader._core.extras import LazyModule, require
from loader._formats.storage.data_file import UNKNOWN_SIZE
from loader._formats.storage.urls import is_http
from workers.locks import new_lock

_fsspec = LazyModule("fsspec", "remote")
_asyn = LazyModule("fsspec.asyn", "remote")
_aiohttp = LazyModule("aiohttp", "remote")
_yarl = LazyModule("yarl", "remote")

SILENT_SECONDS = 60
"""How long an HTTP server may take to connect, or to send its next bytes."""

_BUFFER_BYTES = 1 << 21
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)")
# What the file systems call the value that changes with an object, the most telling first.
_TAG_KEYS = ("ETag", "etag", "generation", "blob_id", "LastModified", "last_modified", "mtime", "created")
_ONE_CONNECTION = ("ftp", "sftp", "ssh")


class Version(NamedTuple):
    """An object's size, and its ETag or the like. The tag is empty if the server gives none."""

    size: int
    tag: str


class Body(Protocol):
    """The answer to a request for a range. Without `is_range` it is the whole object."""

    version: Version
    is_range: bool
    position: int

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes. None means that the body has ended as it should."""

    def close(self) -> None:
        """Give up the rest."""


class Client:
    """The file system of one server, in one process."""

    def __init__(self, url: str, options: Mapping[str, object]) -> None:
        self._system = _fsspec.core.url_to_fs(url, **{**options, "skip_instance_cache": True})[0]
        is_shared = url.partition(":")[0] in _ONE_CONNECTION
        self._turn = new_lock() if is_shared else contextlib.nullcontext()

    def glob(self, pattern: str) -> dict[str, Version | None]:
        """Return the URL of each file that matches, with its version if the listing has that."""
        with self._turn:
            self._system.invalidate_cache()
            found = self._system.glob(pattern, detail=True)
        # What the file system strips from a URL, such as the scheme, its matches lack too.
        path = self._system._strip_protocol(pattern).lstrip("/")
        prefix = pattern.rstrip("/").removesuffix(path.rstrip("/"))
        return {
            prefix + name.lstrip("/"): None if facts["size"] is None else _version_in(facts)
            for name, facts in found.items()
            if facts["type"] == "file"
        }

    def version(self, url: str) -> Version:
        """Ask what an object is now."""
        path = self._system._strip_protocol(url)
        with self._turn:
            self._system.invalidate_cache(path)
            facts = self._system.info(path)
        if facts["type"] == "directory":
            raise IsADirectoryError("it is a folder. Name its files, or give a pattern that ends in /*")
        return _version_in(facts)

    def get(self, url: str, start: int, end: int) -> Body:
        """Ask for a range that is not empty."""
        try:
            with self._turn:
                data = self._system.cat_file(self._system._strip_protocol(url), start=start, end=end)
        except OSError:
            if (version := self.version(url)).size > start:
                raise
            return _WholeBody(b"", start, version)  # it has shrunk
        return _WholeBody(data, start, self.version(url))  # asked afterwards, to cover the read


class HttpClient(Client):
    """A client that learns the version from the answer itself, and keeps what came before a failure."""

    def __init__(self, url: str, options: Mapping[str, object]) -> None:
        require("aiohttp", "remote")
        super().__init__(url, options)

    def get(self, url: str, start: int, end: int) -> Body:
        loop = self._system.loop
        return _HttpBody(_asyn.sync(loop, self._request, url, start, end), loop)

    async def _request(self, url: str, start: int, end: int) -> Any:
        system = self._system
        options = {"read_bufsize": _BUFFER_BYTES, **system.kwargs, "auto_decompress": False}
        wanted = f"bytes={start}-{'' if end == UNKNOWN_SIZE else end - 1}"
        options["headers"] = {**options.get("headers", {}), "Range": wanted, "Accept-Encoding": "identity"}
        if "timeout" not in system.client_kwargs:  # aiohttp's would end any stream after five minutes
            timeout = _aiohttp.ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)
            options.setdefault("timeout", timeout)
        # Quoting a URL anew would spoil its signature.
        address = _yarl.URL(url, encoded=url.isascii() and " " not in url)
        response = await (await system.set_session()).get(address, **options)
        if response.status != 416:
            response.raise_for_status()
        return response


# Those of a parent stay here, unused: finalizing one would take its sockets out of the parent's event loop.
_clients: dict[tuple[int, str, str], Client] = {}


def client_for(url: str, options: Mapping[str, object], options_id: str) -> Client:
    """Return this process's client for a URL's server."""
    key = os.getpid(), "/".join(url.split("/", 3)[:3]), options_id
    if key not in _clients:
        _clients.setdefault(key, (HttpClient if is_http(url) else Client)(url, options))
    return _clients[key]


def _version_in(facts: Mapping[str, Any]) -> Version:
    return Version(int(facts["size"]), next((str(facts[key]) for key in _TAG_KEYS if facts.get(key)), ""))


class _WholeBody:
    is_range = True

    def __init__(self, data: bytes, position: int, version: Version) -> None:
        self._data, self.position, self.version = io.BytesIO(data), position, version

    def read(self, size: int) -> bytes:
        data = self._data.read(size)
        self.position += len(data)
        return data

    def close(self) -> None:
        self._data.close()


class _HttpBody:
    def __init__(self, response: Any, loop: Any) -> None:
        self._response, self._loop, self._process = response, loop, os.getpid()
        self._failure: Exception | None = None
        headers = response.headers
        self.is_range, self.position = response.status in (206, 416), 0
        size = int(headers.get("Content-Length", UNKNOWN_SIZE))
        if self.is_range and (found := _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))):
            self.position, size = int(found[1] or found[2]), int(found[2])
        elif response.status == 416:
            size = 0
        elif self.is_range:
            self.close()
            raise ValueError("the server sent a range without saying which, or of how many bytes")
        self.version = Version(size, headers.get("ETag", headers.get("Last-Modified", "")).removeprefix("W/"))

    def read(self, size: int) -> bytes:
        pieces: list[bytes] = []
        if self._failure is None and self._response.status != 416:
            _asyn.sync(self._loop, self._read, pieces, size)
        if self._failure and not pieces:
            raise self._failure
        self.position += sum(map(len, pieces))
        return b"".join(pieces)

    async def _read(self, pieces: list[bytes], size: int) -> None:
        try:
            while size and (piece := await self._response.content.read(size)):
                pieces.append(piece)
                size -= len(piece)
        except Exception as error:
            self._failure = error

    def close(self) -> None:
        if self._process == os.getpid():
            self._loop.call_soon_threadsafe(self._response.close)
