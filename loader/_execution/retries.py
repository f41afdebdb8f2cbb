"""Which failures of a row are tried again, and how long to wait first."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import TypeVar

from loader._core.errors import DatasetError
from workers.executor import TaskStatus

T = TypeVar("T")

_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 5.0
_BEAT_SECONDS = 0.02

_jitter = random.SystemRandom()  # it moves no seeded draw, and differs between forks


class RetryCount:
    """How many tries were repeated."""

    __slots__ = ("total",)

    def __init__(self) -> None:
        self.total = 0


def pause_after(error: BaseException, retries: int, most_retries: int) -> float | None:
    """The seconds to wait before a row that has had `retries` is tried again. None if `error` is final.

    An `OSError`, as timeouts are, is worth another try, and so is the engine's error for one.
    """
    cause = error.__cause__ if isinstance(error, DatasetError) else error
    if retries < most_retries and isinstance(cause, OSError):
        return backoff_seconds(retries + 1)
    if retries:
        error.add_note(f"This was the last of {retries + 1} tries.")
    return None


def backoff_seconds(retry: int) -> float:
    """The wait before retry number `retry`, from 1."""
    longest = min(_FIRST_BACKOFF_SECONDS * 2.0 ** (retry - 1), _LONGEST_BACKOFF_SECONDS)
    return _jitter.uniform(longest / 2, longest)


def with_retries(work: Callable[[], T], most_retries: int, status: TaskStatus, count: RetryCount) -> T:
    """Call `work` in this thread until it succeeds or fails for good. Each try has the whole task timeout."""
    retries = 0
    while True:
        try:
            return work()
        except Exception as error:
            if (pause := pause_after(error, retries, most_retries)) is None:
                raise
        retries += 1
        count.total += 1
        end = time.monotonic() + pause
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _BEAT_SECONDS))
            status.beat()
