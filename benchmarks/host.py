"""Imports a library once, and forks a fresh trainer process for each workload and setting.

`Host` and `Trainer` are the harness's handles. `python -m benchmarks.host` is the other end.
"""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

import psutil

from benchmarks.consumer import Consumer
from benchmarks.model import BUILD, ROOT, Job, Settings, Unavailable, all_workloads

# glibc then serves large arrays from the heap and keeps freed memory, so that pages are faulted in once.
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
REPLY_SECONDS = 180
CLOSE_SECONDS = 1
LOG = BUILD / "contenders.log"


class Failed(Exception):
    """A contender raised, died or hung."""


class Host:
    """A process that has made a contender's imports. It starts in the background."""

    def __init__(self, command: Sequence[str], imports: Sequence[str], tuned: bool) -> None:
        self._channel, theirs = multiprocessing.Pipe()
        environment = {name: value for name, value in os.environ.items() if name not in TUNED_ALLOCATOR}
        LOG.parent.mkdir(parents=True, exist_ok=True)
        with theirs, LOG.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "-m", "benchmarks.host", str(theirs.fileno()), *imports],
                cwd=ROOT,
                env=environment | TUNED_ALLOCATOR if tuned else environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )

    def wait(self) -> None:
        """Wait for the imports."""
        _ask(self._channel, "ready?")

    def fork(self) -> Trainer:
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            self._channel.send("fork")
            send_handle(self._channel, theirs.fileno(), self.process.pid)
        return Trainer(ours, self.process.pid)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class Trainer:
    """A process that runs one contender. Between its turns it is stopped, with all of its workers."""

    def __init__(self, channel: Connection, host_pid: int) -> None:
        self._channel = channel
        self._host_pid = host_pid
        self._pid = _reply(channel)

    def warm_up(self, workload: str, contender: str, settings: Settings, workers: int) -> float:
        return self._take_turn((workload, contender, settings, workers))

    def run(self, seconds: float) -> dict[str, float]:
        return self._take_turn(seconds)

    def pss(self) -> int:
        """The bytes held by the trainer, its descendants and the host, which has a share of the imports."""
        return total_pss([psutil.Process(self._host_pid), *family(self._pid)])

    def close(self) -> None:
        processes = family(self._pid)
        self._signal(signal.SIGCONT)
        with contextlib.suppress(OSError):
            self._channel.send(None)
            self._channel.poll(CLOSE_SECONDS)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                # A resource tracker ends by itself, once it has removed what the others left in /dev/shm.
                if "resource_tracker" not in " ".join(process.cmdline()):
                    process.kill()
        self._channel.close()

    def _take_turn(self, request: Any) -> Any:
        self._signal(signal.SIGCONT)
        try:
            return _ask(self._channel, request)
        finally:
            self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, number)
        for process in family(self._pid):  # workers that lead groups of their own
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def family(pid: int) -> list[psutil.Process]:
    """A process and its descendants."""
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def total_pss(processes: Sequence[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def _ask(channel: Connection, request: Any) -> Any:
    with contextlib.suppress(BrokenPipeError):  # The reply, or the lack of one, says why.
        channel.send(request)
    return _reply(channel)


def _reply(channel: Connection) -> Any:
    if not channel.poll(REPLY_SECONDS):
        raise Failed(f"No answer in {REPLY_SECONDS} s.")
    try:
        kind, value = channel.recv()
    except (EOFError, ConnectionError):
        raise Failed(f"Its process died. Its output is in {LOG}.") from None
    if kind != "ok":
        raise (Unavailable if kind == "unavailable" else Failed)(value)
    return value


def _serve(channel: Connection, imports: Sequence[str]) -> None:
    workloads = all_workloads()
    status = ("ok", None)
    try:
        for name in imports:
            # A contender of another suite imports the module that holds its workload.
            others = getattr(importlib.import_module(name), "WORKLOADS", ())
            workloads |= {workload.name: workload for workload in others}
    except ModuleNotFoundError as error:
        status = ("unavailable", str(error))
    while True:
        if channel.recv() == "ready?":
            channel.send(status)
            continue
        handle = recv_handle(channel)
        if os.fork() == 0:
            channel.close()
            os.setpgid(0, 0)
            try:
                _train(Connection(handle), workloads)
            finally:
                os.killpg(0, signal.SIGTERM)
                os._exit(0)
        os.close(handle)


def _train(channel: Connection, workloads: dict[str, Any]) -> None:
    channel.send(("ok", os.getpid()))
    try:
        name, contender, settings, workers = channel.recv()
        job = Job(workloads[name], workers)
        with contextlib.closing(
            workloads[name].all_contenders()[contender].epochs(job, **settings)
        ) as epochs:
            consumer = Consumer(epochs, job.rows)
            channel.send(("ok", consumer.warm_up()))
            while (seconds := channel.recv()) is not None:
                channel.send(("ok", consumer.run(seconds)))
        channel.send(("ok", None))
    except Unavailable as error:
        channel.send(("unavailable", str(error)))
    except Exception:
        channel.send(("failed", traceback.format_exc()))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])), sys.argv[2:])
