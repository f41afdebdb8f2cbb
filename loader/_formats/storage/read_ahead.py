"""`ReadAhead`: a file whose planned ranges are fetched in chunks, on threads, before they are read."""

from __future__ import annotations

import bisect
import functools
import io
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

from loader._formats.storage.background import in_background
from loader._formats.storage.data_file import ByteRange

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

CHUNK_BYTES = 4 << 20
"""About what one request asks for. Cache entries are named after chunks, so another size would miss them."""

_WIDEST_GAP = 1 << 12
_FIRST_DEPTH, _GREATEST_DEPTH = 1, 4
_FIRST_UNPLANNED_BYTES = 1 << 16

_SMALLEST_PART = 1 << 17
_SHARED_BYTES = 32 << 20

Fetch = Callable[[ByteRange], bytes]
FetchPart = Callable[[ByteRange, ByteRange], bytes]
"""Takes a range, and the chunk that it lies in."""

# A wide shuffle keeps hundreds open. The more there are, the less each asks for at once.
_open_spans: weakref.WeakSet[_Span] = weakref.WeakSet()


def merged(ranges: Iterable[ByteRange], widest_gap: int) -> list[ByteRange]:
    """Sort ranges, and join those that overlap, and close neighbours that fit in one chunk together."""
    spans: list[ByteRange] = []
    for start, end in sorted(ranges):
        first, last = spans[-1] if spans else (0, -widest_gap - 1)
        if start < last or (start - last <= widest_gap and end - first <= CHUNK_BYTES):
            spans[-1] = first, max(last, end)
        elif start < end:
            spans.append((start, end))
    return spans


def chunks_of(start: int, end: int) -> list[ByteRange]:
    """Cut a range at the multiples of `CHUNK_BYTES`, unless it fits in one chunk."""
    cuts = (
        range(start - start % CHUNK_BYTES + CHUNK_BYTES, end, CHUNK_BYTES)
        if end - start > CHUNK_BYTES
        else ()
    )
    return list(itertools.pairwise([start, *cuts, end]))


class ChunkedFile(io.RawIOBase):
    """The base of the files that are read out of one chunk at a time."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0
        self._start, self._data = 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._data):
            self._start, data = self._chunk_at(self._position)
            self._data = memoryview(data)
        target, at = memoryview(buffer), self._position - self._start
        piece = self._data[at : at + len(target)]
        target[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def close(self) -> None:
        self._data = memoryview(b"")
        super().close()

    def _chunk_at(self, position: int) -> tuple[int, bytes]:
        """Return the start and the data of a chunk that holds a byte."""
        raise NotImplementedError


class _Span:
    """One planned range, with the chunk that is being read and those after it that are under way."""

    def __init__(self, fetch: FetchPart, start: int, end: int) -> None:
        self._fetch, self.start, self.end = fetch, start, end
        self._chunks = chunks_of(start, end)
        self._fetched: dict[ByteRange, Future[bytes]] = {}
        self._depth = _FIRST_DEPTH
        _open_spans.add(self)
        self._move_to(start)

    def chunk_at(self, position: int) -> tuple[int, bytes]:
        part, future = self._move_to(position)
        if part[0] > self.start and not future.done():
            self._depth = min(self._depth + 1, _GREATEST_DEPTH)
        return part[0], future.result()

    def _move_to(self, position: int) -> tuple[ByteRange, Future[bytes]]:
        """Drop what lies before a byte, begin what follows, and return the part that holds it."""
        share = max(_SHARED_BYTES // len(_open_spans), _SMALLEST_PART)
        earlier, self._fetched = self._fetched, {}
        while position < self.end and len(self._fetched) <= (self._depth if share >= CHUNK_BYTES else 1):
            if part := next((each for each in earlier if each[0] <= position < each[1]), None):
                self._fetched[part] = earlier[part]
            else:
                chunk = self._chunks[
                    bisect.bisect_right(self._chunks, position, key=lambda each: each[0]) - 1
                ]
                part = position, min(position + share, chunk[1])
                self._fetched[part] = in_background(functools.partial(self._fetch, part), chunk)
            position = part[1]
        return next(iter(self._fetched.items()))


class ReadAhead(ChunkedFile):
    """A remote file that fetches the ranges which its reader has announced.

    Starts on every range at once, and runs further ahead in one whose reader has had to wait.
    """

    def __init__(self, fetch: FetchPart, size: int, ranges: Sequence[ByteRange]) -> None:
        super().__init__(size)
        self._fetch = fetch
        inside = ((max(start, 0), min(end, size)) for start, end in ranges)
        self._spans = [_Span(fetch, *span) for span in merged(inside, _WIDEST_GAP)]
        self._unplanned_bytes = _FIRST_UNPLANNED_BYTES

    def close(self) -> None:
        self._spans = []
        super().close()

    def _chunk_at(self, position: int) -> tuple[int, bytes]:
        number = bisect.bisect_right(self._spans, position, key=lambda span: span.start) - 1
        if number >= 0 and position < self._spans[number].end:
            return self._spans[number].chunk_at(position)
        end = min(position + self._unplanned_bytes, self._size)
        self._unplanned_bytes = min(4 * self._unplanned_bytes, CHUNK_BYTES)
        return position, self._fetch((position, end), (position, end))


class InOrder(ChunkedFile):
    """A remote file for a server without ranges. It fetches chunks in order, one ahead of the reader."""

    def __init__(self, fetch: Fetch, size: int, start: int, on_close: Callable[[], None]) -> None:
        super().__init__(size)
        self._fetch, self._on_close = fetch, on_close
        self._begin(start - start % CHUNK_BYTES)

    def close(self) -> None:
        if not self.closed:
            on_close = self._on_close
            self._next.add_done_callback(lambda _: on_close())
        super().close()

    def _begin(self, start: int) -> None:
        self._next_start = start
        self._next = in_background(self._fetch, (start, min(start + CHUNK_BYTES, self._size)))

    def _chunk_at(self, position: int) -> tuple[int, bytes]:
        start, data = position - position % CHUNK_BYTES, self._next.result()
        if start != self._next_start:
            self._begin(start)
            data = self._next.result()
        if len(data) < CHUNK_BYTES:
            self._size = start + len(data)
        elif start + CHUNK_BYTES < self._size:
            self._begin(start + CHUNK_BYTES)
        return start, data
