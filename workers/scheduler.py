"""The scheduler process: it forks the workers, deals jobs to them, and replaces those that die or hang."""

from __future__ import annotations

import gc
import multiprocessing
import multiprocessing.popen_fork  # or each new scheduler would load it
import os
import select
import signal
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from typing import Any

from workers import environment, forks, messages
from workers.channel import Channel
from workers.executor import ExecutorError, Handler, Incident, Options
from workers.inbox import Inbox
from workers.trail import Trail
from workers.worker import Worker

_JOBS_PER_WORKER = 2
_WATCH_SECONDS = 0.5
_GRACE_SECONDS = 0.25
_SUSPENDED_SECONDS = 1.0

_MOST_TRIES = 3
# SIGKILL comes from outside, so the task that it hits is more likely to be innocent.
_MOST_TRIES_IF_KILLED = 5


@dataclass(eq=False)
class _Job:
    ticket: int
    body: Any
    verdict: tuple[int, Incident] | None = None
    deaths: Counter[tuple[int, ...]] | None = None


@dataclass(eq=False)
class _Child:
    worker_id: int
    process: BaseProcess
    channel: Channel
    trail: Trail
    jobs: deque[_Job] = field(default_factory=deque)
    retires: bool = False
    reported: tuple[int, int] | None = None


def run(handler: Handler | bytes, options: Options, pool: Channel, inbox: Inbox, parent: int) -> None:
    """Serve `pool` until it hangs up or its process, `parent`, dies."""
    gc.freeze()  # so that collections in the workers do not copy every inherited page
    environment.ignore_parents_signals()
    scheduler = _Scheduler(handler, options, pool, inbox)
    try:
        environment.cap_native_threads()
        multiprocessing.current_process().daemon = False  # a daemon may not have children
        scheduler.serve(parent)
    except Exception as error:
        pool.send((messages.FATAL, error))
    finally:
        scheduler.stop_workers()


