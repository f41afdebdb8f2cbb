"""Imports a library once, and forks a fresh trainer process for each contender.

`Host` and `Trainer` are the harness's handles. `python -m benchmarks.host` is the other end.
"""

from __future__ import annotations

import contextlib
import importlib
import mmap
import multiprocessing
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.consumer import Consumer
from benchmarks.model import BUILD, ROOT, Contender, Job, Settings, Unavailable, all_workloads

# glibc then serves large arrays from the heap and keeps freed memory, so that pages are faulted in once.
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
# No peer may check its version, count its uses or look for a cloud.
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_DATASETS_CACHE": str(BUILD / "caches" / "datasets"),
    "LITDATA_CACHE_DIR": str(BUILD / "caches" / "litdata"),
    "TOKENIZERS_PARALLELISM": "false",  # The workers fill the cores.
    "PYTHONDONTWRITEBYTECODE": "",
}
REPLY_SECONDS = 90
POLL_SECONDS, CLOSE_SECONDS = 0.003, 0.3
LOG = BUILD / "contenders.log"

# The counters that a trainer shares with the harness. The last says that a request waits for it.
ROWS, BATCHES, CALLED = range(3)


class Failed(Exception):
    """A contender raised, died or hung."""


class Stretch(NamedTuple):
    """What a trainer did in one turn."""

    rows: int
    batches: int
    seconds: float
    cpu_seconds: float


class Host:
    """A process that has made a contender's imports. It starts in the background."""

    def __init__(self, contender: Contender, tuned: bool) -> None:
        self._process = self._problem = None
        beside_this_one = Path(sys.prefix).parent / contender.environment / "bin" / "python"
        python = Path(sys.executable) if contender.environment == "peers" else beside_this_one
        if not python.exists():
            self._problem = Unavailable(f"there is no {python}")
            return
        self._channel, theirs = multiprocessing.Pipe()
        environment = {name: value for name, value in os.environ.items() if name not in TUNED_ALLOCATOR}
        arguments = [str(theirs.fileno()), contender.checkout or ROOT, *contender.imports]
        LOG.parent.mkdir(parents=True, exist_ok=True)
        with theirs, LOG.open("ab") as log:
            self._process = subprocess.Popen(
                [*contender.launcher, python, "-m", "benchmarks.host", *arguments],
                cwd=ROOT,
                env=environment | ENVIRONMENT | (TUNED_ALLOCATOR if tuned else {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )

    def wait(self) -> None:
        """Wait for the imports. If they fail, `fork` raises."""
        if self._problem is None:
            try:
                _ask(self._channel, "ready?")
            except (Failed, Unavailable) as problem:
                self._problem = problem

    def fork(self) -> Trainer:
        if self._problem is not None:
            raise self._problem
        ours, theirs = multiprocessing.Pipe()
        with theirs, tempfile.TemporaryFile() as file:
            file.truncate(mmap.PAGESIZE)
            self._channel.send("fork")
            for handle in (theirs.fileno(), file.fileno()):
                send_handle(self._channel, handle, self._process.pid)
            return Trainer(ours, _counters(file.fileno()), self._process.pid)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()


class Trainer:
    """A process that reads one contender's batches without end.

    Between its turns it is stopped, with all of its workers. So its turns add up to one unbroken run.
    """

    def __init__(self, channel: Connection, counters: memoryview, host_pid: int) -> None:
        self._channel, self._counters, self._host_pid = channel, counters, host_pid
        self._pid = _reply(channel)
        self._process = psutil.Process(self._pid)
        self._groups = {self._pid}

    def warm_up(self, workload: str, contender: str, settings: Settings, workers: int) -> float:
        with self._turn():
            return _ask(self._channel, (workload, contender, settings, workers))

    def run(self, lead_in: float, seconds: float, burst: int) -> Stretch:
        """Take a turn of at least `seconds`. It ends just as a multiple of `burst` rows has come."""
        before = self._reading(burst)
        with self._turn():
            if lead_in:
                before = self._reading_after(lead_in, burst)
            after = self._reading_after(seconds, burst)
        return Stretch(*(now - then for now, then in zip(after, before, strict=True)))

    def train(self, steps_per_batch: int) -> dict[str, float]:
        """Run the training loop. As on a larger machine, the workers leave it a core."""
        cores = sorted(os.sched_getaffinity(0))
        for process in family(self._pid)[1:]:
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cores[1:] or cores)
        self._counters[CALLED] = 1
        with self._turn():
            return _ask(self._channel, steps_per_batch)

    def pss(self) -> int:
        """The bytes held by the trainer, its descendants and the host, which has a share of the imports."""
        return total_pss([psutil.Process(self._host_pid), *family(self._pid)])

    def close(self) -> None:
        processes = family(self._pid)
        self._counters[CALLED] = 1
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

    def _reading_after(self, seconds: float, burst: int) -> Stretch:
        self._wait(seconds)
        bursts, end = self._counters[ROWS] // burst, time.perf_counter() + REPLY_SECONDS
        while self._counters[ROWS] // burst == bursts:
            self._wait(POLL_SECONDS)
            if time.perf_counter() > end:
                raise Failed(f"It has stalled for {REPLY_SECONDS} s.")
        return self._reading(burst)

    def _wait(self, seconds: float) -> None:
        if select.select([self._channel], [], [], seconds)[0]:
            _reply(self._channel)  # It only speaks unasked if it has failed.

    def _reading(self, burst: int) -> Stretch:
        rows, batches, now = self._counters[ROWS], self._counters[BATCHES], time.perf_counter()
        try:
            user, system, *_ = self._process.cpu_times()
        except psutil.NoSuchProcess:
            raise Failed(f"Its process died. Its output is in {LOG}.") from None
        return Stretch(rows - rows % burst, batches, now, user + system)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._signal(signal.SIGSTOP)
            # Some workers lead groups of their own. The search is slow, so the known ones are stopped first.
            self._groups = {self._pid}
            for process in family(self._pid):
                with contextlib.suppress(ProcessLookupError):
                    self._groups.add(os.getpgid(process.pid))
            self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, number)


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


