"""The executor on a Ray cluster, as its owner's threads see it."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Sequence

import cloudpickle

from workers.executor import Executor, ExecutorError, FailureListener, Handler, Job, JobResult, Options
from workers.locks import start_thread
from workers.ray.dispatcher import ClusterOptions, Dispatcher, RemoteJob
from workers.ray.host import Assignment
from workers.threads import join_briefly


class ClusterPool(Executor[list[bytes]]):
    """Workers on the nodes of a Ray cluster. It survives the loss of any of them, and of whole nodes."""

    job_seconds = 0.2  # a call through Ray costs a few milliseconds, in all its processes together

    def __init__(
        self, handler: Handler, options: Options, listener: FailureListener, cluster: ClusterOptions
    ) -> None:
        super().__init__(options.size)
        path = [os.path.abspath(entry) for entry in sys.path]
        assignment = Assignment(cloudpickle.dumps(handler), options, os.getcwd(), path)
        self._dispatcher = Dispatcher(
            assignment, cluster, listener, self._accept, self._unfinished.__contains__
        )
        self._thread = threading.Thread(target=self._serve, name="loader-ray", daemon=True)
        start_thread(self._thread)
        atexit.register(self.close)  # after Ray's own hook, so that it runs before it

    @property
    def shared_bytes(self) -> int:
        return self._dispatcher.receiver.capacity

    def _pack(self, tasks: Sequence[object]) -> list[bytes]:
        try:
            return [cloudpickle.dumps(task) for task in tasks]
        except Exception as error:
            raise ExecutorError(f"A task cannot be pickled to reach a worker: {error}") from error

    def _send(self, job: Job[list[bytes]]) -> None:
        self._dispatcher.add(RemoteJob(job.ticket, job.payload, job.worker_id, job.overlaps))

    def _stop(self) -> None:
        atexit.unregister(self.close)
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

    def _accept(self, result: JobResult) -> None:
        self.restarts = self._dispatcher.restarts
        self._deliver(result)
