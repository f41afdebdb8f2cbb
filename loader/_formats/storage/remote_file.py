"""`RemoteFile`: one version of the object at a URL."""

from __future__ import annotations

import bisect
import contextlib
import errno
import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import BinaryIO

from loader._core.urls import shown, unsigned
from loader._formats.storage.background import in_parallel
from loader._formats.storage.clients import Client, Version, is_probed
from loader._formats.storage.compression import pieces_of
from loader._formats.storage.data_file import HEAD_BYTES, UNKNOWN_SIZE, ByteRange, DataFile
from loader._formats.storage.download import Download
from loader._formats.storage.file_version import StorageError
from loader._formats.storage.identify import is_web_page
from loader._formats.storage.options import Storage
from loader._formats.storage.read_ahead import (
    CHUNK_BYTES,
    ChunkedFile,
    InOrder,
    ReadAhead,
    chunks_of,
    merged,
)

_MOST_PREFETCHED = 32
_PROBES_FOR_RANGES = 2

_prefetched: dict[tuple[RemoteFile, tuple[ByteRange, ...]], ChunkedFile] = {}
_inherited: list[ChunkedFile] = []


class RemoteFile(DataFile):
    """An object as it was when this was made. Each answer is checked against that version."""

    is_remote = True

    def __init__(self, url: str, storage: Storage, listed: Version | None = None) -> None:
        self._url, self._storage = url, storage
        self.name, self._head = shown(url), b""
        if is_probed(url):
            self._version, self.has_ranges, self._head = storage.request(url, self._probe)
            for _ in range(_PROBES_FOR_RANGES):  # a cache may send the whole object once, and ranges later
                if not self.has_ranges:
                    self._version, self.has_ranges, self._head = storage.request(url, self._probe)
            if not self.has_ranges and is_web_page(self._head) and not self.name.endswith((".htm", ".html")):
                raise StorageError(errno.EIO, f"Cannot read {self.name}: the answer is a web page, not data.")
        else:
            self._version = listed or storage.request(url, lambda client: client.version(url))
        self.size = self._version.size
        self._key = hashlib.sha256(repr((unsigned(url), *self._version, self._head)).encode()).hexdigest()[
            :32
        ]

    def read(self, sizes: Iterable[int], starts: Iterable[int]) -> list[bytes]:
        ranges = [(start, min(start + size, self.size)) for size, start in zip(sizes, starts, strict=True)]
        found = {
            (start, end): self._head[start:end] for start, end in ranges if end <= max(len(self._head), start)
        }
        found |= self._from_whole_chunks({*ranges} - found.keys())
        missing = {*ranges} - found.keys()
        spans = merged(missing, 0)
        data = self._fetch_all(spans) if self.has_ranges else self._stream_all(spans)
        for start, end in missing:
            number = bisect.bisect_right(spans, (start, UNKNOWN_SIZE)) - 1
            found[start, end] = data[number][start - spans[number][0] : end - spans[number][0]]
        return [found[each] for each in ranges]

    def open(self, ranges: Sequence[ByteRange]) -> BinaryIO:
        begun = _prefetched.pop((self, tuple(ranges)), None)
        return io.BufferedReader(begun or self._begin(ranges))

    def prefetch(self, ranges: Sequence[ByteRange]) -> None:
        if (key := (self, tuple(ranges))) not in _prefetched:
            _prefetched[key] = self._begin(ranges)
        for oldest in list(_prefetched)[:-_MOST_PREFETCHED]:
            _prefetched.pop(oldest, None)

    def require_ranges(self, unless_within: int = 0) -> None:
        if self.has_ranges:
            return
        limit = unless_within if self._storage.cache is None else UNKNOWN_SIZE - 1
        if self.size == UNKNOWN_SIZE:
            with self.open([(0, self.size)]) as source:
                if (size := sum(map(len, pieces_of(source, limit + 1)))) <= limit:
                    self.size = size
        if self.size > limit:
            raise StorageError(
                errno.ESPIPE,
                f"Cannot read {self.name}: its server does not send ranges, and this file is not read from "
                "front to back. Pass a cache_dir with room for the file.",
            )

    def _probe(self, client: Client) -> tuple[Version, bool, bytes]:
        """A GET, since a signed URL refuses HEAD, and only asking for a range shows whether one is sent."""
        with contextlib.closing(client.get(self._url, 0, HEAD_BYTES, "")) as body:
            head = b""
            while len(head) < HEAD_BYTES and (piece := body.read(HEAD_BYTES - len(head))):
                head += piece
        version = body.version
        if len(head) < min(HEAD_BYTES, version.size):
            if version.size != UNKNOWN_SIZE:
                raise ConnectionError("the answer ends early")
            version = version._replace(size=len(head))
        return version, body.is_range or not version.size, head

    def _begin(self, ranges: Sequence[ByteRange]) -> ChunkedFile:
        if self.has_ranges:
            return ReadAhead(self._fetch_part, self.size, ranges)
        stream = _Stream(self)
        return InOrder(stream.fetch, self.size, min(ranges, default=(0, 0))[0], stream.close)

    def _download(self, start: int, end: int) -> Download:
        return Download(self._url, self._storage, self._version, self._head, start, end)

    def _fetch(self, chunk: ByteRange, keep: bool = True) -> bytes:
        if (data := self._cached(chunk)) is None:
            with contextlib.closing(self._download(*chunk)) as download:
                data = download.read(chunk[1] - chunk[0])
            if keep:
                self._keep(chunk, data)
        return data

    def _fetch_part(self, part: ByteRange, chunk: ByteRange) -> bytes:
        """Return a part of a chunk. The cache keeps whole chunks, so that any later reader finds them."""
        if part == chunk:
            return self._fetch(chunk)
        cache = self._storage.cache
        for data in (cache and cache.read(self._key, chunk, [part])) or ():
            if len(data) == part[1] - part[0]:
                return data
        if cache is None or cache.is_full:
            return self._fetch(part, keep=False)
        return self._fetch(chunk)[part[0] - chunk[0] : part[1] - chunk[0]]

    def _fetch_all(self, spans: Sequence[ByteRange]) -> list[bytes]:
        """Single rows are not kept: each epoch joins them differently, and each would take a file."""
        chunks = [chunks_of(*span) for span in spans]
        flat = [chunk for some in chunks for chunk in some]
        data = dict(zip(flat, in_parallel(lambda chunk: self._fetch(chunk, keep=False), flat), strict=True))
        return [b"".join(map(data.__getitem__, some)) for some in chunks]

    def _stream_all(self, spans: Sequence[ByteRange]) -> list[bytes]:
        data: list[bytes] = []
        if spans:
            with self.open(spans) as source:
                for start, end in spans:
                    source.seek(start)
                    data.append(source.read(end - start))
        return data

    def _whole_chunk(self, position: int) -> ByteRange:
        """The chunk of a read of the whole file that holds a byte."""
        start = position - position % CHUNK_BYTES
        return start, min(start + CHUNK_BYTES, self._version.size)

    def _from_whole_chunks(self, ranges: Iterable[ByteRange]) -> dict[ByteRange, bytes]:
        """Those of some ranges that a read of the whole file has left in the cache."""
        if (cache := self._storage.cache) is None:
            return {}
        pieces = {each: list(self._within_chunks(*each)) for each in ranges}
        by_chunk = defaultdict(list)
        for piece in {piece for some in pieces.values() for piece in some}:
            by_chunk[self._whole_chunk(piece[0])].append(piece)
        data = {
            (start, end): piece
            for chunk, some in by_chunk.items()
            for (start, end), piece in zip(some, cache.read(self._key, chunk, some) or (), strict=False)
            if len(piece) == end - start
        }
        found = {each: some for each, some in pieces.items() if all(map(data.__contains__, some))}
        return {each: b"".join(map(data.__getitem__, some)) for each, some in found.items()}

    def _within_chunks(self, start: int, end: int) -> Iterable[ByteRange]:
        while start < end:
            stop = min(end, start - start % CHUNK_BYTES + CHUNK_BYTES)
            yield start, stop
            start = stop

    def _cached(self, chunk: ByteRange) -> bytes | None:
        if (cache := self._storage.cache) is None:
            return None
        for data in cache.read(self._key, chunk, [chunk]) or ():
            if len(data) == chunk[1] - chunk[0] or self._version.size == UNKNOWN_SIZE:
                return data
        return self._from_whole_chunks([chunk]).get(chunk)

    def _keep(self, chunk: ByteRange, data: bytes) -> None:
        if self._storage.cache is not None:
            self._storage.cache.write(self._key, chunk, data)


class _Stream:
    """Gives whole chunks of an object whose server has no ranges, out of the cache or one long answer."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._download = file._download(0, file._version.size)

    def fetch(self, wanted: ByteRange) -> bytes:
        file = self._file
        if (data := file._cached(file._whole_chunk(wanted[0]))) is not None:
            return data
        if self._download.position > wanted[0]:
            self.close()
            self._download = file._download(0, file._version.size)
        for start in range(self._download.position, wanted[0] + 1, CHUNK_BYTES):
            data = self._download.read(CHUNK_BYTES)
            file._keep(file._whole_chunk(start), data)
            if len(data) < CHUNK_BYTES and start < wanted[0]:
                return b""
        return data or b""

    def close(self) -> None:
        self._download.close()


def _forget_prefetched() -> None:
    """Their threads are gone in a child. They are kept, so that nothing closes the parent's connections."""
    _inherited.extend(_prefetched.values())
    _prefetched.clear()


os.register_at_fork(after_in_child=_forget_prefetched)
