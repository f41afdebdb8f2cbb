"""What runs on a node: an actor that passes jobs to a local pool, and the handler in that pool's worker."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pickle
import queue
import socket
import sys
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from workers import environment
from workers.executor import (
    ExecutorError,
    Handler,
    Options,
    PausingHandler,
    Steps,
    TaskStatus,
    Wake,
    WorkerFailure,
)
from workers.pool.local import Pool
from workers.ray.payload import Payload


@dataclass(frozen=True)
class Assignment:
    """The arguments of every actor. `folder` and `path` are the owner's working directory and `sys.path`."""

    handler: bytes
    options: Options
    folder: str
    path: list[str]


class Reply(NamedTuple):
    """A job's results, each `Payload` unless it is a `WorkerFailure`."""

    results: list[Any]
    seconds: float
    restarts: int


class Heartbeat(NamedTuple):
    """An actor's sign of life from `node`, with a failure and its pickled task if there has been one."""

    node: str
    failure: WorkerFailure | None = None
    task: bytes | None = None


class Host:
    """The actor. It runs none of the user's code, so it outlives that code's crashes and can explain them."""

    def __init__(self, assignment: Assignment, worker_id: int) -> None:
        import ray

        context = ray.get_runtime_context()
        self._node = f"{socket.gethostname()} ({context.get_node_id()[:8]})"
        self._worker_id = worker_id
        self._failures: queue.SimpleQueue[Heartbeat] = queue.SimpleQueue()
        self._turn, self._next_job = threading.Condition(), 0
        # Where nodes share a file system, relative paths and imports then mean what they do to the owner.
        if not context.runtime_env.get("working_dir"):
            with contextlib.suppress(OSError):
                os.chdir(assignment.folder)
            sys.path += [entry for entry in assignment.path if entry not in sys.path]
        relay = _Relay(assignment.handler, worker_id, assignment.options.size, self._node)
        # Spawned, since Ray's threads make this process unsafe to fork.
        options = dataclasses.replace(assignment.options, size=1, spawn=True)
        self._pool = Pool(relay, options, self._hear)

    def run(self, number: int, tasks: list[bytes], overlaps: bool) -> Reply | ExecutorError:
        """Run job `number`. Several threads are in here at once, so the worker always has its next one."""
        try:
            # Ray's threads can overtake each other, and a worker's jobs must run in order.
            with self._turn:
                self._turn.wait_for(lambda: self._next_job == number)
                self._next_job += 1
                self._turn.notify_all()
                ticket = self._pool.submit(tasks, overlaps=overlaps)
            finished = self._pool.collect([ticket])
        except ExecutorError as error:
            return ExecutorError(f"On the Ray node {self._node}: {error}")
        results = [
            self._located(item) if isinstance(item, WorkerFailure) else item for item in finished.results
        ]
        return Reply(results, finished.seconds, self._pool.restarts)

    def heartbeat(self, seconds: float) -> Heartbeat:
        """Return the next failure that the work survived, or none after `seconds`."""
        try:
            return self._failures.get(timeout=seconds)
        except queue.Empty:
            return Heartbeat(self._node)

    def _hear(self, failure: WorkerFailure, task: bytes | None) -> None:
        self._failures.put(Heartbeat(self._node, self._located(failure), task))

    def _located(self, failure: WorkerFailure) -> WorkerFailure:
        # The local pool knows its only worker as number 0.
        message = failure.message.replace("Worker 0", f"Worker {self._worker_id}", 1)
        return dataclasses.replace(failure, message=f"On the Ray node {self._node}: {message}")


@dataclass
class _Relay:
    """The local pool's handler. It unpickles tasks for the owner's handler, and packs its results."""

    pickled: bytes
    worker_id: int
    worker_count: int
    node: str

    def start(self, worker_id: int, worker_count: int) -> None:
        try:
            self._handler: Handler = pickle.loads(self.pickled)
        except Exception as error:
            error.add_note(
                f"This was on the Ray node {self.node}. Every node needs the same modules and files: "
                "install them there, or send them with Ray's runtime_env."
            )
            raise
        self.pickled = b""
        environment.cap_framework_threads()  # unpickling may have imported them
        self._handler.start(self.worker_id, self.worker_count)

    def run(self, task: bytes, status: TaskStatus) -> Payload | WorkerFailure:
        return _packed(self._handler.run(pickle.loads(task), status))

    def steps(self, task: bytes, status: TaskStatus, wake: Wake) -> Steps[Payload | WorkerFailure]:
        handler = cast(PausingHandler, self._handler)
        return _packed((yield from handler.steps(pickle.loads(task), status, wake)))


def _packed(result: object) -> Payload | WorkerFailure:
    try:
        return Payload.of(result)
    except Exception as error:
        return WorkerFailure.raised("pickling a result", error)
