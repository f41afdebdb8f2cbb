"""Finds a moment at which no other thread is inside a native library, and holds it for a fork.

A child inherits the locks of such a thread held for good, and OpenBLAS freezes the parent too. While this
thread keeps the interpreter lock, each of the others finishes its native call and cannot begin another.

A thread also outlives its Python code, and before Python 3.13 its `join`: libraries then free their
thread-local state, OpenCV under a global lock. So threads that are ending are waited for as well.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator

from workers.executor import ExecutorError
from workers.locks import all_threads

_TASKS = "/proc/self/task"
_THREAD_COUNT = 17  # its place among the fields of `_stat`
_LOOK_MICROSECONDS = 200
_SWITCH_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 1.0
_LONGEST_PARALLEL_CALL_SECONDS = 60.0
# Ending takes microseconds. A thread that computes for this long is a library's own, at work or spinning.
_WORKING_CPU_SECONDS = 0.002

_libc = ctypes.PyDLL(None)  # its calls keep the interpreter lock, which Python's own would release


@contextlib.contextmanager
def others_at_rest() -> Iterator[None]:
    """Enter once the other threads are asleep or gone, or have been waited for long enough. Linux only.

    The block must not release the interpreter lock before it forks.
    """
    usual, watch = sys.getswitchinterval(), _Watch()
    try:
        while os.path.isdir(_TASKS) and _other_threads():
            known = {thread.native_id or 0 for thread in all_threads()} - {threading.get_native_id(), 0}
            others = _other_threads()
            sys.setswitchinterval(_SWITCH_SECONDS)
            # Once the lock has changed hands, no thread can ask for it for a whole interval.
            time.sleep(_LOOK_MICROSECONDS / 1e6)
            if watch.sees_rest(others, known, time.monotonic() + _SWITCH_SECONDS / 2):
                break
            sys.setswitchinterval(usual)
        yield
    finally:
        sys.setswitchinterval(usual)


def _other_threads() -> set[int]:
    return set(map(int, os.listdir(_TASKS))) - {threading.get_native_id()}


class _Watch:
    """A poll of the other threads' states, which gives up after a time."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._first_cpu_seconds: dict[int, float] = {}

    def sees_rest(self, threads: set[int], known: set[int], deadline: float) -> bool:
        """Whether `threads` come to rest in time, and no other has begun. Python has started the `known`."""
        while time.monotonic() < deadline:
            states = {thread: _state_of(thread) for thread in threads}
            # One that has just gone may have woken one that was waiting for its lock.
            threads = {thread for thread, state in states.items() if state}
            awake = {thread for thread, state in states.items() if state != b"S"}
            helpers = {thread for thread in awake - known if self._is_working(thread)}
            if self._gives_up(in_parallel_call=bool(helpers and awake & known)):
                return True
            if not awake - helpers:
                return int(_stat("/proc/self")[_THREAD_COUNT]) <= 1 + len(threads)
            _libc.usleep(_LOOK_MICROSECONDS)
        return False

    def _gives_up(self, in_parallel_call: bool) -> bool:
        waited = time.monotonic() - self._began
        if in_parallel_call and waited > _LONGEST_PARALLEL_CALL_SECONDS:
            raise ExecutorError(
                f"Another thread has been inside a library that uses threads for {waited:.0f} s, and a fork "
                "could freeze this process. Call config.set_multiprocessing_start_method('spawn')."
            )
        return waited > _LONGEST_WAIT_SECONDS and not in_parallel_call

    def _is_working(self, thread: int) -> bool:
        try:
            # Linux's id for a thread's CPU clock, as `pthread_getcpuclockid` makes it.
            cpu_seconds = time.clock_gettime(~thread << 3 | 6)
        except OSError:
            return False
        return cpu_seconds - self._first_cpu_seconds.setdefault(thread, cpu_seconds) > _WORKING_CPU_SECONDS


def _state_of(thread: int) -> bytes:
    """The letter for a thread's state, or nothing if it is gone."""
    return _stat(f"{_TASKS}/{thread}")[0]


def _stat(folder: str) -> list[bytes]:
    """The fields of a task's `stat` file from its state on, or one empty field if it is gone."""
    text = ctypes.create_string_buffer(512)
    if (descriptor := _libc.open(f"{folder}/stat".encode(), os.O_RDONLY | os.O_CLOEXEC)) >= 0:
        _libc.read(descriptor, text, ctypes.c_size_t(len(text) - 1))
        _libc.close(descriptor)
    return text.value.rpartition(b") ")[2].split(b" ")
