"""Process-wide settings of the scheduler and the workers: threads, the allocator, limits."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import resource
import sys

import threadpoolctl

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TURN_SECONDS_PER_THREAD, _LONGEST_TURN_SECONDS = 0.0005, 0.2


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


def allow_threads(count: int) -> None:
    """Lengthen the interpreter's turns, since each thread that waits for it wakes up once in every turn."""
    turn = min(count * _TURN_SECONDS_PER_THREAD, _LONGEST_TURN_SECONDS)
    sys.setswitchinterval(max(turn, sys.getswitchinterval()))


def allow_descriptors(count: int) -> None:
    """Raise the soft limit on open files to `count`, as far as the hard limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def flush_output() -> None:
    """Write out buffered prints, which a fork would repeat and a kill would lose."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (this runs after every job)
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass
