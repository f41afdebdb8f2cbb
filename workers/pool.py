"""The local executor, as its owner's process sees it."""

from __future__ import annotations

import errno
import itertools
import multiprocessing.util
import pickle
import select
import threading
from collections.abc import Sequence
from typing import Any

from workers import handover, messages
from workers.executor import Executor, ExecutorError, Finished, Handler, Incident, IncidentListener, Options
from workers.inbox import Inbox
from workers.launch import SchedulerProcess
from workers.leases import Leases
from workers.link import Delivery, Link
from workers.packing import Packer
from workers.scheduler import describe_exit

_LARGEST_INLINE_JOB = 1 << 14
_MOST_FRUITLESS_RESTARTS = 10
_LOCK_SECONDS = 1.0

_SHORTAGES = {
    errno.EMFILE: "file descriptors (raise the limit with `ulimit -n`)",
    errno.ENFILE: "the system's file descriptors",
    errno.ETOOMANYREFS: "file descriptors (raise the limit with `ulimit -n`)",
    errno.EAGAIN: "processes (raise the limit with `ulimit -u`)",
    errno.ENOMEM: "memory or address space",
    errno.ENOSPC: "memory for shared files",
    errno.EFBIG: "file size for shared memory (raise the limit with `ulimit -f`)",
}


