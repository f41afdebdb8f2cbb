"""Keeps an executor busy with a bounded window of tasks, and returns their results in order."""

from __future__ import annotations

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

from workers.executor import Allowance, Executor, JobResult, WorkerFailure

T = TypeVar("T")

Feed = Callable[[int, bool], list[T] | None]
"""`feed(count, wait)` returns up to `count` tasks: none if none is ready and not `wait`, None at the end."""

BYTES_PER_WORKER = 128 << 20

# Tasks that make bytes this fast do little but write memory. A deep window would only have them write to
# pages that are new, or have left the processor's cache.
_MEMORY_BOUND_BYTES_PER_SECOND = 1e9
_MEMORY_BOUND_BYTES_PER_WORKER = 32 << 20

# Estimates of size rise at once and fall slowly, so tasks that are sometimes large are sent one by one.
_DECAY = 0.9
# The time of a task is a running mean, since any job can stall. Each counts for at most two jobs' time.
_LATEST_WEIGHT, _LONGEST_JOBS = 0.25, 2
# Tasks that vary a little in size are not sent back.
_SLACK = 1.25
# While workers lack tasks, the feed is asked again after this long, and then less often.
_FIRST_STARVED_SECONDS = 0.001
_LONGEST_STARVED_SECONDS = 0.032

# For each worker, which looks at them all whenever it is woken.
_FEWEST_OVERLAPPING_JOBS, _MOST_OVERLAPPING_JOBS = 8, 128
_STALL_SECONDS, _MOST_STRETCH, _FEWEST_JOBS_TO_JUDGE = 0.01, 32, 3
_MOST_WAITS_IN_A_JOB = 64  # after crashes they are made one by one


def feed_from(tasks: Iterable[T]) -> Feed[T]:
    """Feed from an iterable that never has to wait."""
    iterator = iter(tasks)
    return lambda count, wait: list(itertools.islice(iterator, count)) or None


@dataclass(slots=True, eq=False)
class _Slot(Generic[T]):
    """A job, with its results once they are collected. Without a ticket it is still to be submitted."""

    ticket: int | None
    tasks: list[T]
    results: deque[Any] | None = None
    inbound_bytes: int = 0
    result_bytes: int = 0


