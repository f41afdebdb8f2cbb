"""Lets one thread work on many jobs, whose tasks pause while they wait for something outside it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, closing
from typing import TypeVar

from workers.executor import Pause, Steps

T = TypeVar("T")

LOOK_SECONDS = 0.05
"""Pauses are looked at this often even if nothing wakes the thread, since some end by the clock."""

JobSteps = Generator[Pause, None, None]

_NO_PAUSE = Pause(lambda: True)
_NEW_JOB = Pause(lambda: True, lambda: True)


def in_lockstep(
    tasks: Iterable[Steps[object]], may_go_on: Callable[[int], bool], accept: Callable[[object], None]
) -> JobSteps:
    """Run a job: a step of each task in turn, until all have ended or `may_go_on(slot)` says no.

    `accept` gets the results in order. Only the first task waits for room. If a later one lacks it, those
    before it go on, since it may be they that hold it.
    """
    paused = deque((slot, steps, _NO_PAUSE) for slot, steps in enumerate(tasks))
    results: dict[int, object] = {}
    accepted = 0
    try:
        while paused:
            slot, steps, pause = paused[0]
            if slot != accepted and pause.has_room is not None and not pause.has_room():
                paused.rotate(slot - accepted)
                continue
            yield pause if slot == accepted else Pause(pause.is_over)
            if not may_go_on(slot):
                return
            paused.popleft()
            try:
                paused.append((slot, steps, next(steps)))
            except StopIteration as end:
                results[slot] = end.value
            while accepted in results:
                accept(results.pop(accepted))
                accepted += 1
    finally:
        for _, steps, _ in paused:
            steps.close()


def without_pauses(steps: Steps[T]) -> T:
    """Run a task straight through. Its steps must do their own waiting."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def each_step_within(context: Callable[[], AbstractContextManager[object]], steps: Steps[T]) -> Steps[T]:
    """The same task, which leaves a context for each of its pauses."""
    with closing(steps):
        while True:
            try:
                with context():
                    pause = next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            yield pause


class Overlap:
    """The jobs that one thread has in hand, by ticket."""

    def __init__(self) -> None:
        self._jobs: dict[int, tuple[JobSteps, Pause]] = {}

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def add(self, ticket: int, job: JobSteps) -> None:
        """Take a job on."""
        self._jobs[ticket] = job, _NEW_JOB

    def drop(self, ticket: int) -> bool:
        """End a job early. False if it has ended already."""
        if ticket not in self._jobs:
            return False
        self._jobs.pop(ticket)[0].close()
        return True

    def next_ready(self) -> int | None:
        """The job to go on with. One that starts a new wait comes first, since that overlaps the rest."""
        for ticket, (_, pause) in self._jobs.items():
            if pause.has_room is not None and _has_ended(pause):
                return ticket
        return next((ticket for ticket, (_, pause) in self._jobs.items() if _has_ended(pause)), None)

    def resume(self, ticket: int) -> bool:
        """Run a job until it has to wait. True if it has ended."""
        job, _ = self._jobs[ticket]
        for pause in job:
            if not _has_ended(pause):
                self._jobs[ticket] = job, pause
                return False
        del self._jobs[ticket]
        return True


def _has_ended(pause: Pause) -> bool:
    return (pause.has_room is None or pause.has_room()) and pause.is_over()
