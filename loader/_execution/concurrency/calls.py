"""`CallPool`: keeps many calls of one function going in a process, within a count and a size.

A task starts its rows' calls as a `CallGroup`, pauses until that is ready, and takes the results in order.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loader._core.columnar import weigh
from loader._core.settings import Settings
from loader._execution import retries
from loader._execution.concurrency import shared
from loader._execution.concurrency.callers import AsyncLanes, Attempt, Lanes, ThreadLanes
from loader._execution.failures import logger
from loader._execution.results import options_for
from workers import environment
from workers.doorbell import Doorbell
from workers.executor import ExecutorError, TaskStatus, Wake
from workers.locks import new_lock
from workers.overlap import LOOK_SECONDS

# Their share of a worker's memory bound. A running call counts as much as rows have lately taken.
_RESULT_BYTES = 48 << 20
_INPUT_BYTES = 16 << 20
_DECAY = 0.95

# Until a call has shown how large results are, only so many start, and twice as many after each wait.
_FIRST_CALLS = 16
_DOUBLING_SECONDS = 0.1

_LEAST_BACKLOG = 256  # the calls that may be queued, or twice those that may run
_SUSPENDED_SECONDS = 1.0
_DESCRIPTORS_PER_CALL = 2
_SPARE_DESCRIPTORS = 1024


class CallTimedOut(TimeoutError):
    """A call ran past the task timeout. `stack` is where it stood."""

    def __init__(self, message: str, stack: str = "") -> None:
        super().__init__(message)
        self.stack = stack


@dataclass(frozen=True)
class CallOptions:
    """How one stage's calls are made.

    Attributes:
        concurrency: The most calls at once, in all workers together.
        awaits: Whether a call's work returns an awaitable.
        timed: Whether to measure each call's processor time, for the profiler.
    """

    label: str
    concurrency: int
    retries: int
    awaits: bool
    settings: Settings
    timed: bool = False


class Call:
    """The work on one row, through all its tries. `nbytes` is the size of its input, then of its result."""

    __slots__ = (
        "attempt",
        "error",
        "group",
        "is_done",
        "is_wanted",
        "nbytes",
        "retries",
        "row",
        "seed",
        "value",
        "work",
    )

    def __init__(self, work: Callable[[], Any], seed: object, row: object, nbytes: int = 0) -> None:
        self.work: Callable[[], Any] | None = work
        self.seed, self.row, self.nbytes = seed, row, nbytes
        self.attempt: Attempt | None = None
        self.group: CallGroup
        self.is_done, self.is_wanted = False, True
        self.value: Any = None
        self.error: BaseException | None = None
        self.retries = 0


class CallGroup:
    """One task's calls in one pool. Without `wake`, each is made only when its result is taken."""

    def __init__(self, pool: CallPool, wake: Wake | None) -> None:
        self.pool, self.wake = pool, wake
        self.calls: list[Call] = []
        self.unfinished = 0

    def add(self, call: Call) -> None:
        """Start a call, as soon as the pool has room."""
        call.group = self
        self.calls.append(call)
        if self.wake is not None:
            self.pool.queue(call)

    def is_ready(self) -> bool:
        """Whether to take the results now: all are there, or the pool has no room for more."""
        if not self.unfinished:
            return True
        pool = self.pool
        pool.look()
        return pool.is_full and (self.calls[0].is_done or pool.is_idle)

    def close(self) -> None:
        """Give up the results that were not taken."""
        self.pool.drop([call for call in self.calls if call.is_wanted])
        self.calls.clear()


