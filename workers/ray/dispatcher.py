"""The thread that deals jobs to actors, brings their results in, and replaces the actors that are lost."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from workers.executor import ExecutorError, FailureListener, JobResult, WorkerFailure
from workers.ray.connection import Connection
from workers.ray.host import Assignment, Heartbeat, Host, Reply
from workers.ray.payload import Payload, Receiver

# One that runs, one that waits behind it, and one whose results are on the network.
_JOBS_PER_ACTOR = 3
_OVERLAPPING_JOBS_PER_ACTOR = 64  # each takes a thread of the actor
_TICK_SECONDS = 0.25

# After so many failed starts in a row an actor is done without, and tried again now and then.
_MOST_FAILED_STARTS = 3
_SECONDS_BETWEEN_STARTS = 30

# A lost actor cannot say which task it was on. So a job that has lost a few goes on alone, task by task.
_LOSSES_BEFORE_SUSPICION = 2
_MOST_LOSSES = 5

_SAME_VERSIONS = "Every node needs the same versions of Python and of this library."

_DEFAULT_ACTOR_OPTIONS = {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
_FIXED_ACTOR_OPTIONS = {
    "max_restarts": 0,
    "max_task_retries": 0,
    "enable_task_events": False,  # or every call is reported to the head
}


@dataclass(frozen=True)
class ClusterOptions:
    """The settings of a `ClusterPool`.

    Attributes:
        timeout: The seconds for which an actor may be silent.
        start_timeout: The seconds for which the work may wait for an actor to start.
        review: Called with a result and the node that made it, and may replace the result.
    """

    actor_options: Mapping[str, Any]
    timeout: float
    start_timeout: float
    review: Callable[[Any, str], Any]


@dataclass(eq=False)
class RemoteJob:
    """A job's pickled tasks and its results so far. `worker_id` None means any worker."""

    ticket: int
    tasks: list[bytes]
    worker_id: int | None
    overlaps: bool = False
    results: deque[Any] = field(default_factory=deque)
    seconds: float = 0.0
    nbytes: int = 0
    losses: int = 0

    @property
    def suspect(self) -> bool:
        """Whether it may be what kills its actors."""
        return self.losses >= _LOSSES_BEFORE_SUSPICION


@dataclass(eq=False)
class _Actor:
    worker_id: int
    handle: Any
    failed_starts: int
    node: str | None = None  # known once it has started
    jobs: list[RemoteJob] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)
    silence: float = 0.0
    restarts: int = 0
    start_error: BaseException | None = None  # set while it rests between tries
    absence: float = 0.0  # for how long it has been starting, or resting

    @property
    def is_given_up(self) -> bool:
        return self.node is None and self.failed_starts >= _MOST_FAILED_STARTS

    def has_room_for(self, job: RemoteJob) -> bool:
        alone = job.suspect or any(other.suspect for other in self.jobs)
        if self.node is None or alone:
            return self.node is not None and not self.jobs
        alike = sum(other.overlaps == job.overlaps for other in self.jobs)
        return alike < (_OVERLAPPING_JOBS_PER_ACTOR if job.overlaps else _JOBS_PER_ACTOR)


