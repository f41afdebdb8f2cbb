"""Signal handling in the scheduler and the workers, and how they end with their parent."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import sys
from collections.abc import Iterator

from workers.fork import forks

# Sent to all of a job's processes by terminals and job schedulers. They are the trainer's to handle.
_TRAINERS_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
# A process sets these off itself, so their handlers belong to the code that it runs.
_TIMER_SIGNALS = {signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF}


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Hold the trainer's signals while a child starts, so that none arrives before it can survive them."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _TRAINERS_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def survive_the_trainers() -> None:
    """Ignore the signals that are the trainer's to handle, and drop the handlers inherited from it."""
    signal.set_wakeup_fd(-1)
    handled = {number for number in signal.valid_signals() if callable(signal.getsignal(number))}
    for number in (_TRAINERS_SIGNALS | handled) - _TIMER_SIGNALS:
        # Not SIG_IGN, which the programs that a worker starts would inherit.
        signal.signal(number, _do_nothing)
        signal.siginterrupt(number, False)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, set())


def lead_a_group() -> None:
    """Give this worker a process group, which the programs that it starts will join, and normal signals."""
    os.setpgid(0, 0)
    # A terminal would otherwise stop a group in the background that touches it, as ffmpeg does.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    masks: list[set[int | signal.Signals]] = []

    def restore_mask() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop())

    def restore_defaults() -> None:
        for number in signal.valid_signals():
            if signal.getsignal(number) is _do_nothing:
                signal.signal(number, signal.SIG_DFL)
        restore_mask()

    os.register_at_fork(
        before=lambda: masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, _TRAINERS_SIGNALS)),
        after_in_parent=restore_mask,
        after_in_child=restore_defaults,
    )


def kill_group(leader: int) -> None:
    """Kill what is left of a worker's process group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class Lifeline:
    """A pipe that kills a worker when its scheduler dies. Create it before forking the worker."""

    def __init__(self) -> None:
        read_end, write_end = os.pipe()
        self.workers_end = forks.private(open(read_end, "rb", buffering=0))  # noqa: SIM115
        self.schedulers_end = forks.private(open(write_end, "wb", buffering=0))  # noqa: SIM115

    def attach(self, scheduler: int) -> None:
        """Have Linux kill this process group when the scheduler is gone, even in the middle of a task."""
        if sys.platform == "linux":
            fcntl.fcntl(self.workers_end, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(self.workers_end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(self.workers_end, fcntl.F_SETFL, os.O_ASYNC)
        if os.getppid() != scheduler:
            os._exit(0)


def describe_exit(code: int) -> str:
    """Say how a process ended, from an exit code that is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}" + (" (out of memory?)" if -code == signal.SIGKILL else "")


def _do_nothing(number: int, frame: object) -> None:
    pass
