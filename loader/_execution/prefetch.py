"""Runs a generator ahead of its consumer, on a thread."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

from workers.doorbell import Doorbell
from workers.executor import ExecutorError
from workers.locks import start_thread
from workers.threads import WATCH_SECONDS, Watch

T = TypeVar("T")

_LOST_RING_SECONDS = 1.0  # a Ctrl-C can cut a ring short
_MOST_BYTES = 8 << 20


class Prefetcher(Generic[T]):
    """An iterator that runs a generator ahead of its consumer, on a thread.

    Holds up to `depth` items, and fewer if they `weigh` much. An exception follows the items before it.

    They come in runs, whose items are taken to be of one size and wake the consumer together.
    The thread starts when the first item is asked for. A Ctrl-C in the consumer never reaches the generator.
    """

    def __init__(
        self, runs: Generator[list[T], None, None], depth: int, weigh: Callable[[T], int], watch: Watch
    ) -> None:
        self._unclaimed = [runs]
        self._depth, self._weigh, self._watch = depth, weigh, watch
        self._ready: deque[tuple[int, T, int]] = deque()  # with its number, and the bytes made before it
        self._bytes_made = 0
        self._lent = 0  # `item` keeps the one that it has returned
        self._has_item, self._has_room = Doorbell(), Doorbell()
        self._started = self._finished = self._stopped = False
        self._failure: BaseException | None = None
        self.threads: list[threading.Thread] = []
        self.raised: BaseException | None = None

    @property
    def nbytes(self) -> int:
        """The size of the items that it holds."""
        try:
            return self._bytes_made - self._ready[0][2]
        except IndexError:
            return 0

    def feed(self, count: int, wait: bool) -> list[T] | None:
        """Take up to `count` items. None at the end."""
        if not self._ready and not self._await_item(wait):
            return None if wait else []
        items = [self._ready.popleft()[1] for _ in range(min(count, len(self._ready)))]
        self._make_room()
        return items

    def item(self, number: int) -> T | None:
        """Return an item and drop those before it. None at the end. Asking again gives the same."""
        ready, self._lent = self._ready, 1
        while ready and ready[0][0] < number:
            ready.popleft()
        self._make_room()
        return ready[0][1] if ready or self._await_item(True) else None

    def stop(self) -> None:
        """Have the thread end after the item that it is making."""
        self._stopped = True
        self._has_item.ring()
        self._has_room.ring()

    def _make_room(self) -> None:
        # Waking the producer for every item would spend more on switching threads than on small rows.
        if (len(self._ready) <= self._depth // 2 and self.nbytes <= _MOST_BYTES // 2) or len(
            self._ready
        ) <= self._lent:
            self._has_room.ring()

    def _await_item(self, wait: bool) -> bool:
        if not self._started:
            # After a Ctrl-C in here a second thread may start, and find the generator taken.
            self.threads.append(threading.Thread(target=self._produce, name="loader", daemon=True))
            start_thread(self.threads[-1])
            self._started = True
        while wait:
            news = self._has_item.listen()
            finished = self._finished
            if self._stopped:
                raise ExecutorError("The iterator is closed.")
            if self._ready:
                return True
            if finished and self._failure is not None:
                self.raised = self._failure
                raise self._failure
            if finished:
                break
            if not news.acquire(timeout=WATCH_SECONDS):
                self._watch(self.threads)
        return False

    def _produce(self) -> None:
        try:
            runs = self._unclaimed.pop()
        except IndexError:
            return
        try:
            numbers = itertools.count()
            for items in filter(None, runs):
                size = self._weigh(items[0])
                before, self._bytes_made = self._bytes_made, self._bytes_made + size * len(items)
                self._ready.extend([(next(numbers), item, before + n * size) for n, item in enumerate(items)])
                del items
                self._has_item.ring()
                if not self._await_room():
                    break
            runs.close()
        except BaseException as error:
            self._failure = error
        self._finished = True
        self._has_item.ring()

    def _await_room(self) -> bool:
        while self._is_full() and not self._stopped:
            room = self._has_room.listen()
            if self._is_full() and not self._stopped:
                room.acquire(timeout=_LOST_RING_SECONDS)
        return not self._stopped

    def _is_full(self) -> bool:
        count = len(self._ready)
        return count >= self._depth or (count > self._lent and self.nbytes > _MOST_BYTES)
