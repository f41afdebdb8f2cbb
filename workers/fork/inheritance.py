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
from typing import Any, NamedTuple

import numpy as np

_DESCRIPTORS = "/proc/self/fd"
# The others, such as O_TMPFILE and O_NOFOLLOW, say how the file was found.
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_SYNC | getattr(os, "O_DIRECT", 0)


class OpenFile(NamedTuple):
    """A regular file that can be read. Processes that inherit it share one offset, unless it is reopened."""

    descriptor: int
    inode: int
    offset: int


def open_files() -> list[OpenFile]:
    """List the files that rows may be read from, with their present offsets. Linux only."""
    found, logs = [], _output_descriptors()
    for descriptor in map(int, os.listdir(_DESCRIPTORS) if os.path.isdir(_DESCRIPTORS) else ()):
        with contextlib.suppress(OSError):  # closed in the meantime, or opened only as a path
            facts, access = os.fstat(descriptor), _flags(descriptor) & os.O_ACCMODE
            # Writers that each had an offset would overwrite each other's lines.
            is_log = (
                access == os.O_WRONLY or descriptor in logs or (access == os.O_RDWR and not facts.st_size)
            )
            if stat.S_ISREG(facts.st_mode) and not is_log:
                found.append(OpenFile(descriptor, facts.st_ino, os.lseek(descriptor, 0, os.SEEK_CUR)))
    return found


def reopen(files: list[OpenFile]) -> None:
    """Put a newly opened file behind each descriptor, at the offset that it had."""
    for descriptor, inode, offset in files:
        with contextlib.suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                # Through /proc, which finds a file that was renamed or deleted, or never had a name.
                own = os.open(f"{_DESCRIPTORS}/{descriptor}", _flags(descriptor) & _KEPT_FLAGS)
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


def _output_descriptors() -> set[int]:
    descriptors = {1, 2}
    for stream in _output_streams():
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it is no file, or is closed
            descriptors.add(stream.fileno())
    return descriptors


def _output_streams() -> Iterator[Any]:
    yield from (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    for logger in (logging.root, *logging.root.manager.loggerDict.copy().values()):
        for handler in getattr(logger, "handlers", ()):
            yield getattr(handler, "stream", None)


def _flags(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL)