class Window(Generic[T]):
    """An iterator that keeps a bounded number of tasks under way, and yields each with its result, in order.

    It sizes its jobs and its depth by what tasks have cost so far. Results never depend on either. If tasks
    suddenly grow, the workers send back those that they have not begun, and it submits them again in time.
    With a `worker_id`, that worker runs all the tasks, in order. `weigh` gives the bytes that a task itself
    holds, and `kind` is the same for windows whose tasks are alike. A feed that `lags` is filled by another
    thread.
    """

    _overlaps = False

    def __init__(
        self,
        executor: Executor[Any],
        feed: Feed[T],
        jobs_per_worker: int,
        tasks_per_worker: int,
        *,
        worker_id: int | None = None,
        in_order: bool = True,
        bytes_per_worker: int = BYTES_PER_WORKER,
        weigh: Callable[[T], int] | None = None,
        kind: Hashable = None,
        lags: bool = False,
    ) -> None:
        self._executor, self._worker_id, self._in_order = executor, worker_id, in_order
        self._feed: Feed[T] | None = feed
        self._weigh, self._kind, self._lags = weigh, kind, lags
        self._size = size = executor.size if worker_id is None else 1
        self._fewest_tasks = 2 * size
        self._most_jobs = max(self._fewest_tasks, jobs_per_worker * size)
        self._most_tasks = max(self._fewest_tasks, tasks_per_worker * size)
        self._most_bytes = bytes_per_worker * size
        self._depth = self._fewest_tasks
        self._job_size = 1
        self._task_seconds = 0.0
        self._task_bytes = 0.0
        self._bytes_per_second = 2 * _MEMORY_BOUND_BYTES_PER_SECOND  # The first tasks are slow in any case.
        self._slots: deque[_Slot[T]] = deque()
        self._backlog: deque[_Slot[T]] = deque()  # taken back out of `_slots`, and ahead of the feed
        self._task_count = 0
        self._ready: deque[tuple[T, Any]] = deque()
        self._was_cut_short = False
        self._backlog_bytes = 0
        self.inbound_bytes = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[T, Any]:
        while not self._ready:
            if self._was_cut_short:
                self._take_back()
            if not self._slots:
                self.fill(wait=True)
            if not self._slots:
                raise StopIteration
            self._keep_fed()
            slot = self._next_finished()
            results = slot.results
            assert results is not None
            self._task_count -= len(slot.tasks)
            self.inbound_bytes -= slot.inbound_bytes
            if rest := slot.tasks[len(results) :]:
                if results and isinstance(results[-1], WorkerFailure):
                    self._slots.appendleft(self._submit(rest, is_urgent=True))
                else:
                    self._slots.appendleft(_Slot(None, rest, deque()))
                    self._was_cut_short = True
            self._ready.extend(zip(slot.tasks, results, strict=False))
            self.fill()
        return self._ready.popleft()

    def fill(self, wait: bool = False) -> None:
        """Submit as many tasks as there is room for. With `wait`, one at least, unless the feed ends."""
        while (self._backlog or self._feed is not None) and self._has_room():
            if self._backlog:
                slot = self._backlog.popleft()
                if slot.results is None:
                    slot = self._submit(slot.tasks, not self._slots)
                else:
                    self._task_count += len(slot.tasks)
                    self._backlog_bytes -= slot.result_bytes
            else:
                assert self._feed is not None
                tasks = self._feed(self._job_size, wait and not self._slots)
                if not tasks:
                    self._feed = None if tasks is None else self._feed
                    return
                slot = self._submit(tasks, not self._slots)
            self._slots.append(slot)

    def awaited(self) -> int | None:
        """The ticket of the job that holds the next result in order, if that is still to be collected."""
        if self._ready or not self._slots or self._slots[0].results is not None:
            return None
        return self._slots[0].ticket

    def close(self) -> None:
        """Cancel what is under way."""
        self._feed = None
        self._ready.clear()
        self._backlog.clear()
        while self._slots:
            if (ticket := self._slots.pop().ticket) is not None:
                self._executor.cancel(ticket)

    def _has_room(self) -> bool:
        # A task's own rows are held here and in the inbox.
        others = 2 * self.inbound_bytes + self._backlog_bytes
        is_full = others and (self._task_count + 1) * self._task_bytes + others > self._most_bytes
        fewest = self._size if others > self._most_bytes // 4 else self._fewest_tasks
        if self._was_cut_short or (is_full and self._task_count >= fewest):
            return False
        return len(self._slots) < self._most_jobs and self._task_count + self._job_size <= self._depth

    def _has_idle_hands(self) -> bool:
        return self._feed is not None and len(self._slots) < 2 * self._size and self._has_room()

    def _keep_fed(self) -> None:
        """Pass on the tasks that a slow feed comes up with while the next result is awaited."""
        seconds = _FIRST_STARVED_SECONDS
        while self._lags and self._has_idle_hands() and (ticket := self.awaited()) is not None:
            if self._executor.poll([ticket], seconds) is not None:
                return
            count = self._task_count
            self.fill()
            has_grown = self._task_count > count
            seconds = _FIRST_STARVED_SECONDS if has_grown else min(2 * seconds, _LONGEST_STARVED_SECONDS)

    def _take_back(self) -> None:
        """Wait for every job, and move its results, and the tasks that it did not run, to the backlog."""
        taken: list[_Slot[T]] = []
        for slot in self._slots:
            results = slot.results if slot.results is not None else self._collect([slot]).results
            assert results is not None
            if results:
                taken.append(_Slot(None, slot.tasks[: len(results)], results, 0, slot.result_bytes))
                self._backlog_bytes += slot.result_bytes
            taken += (_Slot(None, [task]) for task in slot.tasks[len(results) :])
        self._backlog.extendleft(reversed(taken))
        self._slots.clear()
        self._task_count = self.inbound_bytes = 0
        self._was_cut_short = False

    def _next_finished(self) -> _Slot[T]:
        slots = self._slots
        if not self._in_order:
            slot = next((slot for slot in slots if slot.results is not None), None) or self._collect(slots)
            slots.remove(slot)
            return slot
        # Until some task has shown its cost the window is shallow, so a slow first task must not hold it up.
        if not self._task_seconds and self._collect(slots) is not slots[0]:
            self.fill()
        if slots[0].results is None:
            self._collect([slots[0]])
        return slots.popleft()

    def _submit(self, tasks: list[T], is_urgent: bool) -> _Slot[T]:
        allowance = None
        if self._worker_id is None:  # one worker's tasks must run in order
            allowance = Allowance(self._kind, int(_SLACK * self._bytes_allowed() * len(tasks)), is_urgent)
        inbound_bytes = 0 if self._weigh is None else sum(map(self._weigh, tasks))
        ticket = self._executor.submit(tasks, self._worker_id, allowance, self._overlaps)
        slot = _Slot(ticket, tasks, None, inbound_bytes)
        self._task_count += len(tasks)
        self.inbound_bytes += inbound_bytes
        return slot

    def _bytes_allowed(self) -> float:
        """For the result of one task."""
        return max(self._task_bytes, self._most_bytes / self._depth) if self._task_seconds else 2.0**40

    def _collect(self, slots: Iterable[_Slot[T]]) -> _Slot[T]:
        by_ticket = {slot.ticket: slot for slot in slots if slot.ticket is not None}
        finished = self._executor.collect(list(by_ticket))
        slot = by_ticket[finished.ticket]
        slot.results, slot.result_bytes = finished.results, finished.nbytes
        if finished.results:
            self._learn_from(finished)
        return slot

    def _learn_from(self, finished: JobResult) -> None:
        count, size = len(finished.results), self._size
        latest = min(max(finished.seconds / count, 1e-7), _LONGEST_JOBS * self._executor.job_seconds)
        self._task_seconds += (latest - self._task_seconds) * (_LATEST_WEIGHT if self._task_seconds else 1)
        self._task_bytes = max(finished.nbytes / count, self._task_bytes * _DECAY, 1.0)
        rate = finished.nbytes / max(finished.seconds, 1e-7)
        self._bytes_per_second = max(rate, self._bytes_per_second * _DECAY)
        most_bytes = self._most_bytes
        if self._bytes_per_second > _MEMORY_BOUND_BYTES_PER_SECOND:
            most_bytes = min(most_bytes, _MEMORY_BOUND_BYTES_PER_WORKER * size)
        fitting = int(most_bytes / self._task_bytes)
        self._depth = max(self._fewest_tasks, min(fitting, self._most_tasks))
        largest_job = self._depth // (2 * size + 1)  # two for each worker, and one to spare
        self._job_size = max(1, min(int(self._executor.job_seconds / self._task_seconds), largest_job))


class Waits(NamedTuple, Generic[T]):
    """What the tasks of an `OverlappingWindow` wait for.

    Attributes:
        most: How many waits can be under way at once, in all workers together.
        fewest: The same for the kind of wait that allows the fewest.
        count: Gives the number of a task's waits.
    """

    most: int
    fewest: int
    count: Callable[[T], int]


class OverlappingWindow(Window[T]):
    """A window of tasks that pause. It is as deep as if each wait under way were a worker, bytes allowing.

    It stretches when the consumer has had to wait for one slow task while much later ones were finished.
    """

    _overlaps = True

    def __init__(
        self, executor: Executor[Any], feed: Feed[T], prefetch: int, waits: Waits[T], **options: Any
    ) -> None:
        """`options` are those of `Window`."""
        super().__init__(executor, feed, _MOST_OVERLAPPING_JOBS, prefetch, **options)
        self._prefetch, self._waits = prefetch, waits
        self._task_waits = 0.0
        self._stretch = 1
        self._jobs_since_stretch = 0
        if waits.fewest < self._size:
            self._most_jobs = waits.fewest  # a worker with a job always allows itself one wait

    def _has_idle_hands(self) -> bool:
        is_short = self._task_count * self._task_waits < 2 * self._waits.most
        return super()._has_idle_hands() or (is_short and self._feed is not None and self._has_room())

    def _next_finished(self) -> _Slot[T]:
        began = time.monotonic()
        slot = super()._next_finished()
        self._jobs_since_stretch += 1
        if time.monotonic() - began > _STALL_SECONDS and self._was_held_up():
            self._stretch, self._jobs_since_stretch = min(2 * self._stretch, _MOST_STRETCH), 0
        return slot

    def _was_held_up(self) -> bool:
        # Only a window that was filled since the last stretch shows whether that was enough.
        if not _FEWEST_JOBS_TO_JUDGE <= len(self._slots) <= self._jobs_since_stretch:
            return False
        late = self._slots[3 * len(self._slots) // 4]
        return late.ticket is not None and self._executor.is_finished(late.ticket)

    def _submit(self, tasks: list[T], is_urgent: bool) -> _Slot[T]:
        each = max(1.0, sum(map(self._waits.count, tasks)) / len(tasks))
        self._task_waits = _DECAY * self._task_waits + (1 - _DECAY) * each if self._task_waits else each
        self._resize(each)
        return super()._submit(tasks, is_urgent)

    def _bytes_allowed(self) -> float:
        return max(self._task_bytes, self._most_bytes / self._depth)

    def _learn_from(self, finished: JobResult) -> None:
        self._task_seconds = max(finished.seconds / len(finished.results), 1e-7)
        self._task_bytes = max(finished.nbytes / len(finished.results), self._task_bytes * _DECAY, 1.0)
        self._resize(self._task_waits)

    def _resize(self, latest_waits: float) -> None:
        most, size = self._waits.most, self._size
        if self._task_bytes:
            wanted = max(self._most_tasks, self._stretch * self._prefetch * most / self._task_waits)
            wanted = min(wanted, self._most_bytes / self._task_bytes)
        else:
            wanted = 2 * most / self._task_waits
        self._depth = max(self._fewest_tasks, math.ceil(wanted))
        largest_job = self._depth // (_FEWEST_OVERLAPPING_JOBS * size)
        self._job_size = max(1, min(int(_MOST_WAITS_IN_A_JOB / latest_waits), largest_job))
