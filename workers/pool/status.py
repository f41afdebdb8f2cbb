"""A worker's status and stack dumps, kept where the scheduler can still read them after a crash."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import faulthandler
import mmap
import os
import select
import signal
from collections.abc import Iterator

from workers import polling
from workers.executor import TaskStatus
from workers.fork import forks

_DUMP_SIGNAL = signal.SIGUSR2
_DUMP_WAIT_SECONDS = 1.0
_DUMP_QUIET_SECONDS = 0.05
_NOT_BEGUN = TaskStatus()


class Activity(enum.IntEnum):
    """What a worker is busy with.

    While `SENDING` it may be waiting for the trainer, and while `WAITING` all its tasks are paused. Either
    may last for any time, so long as it beats.
    """

    IDLE = 0
    SETTING_UP = 1
    RUNNING = 2
    SENDING = 3
    WAITING = 4


class WorkerStatus(ctypes.Structure):
    """What a worker is doing, in shared memory. The worker writes every field except `must_stop`.

    Attributes:
        ticket: The job that it is running or ran last.
        slot: Which of that job's tasks.
    """

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("activity", "ticket", "slot", "must_stop")),
        ("task", TaskStatus),
    )
    activity: int
    ticket: int
    slot: int
    must_stop: int
    task: TaskStatus

    @classmethod
    def shared(cls) -> WorkerStatus:
        """Create one that a fork shares."""
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))

    def begin(self, ticket: int, slot: int) -> bool:
        """Note the start of a job's task. False if the pool is closing."""
        self.task, self.ticket, self.slot, self.activity = _NOT_BEGUN, ticket, slot, Activity.RUNNING
        return not self.must_stop

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """Keep a wait for the receiver out of the running task's time."""
        before, self.activity = self.activity, Activity.SENDING
        try:
            yield
        finally:
            self.activity = before


class StackDumps:
    """A pipe for a worker's Python stack. Create it before forking the worker."""

    def __init__(self) -> None:
        read_end, write_end = os.pipe()
        os.set_blocking(read_end, False)
        os.set_blocking(write_end, False)
        self._dumps = open(read_end, "rb", buffering=0)  # noqa: SIM115
        self._target = open(write_end, "wb", buffering=0)  # noqa: SIM115
        forks.private(self)

    def enable(self) -> None:
        """In the worker: dump the stack on a fatal signal and on request, even from inside C code."""
        faulthandler.enable(self._target, all_threads=False)
        faulthandler.register(_DUMP_SIGNAL, self._target, all_threads=True)

    def latest(self) -> str:
        """What the worker has dumped since the last look."""
        return (self._dumps.read() or b"").decode(errors="replace")

    def request(self, pid: int) -> str:
        """The live worker's stack."""
        self.latest()
        os.kill(pid, _DUMP_SIGNAL)
        dump, seconds = "", _DUMP_WAIT_SECONDS
        while polling.wait_for(self._dumps, select.POLLIN, seconds):
            dump += self.latest()
            seconds = _DUMP_QUIET_SECONDS
        return dump

    def close(self) -> None:
        """Close this process's copy of the pipe."""
        self._dumps.close()
        self._target.close()
