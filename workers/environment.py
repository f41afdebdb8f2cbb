"""Process-wide settings of the scheduler and the workers: signals, threads, the allocator."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import signal
import sys
from collections.abc import Iterator

import threadpoolctl

# Sent to whole process groups by terminals and job schedulers. They are the parent's to handle.
_PARENTS_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Hold the parent's signals while a child starts, so that none arrives before it ignores them."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _PARENTS_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def ignore_parents_signals() -> None:
    """Survive what the parent may survive, and never run its handlers."""
    signal.set_wakeup_fd(-1)
    handled = {number for number in signal.valid_signals() if callable(signal.getsignal(number))}
    for number in _PARENTS_SIGNALS | handled:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it would hide exit codes
    signal.pthread_sigmask(signal.SIG_SETMASK, set())


def die_with_parent(parent: int) -> None:
    """Have Linux kill this process when its single-threaded parent dies, even in the middle of a task."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(0)


def cap_native_threads() -> None:
    """Limit BLAS and OpenMP to one thread, whether they are loaded already or will be."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    threadpoolctl.threadpool_limits(1)


def cap_framework_threads() -> None:
    """Limit torch and OpenCV, if they are loaded, to the calling thread."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(0)


def keep_freed_memory() -> None:
    """Stop glibc from returning large temporary arrays to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Older releases refuse a threshold above 32 MiB.
        if mallopt(_M_MMAP_THRESHOLD, 256 << 20) or mallopt(_M_MMAP_THRESHOLD, 32 << 20):
            mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def private_memory() -> int:
    """The bytes of resident memory that are not files or shared segments. Linux only."""
    with open("/proc/self/statm") as file:
        _, resident, shared = map(int, file.read().split()[:3])
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def flush_output() -> None:
    """Write out buffered prints, which a fork would repeat and a kill would lose."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (this runs after every job)
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass
