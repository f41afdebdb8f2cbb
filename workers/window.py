"""Keeps an executor busy with a bounded window of tasks, and returns their results in order."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from workers.executor import Executor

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


@dataclass(slots=True, eq=False)
class _Slot(Generic[T]):
    """A job that was submitted, with its results once they are collected."""

    ticket: int
    tasks: list[T]
    results: deque[Any] | None = None


class Window(Generic[T]):
    """An iterator of tasks with their results.

    It sizes its jobs and its depth by what tasks have cost so far. Results never depend on either.
    With a `worker_id`, that worker runs all the tasks, in order.
    """

    def __init__(
        self,
        executor: Executor[Any],
        feed: Feed[T],
        jobs_per_worker: int,
        tasks_per_worker: int,
        *,
        worker_id: int | None = None,
        in_order: bool = True,
    ) -> None:
        self._executor, self._worker_id, self._in_order = executor, worker_id, in_order
        self._feed: Feed[T] | None = feed
        self._size = size = executor.size if worker_id is None else 1
        self._fewest_tasks = 2 * size
        self._most_jobs = max(self._fewest_tasks, jobs_per_worker * size)
        self._most_tasks = max(self._fewest_tasks, tasks_per_worker * size)
        self._depth = self._fewest_tasks
        self._job_size = 1
        self._task_seconds = 0.0
        self._task_bytes = 0.0
        self._slots: deque[_Slot[T]] = deque()
        self._task_count = 0
        self._ready: deque[tuple[T, Any]] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[T, Any]:
        if not self._ready:
            if not self._slots:
                self.fill(wait=True)
            if not self._slots:
                raise StopIteration
            slot = self._next_finished()
            assert slot.results is not None
            if rest := slot.tasks[len(slot.results) :]:
                self._slots.appendleft(self._submit(rest))
            self._task_count -= len(slot.results)
            self._ready.extend(zip(slot.tasks, slot.results, strict=False))
            self.fill()
        return self._ready.popleft()

    def fill(self, wait: bool = False) -> None:
        """Submit as many tasks as there is room for. With `wait`, one at least, unless the feed ends."""
        while self._feed is not None and self._has_room():
            tasks = self._feed(self._job_size, wait and not self._slots)
            if not tasks:
                self._feed = None if tasks is None else self._feed
                return
            self._slots.append(self._submit(tasks))
            self._task_count += len(tasks)

    def awaited(self) -> int | None:
        """The ticket of the job that holds the next result in order, if that is still to be collected."""
        if self._ready or not self._slots or self._slots[0].results is not None:
            return None
        return self._slots[0].ticket

    def close(self) -> None:
        """Cancel what is under way."""
        self._feed = None
        self._ready.clear()
        while self._slots:
            self._executor.cancel(self._slots.pop().ticket)

    def _has_room(self) -> bool:
        return len(self._slots) < self._most_jobs and self._task_count + self._job_size <= self._depth

    def _next_finished(self) -> _Slot[T]:
        slots = self._slots
        # Until some task has shown its cost the window is shallow, so a slow first task must not hold it up.
        if not (self._in_order and self._task_seconds):
            slot = self._collect(slots)
            if not self._in_order:
                slots.remove(slot)
                return slot
            if slot is not slots[0]:
                self.fill()
        if slots[0].results is None:
            self._collect([slots[0]])
        return slots.popleft()

    def _submit(self, tasks: list[T]) -> _Slot[T]:
        return _Slot(self._executor.submit(tasks, self._worker_id), tasks)

    def _collect(self, slots: Iterable[_Slot[T]]) -> _Slot[T]:
        by_ticket = {slot.ticket: slot for slot in slots}
        finished = self._executor.collect(list(by_ticket))
        count, size = len(finished.results), self._size
        self._task_seconds = max(finished.seconds / count, self._task_seconds * _DECAY, 1e-7)
        self._task_bytes = max(finished.nbytes / count, self._task_bytes * _DECAY, 1.0)
        fitting = int(BYTES_PER_WORKER * size / self._task_bytes)
        self._depth = max(self._fewest_tasks, min(fitting, self._most_tasks))
        largest_job = self._depth // (2 * size + 1)  # two for each worker, and one to spare
        self._job_size = max(1, min(int(self._executor.job_seconds / self._task_seconds), largest_job))
        slot = by_ticket[finished.ticket]
        slot.results = finished.results
        return slot
