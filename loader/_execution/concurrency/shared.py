"""What all concurrent calls of a process share while there are any: an event loop, and routed draws."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from loader._execution.concurrency.call_draws import draws_routed
from workers.locks import new_lock, start_thread
from workers.threads import join_briefly

T = TypeVar("T")


class Shared(Generic[T]):
    """A context that its first user enters and its last user leaves."""

    def __init__(self, make: Callable[[], AbstractContextManager[T]], survives_forks: bool) -> None:
        self._make, self._survives_forks = make, survives_forks
        self._lock = new_lock()
        self._users = 0
        os.register_at_fork(after_in_child=self._after_fork)

    @contextlib.contextmanager
    def used(self) -> Iterator[T]:
        """Give the context's value."""
        with self._lock:
            if not self._users:
                self._context = self._make()
                self._value = self._context.__enter__()
            self._users += 1
        pid = os.getpid()
        try:
            yield self._value
        finally:
            with self._lock:
                if os.getpid() == pid:
                    self._users -= 1
                    if not self._users:
                        self._context.__exit__(None, None, None)

    def _after_fork(self) -> None:
        self._lock = new_lock()
        self._users *= self._survives_forks


@contextlib.contextmanager
def _running_loop() -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which cancels what is left
            runner.get_loop().run_forever()

    thread = threading.Thread(target=serve, name="loader-async", daemon=True)
    start_thread(thread)
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    join_briefly([thread])


event_loop = Shared(_running_loop, survives_forks=False)
"""One for all stages, so that they can share a client."""

routed_draws = Shared(draws_routed, survives_forks=True)
