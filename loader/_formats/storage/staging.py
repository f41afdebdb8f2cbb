"""Writes a set of files so that, whenever the writer dies, no part of it opens as a complete dataset.

The files are made in a hidden folder beside their destination. To publish them, every final name is
first taken by a placeholder that no reader accepts, and then each placeholder is replaced by its file.
The next writer of the same name clears up after one that died.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

_SUFFIX = ".unfinished"
_LOCK, _JOURNAL, _FILES = "lock", "journal", "files"

# A process cannot see its own POSIX locks. They are used since forked workers do not inherit them.
_in_use: set[Path] = set()


class AlreadyExists(FileExistsError, RuntimeError):
    """The error for a file that would be overwritten. Code written for MindSpore expects a RuntimeError."""


def numbered(path: str, count: int) -> list[str]:
    """Return the names of a set of `count` files: `path` alone, or with numbers that sort in order."""
    name, digits = os.path.basename(path), len(str(count - 1))
    return [name] if count == 1 else [f"{name}{number:0{digits}}" for number in range(count)]


def recover(path: str) -> None:
    """Clear up after every dead writer whose first file was `path`."""
    target = Path(path).parent.resolve() / os.path.basename(path)
    for name in os.listdir(target.parent):
        folder = target.parent / name
        if name.endswith(_SUFFIX) and name.rsplit(".", 2)[0] == f".{target.name}" and folder not in _in_use:
            try:
                lock = _lock(folder)
            except OSError:
                continue
            _clear_up(folder, lock, os.getpid())


class Staging:
    """A set of files being written, which `publish` moves to `folder`, over others only if `replace`."""

    def __init__(self, folder: str, names: Sequence[str], replace: bool = False) -> None:
        self._targets = [Path(folder).resolve() / name for name in names]
        self._replace = replace
        first = self._targets[0]
        recover(str(first))
        for target in self._targets:
            if target.is_dir() or (not replace and os.path.lexists(target)):
                raise _exists(target)
        self._folder = Path(tempfile.mkdtemp(_SUFFIX, f".{first.name}.", first.parent))
        _in_use.add(self._folder)
        self._finalizer = weakref.finalize(self, _clear_up, self._folder, _lock(self._folder), os.getpid())
        (self._folder / _FILES).mkdir()

    def path(self, name: str) -> str:
        """Return where to write a file."""
        return str(self._folder / _FILES / name)

    def publish(self) -> None:
        """Give all files their final names."""
        try:
            stamps = {target.name: _stamp(synced(Path(self.path(target.name)))) for target in self._targets}
            draft = self._folder / f"{_JOURNAL}.new"
            draft.write_text(json.dumps({"replace": self._replace, "files": stamps}))
            synced(draft).rename(self._folder / _JOURNAL)
            _move_in(self._folder, list(stamps), self._replace)
            synced(self._folder.parent)
        finally:
            self.close()

    def close(self) -> None:
        """Remove whatever has not been published."""
        self._finalizer()


def _exists(target: Path) -> AlreadyExists:
    return AlreadyExists(
        f"{target} already exists, and is not overwritten. Remove it or choose another name."
    )


def _lock(folder: Path) -> int:
    descriptor = os.open(folder / _LOCK, os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def synced(path: Path) -> Path:
    """Return a file or a folder once it is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return path


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]


def _placeholder(folder: Path) -> bytes:
    return b"The writing of this file has not finished. See " + os.fsencode(folder.name)


def _move_in(folder: Path, names: list[str], replace: bool) -> None:
    for name in names:
        target = folder.parent / name
        if replace:
            target.unlink(missing_ok=True)
        try:
            with open(target, "xb") as file:
                file.write(_placeholder(folder))
        except FileExistsError:
            raise _exists(target) from None
    for name in names:
        os.replace(folder / _FILES / name, folder.parent / name)


def _take_back(folder: Path, stamps: dict[str, list[int]]) -> None:
    """Remove the placeholders and the published files, and nothing that someone else has put there."""
    placeholder, published, held = _placeholder(folder), [], []
    for name, stamp in stamps.items():
        target = folder.parent / name
        with contextlib.suppress(FileNotFoundError):
            if _stamp(target) == stamp and not (folder / _FILES / name).exists():
                published.append(target)
            elif target.lstat().st_size <= len(placeholder) and placeholder.startswith(target.read_bytes()):
                held.append(target)
            else:
                break
    # Placeholders go last, so that the set stays unreadable if this process dies too.
    for target in published + held:
        target.unlink()


def _clear_up(folder: Path, lock: int, owner: int) -> None:
    if os.getpid() != owner:
        return
    try:
        if (folder / _JOURNAL).exists():
            journal = json.loads((folder / _JOURNAL).read_text())
            stamps = {os.path.basename(name): stamp for name, stamp in journal["files"].items()}
            waiting = [name for name in stamps if (folder / _FILES / name).exists()]
            if waiting and journal["replace"]:
                # The old files may be gone, so the only way is forward.
                _move_in(folder, waiting, True)
            elif waiting:
                _take_back(folder, stamps)
            (folder / _JOURNAL).unlink()
    finally:
        os.close(lock)
        _in_use.discard(folder)
    shutil.rmtree(folder, ignore_errors=True)