class Pool(Executor):
    """Worker processes under a scheduler process. It survives the death of any of them."""

    def __init__(self, handler: Handler, options: Options, listener: IncidentListener) -> None:
        self.size = options.size
        self._handler = handover.dumps(handler) if options.spawn else handler
        self._options = options
        self._listener = listener
        self._tickets = itertools.count()
        self._unfinished: dict[int, tuple[Sequence[Any], Any]] = {}
        self._delivered: dict[int, Delivery] = {}
        self._links: dict[int, Link] = {}
        self._leases = Leases()
        self._fruitless_restarts = 0
        self._failure: ExecutorError | None = None
        # One waiting thread reads the channels for all; the others wait for the lock's notice.
        self._lock = threading.Condition()
        self._reading = False
        try:
            self._inbox = Inbox()
            self._start_scheduler()
        except OSError as error:
            if hasattr(self, "_inbox"):
                self._inbox.close()
            raise _explain(error) from error
        # Unlike atexit, this also runs when a multiprocessing child ends.
        self._close_once = multiprocessing.util.Finalize(None, self._shut_down, exitpriority=10)

    @property
    def shared_bytes(self) -> int:
        with self._lock:
            return sum(
                segment.capacity for link in self._links.values() for segment in link.segments.values()
            )

    def submit(self, tasks: Sequence[Any]) -> int:
        packer = Packer()
        try:
            parcel, blob = packer.pack(tasks), packer.blob
        except (pickle.PicklingError, TypeError) as error:
            raise ExecutorError(f"A task cannot be pickled to reach a worker: {error}") from error
        with self._lock:
            self._raise_failure()
            ticket = next(self._tickets)
            try:
                body = parcel, blob if len(blob) <= _LARGEST_INLINE_JOB else self._inbox.write(ticket, blob)
            except OSError as error:
                raise _explain(error) from error
            self._unfinished[ticket] = tasks, body
            self._scheduler.channel.send((messages.JOB, ticket, body))
        return ticket

    def collect(self, tickets: Sequence[int]) -> Finished:
        with self._lock:
            while True:
                for ticket in tickets:
                    if ticket in self._delivered:
                        return self._delivered.pop(ticket).open(self._leases)
                self._raise_failure()
                if self._reading:
                    self._lock.wait()
                else:
                    self._read_for_all()

    def cancel(self, ticket: int) -> None:
        with self._lock:
            if ticket in self._delivered:
                self._delivered.pop(ticket).discard()
            elif self._unfinished.pop(ticket, None) and self._failure is None:
                self._inbox.free(ticket)
                self._scheduler.channel.send((messages.CANCEL, ticket))

    def close(self) -> None:
        self._close_once()

    def _shut_down(self) -> None:
        self._failure = ExecutorError("The pool is closed.")
        # The scheduler's exit also wakes a thread that is reading, which then sees the failure.
        self._scheduler.channel.hang_up()
        locked = self._lock.acquire(timeout=_LOCK_SECONDS)
        try:
            self._end_scheduler()
            self._inbox.close()
            self._unfinished.clear()
            self._delivered.clear()
        finally:
            if locked:
                self._lock.notify_all()
                self._lock.release()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise ExecutorError(*self._failure.args) from self._failure.__cause__

    def _start_scheduler(self) -> None:
        self._scheduler = SchedulerProcess(self._handler, self._options, self._inbox)
        self._poll = select.poll()
        self._poll.register(self._scheduler.channel, select.POLLIN)

    def _end_scheduler(self) -> int:
        # Closed first, so that a worker that is blocked on a full channel can leave.
        while self._links:
            self._links.popitem()[1].close()
        code = self._scheduler.end() if self._scheduler.channel.fileno() >= 0 else 0
        self._scheduler.channel.close()
        return code

    def _read_for_all(self) -> None:
        self._reading = True
        try:
            self._lock.release()
            ready = self._poll.poll()
        finally:
            self._lock.acquire()
            self._reading = False
            self._lock.notify_all()
        self._raise_failure()
        try:
            # Links first: news from the scheduler can change what their descriptors mean.
            links = [self._links[descriptor] for descriptor, _ in ready if descriptor in self._links]
            for link in links:
                self._hear_worker(link)
            if len(links) < len(ready):
                self._hear_scheduler()
        except OSError as error:
            self._failure = _explain(error)

    def _hear_worker(self, link: Link) -> None:
        alive = link.channel.read()
        for delivery in link.deliveries():
            # A worker that dies just after shipping has its job run twice.
            if self._unfinished.pop(delivery.ticket, None) is None:
                delivery.discard()
            else:
                self._inbox.free(delivery.ticket)
                self._delivered[delivery.ticket] = delivery
                self._fruitless_restarts = 0
        if not alive:
            self._poll.unregister(link.channel)
            self._links.pop(link.channel.fileno()).close()

    def _hear_scheduler(self) -> None:
        channel = self._scheduler.channel
        alive = channel.read()
        while channel.messages:
            kind, *fields = channel.messages.popleft()
            if kind == messages.NEW_WORKER:
                link = Link(channel.take_descriptor())
                self._links[link.channel.fileno()] = link
                self._poll.register(link.channel, select.POLLIN)
            elif kind == messages.FATAL:
                self._failure = _explain(fields[0])
            else:
                self.restarts += kind == messages.REPLACED
                self._report(kind, *fields)
        if not alive and self._failure is None:
            self._restart()

    def _report(self, kind: str, incident: Incident | None, ticket: int, slot: int) -> None:
        if incident is not None:
            tasks = self._unfinished[ticket][0] if ticket in self._unfinished else ()
            sequel = "; it was replaced and its tasks run again" if kind == messages.REPLACED else ""
            told = Incident(incident.message + sequel, incident.stack, incident.marks)
            self._listener(told, tasks[slot] if tasks and slot < len(tasks) else None)

    def _restart(self) -> None:
        message = f"The scheduler (pid {self._scheduler.pid}) {describe_exit(self._end_scheduler())}"
        self._fruitless_restarts += 1
        if self._fruitless_restarts > _MOST_FRUITLESS_RESTARTS:
            self._failure = ExecutorError(f"{message}, and keeps dying before any task is finished.")
            return
        self.restarts += 1
        self._listener(Incident(f"{message}; the pool was restarted"), None)
        self._start_scheduler()
        for ticket, (_, body) in self._unfinished.items():
            self._scheduler.channel.send((messages.JOB, ticket, body))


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
