"""The local executor, as its owner's process sees it."""

from __future__ import annotations

import dataclasses
import errno
import multiprocessing.util
import os
import pickle
import select
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from workers import environment
from workers.executor import Executor, ExecutorError, FailureListener, Handler, Job, Options, WorkerFailure
from workers.fork import procfs, signals
from workers.pool import messages, scheduler
from workers.pool.inbox import Inbox
from workers.pool.launch import SchedulerProcess
from workers.pool.link import Link
from workers.pool.messages import InboxSpan, Report
from workers.shm import handover, segment
from workers.shm.leases import Leases
from workers.shm.packing import Layout, Packer

_LARGEST_INLINE_JOB = 1 << 14
_MOST_FRUITLESS_RESTARTS = 10
_DESCRIPTORS_PER_WORKER = 8
_SPARE_DESCRIPTORS = 256

# How long a fork waits for a task on one of the library's threads: at first, and after each deadlock.
_PATIENCE_SECONDS = (1.0, 2.0, 4.0, 8.0, 16.0, 64.0)

_DEADLOCK_ADVICE = (
    "It waits for a lock that none of its threads can release. Most likely another thread held that lock at "
    "the fork: call config.set_multiprocessing_start_method('spawn'), or make the lock anew in each worker."
)
_SHORTAGES = {
    errno.EMFILE: "file descriptors (raise the limit with `ulimit -n`)",
    errno.ENFILE: "the system's file descriptors",
    errno.ETOOMANYREFS: "file descriptors (raise the limit with `ulimit -n`)",
    errno.EAGAIN: "processes (raise the limit with `ulimit -u`)",
    errno.ENOMEM: "memory or address space",
    errno.ENOSPC: "memory for shared files",
    errno.EFBIG: "file size for shared memory (raise the limit with `ulimit -f`)",
}


@dataclass(slots=True)
class _Payload:
    layout: Layout
    blob: Packer | bytearray | InboxSpan


