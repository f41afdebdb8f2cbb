"""A nameless file through which large jobs reach the workers without passing through the scheduler."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from workers.fork import forks
from workers.pool.messages import InboxSpan
from workers.shm import files

_STAMP = struct.Struct("=q")


class Inbox:
    """The pool writes a job once, and whichever worker is dealt it reads a private copy."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = files.nameless("batchloader-inbox")
        self._file = open(descriptor, "r+b", buffering=0)  # noqa: SIM115
        self._ranges: dict[int, tuple[int, int]] = {}
        forks.private(self)

    @property
    def nbytes(self) -> int:
        """The size of the file, whose pages stay in use."""
        return 0 if self._file.closed else os.fstat(self.fileno()).st_size

    def fileno(self) -> int:
        """The descriptor to hand to a new process."""
        return self._file.fileno()

    def write(self, ticket: int, pieces: Sequence[bytes]) -> InboxSpan:
        """Store a job in the first gap that fits, whose pages are likely in use already."""
        size = _STAMP.size + sum(map(len, pieces))
        offset = 0
        for start, end in sorted(self._ranges.values()):
            if offset + size <= start:
                break
            offset = end
        files.write_at(self.fileno(), offset, _STAMP.pack(ticket), *pieces)
        self._ranges[ticket] = offset, offset + size
        return InboxSpan(offset, size - _STAMP.size)

    def free(self, ticket: int) -> None:
        """Give up a job's space, if it has any."""
        if ticket in self._ranges:
            os.pwrite(self.fileno(), _STAMP.pack(-1), self._ranges.pop(ticket)[0])

    def read(self, ticket: int, span: InboxSpan) -> memoryview | None:
        """Return a job's bytes, or None if it was finished or cancelled in the meantime."""
        data = files.read_at(self.fileno(), span.offset + _STAMP.size, span.nbytes).data
        # Checked last: the stamp is erased before any of the space is used again.
        return data if os.pread(self.fileno(), _STAMP.size, span.offset) == _STAMP.pack(ticket) else None

    def close(self) -> None:
        """Close this process's copy."""
        self._file.close()
        self._ranges.clear()
