"""The scheduler process: it forks the workers, deals jobs to them, and replaces those that die or hang."""

from __future__ import annotations

import dataclasses
import gc
import multiprocessing
import os
import select
import signal
import time
from collections import defaultdict, deque
from typing import NamedTuple

from workers import environment, polling
from workers.executor import ExecutorError, Handler, Options
from workers.fork import inheritance, procfs, signals
from workers.pool import messages
from workers.pool.channel import Channel
from workers.pool.inbox import Inbox
from workers.pool.messages import Report
from workers.pool.status import Activity
from workers.pool.worker_process import LOSSES_BEFORE_SEQUENCE, QueuedJob, WorkerProcess

STALL_SECONDS = 1.0
"""Added to the task timeout where no user code runs, so that a busy machine does not pass for a hang."""
IMPORT_SECONDS = 10.0
"""Added to it where a new interpreter has its imports to do."""

_JOBS_PER_WORKER = 2
_STARTS_AT_ONCE = 16
_GRACE_SECONDS = 0.25
_SUSPENDED_SECONDS = 1.0

_MOST_TRIES = 3
# SIGKILL comes from outside, so the task that it hits is more likely to be innocent.
_MOST_TRIES_IF_KILLED = 5


class Charter(NamedTuple):
    """The arguments that a scheduler is started with.

    Attributes:
        handler: Pickled for the spawn mode, and the object itself for fork.
        parent: The pid of the pool's process.
        reports_deadlocks: Whether a deadlocked worker is the pool's to deal with, and not the timeout's.
    """

    handler: Handler | bytes
    options: Options
    parent: int
    reports_deadlocks: bool


def run(charter: Charter, pool: Channel, inbox: Inbox) -> None:
    """Serve `pool` until it hangs up or its process dies."""
    gc.freeze()  # so that collections in the workers do not copy every inherited page
    signals.survive_the_trainers()
    scheduler = _Scheduler(charter, pool, inbox)
    try:
        environment.cap_native_threads()
        multiprocessing.current_process().daemon = False  # a daemon may not have children
        scheduler.serve()
    except Exception as error:
        scheduler.stop_workers()
        pool.post(messages.SchedulerFailed(error))
        while not pool.flush():
            polling.wait_for(pool, select.POLLOUT)
    finally:
        scheduler.stop_workers()


