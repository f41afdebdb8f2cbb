"""Keeps track of a run's threads, so that closing the run ends them all, from whichever thread."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from workers.executor import ExecutorError
from workers.threads import join_briefly


class Helper(Protocol):
    """Something that works on threads."""

    @property
    def threads(self) -> Sequence[threading.Thread]: ...

    def stop(self) -> None: ...


H = TypeVar("H", bound=Helper)


class Helpers:
    """The helpers that are running."""

    def __init__(self) -> None:
        self._running: set[Helper] = set()
        self._stopped = False
        self._lock = threading.RLock()
        self._pid = os.getpid()

    @contextlib.contextmanager
    def running(self, start: Callable[[], H]) -> Iterator[H]:
        """Start a helper, and end it when the block ends."""
        with self._lock:
            if self._stopped:
                raise ExecutorError("The iterator is closed.")
            helper = start()
            self._running.add(helper)
        try:
            yield helper
        finally:
            # A fork has none of these threads, and may have inherited their locks held.
            if os.getpid() == self._pid and not self._stopped:
                helper.stop()
                join_briefly(helper.threads)
                self._running.discard(helper)

    def stop(self) -> list[threading.Thread]:
        """Ask all to stop, allow no more, and return the threads to wait for."""
        with self._lock:
            self._stopped = True
            helpers = list(self._running)
        for helper in helpers:
            helper.stop()
        return [thread for helper in helpers for thread in helper.threads]
