"""Runs a generator ahead of its consumer, on a thread."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Generic, TypeVar

from workers.executor import ExecutorError
from workers.threads import WATCH_SECONDS

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Holds up to `depth` items. An exception reaches the consumer after the items before it."""

    def __init__(self, items: Generator[T, None, None], depth: int, watch: Callable[[], None]) -> None:
        self._depth, self._watch = depth, watch
        self._ready: deque[T] = deque()
        self._changed = threading.Condition()
        self._finished = self._stopped = False
        self._failure: BaseException | None = None
        self.threads = [threading.Thread(target=self._produce, args=(items,), name="loader", daemon=True)]
        self.threads[0].start()

    def __iter__(self) -> Iterator[T]:
        while items := self.feed(max(1, self._depth // 4), True):
            items.reverse()
            while items:
                yield items.pop()

    def feed(self, count: int, wait: bool) -> list[T] | None:
        """Take up to `count` items. None at the end."""
        ready = self._ready
        with self._changed:
            while wait and not (ready or self._finished or self._stopped):
                if not self._changed.wait(WATCH_SECONDS):
                    self._watch()
            if self._stopped:
                raise ExecutorError("The iterator is closed.")
            if not ready and self._finished and wait:
                if self._failure is not None:
                    raise self._failure
                return None
            items = [ready.popleft() for _ in range(min(count, len(ready)))]
            # Waking the producer for every item would spend more on switching threads than on small rows.
            if len(ready) <= self._depth // 2:
                self._changed.notify()
            return items

    def stop(self) -> None:
        """Have the thread end after the item that it is making."""
        with self._changed:
            self._stopped = True
            self._ready.clear()
            self._changed.notify_all()

    def _produce(self, items: Generator[T, None, None]) -> None:
        try:
            for item in items:
                with self._changed:
                    self._ready.append(item)
                    self._changed.notify()
                    while len(self._ready) >= self._depth and not self._stopped:
                        self._changed.wait()
                    if self._stopped:
                        break
            items.close()
        except BaseException as error:
            self._failure = error
        with self._changed:
            self._finished = True
            self._changed.notify()
