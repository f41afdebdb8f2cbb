"""Makes one request at a time through fsspec, with this process's own connections.

`cat_file` on HTTP takes a whole body for the range that it asked for, hides the ETag and drops a body that
ends early, and `info` turns every failure into FileNotFoundError. So HTTP requests go to the aiohttp session
of fsspec's file system, as do those for the Hugging Face Hub's data. S3 gets one conditional request. Every
other scheme goes through `cat_file` and `info`. obstore is no option: it hangs in the fork of a process that
has used it.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from loader._core.extras import LazyModule, require
from loader._core.urls import is_http, split_query
from loader._formats.storage.data_file import UNKNOWN_SIZE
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


class Entry(NamedTuple):
    """What a listing says of a name."""

    is_folder: bool
    version: Version | None = None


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

    def list(self, url: str) -> dict[str, Entry]:
        """Return what is in a folder, by name."""
        path = self._system._strip_protocol(url)
        with self._turn:
            self._system.invalidate_cache(path)
            listed = self._system.ls(path, detail=True)
        entries = {}
        for facts in listed:
            full = split_query(facts["name"])[0].rstrip("/")
            # An object store may list the folder itself, and a web page links to itself.
            if full != split_query(path)[0].rstrip("/"):
                entries[full.rpartition("/")[2]] = _entry_of(facts)
        return entries

    def entry(self, url: str) -> Entry:
        """Ask what a URL names now."""
        path = self._system._strip_protocol(url)
        with self._turn:
            self._system.invalidate_cache(path)
            return _entry_of(self._system.info(path))

    def version(self, url: str) -> Version:
        """Ask what an object is now."""
        if (version := self.entry(url).version) is None:
            raise IsADirectoryError("it is not a file")
        return version

    def get(self, url: str, start: int, end: int, tag: str) -> Body:
        """Ask for a range that is not empty, of the version that has this tag."""
        try:
            data, version = self._range(url, start, end, tag)
        except OSError as error:
            is_refused = isinstance(error, PermissionError)
            if is_refused or ((version := self.version(url)).size > start and version.tag == tag):
                raise
            data = b""  # it has changed, which its version shows
        return _WholeBody(data, start, version)

    def _range(self, url: str, start: int, end: int, tag: str) -> tuple[bytes, Version]:
        system = self._system
        # fsspec's own `cat_file` goes through a buffered file, which fetches megabytes ahead.
        is_buffered = type(system).cat_file is _fsspec.AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if is_buffered and "cat_file" not in vars(system) else {}
        with self._turn:
            data = system.cat_file(system._strip_protocol(url), start=start, end=end, **options)
        return data, self.version(url)  # asked afterwards, to cover the read


class S3Client(Client):
    """A client whose one request for a range fails if the object has changed."""

    def _range(self, url: str, start: int, end: int, tag: str) -> tuple[bytes, Version]:
        bucket, key, version_id = self._system.split_path(url)
        conditions = {"IfMatch": tag, "VersionId": version_id, **self._system.req_kw}
        arguments = {name: value for name, value in conditions.items() if value}

        async def fetch() -> tuple[bytes, Version]:
            wanted = f"bytes={start}-{end - 1}"
            answer = await self._system._call_s3(
                "get_object", Bucket=bucket, Key=key, Range=wanted, **arguments
            )
            async with answer["Body"]:
                data = await answer["Body"].read()
            found = _CONTENT_RANGE.fullmatch(answer.get("ContentRange", ""))
            if tag and "ETag" not in answer:
                raise ConnectionError("the answer is not from the object store")
            version = Version(int(found[2]) if found else len(data), answer.get("ETag", ""))
            return data if found else data[start:end], version

        fetched: tuple[bytes, Version] = _asyn.sync(self._system.loop, fetch)
        return fetched


class HttpClient(Client):
    """A client that learns the version from the answer itself, and keeps what came before a failure."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        require("aiohttp", "remote")
        session = {"requote_redirect_url": False, **options.get("client_kwargs", {})}  # as for a signed URL
        super().__init__(url, {**options, "client_kwargs": session})

    def get(self, url: str, start: int, end: int, tag: str) -> Body:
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


class HubClient(Client):
    """Lists through the Hub's API, whose calls are rationed, and fetches from its download addresses."""

    def __init__(self, url: str, options: Mapping[str, object]) -> None:
        super().__init__(url, options)
        self._turn = new_lock()  # so that one thread asks about a repository, and the others find that cached
        headers = require("huggingface_hub.utils", "remote").build_hf_headers(token=self._system.token)
        self._http = HttpClient(
            self._system.endpoint, {"headers": headers, "client_kwargs": {"trust_env": True}}
        )

    def get(self, url: str, start: int, end: int, tag: str) -> Body:
        with self._turn:
            place = self._system.resolve_path(url)
        address = require("huggingface_hub", "remote").hf_hub_url(
            place.repo_id,
            place.path_in_repo,
            repo_type=place.repo_type,
            revision=place.revision,
            endpoint=self._system.endpoint,
        )
        return self._http.get(address, start, end, tag)


def _kind_of(url: str) -> type[Client]:
    if is_http(url):
        return HttpClient
    if url.startswith("hf://") and not url.startswith("hf://buckets/"):
        return HubClient
    return S3Client if url.startswith(("s3://", "s3a://")) else Client


def is_probed(url: str) -> bool:
    """Whether an object's version is learnt from an answer with its data, and not from a listing."""
    return _kind_of(url) in (HttpClient, HubClient)


# Those of a parent stay here, unused: finalizing one would take its sockets out of the parent's event loop.
_clients: dict[tuple[int, str, str], Client] = {}


def client_for(url: str, options: Mapping[str, object], options_id: str) -> Client:
    """Return this process's client for a URL's server."""
    key = os.getpid(), "/".join(url.split("/", 3)[:3]), options_id
    if key not in _clients:
        _clients.setdefault(key, _kind_of(url)(url, options))
    return _clients[key]


def _entry_of(facts: Mapping[str, Any]) -> Entry:
    if facts["type"] != "file" or facts["size"] is None:
        return Entry(facts["type"] == "directory")
    tag = next((str(facts[key]) for key in _TAG_KEYS if facts.get(key)), "")
    return Entry(False, Version(int(facts["size"]), tag))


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


def _forget_event_loop() -> None:
    """fsspec before 2025.3.2 would wait for ever on its parent's loop, whose thread a fork lacks."""
    if asyn := sys.modules.get("fsspec.asyn"):
        asyn.reset_lock()


os.register_at_fork(after_in_child=_forget_event_loop)
