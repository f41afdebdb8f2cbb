"""Starts and ends the scheduler process, by fork or in a new interpreter."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys

from workers import environment, forks, native_threads, scheduler
from workers.channel import Channel
from workers.executor import Handler, Options
from workers.inbox import Inbox

_EXIT_SECONDS = 2.0
_SPAWN_PROGRAM = "import sys; sys.path.insert(0, sys.argv[1]); from workers.launch import main; main()"


class SchedulerProcess:
    """A running scheduler. `handler` is pickled for the spawn mode, and the object itself for fork."""

    def __init__(self, handler: Handler | bytes, options: Options, inbox: Inbox) -> None:
        self.channel, theirs = Channel.pair()
        self._spawned: subprocess.Popen[bytes] | None = None
        try:
            with environment.signals_held():
                self.pid = (
                    self._spawn(theirs, inbox) if options.spawn else _fork(handler, options, theirs, inbox)
                )
        except OSError:
            self.channel.close()
            raise
        finally:
            theirs.close()
        if options.spawn:
            self.channel.send((sys.path, sys.argv, handler, options, os.getpid()))

    def _spawn(self, channel: Channel, inbox: Inbox) -> int:
        # Unlike multiprocessing's spawn, this never runs the user's `__main__` again.
        descriptors = [channel.fileno(), inbox.fileno()]
        package_folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        command = [sys.executable, "-P", "-c", _SPAWN_PROGRAM, package_folder, *map(str, descriptors)]
        self._spawned = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors)
        return self._spawned.pid

    def end(self) -> int:
        """Let the scheduler stop its workers, kill it if that takes too long, and return its exit code."""
        self.channel.hang_up()
        # Only the hang-up is awaited, not data: another thread may be reading the channel.
        waiter = select.poll()
        waiter.register(self.channel, select.POLLHUP)
        waiter.poll(1000 * _EXIT_SECONDS)
        if self._spawned is not None:
            self._spawned.kill()
            return self._spawned.wait()
        # The user's own SIGCHLD handler may have reaped it, and its pid may then be someone else's.
        with contextlib.suppress(ChildProcessError):
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if not pid:
                os.kill(self.pid, signal.SIGKILL)
                _, status = os.waitpid(self.pid, 0)
            return os.waitstatus_to_exitcode(status)
        return 0


def _fork(handler: Handler | bytes, options: Options, channel: Channel, inbox: Inbox) -> int:
    # A multiprocessing.Process could not start inside a daemon, and every later fork would try to join it.
    environment.flush_output()
    native_threads.let_ending_threads_finish()
    parent = os.getpid()
    with forks.passing(channel, inbox):
        pid = os.fork()
    if pid == 0:
        try:
            scheduler.run(handler, options, channel, inbox, parent)
        finally:
            os._exit(0)
    return pid


def main() -> None:
    """Be the scheduler of the spawn mode."""
    channel, inbox = Channel(int(sys.argv[2])), Inbox(int(sys.argv[3]))
    if (start := channel.receive()) is not None:
        sys.path[:], sys.argv[:], handler, options, parent = start
        scheduler.run(handler, options, channel, inbox, parent)
    os._exit(0)
