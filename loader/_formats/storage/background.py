"""Waits for storage on threads that no exit waits for, and that no fork leaves behind as a broken pool."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from workers.locks import start_thread

_A = TypeVar("_A")
_T = TypeVar("_T")

_MOST_THREADS = 64


def in_background(function: Callable[[_A], _T], argument: _A) -> Future[_T]:
    """Begin one call, on a thread of its own."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(function(argument))
        except BaseException as error:
            future.set_exception(error)

    start_thread(threading.Thread(target=run, name="loader-storage", daemon=True))
    return future


def in_parallel(function: Callable[[_A], _T], arguments: Sequence[_A]) -> list[_T]:
    """Return the result of each call, or raise the first one's error. After an error, no call begins."""
    if len(arguments) < 2:
        return list(map(function, arguments))
    results: dict[int, _T] = {}
    errors: dict[int, BaseException] = {}
    waiting = list(reversed(range(len(arguments))))

    def work(_: int) -> None:
        while True:
            try:
                number = waiting.pop()
            except IndexError:
                return
            try:
                results[number] = function(arguments[number])
            except BaseException as error:
                errors[number] = error
                waiting.clear()

    try:
        for future in [in_background(work, thread) for thread in range(min(len(arguments), _MOST_THREADS))]:
            future.result()
    finally:
        waiting.clear()  # after a Ctrl-C
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(arguments))]
