"""Lets an iterator that can run only once serve every epoch."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from loader._core.errors import DataError

T = TypeVar("T")

_END = object()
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


class Recording:
    """Keeps what an iterator has yielded, and yields it again."""

    def __init__(self, items: Iterator[Any], snapshot: Callable[[Any], Any]) -> None:
        self._items = itertools.chain(items, [_END])
        self._snapshot = snapshot
        self._seen: list[Any] = []
        self._taken: list[Any] = []
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    def __copy__(self) -> Recording:
        return self  # reading it changes nothing

    def __deepcopy__(self, memo: object) -> Recording:
        return self

    def __iter__(self) -> Iterator[Any]:
        for position in itertools.count():
            with self._lock:
                if position == len(self._seen) and not self._record_one():
                    return
            yield self._seen[position]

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
        self._seen[len(self._seen) :], self._taken = [item], []
        return True


def _same(item: T) -> T:
    return item
