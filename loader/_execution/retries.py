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


def is_transient(error: BaseException) -> bool:
    """Whether it is an `OSError`, as timeouts are, or the engine's error for one."""
    return isinstance(error.__cause__ if isinstance(error, DatasetError) else error, OSError)


def backoff_seconds(retry: int) -> float:
    """The wait before retry number `retry`, from 1."""
    longest = min(_FIRST_BACKOFF_SECONDS * 2.0 ** (retry - 1), _LONGEST_BACKOFF_SECONDS)
    return _jitter.uniform(longest / 2, longest)


def note_tries(error: BaseException, retries: int) -> None:
    """Say on the last error that there were earlier ones."""
    if retries:
        error.add_note(f"This was the last of {retries + 1} tries.")


def with_retries(work: Callable[[], T], retries: int, status: TaskStatus, count: RetryCount) -> T:
    """Call `work` in this thread, up to `retries` more times. Each try has the whole task timeout."""
    retry = 0
    while True:
        try:
            return work()
        except Exception as error:
            if retry == retries or not is_transient(error):
                note_tries(error, retry)
                raise
        retry += 1
        count.total += 1
        end = time.monotonic() + backoff_seconds(retry)
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _BEAT_SECONDS))
            status.beat()
