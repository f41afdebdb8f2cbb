"""The life of a worker process: take a job, run its tasks, ship the results.

Each worker leads a process group, so the programs that it starts end with it.
"""

from __future__ import annotations

import os
import pickle
import select
import time
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from workers import environment
from workers.executor import Allowance, Handler, Options, PausingHandler, Steps, Thrift, WorkerFailure
from workers.fork import procfs
from workers.overlap import LOOK_SECONDS, JobSteps, Overlap, in_lockstep
from workers.pool.channel import Channel
from workers.pool.inbox import Inbox
from workers.pool.messages import CancelJob, InboxSpan, JobDone, NewSegment, Results, RunJob, SegmentSpan
from workers.pool.status import Activity, WorkerStatus
from workers.shm import arena, segment
from workers.shm.packing import Layout, Packer, unpack


class _Shipment:
    """A job's results so far, each packed as soon as it is made."""

    def __init__(self, segments: arena.Arena | None, thrift: Thrift, allowance: Allowance | None) -> None:
        self._arena, self._thrift, self._allowance = segments, thrift, allowance
        self.packer = Packer(segments)
        self.layouts: list[Layout] = []
        self.began = time.perf_counter()
        self._nbytes = 0
        self._is_attached = False

    def has_room(self) -> bool:
        """Whether the job's allowance covers another result."""
        return self._thrift.allows(self._allowance, len(self.layouts), self._nbytes)

    def add(self, result: object) -> None:
        """Pack a result. Drop it, and then call `detach` before any other task goes on."""
        self.detach()
        try:
            layout = self.packer.pack(result)
        except BaseException as error:
            layout = self.packer.pack(WorkerFailure.raised("pickling a result", error))
        self.layouts.append(layout)
        self._is_attached = True
        nbytes = sum(size for _, size in layout)
        self._nbytes += nbytes
        self._thrift.note(self._allowance, nbytes)

    def detach(self) -> None:
        """Copy those arrays of the last result that the worker still holds."""
        if self._is_attached and self._arena is not None:
            self.packer.detach(self.layouts[-1], self._arena)
        self._is_attached = False


