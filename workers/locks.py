"""Keeps Ctrl-C from leaving a lock held: ours, or those that `threading` and `logging` take for us."""

import _thread
import contextlib
import logging
import queue
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class GuardedLock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock that is let go if `with` is interrupted before its block begins.

    Python 3.14 runs signal handlers after an `__enter__` written in C, where nothing calls `__exit__`.
    `__exit__` stays in C, since a handler can run before the first line of a Python function.
    """

    def __enter__(self) -> bool:  # type: ignore[override]
        try:
            return self.acquire()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it was still waiting
                self.release()
            raise


def new_lock() -> _thread.RLock:
    """A re-entrant lock for `with` blocks that the main thread may run."""
    return GuardedLock() if sys.version_info >= (3, 14) else _thread.RLock()


def start_thread(thread: threading.Thread) -> None:
    """`Thread.start`, after whose interruption other threads can still start."""
    _out_of_signals_reach(thread.start)


def all_threads() -> list[threading.Thread]:
    """`threading.enumerate`, after whose interruption threads can still start."""
    return _out_of_signals_reach(threading.enumerate)


def free_logging_after_fork() -> None:
    """Let go of the lock that `logging` holds across a fork, if an interrupt cut its hook short.

    A signal that comes during the fork is handled at the start of that hook, and Python drops the exception.
    """
    with contextlib.suppress(RuntimeError):  # this thread does not hold it
        logging._lock.release()  # type: ignore[attr-defined]


def _out_of_signals_reach(call: Callable[[], T]) -> T:
    """Make a call on another thread than the main one, where alone Python runs signal handlers."""
    if threading.get_ident() != threading.main_thread().ident:
        return call()
    outcome: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcome.put(call())
        except Exception as error:
            outcome.put(error)

    _thread.start_new_thread(run, ())
    if isinstance(result := outcome.get(), Exception):
        raise result
    return result