class Pool(Executor[_Payload]):
    """Worker processes under a scheduler process. It survives the death of any of them.

    A replacement worker starts from the state that the pool started with. If the scheduler dies, the pool
    starts again from its owner's present state.
    """

    def __init__(self, handler: Handler, options: Options, listener: FailureListener) -> None:
        super().__init__(options.size)
        self._handler = handover.dumps(handler) if options.spawn else handler
        self._options = options
        self._listener = listener
        self._links: dict[int, Link] = {}
        self._leases = Leases()
        self._fruitless_restarts = self._deadlocks = 0
        self._deadlocked_ticket: int | None = None
        self._reading = False  # one waiting thread reads the channels for all
        self._at_exit: multiprocessing.util.Finalize[None] | None = None  # a Ctrl-C can leave it so
        environment.allow_descriptors(_SPARE_DESCRIPTORS + _DESCRIPTORS_PER_WORKER * options.size)
        try:
            self._inbox = Inbox()
            try:
                self._start_scheduler()
                # Unlike atexit, this also runs when a multiprocessing child ends.
                self._at_exit = multiprocessing.util.Finalize(None, self.close, exitpriority=10)
            except BaseException:
                self._inbox.close()
                if hasattr(self, "_scheduler"):
                    self._scheduler.end(at_once=True)
                raise
        except OSError as error:
            raise _explain(error) from error

    @property
    def shared_bytes(self) -> int:
        with self._lock:
            lent = sum(each.capacity for link in self._links.values() for each in link.segments.values())
            return lent + (self._inbox.nbytes if segment.supported() else 0)

    def _pack(self, tasks: Sequence[object]) -> _Payload:
        packer = Packer()
        try:
            return _Payload(packer.pack(tasks), packer)
        except (pickle.PicklingError, TypeError) as error:
            raise ExecutorError(f"A task cannot be pickled to reach a worker: {error}") from error

    def _send(self, job: Job[_Payload]) -> None:
        payload = job.payload
        if isinstance(packer := payload.blob, Packer):
            is_small = packer.nbytes <= _LARGEST_INLINE_JOB
            try:
                payload.blob = packer.blob() if is_small else self._inbox.write(job.ticket, packer.pieces)
            except OSError as error:
                raise _explain(error) from error
        assert not isinstance(payload.blob, Packer)
        allowance = job.allowance and job.allowance[:]
        self._scheduler.channel.post(
            messages.RunJob(job.ticket, job.worker_id, payload.layout, payload.blob, allowance, job.overlaps)
        )

    def _withdraw(self, ticket: int) -> None:
        self._inbox.free(ticket)
        self._scheduler.channel.post(messages.CancelJob(ticket))

    def _stop(self) -> None:
        with self._lock:
            self._end_scheduler()  # its exit also wakes a thread that is reading, which then sees the failure
            self._inbox.close()
            if self._at_exit is not None:
                self._at_exit.cancel()

    def _start_scheduler(self) -> None:
        options = self._options
        has_tries_left = self._deadlocks < len(_PATIENCE_SECONDS)
        charter = scheduler.Charter(self._handler, options, os.getpid(), has_tries_left and not options.spawn)
        self._scheduler = SchedulerProcess(
            charter, self._inbox, _PATIENCE_SECONDS[self._deadlocks * has_tries_left]
        )
        self._poll = select.poll()
        self._silence = self._quiet = 0.0  # of the scheduler, and of all channels since the last look
        self._allowance = scheduler.IMPORT_SECONDS if options.spawn else 2 * scheduler.STALL_SECONDS

    def _end_scheduler(self, at_once: bool = False) -> int:
        # Closed first, so that a worker that is blocked on a full channel can leave.
        while self._links:
            self._links.popitem()[1].close()
        return self._scheduler.end(at_once)

    def is_finished(self, ticket: int) -> bool:
        with self._lock:
            if ticket not in self._delivered and not self._reading and self._failure is None:
                try:
                    if ready := self._poll.poll(0):
                        self._hear(ready)
                except OSError as error:
                    self._fail(_explain(error))
            return ticket in self._delivered

    def _wait_for_news(self, news: threading.Lock, seconds: float) -> None:
        reads = False
        try:
            with self._lock:
                if not news.locked():
                    return
                reads, self._reading = not self._reading, True
                channel = self._scheduler.channel
                self._poll.register(channel, select.POLLIN | (0 if channel.flush() else select.POLLOUT))
            if not reads:
                news.acquire(timeout=seconds)
                return
            seconds = min(seconds, self._options.watch_seconds)
            ready = self._poll.poll(1000 * seconds)
            with self._lock:
                self._raise_failure()
                self._quiet = 0.0 if ready else self._quiet + seconds
                self._hear(ready)
        except OSError as error:
            self._fail(_explain(error))
        finally:
            if reads:
                with self._lock:
                    self._reading = False
                    self._news.ring()

    def _hear(self, ready: list[tuple[int, int]]) -> None:
        # Links first: news from the scheduler can change what their descriptors mean.
        schedulers_events = [events for descriptor, events in ready if descriptor not in self._links]
        for link in [self._links[descriptor] for descriptor, _ in ready if descriptor in self._links]:
            self._hear_worker(link)
        if self._quiet >= self._options.watch_seconds:
            self._quiet = 0.0
            self._watch_scheduler()
        elif schedulers_events and schedulers_events[0] & ~select.POLLOUT:
            self._hear_scheduler()

    def _hear_worker(self, link: Link) -> None:
        alive = link.channel.read()
        for delivery in link.deliveries():
            self._inbox.free(delivery.ticket)
            self._deliver(delivery)
            self._fruitless_restarts = 0
            if self._deadlocks < len(_PATIENCE_SECONDS) and self._deadlocked_ticket not in self._unfinished:
                self._deadlocks = 0
        if not alive:
            self._poll.unregister(link.channel)
            self._links.pop(link.channel.fileno()).close()

    def _hear_scheduler(self) -> None:
        channel = self._scheduler.channel
        alive = channel.read()
        self._silence, self._allowance = 0.0, 2 * scheduler.STALL_SECONDS
        while channel.messages:
            match channel.messages.popleft():
                case messages.WorkerStarted():
                    link = Link(channel.take_descriptor(), self._leases)
                    self._links[link.channel.fileno()] = link
                    self._poll.register(link.channel, select.POLLIN)
                case messages.WorkerReplaced(report):
                    self.restarts += 1
                    if report is not None:
                        self._tell(report, "; it was replaced and its tasks run again")
                case messages.WorkerSlow(report):
                    self._tell(report)
                case messages.WorkerDeadlocked(report):
                    self._recover_from_deadlock(report)
                    return
                case messages.SchedulerFailed(error):
                    self._fail(_explain(error))
        if not alive and self._failure is None:
            self._recover(signals.describe_exit(self._end_scheduler()))

    def _watch_scheduler(self) -> None:
        """Time is counted in looks, so that none passes while this process is suspended or not waiting."""
        options, pid = self._options, self._scheduler.pid
        before, self._silence = self._silence, self._silence + options.watch_seconds
        if not before:
            self._scheduler.channel.post(messages.Ping())
        elif procfs.is_deadlocked(pid) and self._deadlocks < len(_PATIENCE_SECONDS):
            self._recover_from_deadlock(Report(WorkerFailure(f"The scheduler (pid {pid}) is deadlocked")))
        elif options.task_timeout is not None and self._silence > options.task_timeout + self._allowance:
            self._end_scheduler(at_once=True)
            self._recover(f"did not answer for more than {options.task_timeout:g} s")
        elif (
            options.warn_after is not None and before <= options.warn_after + self._allowance < self._silence
        ):
            doing = "been stopped" if procfs.is_stopped(pid) else "not answered"
            self._tell(Report(WorkerFailure(f"The scheduler (pid {pid}) has {doing} for {before:.1f} s")))

    def _tell(self, report: Report, sequel: str = "") -> None:
        job = None if report.ticket is None else self._unfinished.get(report.ticket)
        task = job.tasks[report.slot] if job is not None and report.slot < len(job.tasks) else None
        self._listener(dataclasses.replace(report.failure, message=report.failure.message + sequel), task)

    def _recover(self, what: str) -> None:
        message = f"The scheduler (pid {self._scheduler.pid}) {what}"
        self._fruitless_restarts += 1
        if self._fruitless_restarts > _MOST_FRUITLESS_RESTARTS:
            self._fail(ExecutorError(f"{message}, and keeps dying before any task is finished."))
        else:
            self._restart(Report(WorkerFailure(message)))

    def _recover_from_deadlock(self, report: Report) -> None:
        """Fork again, at a luckier moment. If that never helps, a task timeout has the last word."""
        self._deadlocks += 1
        self._deadlocked_ticket = report.ticket
        self._end_scheduler()
        if self._deadlocks < len(_PATIENCE_SECONDS) or self._options.task_timeout is not None:
            self._restart(report)
        else:
            message = f"{report.failure.message}, after each of {self._deadlocks} starts. {_DEADLOCK_ADVICE}"
            self._fail(ExecutorError(f"{message}\n{report.failure.stack}"))

    def _restart(self, report: Report) -> None:
        self.restarts += 1
        self._tell(report, "; the pool was restarted")
        self._start_scheduler()
        for job in self._unfinished.values():
            self._send(job)


def _explain(error: Exception) -> ExecutorError:
    if isinstance(error, ExecutorError):
        return error
    shortage = _SHORTAGES.get(getattr(error, "errno", 0))
    explained = ExecutorError(
        f"The worker pool ran out of {shortage}: {error}"
        if shortage
        else f"The worker pool failed: {error!r}"
    )
    explained.__cause__ = error
    return explained
