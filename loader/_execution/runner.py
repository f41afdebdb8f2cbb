"""The processes and threads behind one iterator, of either front end."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pickle
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from loader._core.columnar import weigh
from loader._core.settings import Settings
from loader._execution import failures
from loader._execution.prefetch import Prefetcher
from loader._execution.results import Locate, TaskResult, options_for
from loader._execution.retries import RetryCount
from loader._execution.watchdog import Watchdog
from workers.executor import Executor, ExecutorError, Handler, Launcher, Steps, Wake, WorkerFailure
from workers.inline import Inline
from workers.threads import Threads, join_briefly


class _Threaded(Protocol):
    @property
    def threads(self) -> Sequence[threading.Thread]: ...

    def stop(self) -> None: ...


T = TypeVar("T")
H = TypeVar("H", bound=_Threaded)


class Runner:
    """Starts a pool and threads, turns their failures into errors, and ends them all, from any thread.

    `locate` names the stage and the rows behind a failure.
    """

    def __init__(self, settings: Settings, locate: Locate) -> None:
        self.settings = settings
        self.watchdog = Watchdog(settings, locate)
        self._launched: list[Executor[Any]] = []
        self.retries = RetryCount()
        self.closed = False
        self._locate = locate
        self._pid = os.getpid()
        self._threaded: set[_Threaded] = set()

    @property
    def pool(self) -> Executor[Any] | None:
        """The workers, once they are started."""
        return self._launched[-1] if self._launched else None

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that the workers and threads belong to."""
        return os.getpid() != self._pid

    @property
    def prefetched_bytes(self) -> int:
        """The size of what its prefetchers hold."""
        return sum(each.nbytes for each in self._threaded.copy() if isinstance(each, Prefetcher))

    def start_pool(
        self,
        launch: Launcher,
        handler: Handler,
        size: int,
        parts: Iterable[tuple[str, object]],
        advice: str,
        overlaps: bool = False,
    ) -> None:
        """Start the workers. If `handler` cannot be pickled, its labelled `parts` are searched for why."""
        locate = self._locate
        options = dataclasses.replace(options_for(self.settings, size), overlaps=overlaps)

        def listen(failure: WorkerFailure, task: object) -> None:
            failures.warn_of(failure, locate(task, failure.status))

        try:
            # In one call, so that no Ctrl-C can come between the start of the pool and the note of it.
            self._launched.extend(map(launch, [handler], [options], [listen]))
        except ExecutorError:
            raise
        except (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise failures.unpicklable_error(parts, error, advice) from error
        if self.closed:  # by another thread, too early to see this pool
            self._launched[-1].close()
            raise ExecutorError("The iterator is closed.")

    def threads(self, count: int, run: Callable[[Any], object]) -> Threads:
        """Start threads that call `run` on each task."""
        return self.adopted(Threads(count, run, weigh, self.watchdog.check))

    def inline(self, steps: Callable[[Any, Wake], Steps[object]]) -> Inline:
        """Make an executor that overlaps tasks on the thread that waits for them."""
        return self.adopted(Inline(steps, weigh))

    def prefetcher(
        self, runs: Generator[list[T], None, None], depth: int, weigh: Callable[[T], int]
    ) -> Prefetcher[T]:
        """Have a thread make `runs` of items ahead."""
        return self.adopted(Prefetcher(runs, depth, weigh, self.watchdog.check))

    @contextlib.contextmanager
    def ending(self, threaded: H) -> Iterator[H]:
        """End some of this runner's threads when the block ends."""
        try:
            yield threaded
        finally:
            self.end(threaded)

    def end(self, threaded: _Threaded) -> None:
        """End some of this runner's threads."""
        # A fork has none of these threads, and may have inherited their locks held.
        if not self.is_inherited and not self.closed:
            threaded.stop()
            join_briefly(threaded.threads)
            self._threaded.discard(threaded)

    def result_of(self, task: object, outcome: TaskResult[Any, Any] | WorkerFailure) -> TaskResult[Any, Any]:
        """What an executor returned for a task, with a failure made into an error."""
        if isinstance(outcome, WorkerFailure):
            return TaskResult([], failures.error_for(outcome, self._locate(task, outcome.status)))
        return outcome

    def close(self) -> None:
        """End every process and thread, and allow no more. It may be called again."""
        if self.is_inherited:
            return
        self.closed = True
        running = self._threaded.copy()
        for threaded in running:
            threaded.stop()
        for pool in self._launched:
            pool.close()  # this also wakes the threads that wait for it
        join_briefly([thread for threaded in running for thread in threaded.threads])
        self._threaded -= running

    def adopted(self, threaded: H) -> H:
        """Have something's threads end with this runner."""
        self._threaded.add(threaded)
        if self.closed:
            threaded.stop()
            raise ExecutorError("The iterator is closed.")
        return threaded