def _counters(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, mmap.PAGESIZE)).cast("q")


def _serve(channel: Connection, checkout: str, imports: Sequence[str]) -> None:
    workloads = all_workloads()
    sys.path.insert(0, checkout)
    status = ("ok", None)
    try:
        for name in imports:
            importlib.import_module(name)
    except ModuleNotFoundError as error:
        status = ("unavailable", str(error))
    while True:
        if channel.recv() == "ready?":
            channel.send(status)
            continue
        socket, file = recv_handle(channel), recv_handle(channel)
        if os.fork() == 0:
            channel.close()
            os.setpgid(0, 0)
            try:
                _consume(Connection(socket), _counters(file), workloads)
            finally:
                os.killpg(0, signal.SIGTERM)
                os._exit(0)
        os.close(socket)
        os.close(file)


def _consume(channel: Connection, counters: memoryview, workloads: dict[str, Any]) -> None:
    channel.send(("ok", os.getpid()))
    try:
        name, contender, settings, workers = channel.recv()
        job = Job(workloads[name], workers)
        make_epochs = workloads[name].all_contenders()[contender].epochs
        with contextlib.closing(make_epochs(job, **settings)) as epochs:
            consumer = Consumer(epochs, job.rows)
            channel.send(("ok", consumer.warm_up()))
            while not counters[CALLED]:
                counters[ROWS] += next(consumer.row_counts)
                counters[BATCHES] += 1
            while (steps_per_batch := channel.recv()) is not None:
                channel.send(("ok", consumer.train(steps_per_batch)))
        channel.send(("ok", None))
    except Unavailable as error:
        channel.send(("unavailable", str(error)))
    except Exception:
        channel.send(("failed", traceback.format_exc()))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])), sys.argv[2], sys.argv[3:])
