"""Finds the file behind a piece of this process's memory, so that another process can map it too.

It asks Linux, since an array does not know: a view has lost its file's name, and the name may since have gone
to another file. Elsewhere nothing is found.
"""

from __future__ import annotations

import bisect
import contextlib
import mmap
import os
import stat
import weakref
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

_DELETED = " (deleted)"


@dataclass(frozen=True, eq=False)
class FileRange:
    """A mapped range of a file. `paths` are the file's name and its owner's descriptors, in /proc."""

    paths: tuple[str, ...]
    device: int
    inode: int
    offset: int
    nbytes: int
    access: int

    def open(self) -> int:
        """Return a new descriptor of the same file, never of one that has taken its place."""
        flags = os.O_RDWR if self.access == mmap.ACCESS_WRITE else os.O_RDONLY
        failure = None
        for path in self.paths:
            try:
                if self._is(os.stat(path)):  # first, since opening a pipe could block
                    descriptor = os.open(path, flags)
                    if self._is(os.fstat(descriptor)):
                        return descriptor
                    os.close(descriptor)
            except OSError as error:
                failure = error
        raise OSError(
            f"The memory-mapped file {self.paths[0]} cannot be mapped in a worker: it was removed or "
            "replaced and then closed, or it may not be opened."
        ) from failure

    def map(self) -> mmap.mmap:
        """Map the same bytes in the same way."""
        descriptor = self.open()
        try:
            if os.fstat(descriptor).st_size < self.offset + self.nbytes:
                raise OSError(f"The memory-mapped file {self.paths[0]} has shrunk since it was mapped.")
            return mmap.mmap(descriptor, self.nbytes, access=self.access, offset=self.offset)
        finally:
            os.close(descriptor)

    def _is(self, status: os.stat_result) -> bool:
        return (status.st_dev, status.st_ino) == (self.device, self.inode)


@dataclass(frozen=True)
class _Area:
    """A line of /proc/self/maps."""

    start: int
    end: int = field(compare=False)
    permissions: str
    offset: int
    inode: int
    name: str


class _OpenFile(NamedTuple):
    """A descriptor of this process. Others open the same file by `path`."""

    path: str
    name: str
    status: os.stat_result


class Mappings:
    """This process's mapped files. Other processes can open those that it finds for as long as it lives."""

    def __init__(self) -> None:
        self._found: dict[_Area, FileRange | None] = {}

    def find(self, start: int, end: int) -> tuple[FileRange, int] | None:
        """Return the range that holds these addresses and how far into it they start, if there is one."""
        number = bisect.bisect_right(self._areas, start, key=lambda area: area.start)
        if not number or end > (area := self._areas[number - 1]).end:
            return None
        if area not in self._found:
            self._found[area] = self._range_of(area)
        found = self._found[area]
        return (found, start - area.start) if found and end - area.start <= found.nbytes else None

    def _range_of(self, area: _Area) -> FileRange | None:
        if area.permissions.endswith("s"):
            access = mmap.ACCESS_WRITE if "w" in area.permissions else mmap.ACCESS_READ
        elif any(area.start <= start < area.end for start in self._changed):
            return None  # the file lacks what was written here
        else:
            access = mmap.ACCESS_COPY
        held = [file for file in self._open_files[area.inode] if file.name == area.name] or self._hold(area)
        if not held:
            return None
        status = held[0].status
        nbytes = min(area.end - area.start, status.st_size - area.offset)
        paths = (area.name.removesuffix(_DELETED), *(file.path for file in held))
        return FileRange(paths, status.st_dev, status.st_ino, area.offset, nbytes, access)

    def _hold(self, area: _Area) -> list[_OpenFile]:
        """Open the file of a mapping that keeps no descriptor, if it still has its name."""
        with contextlib.suppress(OSError):
            status = os.stat(area.name)
            if stat.S_ISREG(status.st_mode) and status.st_ino == area.inode:
                descriptor = os.open(area.name, os.O_RDONLY)
                weakref.finalize(self, os.close, descriptor)
                return [_OpenFile(f"/proc/{os.getpid()}/fd/{descriptor}", area.name, status)]
        return []

    @cached_property
    def _areas(self) -> list[_Area]:
        areas: list[_Area] = []
        for area in filter(lambda area: area.inode, map(_parse_area, _lines_of("maps"))):
            if areas and _continues(areas[-1], area):  # madvise and mlock divide a mapping
                areas[-1] = replace(areas[-1], end=area.end)
            else:
                areas.append(area)
        return areas

    @cached_property
    def _changed(self) -> list[int]:
        """The starts of the areas that have pages of their own."""
        starts, start = [], 0
        for line in _lines_of("smaps"):
            first, second, *_ = *line.split(), ""
            if not first.endswith(":"):
                start = _parse_area(line).start
            elif first in ("Anonymous:", "Swap:") and int(second):
                starts.append(start)
        return starts

    @cached_property
    def _open_files(self) -> defaultdict[int, list[_OpenFile]]:
        """The regular files, by inode."""
        by_inode = defaultdict(list)
        folder = f"/proc/{os.getpid()}/fd"
        for number in os.listdir(folder):
            path = f"{folder}/{number}"
            with contextlib.suppress(OSError):  # closed meanwhile
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    by_inode[status.st_ino].append(_OpenFile(path, os.readlink(path), status))
        return by_inode


def _lines_of(name: str) -> list[str]:
    try:
        with open(f"/proc/self/{name}", "rb") as file:
            return [os.fsdecode(line.removesuffix(b"\n")) for line in file]
    except FileNotFoundError:
        return []


def _parse_area(line: str) -> _Area:
    addresses, permissions, offset, _, inode, *name = line.split(maxsplit=5)
    start, end = (int(address, 16) for address in addresses.split("-"))
    return _Area(start, end, permissions, int(offset, 16), int(inode), "".join(name).replace("\\012", "\n"))


def _continues(first: _Area, second: _Area) -> bool:
    return second == replace(first, start=first.end, offset=first.offset + first.end - first.start)
