"""Lets threads that are ending finish before a fork.

A thread outlives its Python code, and before Python 3.13 its `join` too: libraries then free their
thread-local state, OpenCV under a global lock. A child forked in that moment inherits the lock held for good.
"""

from __future__ import annotations

import os
import threading
import time

_TASKS = "/proc/self/task"
_LOOK_SECONDS = 0.0002
_LONGEST_WAIT_SECONDS = 1.0
# Ending takes microseconds. A thread that computes for this long is a library's own, at work or spinning.
_WORKING_CPU_SECONDS = 0.002


def let_ending_threads_finish() -> None:
    """Wait until each thread that Python does not know is gone, asleep, or plainly at work. Linux only."""
    if not os.path.isdir(_TASKS):
        return
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    first_cpu_seconds: dict[int, float] = {}
    while time.monotonic() < deadline:
        known = _python_threads()
        others = set(map(int, os.listdir(_TASKS))) - known
        ending = [thread for thread in others if _may_be_ending(thread, first_cpu_seconds)]
        # Reading /proc releases the GIL, so a known thread may have begun to end meanwhile.
        if not ending and known <= _python_threads():
            return
        time.sleep(_LOOK_SECONDS)


def _python_threads() -> set[int | None]:
    return {threading.get_native_id(), *(thread.native_id for thread in threading.enumerate())}


def _may_be_ending(thread: int, first_cpu_seconds: dict[int, float]) -> bool:
    try:
        with open(f"{_TASKS}/{thread}/stat", "rb", buffering=0) as file:
            if file.read().rpartition(b") ")[2].startswith(b"S"):
                return False
        # Linux's id for a thread's CPU clock, as `pthread_getcpuclockid` makes it.
        cpu_seconds = time.clock_gettime(~thread << 3 | 6)
    except OSError:
        return True  # it has just gone, and may have woken one that was waiting for its lock
    return cpu_seconds - first_cpu_seconds.setdefault(thread, cpu_seconds) < _WORKING_CPU_SECONDS
