"""Keeps an executor busy with a bounded window of tasks, and returns their results in order."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from workers.executor import Executor, Finished

T = TypeVar("T")

Feed = Callable[[int, bool], list[T] | None]
"""`feed(count, wait)` returns up to `count` tasks: none if none is ready and not `wait`, None at the end."""

BYTES_PER_WORKER = 128 << 20

# Estimates rise at once and fall slowly, so tasks that are sometimes slow or large are sent one by one.
_DECAY = 0.9


def feed_from(tasks: Iterable[T]) -> Feed[T]:
    """Feed from an iterable that never has to wait."""
    iterator = iter(tasks)
    return lambda count, wait: list(itertools.islice(iterator, count)) or None


@dataclass(slots=True)
class _Job(Generic[T]):
    ticket: int
    tasks: list[T]
    finished: Finished | None = None


class Window(Generic[T]):
    """Sizes its jobs and its depth by what tasks have cost so far. Results never depend on either."""

    def __init__(
        self, executor: Executor, describe: Callable[[T], Any], jobs_per_worker: int, tasks_per_worker: int
    ) -> None:
        """`describe` turns a task into what the executor is sent."""
        self._executor = executor
        self._describe = describe
        self._pid = os.getpid()
        self._fewest_tasks = 2 * executor.size
        self._most_jobs = max(self._fewest_tasks, jobs_per_worker * executor.size)
        self._most_tasks = max(self._fewest_tasks, tasks_per_worker * executor.size)
        self._depth = self._fewest_tasks
        self._job_size = 1
        self._task_seconds = 0.0
        self._task_bytes = 0.0
        self._jobs: deque[_Job[T]] = deque()
        self._task_count = 0

    def run(self, feed: Feed[T], in_order: bool = True) -> Generator[tuple[T, Any], None, None]:
        """Yield each task with its result. Closing the generator cancels what is under way."""
        jobs = self._jobs
        try:
            more = self._fill(feed, wait=True)
            while jobs:
                job = self._next_finished(feed if more else None, in_order)
                assert job.finished is not None
                results = job.finished.results
                if rest := job.tasks[len(results) :]:
                    jobs.appendleft(self._submit(rest))
                self._task_count -= len(results)
                more = more and self._fill(feed, wait=False)
                for task in job.tasks[: len(results)]:
                    yield task, results.popleft()
                if more and not jobs:
                    more = self._fill(feed, wait=True)
        finally:
            self.cancel()

    def prime(self, feed: Feed[T]) -> None:
        """Start on the first tasks before `run` is asked for a result."""
        self._fill(feed, wait=False)

    def cancel(self) -> None:
        """Drop what is under way."""
        # A fork that inherits this window must not free what its parent is still waiting for.
        while self._jobs and os.getpid() == self._pid:
            self._executor.cancel(self._jobs.pop().ticket)
        self._task_count = 0

    def _next_finished(self, feed: Feed[T] | None, in_order: bool) -> _Job[T]:
        jobs = self._jobs
        # Until some task has shown its cost the window is shallow, so a slow first task must not hold it up.
        if not (in_order and self._task_seconds):
            finished = self._collect([job.ticket for job in jobs])
            job = next(job for job in jobs if job.ticket == finished.ticket)
            job.finished = finished
            if not in_order:
                jobs.remove(job)
                return job
            if feed is not None and job is not jobs[0]:
                self._fill(feed, wait=False)
        if jobs[0].finished is None:
            jobs[0].finished = self._collect([jobs[0].ticket])
        return jobs.popleft()

    def _fill(self, feed: Feed[T], wait: bool) -> bool:
        while len(self._jobs) < self._most_jobs and self._task_count + self._job_size <= self._depth:
            tasks = feed(self._job_size, wait and not self._jobs)
            if not tasks:
                return tasks is not None
            self._jobs.append(self._submit(tasks))
            self._task_count += len(tasks)
        return True

    def _submit(self, tasks: list[T]) -> _Job[T]:
        return _Job(self._executor.submit(list(map(self._describe, tasks))), tasks)

    def _collect(self, tickets: list[int]) -> Finished:
        finished = self._executor.collect(tickets)
        self._executor.busy_seconds += finished.seconds
        count, size = len(finished.results), self._executor.size
        self._task_seconds = max(finished.seconds / count, self._task_seconds * _DECAY, 1e-7)
        self._task_bytes = max(finished.nbytes / count, self._task_bytes * _DECAY, 1.0)
        fitting = int(BYTES_PER_WORKER * size / self._task_bytes)
        self._depth = max(self._fewest_tasks, min(fitting, self._most_tasks))
        largest_job = self._depth // (2 * size + 1)  # two for each worker, and one to spare
        self._job_size = max(1, min(int(self._executor.job_seconds / self._task_seconds), largest_job))
        return finished
