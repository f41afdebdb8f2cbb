"""Records an iterator that can run only once, so that it can serve every epoch."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple, TypeVar

from loader._core.columnar import weigh
from loader._core.errors import DataError
from workers.locks import new_lock
from workers.shm.files import read_at, write_at

T = TypeVar("T")

_END = object()
_PAGE_BYTES = 8 << 20
_ITEM_BYTES = 256  # about what Python's own objects add to a row
_FORGOTTEN = (
    "The generator object has been read by an iterator with num_epochs=1, and its rows could not all be "
    "kept. Give the dataset the generator function, which can be called again."
)
_INTERRUPTED = (
    "The generator object was interrupted, which ended it, and its other rows are lost. Build the dataset "
    "anew, or give it the generator function, which can be called again."
)


def replayable(items: Iterable[T], snapshot: Callable[[T], T] | None = None) -> Iterable[T]:
    """Return `items`, or a recording of them if they are a generator or one of Python's own iterators.

    An iterator class of the user's is left alone, since its `__iter__` may start it anew.
    """
    if isinstance(items, Iterator) and type(items).__module__ in ("builtins", "itertools", "_io"):
        return Recording(items, snapshot or _same)
    return items


class _Page(NamedTuple):
    """Items that a recording has moved to its file, up to position `end`."""

    end: int
    offset: int
    nbytes: int


class Recording:
    """Keeps what an iterator has yielded, and yields it again."""

    def __init__(self, items: Iterator[Any], snapshot: Callable[[Any], Any]) -> None:
        self._items = itertools.chain(items, [_END])
        self._snapshot = snapshot
        self._pages: list[_Page] = []
        self._latest: tuple[int, list[Any]] = 0, []  # the items in memory, after the position of the first
        self._latest_bytes = 0
        self._file: IO[bytes] | None = None
        self._pid = os.getpid()
        self._taken: list[Any] = []
        self._failure: Exception | None = None
        self._lock = new_lock()

    def __copy__(self) -> Recording:
        return self  # reading it changes nothing

    def __deepcopy__(self, memo: object) -> Recording:
        return self

    def __iter__(self) -> Iterator[Any]:
        return self.items(may_forget=False)

    def items(self, may_forget: bool) -> Iterator[Any]:
        """Yield all items. With `may_forget` no further pass is expected, so they leave memory."""
        position = 0
        while True:
            with self._lock:
                first, latest = self._latest
                if position < first:
                    run = self._read_back(position)
                else:
                    if position == first + len(latest) and not self._record_one():
                        return
                    run = [latest[position - first]]
                    if may_forget:
                        self._latest_bytes += _ITEM_BYTES + weigh(run[0])
                        if self._latest_bytes > _PAGE_BYTES:
                            self._free_memory()
            position += len(run)
            yield from run

    def _free_memory(self) -> None:
        """Move the items in memory to a nameless file, since a program may still start another iterator.

        Past what memory could ever have held, or half of the free disk, they are forgotten.
        """
        (first, latest), last = self._latest, self._pages[-1] if self._pages else _Page(0, 0, 0)
        end, offset = first + len(latest), last.offset + last.nbytes
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if last.end == first and self._pid == os.getpid():
            with contextlib.suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
                if offset < min(memory, shutil.disk_usage(tempfile.gettempdir()).free):
                    data = bytearray(pickle.dumps(latest, pickle.HIGHEST_PROTOCOL))
                    if self._file is None:
                        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                        weakref.finalize(self, self._file.close)
                    write_at(self._file.fileno(), offset, data)
                    self._pages.append(_Page(end, offset, len(data)))
        self._latest, self._latest_bytes = (end, []), 0

    def _read_back(self, position: int) -> list[Any]:
        if self._file is None or not self._pages or self._pages[-1].end < self._latest[0]:
            raise DataError(_FORGOTTEN)
        page = self._pages[bisect.bisect_right(self._pages, position, key=lambda page: page.end)]
        items: list[Any] = pickle.loads(read_at(self._file.fileno(), page.offset, page.nbytes).data)
        return items[position - page.end :]

    def _record_one(self) -> bool:
        # A generator that has raised looks finished, which would silently shorten later epochs.
        if self._failure is not None:
            raise self._failure
        try:
            if not self._taken:
                # In one call, so that no Ctrl-C can come between taking an item and keeping it.
                self._taken.extend(itertools.islice(self._items, 1))
        except BaseException as error:
            if not self._taken:
                self._failure = error if isinstance(error, Exception) else DataError(_INTERRUPTED)
            raise
        if self._taken[0] is _END:
            return False
        item = self._snapshot(self._taken[0])
        latest = self._latest[1]
        latest[len(latest) :], self._taken = [item], []
        return True


def _same(item: T) -> T:
    return item
