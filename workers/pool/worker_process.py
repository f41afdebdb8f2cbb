"""The scheduler's handle on a worker: its process, its jobs, and whether it makes progress."""

from __future__ import annotations

import multiprocessing
import multiprocessing.popen_fork  # or each new scheduler would load it
import os
import select
import time
from collections import Counter
from dataclasses import dataclass, field

from workers import polling
from workers.executor import Handler, Options, WorkerFailure
from workers.fork import forks, inheritance, procfs, signals
from workers.pool.channel import Channel
from workers.pool.inbox import Inbox
from workers.pool.messages import Report, RunJob
from workers.pool.status import Activity, StackDumps, WorkerStatus
from workers.pool.worker import Worker

# Nobody can tell which of a worker's overlapping jobs killed it. So one that has lost a few workers gets one
# to itself, and then runs without overlap, where a death has a place.
_LOSSES_BEFORE_ISOLATION = 2
LOSSES_BEFORE_SEQUENCE = 3


@dataclass(eq=False)
class QueuedJob:
    """A job, how often a worker died at each place in it, and how many it lost while it overlapped."""

    message: RunJob
    deaths: Counter[tuple[int, ...]] = field(default_factory=Counter)
    losses: int = 0

    @property
    def is_isolated(self) -> bool:
        """Whether it must have a worker to itself."""
        return self.losses >= _LOSSES_BEFORE_ISOLATION

    def note_losses(self, count: int) -> None:
        """Hear that its worker was lost while it overlapped."""
        self.losses += count
        if self.losses >= LOSSES_BEFORE_SEQUENCE:
            self.message = self.message._replace(overlaps=False)


class WorkerProcess:
    """A forked worker. `results` is the end of its result channel that belongs to the pool."""

    def __init__(
        self,
        worker_id: int,
        handler: Handler | bytes,
        options: Options,
        inbox: Inbox,
        files: list[inheritance.OpenFile],
    ) -> None:
        self.worker_id = worker_id
        self.jobs: dict[int, QueuedJob] = {}  # by ticket, the oldest first
        self.overlapping = 0  # how many of those overlap
        self.retires = self.reported = self._is_reserved = False
        self.status = WorkerStatus.shared()
        self._times_each_row = options.times_each_row
        self._place: tuple[int, ...] = ()
        self._there_since = 0.0
        self._dumps, self._lifeline = StackDumps(), signals.Lifeline()
        self.channel, jobs = Channel.pair()
        self.results, results = Channel.pair()
        scheduler = os.getpid()

        def serve() -> None:
            signals.lead_a_group()
            self._lifeline.attach(scheduler)
            self._dumps.enable()
            inheritance.reopen(files)
            Worker(options, inbox, jobs, results, self.status).serve(handler, worker_id)

        self._process = multiprocessing.get_context("fork").Process(target=serve, name=f"worker-{worker_id}")
        with forks.passing(inbox, jobs, results, self._dumps, self._lifeline.workers_end):
            self._process.start()
        self.pid = self._process.pid or 0
        for end in (jobs, results, self._lifeline.workers_end):
            end.close()

    def __str__(self) -> str:
        return f"Worker {self.worker_id} (pid {self.pid})"

    def accepts(self, job: QueuedJob) -> bool:
        """Whether it can be dealt `job` and keep every isolated job apart from those that overlap."""
        return not self._is_reserved and not (job.is_isolated and self.overlapping)

    def take(self, job: QueuedJob) -> None:
        """Send it a job."""
        self.jobs[job.message.ticket] = job
        self.overlapping += job.message.overlaps
        self._is_reserved = job.is_isolated
        self.channel.post(job.message)

    def note_done(self, ticket: int) -> None:
        """Hear that it has shipped a job."""
        job = self.jobs.pop(ticket)
        self.overlapping -= job.message.overlaps
        self._is_reserved &= not job.is_isolated

    def seconds_stuck(self, now: float) -> float:
        """For how long it has had work and been seen at one place. Call this at short intervals."""
        status = self.status
        row = status.task.row if self._times_each_row else 0
        place = (status.activity, status.ticket, status.slot, status.task.item, row, status.task.beats)
        has_work = self.jobs or status.activity == Activity.SETTING_UP
        if place != self._place or not has_work:
            self._place, self._there_since, self.reported = place, now, False
        return now - self._there_since

    def report(self, what: str) -> Report:
        """Build the report that this worker `what`, such as "is deadlocked", with its stack and task."""
        status = WorkerStatus.from_buffer_copy(self.status)
        # Before its set-up, the signal that asks for the stack would end it.
        answers = status.activity != Activity.IDLE and not procfs.is_stopped(self.pid)
        is_alive = self._process.exitcode is None
        stack = self._dumps.request(self.pid) if is_alive and answers else self._dumps.latest()
        if status.activity != Activity.RUNNING:
            return Report(WorkerFailure(f"{self} {what}", stack))
        return Report(WorkerFailure(f"{self} {what}", stack, status.task.copy()), status.ticket, status.slot)

    def ask_to_stop(self) -> None:
        """Have it start no further task."""
        self.status.must_stop = True
        self.channel.close()

    def kill(self, deadline: float = 0.0) -> None:
        """Kill it, unless it ends by `deadline`, and the programs that it started in any case."""
        if deadline and self._process.exitcode is None:
            polling.wait_for(self._process.sentinel, select.POLLIN, deadline - time.monotonic())
        self._process.kill()
        signals.kill_group(self.pid)

    def join(self) -> int:
        """Wait for its end, and return its exit code."""
        self._process.join()
        return self._process.exitcode or 0

    def close(self) -> None:
        """Free what a worker that has ended still holds."""
        for resource in (self.channel, self._dumps, self._lifeline.schedulers_end):
            resource.close()
        self._process.close()
