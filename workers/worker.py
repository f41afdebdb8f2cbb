"""The life of a worker process: take a job, run its tasks, ship the results."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator, Sequence

import numpy as np

from workers import arena, environment, procfs, segment
from workers.channel import Channel
from workers.executor import Handler, Options, Thrift, WorkerFailure
from workers.inbox import Inbox
from workers.messages import InboxSpan, JobDone, NewSegment, Results, RunJob, SegmentSpan
from workers.packing import Layout, Packer, unpack
from workers.status import Activity, WorkerStatus


class Worker:
    """Takes jobs from the scheduler over `jobs`, and sends their results to the pool over `results`."""

    def __init__(
        self, options: Options, inbox: Inbox, jobs: Channel, results: Channel, status: WorkerStatus
    ) -> None:
        self._options = options
        self._inbox = inbox
        self._jobs = jobs
        self._results = results
        self._status = status
        self._thrift = Thrift()
        self._job_bytes = 0
        self._arena = arena.Arena(self._announce) if options.shared_memory and segment.supported() else None

    def serve(self, handler: Handler | bytes, worker_id: int) -> None:
        """Run jobs until the scheduler hangs up or the memory limit is passed."""
        environment.keep_freed_memory()
        if self._arena is not None:
            arena.adopt(self._arena)
        self._status.activity = Activity.SETTING_UP
        started = self._start(handler, worker_id)
        self._status.activity = Activity.IDLE
        nbytes = self._options.memory_limit
        limit = None if nbytes is None else procfs.MemoryLimit(nbytes)
        while isinstance(job := self._jobs.receive(), RunJob) and self._run_job(started, job):
            retires = limit is not None and limit.is_passed()
            self._jobs.send(JobDone(retires))
            if retires:
                return

    def _start(self, handler: Handler | bytes, worker_id: int) -> Handler | WorkerFailure:
        try:
            loaded: Handler = pickle.loads(handler) if isinstance(handler, bytes) else handler
            environment.cap_framework_threads()
            loaded.start(worker_id, self._options.size)
        except BaseException as error:
            return WorkerFailure.raised("starting a worker", error)
        return loaded

    def _run_job(self, handler: Handler | WorkerFailure, job: RunJob) -> bool:
        began = time.perf_counter()
        packer = Packer(self._arena)
        layouts: list[Layout] = []
        self._job_bytes = 0
        if not self._status.begin(job.ticket, 0):
            return False
        for result in self._results_of(handler, job):
            try:
                layouts.append(packer.pack(result))
            except BaseException as error:
                layouts.append(packer.pack(WorkerFailure.raised("pickling a result", error)))
            del result
            nbytes = sum(size for _, size in layouts[-1])
            self._job_bytes += nbytes
            self._thrift.note(job.allowance, nbytes)
            if self._arena is not None:
                packer.detach(layouts[-1], self._arena)
            if not self._status.begin(job.ticket, len(layouts)):
                return False
        self._status.activity = Activity.SENDING
        environment.flush_output()
        self._ship(job.ticket, time.perf_counter() - began, layouts, packer.blob)
        self._status.activity = Activity.IDLE
        return True

    def _results_of(self, handler: Handler | WorkerFailure, job: RunJob) -> Iterator[object]:
        if isinstance(handler, WorkerFailure):
            yield handler
            return
        status = self._status.task
        try:
            for done, task in enumerate(self._tasks_of(job)):
                if job.verdict is None and not self._thrift.allows(job.allowance, done, self._job_bytes):
                    return
                yield handler.run(task, status)
        except GeneratorExit:
            raise
        except BaseException as error:
            yield WorkerFailure.raised("running a task", error)
        else:
            if job.verdict is not None:
                yield job.verdict.failure

    def _tasks_of(self, job: RunJob) -> Sequence[object]:
        end = None if job.verdict is None else job.verdict.slot
        if end == 0:
            return []  # unpacking them may be what crashed
        blob = self._inbox.read(job.ticket, job.blob) if isinstance(job.blob, InboxSpan) else job.blob
        tasks: Sequence[object] = [] if blob is None else unpack(job.layout, memoryview(blob))
        return tasks[:end]

    def _ship(self, ticket: int, seconds: float, layouts: list[Layout], blob: bytearray) -> None:
        sent: bytearray | SegmentSpan = blob
        dropped = []
        if self._arena is not None:
            # A large message would fill the socket and stall this worker until the receiver next looks.
            if len(blob) >= arena.SMALLEST_BYTES:
                number = self._arena.place_copy(np.frombuffer(blob, np.uint8))
                sent = blob if number is None else SegmentSpan(number, len(blob))
            dropped = self._arena.sweep()
        self._results.send(Results(ticket, seconds, layouts, sent, dropped))

    def _announce(self, number: int, capacity: int, descriptor: int) -> None:
        with self._status.sending():
            self._results.send(NewSegment(number, capacity), descriptor)
