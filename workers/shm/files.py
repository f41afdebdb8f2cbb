"""Files without a name, which nothing can leak, read and written at an offset by several processes."""

from __future__ import annotations

import os
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.shm import segment

_MOST_PIECES = 1024  # IOV_MAX on Linux and macOS


def nameless(label: str, folder: str | None = None) -> int:
    """Return the descriptor of a new file: in `folder`, or else in memory where the system allows."""
    if folder is None and segment.supported():
        return segment.memory_file(label)
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())


def write_at(descriptor: int, offset: int, *pieces: bytes | bytearray) -> None:
    """Write all of the pieces, end to end. One call may write only a part."""
    for first in range(0, len(pieces), _MOST_PIECES):
        some = pieces[first : first + _MOST_PIECES]
        done, nbytes = os.pwritev(descriptor, some, offset), sum(map(len, some))
        joined = memoryview(b"".join(some) if done < nbytes else b"")
        while done < nbytes:
            done += os.pwrite(descriptor, joined[done:], offset + done)
        offset += nbytes


def read_at(descriptor: int, offset: int, nbytes: int) -> NDArray[np.uint8]:
    """Read bytes that are known to be there."""
    data = np.empty(nbytes, np.uint8)
    read_into(descriptor, offset, data)
    return data


def read_into(descriptor: int, offset: int, out: NDArray[Any]) -> None:
    """Fill a contiguous array with bytes that are known to be there."""
    target, done = out.view(np.uint8).data.cast("B"), 0
    while done < len(target):
        done += os.preadv(descriptor, [target[done:]], offset + done)
