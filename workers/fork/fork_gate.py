"""Pauses the library's own threads between tasks during a fork, so that none holds a lock of the user's."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from workers.locks import new_lock

_LOOK_SECONDS = 0.0005

_in_task: dict[int, float] = {}  # since when, by thread
_forking = new_lock()
_closed = False


def enter() -> bool:
    """Wait for a fork that is under way, and note that this thread is in a task. False if it was already."""
    thread = threading.get_ident()
    if thread in _in_task:
        return False
    _in_task[thread] = time.monotonic()
    if _closed:
        del _in_task[thread]
        with _forking:
            _in_task[thread] = time.monotonic()
    return True


def leave() -> None:
    """Note that this thread's task is over."""
    _in_task.pop(threading.get_ident(), None)


@contextlib.contextmanager
def closed(patience: float) -> Iterator[None]:
    """Let no task begin, and enter once each running one has ended or is older than `patience` seconds."""
    global _closed
    thread = threading.get_ident()
    own_task = _in_task.pop(thread, None)  # a task may start a pool, and cannot wait for itself
    try:
        with _forking:
            try:
                _closed = True
                while any(time.monotonic() - began < patience for began in _in_task.copy().values()):
                    time.sleep(_LOOK_SECONDS)
                yield
            finally:
                _closed = False
    finally:
        if own_task is not None:
            _in_task[thread] = own_task


def _reset() -> None:
    global _forking, _closed
    _in_task.clear()
    _forking, _closed = new_lock(), False


os.register_at_fork(after_in_child=_reset)