class Dispatcher:
    """The scheduler of the actors. Only the thread in `serve` touches it, except for `add` and `stop`."""

    def __init__(
        self,
        assignment: Assignment,
        cluster: ClusterOptions,
        listener: FailureListener,
        deliver: Callable[[JobResult], None],
        is_wanted: Callable[[int], bool],
    ) -> None:
        self._connection = Connection()
        self._cluster, self._listener, self._deliver = cluster, listener, deliver
        self._is_wanted = is_wanted
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._waiting: deque[RemoteJob] = deque()
        self._actors: dict[int, _Actor] = {}
        self._stopping = False
        self._shortfall = self._absence = 0.0  # for how long some actors, and all, have been missing
        self.receiver = Receiver(assignment.options.shared_memory)
        self.restarts = 0
        ray = self._connection.ray
        try:
            self._options = {**_DEFAULT_ACTOR_OPTIONS, **cluster.actor_options}
            jobs = _JOBS_PER_ACTOR + _OVERLAPPING_JOBS_PER_ACTOR * assignment.options.overlaps
            calls = jobs + 1  # and that for a heartbeat
            self._host = ray.remote(Host).options(
                **self._options, **_FIXED_ACTOR_OPTIONS, max_concurrency=calls
            )
            self._assignment = ray.put(assignment)
            for worker_id in range(assignment.options.size):
                self._start(worker_id)
        except Exception as error:
            raise ExecutorError(f"Ray could not create the workers: {error}") from error

    def add(self, job: RemoteJob) -> None:
        """Queue a job."""
        self._events.put(partial(self._waiting.append, job))

    def stop(self) -> None:
        """Have `serve` return."""
        self._stopping = True
        self._events.put(lambda: None)

    def serve(self) -> None:
        """Work until `stop` or an error, and then end the actors."""
        next_tick = time.monotonic() + _TICK_SECONDS
        try:
            while not self._stopping:
                event = None
                with contextlib.suppress(queue.Empty):
                    event = self._events.get(timeout=_TICK_SECONDS)
                with self._connection.held():
                    if event is not None:
                        event()
                    self._deal()
                    if time.monotonic() >= next_tick:
                        self._tick()
                        next_tick = time.monotonic() + _TICK_SECONDS
        finally:
            with contextlib.suppress(ExecutorError), self._connection.held():
                while self._actors:
                    self._connection.ray.kill(self._actors.popitem()[1].handle)
            self._assignment = None
            self._events = queue.SimpleQueue()  # the old one's replies hold room in the object store
            self.receiver = Receiver(recycles=False)

    def _start(self, worker_id: int, failed_starts: int = 0) -> None:
        actor = _Actor(worker_id, self._host.remote(self._assignment, worker_id), failed_starts)
        self._actors[worker_id] = actor
        self._expect(actor, actor.handle.heartbeat.remote(0), self._hear)

    def _expect(self, actor: _Actor, reference: Any, handle: Callable[[_Actor, Any], None]) -> None:
        """Have `handle` called on this thread once a call's value has reached this machine."""
        events = self._events

        def on_done(future: Future[Any]) -> None:
            if self._actors.get(actor.worker_id) is not actor:
                return
            if (error := future.exception()) is None:
                handle(actor, future.result())
            else:
                self._replace(actor, error)

        reference.future().add_done_callback(lambda future: events.put(partial(on_done, future)))

    def _deal(self) -> None:
        held_up: set[int | None] = set()  # no job may overtake one that waits for the same worker
        for job in list(self._waiting):
            if self._stopping or None in held_up:
                return
            if not self._is_wanted(job.ticket):
                self._waiting.remove(job)
            elif job.worker_id not in held_up and not self._place(job):
                held_up.add(job.worker_id)

    def _place(self, job: RemoteJob) -> bool:
        actors = self._actors.values() if job.worker_id is None else [self._actors[job.worker_id]]
        free = [actor for actor in actors if actor.has_room_for(job)]
        if free:
            actor = min(free, key=lambda actor: len(actor.jobs))
            self._waiting.remove(job)
            actor.jobs.append(job)
            tasks = job.tasks[len(job.results) :][: 1 if job.suspect else None]
            reply = actor.handle.run.remote(next(actor.numbers), tasks, job.overlaps)
            self._expect(actor, reply, partial(self._receive, job))
        return bool(free)

    def _receive(self, job: RemoteJob, actor: _Actor, reply: Reply | ExecutorError) -> None:
        if isinstance(reply, ExecutorError):
            raise reply
        assert actor.node is not None
        actor.jobs.remove(job)
        self.restarts += max(0, reply.restarts - actor.restarts)
        actor.restarts = max(actor.restarts, reply.restarts)
        if not job.suspect:
            self._deal()  # before the copying, which takes a while
        if not self._is_wanted(job.ticket):
            return
        job.seconds += reply.seconds
        goes_on = job.suspect
        for result in reply.results:
            if isinstance(result, Payload):
                job.nbytes += result.nbytes
                job.results.append(self._unpack(result, actor.node))
            else:
                job.results.append(result)
                goes_on = False
        if goes_on and len(job.results) < len(job.tasks):
            job.losses = _LOSSES_BEFORE_SUSPICION
            self._waiting.appendleft(job)
        else:
            self._finish(job)

    def _unpack(self, payload: Payload, node: str) -> Any:
        result = self.receiver.unpack(payload)
        return result if isinstance(result, WorkerFailure) else self._cluster.review(result, node)

    def _finish(self, job: RemoteJob) -> None:
        self._deliver(JobResult(job.ticket, job.results, job.seconds, job.nbytes))

    def _hear(self, actor: _Actor, heartbeat: Heartbeat) -> None:
        actor.node, actor.silence = heartbeat.node, 0.0
        self._expect(actor, actor.handle.heartbeat.remote(self._cluster.timeout / 4), self._hear)
        if heartbeat.failure is not None:
            self._listener(heartbeat.failure, heartbeat.task and pickle.loads(heartbeat.task))

    def _tick(self) -> None:
        # Time is counted in ticks, so that none passes while this process is suspended.
        timeout, start_timeout = self._cluster.timeout, self._cluster.start_timeout
        started = [actor for actor in self._actors.values() if actor.node is not None]
        for actor in started:
            actor.silence += _TICK_SECONDS
            if actor.silence > timeout:
                self._replace(actor, TimeoutError(f"It has not answered for {timeout:g} s."))
        before = self._shortfall
        self._shortfall = before + _TICK_SECONDS if len(started) < len(self._actors) else 0.0
        self._absence = 0.0 if started else self._absence + _TICK_SECONDS
        if self._absence > start_timeout:
            raise ExecutorError(f"Ray has had no worker running for {start_timeout:g} s. {self._needs()}")
        self._watch_missing_actors()
        if before <= timeout / 4 < self._shortfall:
            message = f"Ray has started only {len(started)} of {len(self._actors)} workers. {self._needs()}"
            self._listener(WorkerFailure(message.removesuffix(".")), None)

    def _watch_missing_actors(self) -> None:
        """The others do a missing actor's work, except for a job that only it can run."""
        missing = [actor for actor in self._actors.values() if actor.node is None]
        needed = {job.worker_id for job in self._waiting}
        all_given_up = all(actor.is_given_up for actor in self._actors.values())
        for actor in missing:
            actor.absence += _TICK_SECONDS
            if (error := actor.start_error) is not None:
                if all_given_up or actor.worker_id in needed:
                    raise ExecutorError(
                        f"Ray could not start a worker. {_SAME_VERSIONS} Ray said: {error}"
                    ) from error
                if actor.absence > _SECONDS_BETWEEN_STARTS:
                    self._start(actor.worker_id, actor.failed_starts)
            elif actor.worker_id in needed and actor.absence > self._cluster.start_timeout:
                raise ExecutorError(
                    f"Ray has not started worker {actor.worker_id} in {self._cluster.start_timeout:g} s, and "
                    f"no other can run its tasks. {self._needs()}"
                )

    def _try_again(self, actor: _Actor, error: BaseException) -> None:
        actor.failed_starts += 1
        if not actor.is_given_up:
            self._start(actor.worker_id, actor.failed_starts)
            return
        actor.start_error, actor.absence = error, 0.0
        others_may_run = not all(other.is_given_up for other in self._actors.values())
        if actor.failed_starts == _MOST_FAILED_STARTS and others_may_run:
            message = f"Ray could not start worker {actor.worker_id}, and will try again. {_SAME_VERSIONS}"
            self._listener(WorkerFailure(message.removesuffix("."), str(error)), None)

    def _needs(self) -> str:
        resources = self._connection.ray.available_resources()
        free = {name: count for name, count in resources.items() if not name.startswith(("node:", "object"))}
        return f"Each asks for {self._options}, and the cluster has {free} free."

    def _replace(self, actor: _Actor, error: BaseException) -> None:
        self._connection.ray.kill(actor.handle)  # it may only have been out of reach
        if actor.node is None:
            self._try_again(actor, error)
            return
        lost = f"Worker {actor.worker_id} on the Ray node {actor.node} was lost"
        self.restarts += 1
        self._listener(
            WorkerFailure(f"{lost}; it is being replaced and its tasks run again", str(error)), None
        )
        for job in reversed(actor.jobs):
            job.losses += 1
            if job.losses < _MOST_LOSSES:
                self._waiting.appendleft(job)
            else:
                message = f"A task lost its Ray actor on each of {_MOST_LOSSES} tries"
                job.results.append(WorkerFailure(message, f"{lost}. {error}"))
                self._finish(job)
        self._start(actor.worker_id)
