"""Starts and ends the scheduler process, by fork or in a new interpreter."""

from __future__ import annotations

import contextlib
import operator
import os
import select
import signal
import subprocess
import sys
from typing import NamedTuple

from workers import environment, locks, polling
from workers.fork import fork_gate, forks, inheritance, signals, thread_states
from workers.pool import scheduler
from workers.pool.channel import Channel
from workers.pool.inbox import Inbox
from workers.pool.scheduler import Charter

_EXIT_SECONDS = 2.0
_EXIT_SECONDS_PER_WORKER = 0.02
_SPAWN_PROGRAM = "import sys; sys.path.insert(0, sys.argv[1]); from workers.pool.launch import main; main()"


class _Start(NamedTuple):
    """The first message to a spawned scheduler."""

    path: list[str]
    argv: list[str]
    charter: Charter


class SchedulerProcess:
    """The pool's handle on its scheduler. A fork waits up to `patience` seconds for threaded tasks."""

    def __init__(self, charter: Charter, inbox: Inbox, patience: float) -> None:
        self._exit_seconds = _EXIT_SECONDS + _EXIT_SECONDS_PER_WORKER * charter.options.size
        self._spawned: subprocess.Popen[bytes] | None = None
        self._pids: list[int] = []
        self.channel, theirs = Channel.pair()
        try:
            with contextlib.closing(theirs):
                if charter.options.spawn:
                    self._spawn(theirs, inbox)
                    self.channel.post(_Start(sys.path, sys.argv, charter))
                else:
                    self._fork(charter, theirs, inbox, patience)
            self.pid = self._pids[0]
        except BaseException:
            self.end(at_once=True)
            raise

    def end(self, at_once: bool = False) -> int:
        """Let the scheduler stop its workers, kill it if that takes too long, and return its exit code."""
        if not at_once and self.channel.fileno() >= 0:
            self.channel.hang_up()
            # Only the hang-up is awaited, not data: another thread may be reading the channel.
            polling.wait_for(self.channel, select.POLLHUP, self._exit_seconds)
        code = self._kill()
        self.channel.close()
        return code

    def _kill(self) -> int:
        if self._spawned is not None:
            self._spawned.kill()
            return self._spawned.wait()
        # The user's own SIGCHLD handler may have reaped it, and its pid may then be someone else's.
        with contextlib.suppress(ChildProcessError, IndexError):
            pid = self._pids.pop()
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if not reaped:
                os.kill(pid, signal.SIGKILL)
                _, status = os.waitpid(pid, 0)
            return os.waitstatus_to_exitcode(status)
        return 0

    def _spawn(self, channel: Channel, inbox: Inbox) -> None:
        # Unlike multiprocessing's spawn, this never runs the user's `__main__` again.
        descriptors = [channel.fileno(), inbox.fileno()]
        package_folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        command = [sys.executable, "-P", "-c", _SPAWN_PROGRAM, package_folder, *map(str, descriptors)]
        with signals.held():
            self._spawned = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors)
            self._pids.append(self._spawned.pid)

    def _fork(self, charter: Charter, channel: Channel, inbox: Inbox, patience: float) -> None:
        # A multiprocessing.Process cannot start inside a daemon, and later forks would try to join it.
        try:
            with fork_gate.closed(patience):
                environment.flush_output()
                files = inheritance.open_files()
                with signals.held(), forks.passing(channel, inbox):
                    with thread_states.others_at_rest():
                        # In one call, so that no Ctrl-C can come between the fork and the note of its pid.
                        self._pids.extend(map(operator.call, [os.fork]))
                    if os.getpid() != charter.parent:
                        inheritance.renew_locks()
                        inheritance.reopen(files)
                        scheduler.run(charter, channel, inbox)
                        os._exit(0)
        finally:
            if os.getpid() != charter.parent:
                os._exit(1)
            locks.free_logging_after_fork()


def main() -> None:
    """Be the scheduler of the spawn mode."""
    channel, inbox = Channel(int(sys.argv[2])), Inbox(int(sys.argv[3]))
    if isinstance(start := channel.receive(), _Start):
        sys.path[:], sys.argv[:] = start.path, start.argv
        scheduler.run(start.charter, channel, inbox)
    os._exit(0)
