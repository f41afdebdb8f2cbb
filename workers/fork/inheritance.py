"""Repairs a forked process: its own offsets in open files, and new locks for those inherited held."""

from __future__ import annotations

import contextlib
import fcntl
import io
import logging
import os
import stat
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_DESCRIPTORS = "/proc/self/fd"


class OpenFile(NamedTuple):
    """A regular file that is open for reading only. Processes that inherit it share one offset."""

    descriptor: int
    inode: int
    offset: int


def open_files() -> list[OpenFile]:
    """List this process's read-only files, with their present offsets. Linux only."""
    found = []
    for descriptor in map(int, os.listdir(_DESCRIPTORS) if os.path.isdir(_DESCRIPTORS) else ()):
        with contextlib.suppress(OSError):  # closed in the meantime, or opened only as a path
            facts = os.fstat(descriptor)
            if stat.S_ISREG(facts.st_mode) and _flags(descriptor) & os.O_ACCMODE == os.O_RDONLY:
                found.append(OpenFile(descriptor, facts.st_ino, os.lseek(descriptor, 0, os.SEEK_CUR)))
    return found


def reopen(files: list[OpenFile]) -> None:
    """Put a newly opened file behind each descriptor, at the offset that it had."""
    for descriptor, inode, offset in files:
        with contextlib.suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                # Through /proc, which finds a file that was renamed or deleted, but is a link.
                own = os.open(f"{_DESCRIPTORS}/{descriptor}", _flags(descriptor) & ~os.O_NOFOLLOW)
                try:
                    os.lseek(own, offset, os.SEEK_SET)
                    os.dup2(own, descriptor, os.get_inheritable(descriptor))
                finally:
                    os.close(own)


def renew_locks() -> None:
    """Replace the locks that a thread holds while it waits for the interpreter: NumPy's and the streams'."""
    np.random.set_bit_generator(type(np.random.get_bit_generator())())  # type: ignore[attr-defined, unused-ignore]
    for stream in _output_streams():
        buffer = getattr(stream, "buffer", None)
        if type(buffer) in (io.BufferedWriter, io.BufferedRandom):
            # In place, since handlers refer to it. This also drops what the parent has yet to write.
            with contextlib.suppress(OSError, ValueError):
                type(buffer).__init__(buffer, buffer.raw)  # type: ignore[misc, union-attr]


def _output_streams() -> Iterator[object]:
    yield from (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            yield getattr(handler, "stream", None)


def _flags(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL)
