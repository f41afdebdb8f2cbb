"""`DiskCache`: fetched ranges, each in a file of its own, shared by the processes of one machine."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence

from loader._formats.storage.data_file import ByteRange

logger = logging.getLogger("loader")

_ENTRY = re.compile(r"[0-9a-f]{32}-\d+-\d+(\.[0-9a-f]+\.unfinished)?")
_LEDGER = "bytes-used"
_FULL_SECONDS = 60
_CLOCK_SLACK = 0.02  # file times come from a coarser clock


class DiskCache:
    """A folder of entries that are whole or absent. A fault of the disk only makes it miss.

    Once `limit` bytes are used, entries make way only if nothing has used them since this cache was made.
    Each epoch reads everything, so dropping the least recently used would drop each just before its turn.
    """

    def __init__(self, folder: str, limit: int | None) -> None:
        self._folder, self._limit = folder, limit
        self._made = time.time() - _CLOCK_SLACK
        self._full_until = 0.0
        self._has_warned = False

    @property
    def is_full(self) -> bool:
        """Whether a write has lately found no room."""
        return time.time() < self._full_until

    def read(self, key: str, entry: ByteRange, ranges: Sequence[ByteRange]) -> list[bytes] | None:
        """Return some ranges of a file that lie in one entry, if that is here."""
        try:
            with open(self._path(key, entry), "rb", buffering=0) as file:
                with contextlib.suppress(OSError):  # another user's
                    os.utime(file.fileno())
                return [os.pread(file.fileno(), end - start, start - entry[0]) for start, end in ranges]
        except OSError:
            return None

    def write(self, key: str, entry: ByteRange, data: bytes) -> None:
        """Add an entry, if there is room."""
        if self.is_full:
            return
        path = self._path(key, entry)
        unfinished = f"{path}.{os.urandom(6).hex()}.unfinished"
        try:
            if self._reserve(unfinished, len(data)):
                with open(unfinished, "r+b") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(unfinished, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(unfinished)
            if not isinstance(error, FileNotFoundError):  # which means that it was cleared meanwhile
                self._stop_writing(f"cannot be written to ({error.strerror})")

    def _path(self, key: str, entry: ByteRange) -> str:
        return os.path.join(self._folder, f"{key}-{entry[0]}-{entry[1]}")

    def _reserve(self, path: str, size: int) -> bool:
        """Make a file of this size. The ledger may count too much after a kill, and never too little."""
        with self._ledger() as ledger:
            noted = os.pread(ledger, 20, 0)
            used = int(noted) if noted.isdigit() else None
            if used is None or (self._limit is not None and used + size > self._limit):
                used = self._make_room(size)
            fits = self._limit is None or used + size <= self._limit
            os.pwrite(ledger, b"%020d" % (used + size * fits), 0)
            if fits:
                with open(path, "xb") as file:
                    file.truncate(size)
        if not fits:
            self._stop_writing(f"has reached its cache_limit of {self._limit:,} bytes")
        return fits

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[int]:
        os.makedirs(self._folder, exist_ok=True)
        ledger = os.open(os.path.join(self._folder, _LEDGER), os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            yield ledger
        finally:
            fcntl.flock(ledger, fcntl.LOCK_UN)  # closing would not do, if a fork has copied the descriptor
            os.close(ledger)

    def _make_room(self, size: int) -> int:
        """Drop old entries, with a tenth to spare so that this is rare. Return the bytes that are left."""
        entries = []
        for name in filter(_ENTRY.fullmatch, os.listdir(self._folder)):
            path = os.path.join(self._folder, name)
            # One that is being written may get its final name at any moment.
            for candidate in dict.fromkeys([path, os.path.join(self._folder, name.partition(".")[0])]):
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(candidate)
                    entries.append((status.st_mtime, status.st_size, candidate))
                    break
        used = sum(nbytes for _, nbytes, _ in entries)
        for last_used, nbytes, path in sorted(entries):
            if self._limit is None or used + size <= 0.9 * self._limit or last_used >= self._made:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            used -= nbytes
        return used

    def _stop_writing(self, why: str) -> None:
        self._full_until = time.time() + _FULL_SECONDS
        if not self._has_warned:
            self._has_warned = True
            logger.warning("The cache in %s %s. What it lacks is fetched in each epoch.", self._folder, why)
