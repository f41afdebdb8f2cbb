"""The life of a worker process: take a job, run its tasks, ship the results."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from workers import arena, environment, messages, segment
from workers.channel import Channel
from workers.executor import Handler, Incident, Options, Raised
from workers.inbox import Inbox
from workers.packing import Packer, Parcel, unpack
from workers.remote_error import RemoteError
from workers.trail import Trail


class Worker:
    """Built in the scheduler; `serve` runs in the forked child."""

    def __init__(self, options: Options, inbox: Inbox, jobs: Channel, results: Channel, trail: Trail) -> None:
        self._options = options
        self._inbox = inbox
        self._jobs = jobs
        self._results = results
        self._trail = trail
        self._arena = arena.Arena(self._announce) if options.shared_memory and segment.supported() else None

    def serve(self, handler: Handler | bytes, worker_id: int, parent: int) -> None:
        """Run jobs until the scheduler hangs up or the memory limit is passed."""
        environment.die_with_parent(parent)
        environment.keep_freed_memory()
        self._trail.record_stacks()
        arena.current = self._arena
        started = self._start(handler, worker_id)
        limit = self._options.memory_limit
        ceiling = None if limit is None else environment.private_memory() + limit
        while (message := self._jobs.receive()) is not None:
            if not self._run_job(started, *message[1:]):
                return
            retires = ceiling is not None and environment.private_memory() > ceiling
            self._jobs.send((messages.DONE, retires))
            if retires:
                return

    def _start(self, handler: Handler | bytes, worker_id: int) -> Handler | Raised:
        try:
            loaded: Handler = pickle.loads(handler) if isinstance(handler, bytes) else handler
            environment.cap_framework_threads()
            loaded.start(worker_id, self._options.size)
        except BaseException as error:
            return Raised("starting a worker", RemoteError.capture(error))
        return loaded

    def _run_job(
        self, handler: Handler | Raised, ticket: int, body: Any, verdict: tuple[int, Incident] | None
    ) -> bool:
        began = time.perf_counter()
        packer = Packer(self._arena)
        parcels: list[Parcel] = []
        if not self._trail.begin(ticket, 0):
            return False
        for result in self._results_of(handler, ticket, body, verdict):
            try:
                parcels.append(packer.pack(result))
            except BaseException as error:
                parcels.append(packer.pack(Raised("pickling a result", RemoteError.capture(error))))
            del result
            if self._arena is not None:
                self._arena.free_reserved()
            if not self._trail.begin(ticket, len(parcels)):
                return False
        self._trail.end()
        environment.flush_output()
        self._ship(ticket, time.perf_counter() - began, parcels, packer.blob)
        return True

    def _results_of(
        self, handler: Handler | Raised, ticket: int, body: Any, verdict: tuple[int, Incident] | None
    ) -> Iterator[Any]:
        if isinstance(handler, Raised):
            yield handler
            return
        try:
            tasks = [] if verdict and verdict[0] == 0 else self._read_tasks(ticket, *body)
            for task in tasks[: verdict and verdict[0]]:
                yield handler.run(task, self._trail.marks)
        except GeneratorExit:
            raise
        except BaseException as error:
            yield Raised("running a task", RemoteError.capture(error))
        else:
            if verdict:
                yield verdict[1]

    def _read_tasks(self, ticket: int, parcel: Parcel, blob: bytearray | tuple[int, int]) -> list[Any]:
        data = self._inbox.read(ticket, *blob) if isinstance(blob, tuple) else np.frombuffer(blob, np.uint8)
        return [] if data is None else unpack(parcel, data)

    def _ship(self, ticket: int, seconds: float, parcels: list[Parcel], blob: bytearray) -> None:
        sent: bytearray | tuple[int, int] = blob
        dropped = []
        if self._arena is not None:
            # A large message would fill the socket and stall this worker until the receiver next looks.
            if len(blob) >= arena.SMALLEST_BYTES:
                number = self._arena.place(np.frombuffer(blob, np.uint8))
                sent = blob if number is None else (number, len(blob))
            dropped = self._arena.sweep()
        self._results.send((messages.RESULT, ticket, seconds, parcels, sent, dropped))

    def _announce(self, number: int, capacity: int, descriptor: int) -> None:
        with self._trail.paused():
            self._results.send((messages.SEGMENT, number, capacity), descriptor)
