"""Reads a process's state and memory use from Linux's /proc. Elsewhere none seems stopped or deadlocked."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import resource
from pathlib import Path

_FUTEX_CALL = {"x86_64": "202", "aarch64": "98"}.get(platform.machine())
_FUTEX_PRIVATE = 128
_PRIVATE_MAPPING = re.compile(rb"^\S+-\S+ ...p .*?^Private_Dirty: +(\d+)", re.MULTILINE | re.DOTALL)


def is_stopped(pid: int) -> bool:
    """Whether a signal has stopped a process."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    return False


def is_deadlocked(pid: int) -> bool:
    """Whether a process's only thread waits, with no time limit, for a lock that no other process can see."""
    with contextlib.suppress(OSError, IndexError):
        # Threads are counted before and after, since one may release the lock and end.
        if _has_nobody_to_wake_it(pid):
            call, _, operation, _, timeout = (Path(f"/proc/{pid}/syscall").read_text().split() + [""] * 4)[:5]
            waits = call == _FUTEX_CALL and int(operation, 16) & _FUTEX_PRIVATE and timeout == "0x0"
            return bool(waits) and _has_nobody_to_wake_it(pid)
    return False


def _has_nobody_to_wake_it(pid: int) -> bool:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    fields = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return fields["Threads"] == "1" and fields["State"].startswith("S")


class MemoryLimit:
    """A bound on the growth of this process's own memory, pages that it copied on write included."""

    def __init__(self, nbytes: int) -> None:
        self._measure()
        self._ceiling = self._private + nbytes

    def is_passed(self) -> bool:
        """Whether the limit is exceeded. Measuring walks every page, so cheap counters are asked first."""
        anonymous, faulted = _counters()
        if self._private + max(0, anonymous - self._anonymous) + faulted - self._faulted > self._ceiling:
            self._measure()
        return self._private > self._ceiling

    def _measure(self) -> None:
        self._anonymous, self._faulted = _counters()
        self._private = sum(map(int, _PRIVATE_MAPPING.findall(Path("/proc/self/smaps").read_bytes()))) << 10


def _counters() -> tuple[int, int]:
    """The bytes of anonymous memory, which a copy on write leaves as it is, and of all page faults so far."""
    _, resident, shared = map(int, Path("/proc/self/statm").read_bytes().split()[:3])
    page = os.sysconf("SC_PAGE_SIZE")
    return (resident - shared) * page, resource.getrusage(resource.RUSAGE_SELF).ru_minflt * page
