"""The processes and threads behind one iterator, and what their results mean."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from loader import executors
from loader.engine import incidents
from loader.engine.program import options_for
from loader.engine.stats import Meter
from loader.errors import stuck_error
from loader.torch.failures import Failure
from loader.torch.fetchers import Fetcher, Note
from workers.executor import Executor, ExecutorError, Incident, Raised
from workers.threads import Threads
from workers.window import Feed, Window

_UNPICKLABLE_ADVICE = "Open such handles on first use or in worker_init_fn."


class Step(NamedTuple):
    """A batch or a failure, which is number `number` of stream `stream`. A map-style dataset is stream 0."""

    stream: int
    number: int
    witness: int
    rows: int
    batch: Any
    failure: Failure | None


Steps = Generator[Step, None, None]
Fetched = tuple[Any, Failure | None, Note]


class Line:
    """Runs a fetcher's tasks: in an executor's workers, or without one in the calling thread."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._window: Window[Any] | None = None
        self._last_incident: tuple[Incident, Any] = Incident("A worker lost its place"), None

    def connect(self, executor: Executor, prefetch: int) -> None:
        """Use `executor`, with up to `prefetch` batches under way for each worker."""
        self._window = Window(executor, lambda task: task, prefetch, prefetch)

    def hear(self, incident: Incident, task: Any) -> None:
        """Log an incident that the executor survives."""
        self._last_incident = incident, task
        incidents.log_incident(incident, *self._fetcher.locate(task, incident.marks))

    def prime(self, feed: Feed[Any]) -> None:
        """Set the workers going."""
        if self._window is not None:
            self._window.prime(feed)

    def cancel(self) -> None:
        """Forget the tasks that are under way."""
        if self._window is not None:
            self._window.cancel()

    def run(self, feed: Feed[Any], in_order: bool = True) -> Generator[tuple[Any, Fetched], None, None]:
        """Yield each task with what came of it."""
        if self._window is None:
            while tasks := feed(1, True):
                yield tasks[0], self._read(tasks[0], self._fetcher.run_here(tasks[0]))
            return
        with contextlib.closing(self._window.run(feed, in_order)) as results:
            for task, result in results:
                yield task, self._read(task, result)

    def given_up(self, tries: int) -> Failure:
        """The failure of a task whose worker died so many times."""
        incident, task = self._last_incident
        return self._stuck(f"{incident.message.partition(';')[0]}, on each of {tries} tries", incident, task)

    def _stuck(self, message: str, incident: Incident, task: Any) -> Failure:
        return Failure(
            stuck_error(f"{message}.", incident.stack, *self._fetcher.locate(task, incident.marks))
        )

    def _read(self, task: Any, result: Any) -> Fetched:
        if isinstance(result, Incident):
            return None, self._stuck(result.message, result, task), Note(last=True)
        if isinstance(result, Raised):
            error = incidents.raised_error(result, *self._fetcher.locate(task, ()))
            kind = type(error.__cause__) if isinstance(error.__cause__, Exception) else None
            return None, Failure(error, kind), Note(last=True)
        batches, error, note = result
        return batches[0] if batches else None, None if error is None else Failure(error, note.kind), note


class Crew:
    """Starts executors and ends them all at once. With no `workers` it starts no process."""

    def __init__(self, executor: object, workers: int, prefetch: int) -> None:
        if isinstance(executor, executors.RayOptions):
            executor = dataclasses.replace(executor, num_workers=None)  # it is in `workers`
        self.workers, self.prefetch = workers, prefetch
        self.meter = Meter()
        self.closed = False
        self._launch = executors.launcher(executor)
        self._processes: list[Executor] = []
        self._threads: list[Executor] = []

    def line(self, fetcher: Fetcher, size: int) -> Line:
        """Start `size` workers for `fetcher`. Call this before `threads`, since it may fork."""
        line = Line(fetcher)
        if not self.workers:
            return line
        work = fetcher.work
        try:
            executor = self._launch(fetcher, options_for(work.settings, size), line.hear)
        except (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            if isinstance(error, ExecutorError):
                raise
            parts = [(name, getattr(work, name)) for name in ("dataset", "collate_fn", "worker_init_fn")]
            raise incidents.unpicklable_error(parts, error, _UNPICKLABLE_ADVICE) from error
        self._processes.append(executor)
        self.meter.watch(executor)
        line.connect(executor, self.prefetch)
        return line

    def threads(self, count: int, run: Callable[[Any], Any]) -> Executor:
        """Start threads that call `run` on each task."""
        self._threads.append(Threads(count, run, lambda result: 0, lambda: None))
        return self._threads[-1]

    def close(self) -> None:
        """End the processes, and then the threads, which may be waiting for them."""
        self.closed = True
        for executor in (*self._processes, *self._threads):
            executor.close()
