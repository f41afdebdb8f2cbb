"""The executor on a Ray cluster, as its owner's threads see it."""

from __future__ import annotations

import atexit
import itertools
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

import cloudpickle

from workers.cluster.dispatcher import Dispatcher, Job, Terms
from workers.cluster.host import Assignment
from workers.executor import Executor, ExecutorError, Finished, Handler, IncidentListener, Options
from workers.threads import join_briefly


class ClusterPool(Executor):
    """Workers on the nodes of a Ray cluster. It survives the loss of any of them, and of whole nodes."""

    job_seconds = 0.05  # a call through Ray costs about a millisecond

    def __init__(self, handler: Handler, options: Options, listener: IncidentListener, terms: Terms) -> None:
        self.size = options.size
        self._pid = os.getpid()
        self._tickets = itertools.count()
        self._unfinished: dict[int, Job] = {}
        self._finished: dict[int, Finished] = {}
        self._failure: ExecutorError | None = None
        self._lock = threading.Condition()
        path = [os.path.abspath(entry) for entry in sys.path]
        assignment = Assignment(cloudpickle.dumps(handler), options, os.getcwd(), path)
        self._dispatcher = Dispatcher(assignment, terms, listener, self._accept)
        self._thread = threading.Thread(target=self._serve, name="loader-ray", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # after Ray's own hook, so that it runs before it

    @property
    def shared_bytes(self) -> int:
        return self._dispatcher.dock.capacity

    def submit(self, tasks: Sequence[Any]) -> int:
        try:
            pickled = [cloudpickle.dumps(task) for task in tasks]
        except Exception as error:
            raise ExecutorError(f"A task cannot be pickled to reach a worker: {error}") from error
        with self._lock:
            self._raise_failure()
            job = Job(next(self._tickets), pickled)
            self._unfinished[job.ticket] = job
            self._dispatcher.add(job)
        return job.ticket

    def collect(self, tickets: Sequence[int]) -> Finished:
        with self._lock:
            while True:
                for ticket in tickets:
                    if ticket in self._finished:
                        return self._finished.pop(ticket)
                self._raise_failure()
                self._lock.wait()

    def cancel(self, ticket: int) -> None:
        if os.getpid() != self._pid:
            return  # a forked child is dropping its copy, whose lock may be held for good
        with self._lock:
            self._finished.pop(ticket, None)
            if job := self._unfinished.pop(ticket, None):
                job.cancelled = True

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        atexit.unregister(self.close)
        with self._lock:
            self._fail(ExecutorError("The pool is closed."))
            self._finished.clear()
        self._dispatcher.stop()
        join_briefly([self._thread])

    def _serve(self) -> None:
        try:
            self._dispatcher.serve()
        except ExecutorError as error:
            self._fail(error)
        except BaseException as error:
            failure = ExecutorError(f"The workers on Ray failed: {error!r}")
            failure.__cause__ = error
            self._fail(failure)

    def _accept(self, finished: Finished) -> None:
        with self._lock:
            self.restarts = self._dispatcher.restarts
            if self._unfinished.pop(finished.ticket, None):
                self._finished[finished.ticket] = finished
                self._lock.notify_all()

    def _fail(self, failure: ExecutorError) -> None:
        with self._lock:
            self._failure = self._failure or failure
            self._unfinished.clear()
            self._lock.notify_all()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise ExecutorError(*self._failure.args) from self._failure.__cause__
