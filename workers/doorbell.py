"""A way to wake waiting threads that, unlike `threading.Condition`, a Ctrl-C cannot leave locked."""

from __future__ import annotations

import threading
from collections import deque


class Doorbell:
    """A wake-up signal. To wait: `listen`, check the condition, then acquire the lock from `listen`."""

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