class _Scheduler:
    """The scheduler's event loop, over its channels to the pool and to each worker."""

    def __init__(self, charter: Charter, pool: Channel, inbox: Inbox) -> None:
        self._charter, self._options = charter, charter.options
        self._pool = pool
        self._inbox = inbox
        self._files: list[inheritance.OpenFile] = []
        self._unstarted = deque(range(self._options.size))
        self._waiting: defaultdict[int | None, deque[QueuedJob]] = defaultdict(deque)  # by worker, or None
        self._overlapping: deque[QueuedJob] = deque()
        self._workers: dict[int, WorkerProcess] = {}  # by descriptor
        self._idle_deaths = 0
        self._poll = select.poll()
        self._poll.register(pool, select.POLLIN)
        self._blocked: list[Channel] = []  # whose sockets were full

    def serve(self) -> None:
        self._files = inheritance.open_files()
        interval = self._options.watch_seconds
        resumed = time.monotonic()
        next_watch = resumed + interval
        while True:
            # A few at a time, so that a large pool answers and works while it starts.
            for _ in range(min(_STARTS_AT_ONCE, len(self._unstarted))):
                self._start_worker(self._unstarted.popleft())
            self._hear_pool()
            self._deal()
            self._flush()
            for descriptor, events in self._poll.poll(0 if self._unstarted else 1000 * interval):
                if not events & ~select.POLLOUT:
                    continue
                if descriptor in self._workers:
                    self._hear_worker(self._workers[descriptor])
                elif not self._pool.read():
                    return
            if (now := time.monotonic()) >= next_watch:
                if now > next_watch + interval + _SUSPENDED_SECONDS:
                    resumed = now  # the whole job was stopped, which is no task's fault
                if os.getppid() != self._charter.parent:
                    return
                for worker in list(self._workers.values()):
                    if seconds := min(worker.seconds_stuck(now), now - resumed):
                        self._watch(worker, seconds)
                next_watch = time.monotonic() + interval

    def stop_workers(self) -> None:
        workers, self._workers = self._workers.values(), {}
        for worker in workers:
            worker.ask_to_stop()
        # A moment's grace, since a task killed while it holds a lock of the user's leaves it locked.
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in workers:
            worker.kill(deadline)
        for worker in workers:
            worker.join()

    def _flush(self) -> None:
        """Send what did not fit earlier, and have `poll` wake up when the rest will."""
        channels = [self._pool, *[worker.channel for worker in self._workers.values()]]
        for channel in self._blocked:
            if channel in channels:
                self._poll.register(channel, select.POLLIN)
        self._blocked = [channel for channel in channels if channel.outbox and not channel.flush()]
        for channel in self._blocked:
            self._poll.register(channel, select.POLLIN | select.POLLOUT)

    def _start_worker(self, worker_id: int) -> None:
        worker = WorkerProcess(worker_id, self._charter.handler, self._options, self._inbox, self._files)
        self._workers[worker.channel.fileno()] = worker
        self._poll.register(worker.channel, select.POLLIN)
        self._pool.post(messages.WorkerStarted(), worker.results.fileno())
        worker.results.close()

    def _hear_pool(self) -> None:
        while self._pool.messages:
            match self._pool.messages.popleft():
                case messages.RunJob() as job:
                    self._queue_of(job).append(QueuedJob(job))
                case messages.CancelJob(ticket) as cancellation:
                    for queue in (*self._waiting.values(), self._overlapping):
                        for queued in [queued for queued in queue if queued.message.ticket == ticket]:
                            queue.remove(queued)
                    for worker in self._workers.values():
                        if ticket in worker.jobs and worker.jobs[ticket].message.overlaps:
                            worker.channel.post(cancellation)
                case messages.Ping() as ping:
                    self._pool.post(ping)

    def _queue_of(self, job: messages.RunJob) -> deque[QueuedJob]:
        return self._overlapping if job.overlaps else self._waiting[job.worker_id]

    def _deal(self) -> None:
        shared = self._waiting[None]
        free = [
            each for each in self._workers.values() if len(each.jobs) - each.overlapping < _JOBS_PER_WORKER
        ]
        # Every worker gets a first job before any gets a second.
        for held in range(1 if self._unstarted else _JOBS_PER_WORKER):
            for worker in free if any(self._waiting.values()) else ():
                queue = self._waiting.get(worker.worker_id) or shared
                if queue and len(worker.jobs) - worker.overlapping == held and worker.accepts(queue[0]):
                    worker.take(queue.popleft())
        # Only their window limits the jobs that overlap. They are spread evenly, so over all workers.
        while self._overlapping and not self._unstarted:
            takers = [worker for worker in self._workers.values() if worker.accepts(self._overlapping[0])]
            if not takers:
                return
            min(takers, key=lambda worker: worker.overlapping).take(self._overlapping.popleft())

    def _hear_worker(self, worker: WorkerProcess) -> None:
        alive = worker.channel.read()
        while worker.channel.messages:
            done = worker.channel.messages.popleft()
            assert isinstance(done, messages.JobDone)
            worker.retires = done.retires
            worker.note_done(done.ticket)
            self._idle_deaths = 0
        if alive:
            return
        worker.kill()
        code = worker.join()
        tries = _MOST_TRIES_IF_KILLED if code == -signal.SIGKILL else _MOST_TRIES
        report = None if worker.retires else self._judge(worker, signals.describe_exit(code), tries)
        self._replace(worker, report)

    def _watch(self, worker: WorkerProcess, seconds: float) -> None:
        timeout, warn_after = self._options.task_timeout, self._options.warn_after
        activity, stopped = worker.status.activity, procfs.is_stopped(worker.pid)
        is_suspect = self._charter.reports_deadlocks and seconds > min(
            STALL_SECONDS, timeout or STALL_SECONDS
        )
        if is_suspect and procfs.is_deadlocked(worker.pid):
            if not worker.retires:
                worker.retires = True  # the pool will start again, or give up
                self._pool.post(messages.WorkerDeadlocked(worker.report("is deadlocked")))
        elif timeout is not None and seconds > timeout + self._allowance(activity):
            self._time_out(worker, timeout, stopped)
        elif warn_after is not None and seconds > warn_after and not worker.reported:
            worker.reported = True
            doing = {Activity.SETTING_UP: "setting up", Activity.RUNNING: "on one task"}.get(
                Activity(activity), "unresponsive"
            )
            report = worker.report(f"has been {'stopped' if stopped else doing} for {seconds:.1f} s")
            self._pool.post(messages.WorkerSlow(report))

    def _allowance(self, activity: int) -> float:
        if activity == Activity.SETTING_UP:
            return IMPORT_SECONDS if self._options.spawn else 0.0
        return 0.0 if activity == Activity.RUNNING else STALL_SECONDS

    def _time_out(self, worker: WorkerProcess, timeout: float, stopped: bool) -> None:
        activity, report = worker.status.activity, None
        if activity == Activity.SETTING_UP and not stopped:
            failure = worker.report(f"timed out: its set-up ran for more than {timeout:g} s").failure
            raise ExecutorError(
                f"{failure.message}. The task timeout covers worker_init_fn too.\n{failure.stack}"
            )
        if activity == Activity.RUNNING and not stopped:
            late = worker.report(f"timed out: a task ran for more than {timeout:g} s")
            if (job := _job_of(worker, late)) is not None and job.message.overlaps:
                # Another task's thread may have held the interpreter lock. Alone, it has a second chance.
                report = self._judge(worker, f"made no progress for more than {timeout:g} s", _MOST_TRIES)
                job.note_losses(LOSSES_BEFORE_SEQUENCE)
            else:
                self._give_up(
                    worker, late._replace(failure=dataclasses.replace(late.failure, timed_out=True))
                )
        else:
            # This says nothing against the task, so it counts as a kill from outside.
            what = f"was {'stopped' if stopped else 'unresponsive'} for more than {timeout:g} s"
            report = self._judge(worker, what, _MOST_TRIES_IF_KILLED)
        worker.kill()
        worker.join()
        self._replace(worker, report)

    def _judge(self, worker: WorkerProcess, what: str, tries: int) -> Report | None:
        """Count a death against the task that was running, and give that task up at `tries` deaths."""
        report = worker.report(what)
        failure, job = report.failure, _job_of(worker, report)
        overlapping = [each for each in worker.jobs.values() if each.message.overlaps]
        if overlapping and worker.status.activity != Activity.SETTING_UP:
            for each in overlapping:
                each.note_losses(1)
            if job is None or job in overlapping:
                return Report(dataclasses.replace(failure, status=None))
        if job is None or failure.status is None:
            self._idle_deaths += 1
            if self._idle_deaths >= tries * self._options.size:
                message = f"Workers keep dying before they finish a task. {failure.message}."
                raise ExecutorError(f"{message}\n{failure.stack}")
            return report
        status = failure.status
        place = report.slot, status.stage, status.item, status.row, status.in_bulk
        job.deaths[place] += 1
        if job.deaths[place] + max(0, job.losses - 1) < tries:
            return report
        failure = dataclasses.replace(failure, message=f"{failure.message}, on each of {tries} tries")
        self._give_up(worker, report._replace(failure=failure))
        return None

    def _give_up(self, worker: WorkerProcess, report: Report) -> None:
        if (job := _job_of(worker, report)) is not None:
            job.message = job.message._replace(verdict=messages.Verdict(report.slot, report.failure))

    def _replace(self, worker: WorkerProcess, report: Report | None) -> None:
        self._poll.unregister(worker.channel)
        del self._workers[worker.channel.fileno()]
        worker.close()
        self._pool.post(messages.WorkerReplaced(report))
        for job in reversed(worker.jobs.values()):
            self._queue_of(job.message).appendleft(job)
        self._start_worker(worker.worker_id)


def _job_of(worker: WorkerProcess, report: Report) -> QueuedJob | None:
    return None if report.ticket is None else worker.jobs.get(report.ticket)
