"""Wakes waiting threads. Unlike with a `threading.Condition`, a Ctrl-C can leave no lock in a wrong state."""

from __future__ import annotations

import threading
from collections import deque


class Doorbell:
    """To wait: `listen`, look at the condition, and only then acquire the lock that `listen` returned."""

    def __init__(self) -> None:
        self._listeners: deque[threading.Lock] = deque()

    def listen(self) -> threading.Lock:
        """Return a held lock, which the next `ring` releases."""
        listener = threading.Lock()
        listener.acquire()
        self._listeners.append(listener)
        return listener

    def ring(self) -> None:
        """Wake all who listen."""
        while self._listeners:
            try:
                self._listeners.popleft().release()
            except IndexError:  # another thread is ringing too
                return
