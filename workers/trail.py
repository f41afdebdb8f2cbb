"""What a worker is doing, kept where the scheduler can still read it after a crash."""

from __future__ import annotations

import contextlib
import faulthandler
import mmap
import os
import select
import signal
import time
from collections.abc import Iterator

from workers import forks
from workers.executor import MARK_COUNT

_TICKET, _SLOT, _STARTED, _STOP, _MARKS = range(5)
_DUMP_SIGNAL = signal.SIGUSR2
_DUMP_WAIT_SECONDS = 1.0
_DUMP_QUIET_SECONDS = 0.05


class Trail:
    """A few shared ints and a pipe for stack dumps. Create it before forking the worker."""

    def __init__(self) -> None:
        self._words = memoryview(mmap.mmap(-1, 8 * (_MARKS + MARK_COUNT))).cast("q")
        self.marks = self._words[_MARKS:]
        read_end, write_end = os.pipe()
        os.set_blocking(read_end, False)
        os.set_blocking(write_end, False)
        self._dumps = open(read_end, "rb", buffering=0)  # noqa: SIM115
        self._dump_target = open(write_end, "wb", buffering=0)  # noqa: SIM115
        forks.private(self)

    # The worker's side.

    def record_stacks(self) -> None:
        """Dump the Python stack on a fatal signal and on request, even from inside C code."""
        faulthandler.enable(self._dump_target, all_threads=False)
        faulthandler.register(_DUMP_SIGNAL, self._dump_target, all_threads=True)

    def begin(self, ticket: int, slot: int) -> bool:
        """Note the start of a job's task. False if the pool is closing."""
        words = self._words
        words[_TICKET], words[_SLOT], words[_STARTED] = ticket, slot, time.monotonic_ns()
        return not words[_STOP]

    def end(self) -> None:
        """Note that no task is running."""
        self._words[_STARTED] = 0

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Keep a wait for the receiver out of the running task's time."""
        started, self._words[_STARTED] = self._words[_STARTED], 0
        paused = time.monotonic_ns()
        try:
            yield
        finally:
            self._words[_STARTED] = started and started + time.monotonic_ns() - paused

    # The scheduler's side.

    def running(self) -> tuple[int, int, float] | None:
        """The ticket, the slot and the age in seconds of the running task."""
        ticket, slot, started = self._words[:_STOP]
        return (ticket, slot, (time.monotonic_ns() - started) / 1e9) if started else None

    def ask_to_stop(self) -> None:
        """Have the worker start no further task."""
        self._words[_STOP] = 1

    def last_dump(self) -> str:
        """What the worker has dumped since the last look."""
        return (self._dumps.read() or b"").decode(errors="replace")

    def request_dump(self, pid: int) -> str:
        """The live worker's Python stack."""
        self.last_dump()
        os.kill(pid, _DUMP_SIGNAL)
        waiter = select.poll()
        waiter.register(self._dumps, select.POLLIN)
        dump = ""
        while waiter.poll(1000 * (_DUMP_QUIET_SECONDS if dump else _DUMP_WAIT_SECONDS)):
            dump += self.last_dump()
        return dump

    def close(self) -> None:
        """Close this process's copy of the pipe."""
        self._dumps.close()
        self._dump_target.close()
