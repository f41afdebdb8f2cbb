"""Runs a generator ahead of its consumer, on a thread."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator
from typing import Generic, TypeVar

from workers.doorbell import Doorbell
from workers.executor import ExecutorError
from workers.threads import WATCH_SECONDS, Watch

T = TypeVar("T")

_LOST_RING_SECONDS = 1.0  # a Ctrl-C can cut a ring short


class Prefetcher(Generic[T]):
    """Holds up to `depth` items. An exception reaches the consumer after the items before it.

    The thread starts when the first item is asked for. A Ctrl-C in the consumer never reaches the generator.
    """

    def __init__(self, items: Generator[T, None, None], depth: int, watch: Watch) -> None:
        self._unclaimed = [items]
        self._depth, self._watch = depth, watch
        self._ready: deque[tuple[int, T]] = deque()
        self._has_item, self._has_room = Doorbell(), Doorbell()
        self._started = self._finished = self._stopped = False
        self._failure: BaseException | None = None
        self.threads: list[threading.Thread] = []
        self.has_raised = False

    def feed(self, count: int, wait: bool) -> list[T] | None:
        """Take up to `count` items. None at the end."""
        if not self._ready and not self._await_item(wait):
            return None if wait else []
        items = [self._ready.popleft()[1] for _ in range(min(count, len(self._ready)))]
        self._make_room()
        return items

    def item(self, number: int) -> T | None:
        """Return an item and drop those before it. None at the end. Asking again gives the same."""
        ready = self._ready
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
        if len(self._ready) <= self._depth // 2:
            self._has_room.ring()

    def _await_item(self, wait: bool) -> bool:
        if not self._started:
            # After a Ctrl-C in here a second thread may start, and find the generator taken.
            self.threads.append(threading.Thread(target=self._produce, name="loader", daemon=True))
            self.threads[-1].start()
            self._started = True
        while wait:
            news = self._has_item.listen()
            finished = self._finished
            if self._stopped:
                raise ExecutorError("The iterator is closed.")
            if self._ready:
                return True
            if finished and self._failure is not None:
                self.has_raised = True
                raise self._failure
            if finished:
                break
            if not news.acquire(timeout=WATCH_SECONDS):
                self._watch(self.threads)
        return False

    def _produce(self) -> None:
        try:
            items = self._unclaimed.pop()
        except IndexError:
            return
        try:
            for entry in enumerate(items):
                self._ready.append(entry)
                self._has_item.ring()
                if not self._await_room():
                    break
            items.close()
        except BaseException as error:
            self._failure = error
        self._finished = True
        self._has_item.ring()

    def _await_room(self) -> bool:
        while len(self._ready) >= self._depth and not self._stopped:
            room = self._has_room.listen()
            if len(self._ready) >= self._depth and not self._stopped:
                room.acquire(timeout=_LOST_RING_SECONDS)
        return not self._stopped