class _Alarm:
    """Lets other threads wake the one that waits for the scheduler."""

    def __init__(self, jobs: Channel) -> None:
        self._read_end, self._write_end = os.pipe()
        self._poll = select.poll()
        self._poll.register(self._read_end, select.POLLIN)
        self._poll.register(jobs, select.POLLIN)
        self.is_set = False

    def wake(self) -> None:
        if self.is_set:
            self.is_set = False
            os.write(self._write_end, b"\0")

    def sleep(self, seconds: float) -> bool:
        """True if the scheduler has sent something."""
        ready = [descriptor for descriptor, _ in self._poll.poll(1000 * seconds)]
        self.is_set = False
        if self._read_end in ready:
            ready.remove(self._read_end)
            os.read(self._read_end, 4096)
        return bool(ready)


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
        self._overlap = Overlap()
        self._shipments: dict[int, _Shipment] = {}  # by ticket
        self._alarm = _Alarm(jobs)
        self._limit: procfs.MemoryLimit | None = None
        self._last_shipped = 0.0
        self._arena = arena.Arena(self._announce) if options.shared_memory and segment.supported() else None

    def serve(self, handler: Handler | bytes, worker_id: int) -> None:
        """Run jobs until the scheduler hangs up or the memory limit is passed."""
        environment.keep_freed_memory()
        if self._arena is not None:
            arena.adopt(self._arena)
        self._status.activity = Activity.SETTING_UP
        started = self._start(handler, worker_id)
        self._status.activity = Activity.IDLE
        if self._options.memory_limit is not None:
            self._limit = procfs.MemoryLimit(self._options.memory_limit)
        goes_on = True
        while goes_on:
            if self._overlap and not self._jobs.messages:
                goes_on = self._step()
            else:
                goes_on = self._obey(self._jobs.receive(), started)

    def _start(self, handler: Handler | bytes, worker_id: int) -> Handler | WorkerFailure:
        try:
            loaded: Handler = pickle.loads(handler) if isinstance(handler, bytes) else handler
            environment.cap_framework_threads()
            loaded.start(worker_id, self._options.size)
        except BaseException as error:
            return WorkerFailure.raised("starting a worker", error)
        return loaded

    def _obey(self, message: object, handler: Handler | WorkerFailure) -> bool:
        if isinstance(message, CancelJob):
            # What it has made is shipped all the same, since the pool frees those segments.
            return not self._overlap.drop(message.ticket) or self._finish(message.ticket)
        if not isinstance(message, RunJob):
            return False
        allowance = message.allowance and Allowance(*message.allowance)
        shipment = self._shipments[message.ticket] = _Shipment(self._arena, self._thrift, allowance)
        if message.overlaps and not isinstance(handler, WorkerFailure):
            self._overlap.add(
                message.ticket, self._steps_of(cast(PausingHandler, handler), message, shipment)
            )
            return True
        return self._run_job(handler, message, shipment) and self._finish(message.ticket)

    def _step(self) -> bool:
        """Go on with an overlapping job, or wait until one can or the scheduler sends another."""
        self._status.activity = Activity.WAITING
        self._status.task.beat()
        self._alarm.is_set = True  # before looking, so that no wake-up is lost
        if (ticket := self._overlap.next_ready()) is not None:
            self._alarm.is_set = False
            if not self._overlap.resume(ticket):
                self._shipments[ticket].detach()
                return not self._status.must_stop
            if not self._finish(ticket):
                return False
        return not self._alarm.sleep(LOOK_SECONDS if ticket is None else 0) or self._jobs.read()

    def _steps_of(self, handler: PausingHandler, job: RunJob, shipment: _Shipment) -> JobSteps:
        def may_go_on(slot: int) -> bool:
            shipment.detach()
            return self._status.begin(job.ticket, slot) and shipment.has_room()

        def guarded(task: object) -> Steps[object]:
            try:
                return (yield from handler.steps(task, self._status.task, self._alarm.wake))
            except GeneratorExit:
                raise
            except BaseException as error:
                return WorkerFailure.raised("running a task", error)

        self._status.begin(job.ticket, 0)
        try:
            steps = list(map(guarded, self._tasks_of(job)))
        except BaseException as error:
            shipment.add(WorkerFailure.raised("running a task", error))
        else:
            yield from in_lockstep(steps, may_go_on, shipment.add)

    def _run_job(self, handler: Handler | WorkerFailure, job: RunJob, shipment: _Shipment) -> bool:
        if not self._status.begin(job.ticket, 0):
            return False
        for result in self._results_of(handler, job, shipment):
            shipment.add(result)
            del result
            shipment.detach()
            if not self._status.begin(job.ticket, len(shipment.layouts)):
                return False
        return True

    def _results_of(
        self, handler: Handler | WorkerFailure, job: RunJob, shipment: _Shipment
    ) -> Iterator[object]:
        if isinstance(handler, WorkerFailure):
            yield handler
            return
        status = self._status.task
        try:
            for task in self._tasks_of(job):
                if job.verdict is None and not shipment.has_room():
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

    def _finish(self, ticket: int) -> bool:
        """Ship a job's results. False if the worker must end."""
        if self._status.must_stop:
            return False
        shipment = self._shipments.pop(ticket)
        shipment.detach()
        self._status.activity = Activity.SENDING
        environment.flush_output()
        # The time that overlapping jobs share is counted once.
        began, self._last_shipped = max(shipment.began, self._last_shipped), time.perf_counter()
        self._ship(ticket, self._last_shipped - began, shipment.layouts, shipment.packer.blob())
        self._status.activity = Activity.IDLE
        retires = self._limit is not None and self._limit.is_passed()
        self._jobs.send(JobDone(ticket, retires), self._status.task.beat)
        return not retires

    def _ship(self, ticket: int, seconds: float, layouts: list[Layout], blob: bytearray) -> None:
        sent: bytearray | SegmentSpan = blob
        dropped = []
        if self._arena is not None:
            # A large message would fill the socket and stall this worker until the receiver next looks.
            if len(blob) >= arena.SMALLEST_BYTES:
                number = self._arena.place_copy(np.frombuffer(blob, np.uint8))
                sent = blob if number is None else SegmentSpan(number, len(blob))
            dropped = self._arena.sweep()
        self._results.send(Results(ticket, seconds, layouts, sent, dropped), self._status.task.beat)

    def _announce(self, number: int, capacity: int, descriptor: int) -> None:
        with self._status.sending():
            self._results.send(NewSegment(number, capacity), self._status.task.beat, descriptor)
