"""Notices stages that hang on threads of the trainer process, as the scheduler does for workers."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Sequence

from loader.engine import incidents
from loader.engine.keys import Key
from loader.engine.readers import Context
from loader.plan.planner import Plan
from workers.executor import Incident


class _Watch:
    __slots__ = ("context", "keys", "running", "started", "thread", "warned")

    def __init__(self, running: set[_Watch], context: Context, keys: Sequence[Key] | None) -> None:
        self.running, self.context, self.keys = running, context, keys
        self.thread, self.started, self.warned = threading.get_ident(), time.monotonic(), False

    def __enter__(self) -> None:
        self.running.add(self)

    def __exit__(self, *exception: object) -> None:
        self.running.discard(self)


class Watchdog:
    """It has no thread of its own: whoever is kept waiting calls `check`."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._running: set[_Watch] = set()

    def watching(self, context: Context, keys: Sequence[Key] | None) -> _Watch:
        """A context around one task."""
        return _Watch(self._running, context, keys)

    def check(self) -> None:
        """Warn of a slow task once, and raise for one that is past the timeout."""
        settings = self._plan.settings
        for watch in self._running.copy():
            seconds = time.monotonic() - watch.started
            if settings.task_timeout is not None and seconds > settings.task_timeout:
                message = f"A thread timed out: a task ran for more than {settings.task_timeout:g} s"
                raise incidents.error_for(self._plan, _incident(message, watch), watch.keys)
            if (
                settings.enable_watchdog
                and seconds > settings.multiprocessing_timeout_interval
                and not watch.warned
            ):
                watch.warned = True
                message = f"A thread has been on one task for {seconds:.1f} s"
                incidents.warn_of(self._plan, _incident(message, watch), watch.keys)


def _incident(message: str, watch: _Watch) -> Incident:
    frame = sys._current_frames().get(watch.thread)
    return Incident(
        message, "".join(traceback.format_stack(frame)) if frame else "", tuple(watch.context.marks)
    )