class CallPool:
    """It has no thread of its own besides the calls': whoever waits for one calls `look`."""

    def __init__(self, options: CallOptions) -> None:
        self.options = options
        self._limit = 1 if options.settings.debug_mode else options.concurrency
        self._backlog = max(_LEAST_BACKLOG, 2 * self._limit)
        self._watch = options_for(options.settings, 0)
        self._lock = new_lock()
        self._lanes: Lanes | None = None
        self._resources = contextlib.ExitStack()
        self._queued: deque[Call] = deque()
        self._running: dict[Attempt, Call] = {}
        self._input_bytes = self._result_bytes = 0
        self._usual_bytes: float | None = None
        self._first_calls = _FIRST_CALLS
        self._last_look = self._awake_since = self._last_doubling = 0.0
        self._awaited: Call | None = None
        self._news = Doorbell()
        self._is_held_back = self._is_stopped = False
        self._pid = os.getpid()

    def __reduce__(self) -> tuple[object, ...]:
        return CallPool, (self.options,)

    @property
    def threads(self) -> list[threading.Thread]:
        """Those that make its calls."""
        return [] if self._lanes is None else self._lanes.threads

    @property
    def is_full(self) -> bool:
        """Whether calls are held back until some results are taken."""
        return self._is_held_back and bool(self._queued and self._result_bytes)

    @property
    def is_idle(self) -> bool:
        """Whether no call is running."""
        return not self._running

    def share_with(self, worker_id: int, worker_count: int) -> None:
        """Keep to one worker's part of the concurrency."""
        each, rest = divmod(self.options.concurrency, worker_count)
        self._limit, self._pid = max(1, each + (worker_id < rest)), os.getpid()
        self._backlog = max(_LEAST_BACKLOG, 2 * self._limit)
        if not self.options.awaits:
            environment.allow_threads(self._limit)

    def has_room(self) -> bool:
        """Whether another task should start its calls."""
        return len(self._queued) <= self._backlog and self._input_bytes <= _INPUT_BYTES

    def queue(self, call: Call, first: bool = False) -> None:
        """Make a call when it is its turn."""
        with self._lock:
            if self._lanes is None:
                self._open()
            call.group.unfinished += 1
            self._input_bytes += call.nbytes
            self._queued.appendleft(call) if first else self._queued.append(call)
            if len(self._running) < self._limit:
                self._start_calls()

    def take(self, call: Call, status: TaskStatus) -> Any:
        """Wait for a call, and return its result or raise its exception."""
        if not call.is_done:
            self._wait_for(call, status)
        value, error = call.value, call.error
        call.is_wanted, call.value, call.error = False, None, None
        with self._lock:
            self._result_bytes -= call.nbytes
            if self._is_held_back:
                self._start_calls()
        if error is not None:
            retries.note_tries(error, call.retries)
            raise error
        return value

    def drop(self, calls: list[Call]) -> None:
        """Forget calls. Those that are running go on, and count, until they return."""
        if not calls or self._is_stopped or os.getpid() != self._pid:
            return
        with self._lock:
            is_any_queued = False
            for call in calls:
                call.is_wanted, call.value, call.error = False, None, None
                if call.is_done:
                    self._result_bytes -= call.nbytes
                elif call.attempt is None:
                    is_any_queued = True
            if is_any_queued:
                self._queued = deque(call for call in self._queued if call.is_wanted)
                self._input_bytes = sum(call.nbytes for call in self._queued)
            if self._queued:
                self._start_calls()

    def look(self) -> None:
        """Do what depends on the clock: let more first calls start, and deal with slow ones."""
        now = time.monotonic()
        if now - self._last_look < LOOK_SECONDS / 2:
            return
        with self._lock:
            if now - self._last_look > _SUSPENDED_SECONDS:
                self._awake_since = now  # the whole process may have been stopped, which is no call's fault
            self._last_look = now
            if self._usual_bytes is None and self._queued and now - self._last_doubling > _DOUBLING_SECONDS:
                self._first_calls, self._last_doubling = min(2 * self._first_calls, self._limit), now
            timeout, warn_after = self._watch.task_timeout, self._watch.warn_after
            for attempt, call in list(self._running.items()):
                seconds = now - max(attempt.began or now, self._awake_since)
                if timeout is not None and seconds > timeout:
                    self._time_out(attempt, timeout)
                elif warn_after is not None and seconds > warn_after and not attempt.was_reported:
                    attempt.was_reported = True
                    message = "A call has been running for %.1f s. It is at stage %s, source row %s.\n%s"
                    logger.warning(message, seconds, self.options.label, call.row, attempt.stack())
            self._start_calls()

    def stop(self) -> None:
        """Start no more calls. Threads end after the call that they are in, and coroutines are cancelled."""
        self._is_stopped = True
        self._news.ring()
        if self._lanes is not None:
            self._lanes.stop()
        self._resources.close()

    def _open(self) -> None:
        environment.allow_descriptors(_SPARE_DESCRIPTORS + _DESCRIPTORS_PER_CALL * self._limit)
        self._resources.enter_context(shared.routed_draws.used())
        self._last_doubling = time.monotonic()
        if self.options.awaits:
            loop = self._resources.enter_context(shared.event_loop.used())
            self._lanes = AsyncLanes(self._finish, loop)
        else:
            self._lanes = ThreadLanes(self._finish)
        if self._is_stopped:  # by another thread, too early to see these
            self.stop()

    def _wait_for(self, call: Call, status: TaskStatus) -> None:
        with self._lock:
            self._awaited = call
            if call.group.wake is None:
                self.queue(call, first=True)
            elif call.attempt is None:
                self._queued.remove(call)
                self._queued.appendleft(call)
                self._start_calls()
        while True:
            news = self._news.listen()
            if call.is_done:
                return
            if self._is_stopped:
                raise ExecutorError("The iterator is closed.")
            news.acquire(timeout=LOOK_SECONDS)
            # Calls are timed here. If one keeps the interpreter lock, the scheduler sees the beats stop.
            status.beat()
            self.look()

    def _has_bytes_for_a_call(self) -> bool:
        expected = (len(self._running) + 1) * (self._usual_bytes or 0)
        return self._result_bytes + expected <= _RESULT_BYTES or not (self._running or self._result_bytes)

    def _next_attempt(self) -> Attempt | None:
        running = len(self._running)
        if not self._queued or running >= self._limit or self._is_stopped:
            return None
        if self._usual_bytes is None and running >= self._first_calls:
            return None
        self._is_held_back = not self._has_bytes_for_a_call()
        if self._is_held_back and self._queued[0] is not self._awaited:
            return None
        call = self._queued.popleft()
        self._input_bytes -= call.nbytes
        return self._attempt_of(call)

    def _attempt_of(self, call: Call) -> Attempt:
        assert call.work is not None
        delay = retries.backoff_seconds(call.retries) if call.retries else 0.0
        attempt = call.attempt = Attempt(call.work, call.seed, delay)
        self._running[attempt] = call
        return attempt

    def _start_calls(self) -> None:
        while (attempt := self._next_attempt()) is not None:
            self._start(attempt)

    def _start(self, attempt: Attempt) -> None:
        assert self._lanes is not None
        self._lanes.start(attempt)

    def _time_out(self, attempt: Attempt, timeout: float) -> None:
        error = CallTimedOut(f"A call timed out: it ran for more than {timeout:g} s", attempt.stack())
        attempt.abandon()
        if (retry := self._settle(attempt, None, error)) is not None:
            self._start(retry)

    def _finish(self, attempt: Attempt, value: Any, error: BaseException | None) -> Attempt | None:
        """Hear from a lane how an attempt went, and return the lane's next."""
        del attempt.work  # and with it the row that went in
        if self.options.timed:
            attempt.note_end()
        nbytes = weigh(value)
        with self._lock:
            if (call := self._running.get(attempt)) is None:
                return None  # it timed out
            following = self._settle(attempt, value, error, nbytes) or self._next_attempt()
            if self._queued and len(self._running) < self._limit:
                self._start_calls()
            wake = call.group.wake
            if wake and (
                not call.group.unfinished or self._is_held_back or len(self._queued) == self._backlog
            ):
                wake()
            return following

    def _settle(
        self, attempt: Attempt, value: Any, error: BaseException | None, nbytes: int = 0
    ) -> Attempt | None:
        """Record an attempt's outcome, unless it is to be retried. Then return the next attempt."""
        call = self._running.pop(attempt)
        if not call.is_wanted or self._is_stopped:
            return None
        if error is not None and call.retries < self.options.retries and retries.is_transient(error):
            call.retries += 1
            return self._attempt_of(call)
        if error is None:
            self._usual_bytes = max(nbytes, call.nbytes, _DECAY * (self._usual_bytes or 0))
        call.work, call.value, call.error, call.nbytes = None, value, error, nbytes
        call.is_done = True
        self._result_bytes += nbytes
        call.group.unfinished -= 1
        if call is self._awaited:
            self._news.ring()
        return None