class _Scheduler:
    def __init__(self, handler: Handler | bytes, options: Options, pool: Channel, inbox: Inbox) -> None:
        self._handler = handler
        self._options = options
        self._pool = pool
        self._inbox = inbox
        self._waiting: deque[_Job] = deque()
        self._children: dict[int, _Child] = {}
        self._idle_deaths = 0
        self._poll = select.poll()
        self._poll.register(pool, select.POLLIN)

    def serve(self, parent: int) -> None:
        for worker_id in range(self._options.size):
            self._start_worker(worker_id)
        limits = (self._options.task_timeout, self._options.warn_after)
        interval = min([_WATCH_SECONDS, *(limit / 4 for limit in limits if limit)])
        resumed = time.monotonic()
        next_watch = resumed + interval
        while True:
            self._take_jobs()
            self._deal()
            for descriptor, _ in self._poll.poll(1000 * interval):
                if descriptor in self._children:
                    self._hear(self._children[descriptor])
                elif not self._pool.read():
                    return
            if (now := time.monotonic()) >= next_watch:
                if now > next_watch + interval + _SUSPENDED_SECONDS:
                    resumed = now  # the whole job was stopped, which is no task's fault
                if os.getppid() != parent:
                    return
                for child in list(self._children.values()):
                    self._watch(child, now - resumed)
                next_watch = time.monotonic() + interval

    def stop_workers(self) -> None:
        # A moment's grace, since a task killed while it holds a lock of the user's leaves it locked.
        for child in self._children.values():
            child.trail.ask_to_stop()
            child.channel.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for child in self._children.values():
            if child.process.exitcode is None:
                waiter = select.poll()
                waiter.register(child.process.sentinel, select.POLLIN)
                waiter.poll(1000 * max(0, deadline - time.monotonic()))
                child.process.kill()
        for child in self._children.values():
            child.process.join()

    def _start_worker(self, worker_id: int) -> None:
        channel, jobs = Channel.pair()
        receiver, results = Channel.pair()
        trail = Trail()
        worker = Worker(self._options, self._inbox, jobs, results, trail)
        process = multiprocessing.get_context("fork").Process(
            target=worker.serve, args=(self._handler, worker_id, os.getpid()), name=f"worker-{worker_id}"
        )
        with forks.passing(self._inbox, jobs, results, trail):
            process.start()
        self._children[channel.fileno()] = _Child(worker_id, process, channel, trail)
        self._poll.register(channel, select.POLLIN)
        self._pool.send((messages.NEW_WORKER,), receiver.fileno())
        for end in (jobs, results, receiver):
            end.close()

    def _take_jobs(self) -> None:
        while self._pool.messages:
            kind, ticket, *body = self._pool.messages.popleft()
            if kind == messages.JOB:
                self._waiting.append(_Job(ticket, *body))
            else:
                self._waiting = deque(job for job in self._waiting if job.ticket != ticket)

    def _deal(self) -> None:
        while self._waiting:
            child = min(self._children.values(), key=lambda child: len(child.jobs))
            if len(child.jobs) >= _JOBS_PER_WORKER:
                return
            job = self._waiting.popleft()
            child.jobs.append(job)
            child.channel.send((messages.JOB, job.ticket, job.body, job.verdict))

    def _hear(self, child: _Child) -> None:
        alive = child.channel.read()
        while child.channel.messages:
            _, child.retires = child.channel.messages.popleft()
            child.jobs.popleft()
            self._idle_deaths = 0
        if not alive:
            self._replace(child)

    def _watch(self, child: _Child, seconds_awake: float) -> None:
        running = child.trail.running()
        if running is None:
            return
        ticket, slot, seconds = running
        seconds = min(seconds, seconds_awake)
        timeout, warn_after = self._options.task_timeout, self._options.warn_after
        timed_out = timeout is not None and seconds > timeout
        slow = warn_after is not None and seconds > warn_after and child.reported != (ticket, slot)
        if not (timed_out or slow):
            return
        marks = tuple(child.trail.marks)
        assert child.process.pid is not None
        stack = child.trail.request_dump(child.process.pid) if child.process.exitcode is None else ""
        name = f"Worker {child.worker_id} (pid {child.process.pid})"
        if timed_out:
            incident = Incident(f"{name} timed out: a task ran for more than {timeout:g} s", stack, marks)
            for job in child.jobs:
                if job.ticket == ticket:
                    job.verdict = slot, incident
            self._replace(child, planned=True)
        else:
            child.reported = ticket, slot
            incident = Incident(f"{name} has been on one task for {seconds:.1f} s", stack, marks)
            self._pool.send((messages.SLOW, incident, ticket, slot))

    def _replace(self, child: _Child, planned: bool = False) -> None:
        self._poll.unregister(child.channel)
        del self._children[child.channel.fileno()]
        child.process.kill()
        child.process.join()
        report = (None, None, None) if planned or child.retires else self._judge(child)
        self._pool.send((messages.REPLACED, *report))
        self._waiting.extendleft(reversed(child.jobs))
        child.channel.close()
        child.trail.close()
        child.process.close()
        self._start_worker(child.worker_id)

    def _judge(self, child: _Child) -> tuple[Incident | None, int | None, int | None]:
        """Count a death against the task that was running, and give that task up once it is a pattern."""
        code = child.process.exitcode or 0
        tries = _MOST_TRIES_IF_KILLED if code == -signal.SIGKILL else _MOST_TRIES
        message = f"Worker {child.worker_id} (pid {child.process.pid}) {describe_exit(code)}"
        stack, marks = child.trail.last_dump(), tuple(child.trail.marks)
        running = child.trail.running()
        if running is None or not child.jobs:
            self._idle_deaths += 1
            if self._idle_deaths >= tries * self._options.size:
                raise ExecutorError(f"Workers keep dying before they finish a task. {message}.\n{stack}")
            return Incident(message, stack), None, None
        job, slot = child.jobs[0], running[1]
        job.deaths = job.deaths or Counter()
        job.deaths[slot, *marks] += 1
        if job.deaths[slot, *marks] < tries:
            return Incident(message, stack, marks), job.ticket, slot
        job.verdict = slot, Incident(f"{message}, on each of {tries} tries", stack, marks)
        return None, None, None


def describe_exit(code: int) -> str:
    """Say how a process ended, from an exit code that is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}" + (" (out of memory?)" if -code == signal.SIGKILL else "")
