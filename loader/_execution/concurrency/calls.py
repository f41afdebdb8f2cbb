"""`CallPool`: keeps many calls of one function going in a process, within a count and a size.

A task starts its rows' calls as a `CallGroup`, pauses until that is ready, and takes the results in order.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loader._core.columnar import weigh
from loader._core.settings import Settings
from loader._execution import retries
from loader._execution.concurrency import shared
from loader._execution.concurrency.callers import AsyncCallers, Call, Caller, ThreadCallers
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


class CallGroup:
    """One task's calls in one pool. Without `wake`, each is made only when its result is taken."""

    def __init__(self, pool: CallPool, wake: Wake | None) -> None:
        self.pool, self.wake = pool, wake
        self.calls: list[Call] = []
        self.unfinished = 0

    def add(self, calls: list[Call]) -> None:
        """Start some calls, as soon as the pool has room."""
        for call in calls:
            call.group = self
        self.calls += calls
        if self.wake is not None:
            self.pool.queue(self, calls)

    def is_ready(self) -> bool:
        """Whether to take the results now: all are there, or the pool has no room for more."""
        if not self.unfinished:
            return True
        self.pool.look()
        return self.pool.is_full and (self.calls[0].is_done or self.pool.is_idle)

    def close(self) -> None:
        """Give up the results that were not taken."""
        self.pool.drop([call for call in self.calls if not call.is_dropped])
        self.calls.clear()


class CallPool:
    """A queue of calls, from which callers take as many as may run. Whoever waits for one calls `look`."""

    def __init__(self, options: CallOptions) -> None:
        self.options = options
        self._limit = 1 if options.settings.debug_mode else options.concurrency
        self._watch = options_for(options.settings, 0)
        self._lock = new_lock()
        self._callers: ThreadCallers | AsyncCallers | None = None
        self._resources = contextlib.ExitStack()
        self._queued: deque[Call] = deque()
        self._running: set[Call] = set()
        self._input_bytes = self._result_bytes = 0
        self._usual_bytes = 0.0
        self._first_calls: int | None = _FIRST_CALLS  # None once a call has succeeded
        self._last_look = self._awake_since = self._last_doubling = 0.0
        self._awaited: Call | None = None
        self._news = Doorbell()
        self._is_stopped = False
        self._pid = os.getpid()

    def __reduce__(self) -> tuple[object, ...]:
        return CallPool, (self.options,)

    @property
    def threads(self) -> Sequence[threading.Thread]:
        """Those that make its calls."""
        return () if self._callers is None else self._callers.threads

    @property
    def is_full(self) -> bool:
        """Whether calls are held back until some results are taken."""
        return bool(self._queued and self._result_bytes) and not self._has_bytes_for_a_call()

    @property
    def is_idle(self) -> bool:
        """Whether no call is running."""
        return not self._running

    def share_with(self, worker_id: int, worker_count: int) -> None:
        """Keep to one worker's part of the concurrency."""
        each, rest = divmod(self.options.concurrency, worker_count)
        self._limit, self._pid = max(1, each + (worker_id < rest)), os.getpid()
        if not self.options.awaits:
            environment.allow_threads(self._limit)

    def has_room(self) -> bool:
        """Whether another task should start its calls."""
        return len(self._queued) <= max(_LEAST_BACKLOG, 2 * self._limit) and self._input_bytes <= _INPUT_BYTES

    def queue(self, group: CallGroup, calls: list[Call]) -> None:
        """Make some calls when it is their turn."""
        with self._lock:
            if self._callers is None:
                self._open()
            group.unfinished += len(calls)
            self._input_bytes += sum(call.nbytes for call in calls)
            self._queued += calls
        self._wake_callers()

    def take(self, call: Call, status: TaskStatus) -> Any:
        """Wait for a call, and return its result or raise its exception."""
        if not call.is_done:
            self._wait_for(call, status)
        value, error = call.value, call.error
        call.is_dropped, call.value, call.error = True, None, None
        with self._lock:
            self._result_bytes -= call.nbytes
        self._wake_callers()
        if error is not None:
            raise error
        return value

    def drop(self, calls: list[Call]) -> None:
        """Forget calls. Those that are running go on, and count, until they return."""
        if not calls or self._is_stopped or os.getpid() != self._pid:
            return
        with self._lock:
            for call in calls:
                call.is_dropped, call.value, call.error = True, None, None
                self._result_bytes -= call.nbytes * call.is_done
            self._queued = deque(call for call in self._queued if not call.is_dropped)
            self._input_bytes = sum(call.nbytes for call in self._queued)
        self._wake_callers()

    def look(self) -> None:
        """Do what depends on the clock: let more first calls start, and deal with slow ones."""
        now = time.monotonic()
        if now - self._last_look < LOOK_SECONDS / 2:
            return
        with self._lock:
            if now - self._last_look > _SUSPENDED_SECONDS:
                self._awake_since = now  # the whole process may have been stopped, which is no call's fault
            self._last_look = now
            if self._first_calls and self._queued and now - self._last_doubling > _DOUBLING_SECONDS:
                self._first_calls, self._last_doubling = min(2 * self._first_calls, self._limit), now
            timeout, warn_after = self._watch.task_timeout, self._watch.warn_after
            for call in list(self._running):
                seconds = now - max(call.began or now, self._awake_since)
                if timeout is not None and seconds > timeout:
                    error = CallTimedOut(
                        f"A call timed out: it ran for more than {timeout:g} s", call.stack()
                    )
                    call.abandon()
                    self._settle(call, None, error, 0)
                elif warn_after is not None and seconds > warn_after and not call.was_reported:
                    call.was_reported = True
                    message = "A call has been running for %.1f s. It is at stage %s, source row %s.\n%s"
                    logger.warning(message, seconds, self.options.label, call.row, call.stack())
        self._wake_callers()

    def stop(self) -> None:
        """Start no more calls. Threads end after the call that they are in, and coroutines are cancelled."""
        self._is_stopped = True
        self._news.ring()
        if self._callers is not None:
            self._callers.stop()
        self._resources.close()

    def may_start(self) -> bool:
        """Whether a call is queued, and there is room for it. One that is waited for needs no bytes."""
        if not self._queued or self._is_stopped:
            return False
        if len(self._running) >= min(self._limit, self._first_calls or self._limit):
            return False
        return self._has_bytes_for_a_call() or self._is_awaited_next()

    def next_call(self) -> Call | None:
        """For a caller: the call to make now, if any."""
        with self._lock:
            if not self.may_start():
                if self.is_full:
                    self._wake_task(self._queued[0])
                return None
            call = self._queued.popleft()
            self._input_bytes -= call.nbytes
            self._running.add(call)
            if len(self._queued) == max(_LEAST_BACKLOG, 2 * self._limit):
                self._wake_task(call)
            return call

    def finish(self, call: Call, caller: Caller, value: Any, error: BaseException | None) -> None:
        """For a caller: hear how a try went."""
        if self.options.timed:
            call.note_end()
        nbytes = weigh(value)
        with self._lock:
            if call.caller == caller:  # or else it has timed out
                self._settle(call, value, error, nbytes)

    def _open(self) -> None:
        environment.allow_descriptors(_SPARE_DESCRIPTORS + _DESCRIPTORS_PER_CALL * self._limit)
        self._resources.enter_context(shared.routed_draws.used())
        self._last_doubling = time.monotonic()
        if self.options.awaits:
            self._callers = AsyncCallers(self, self._resources.enter_context(shared.event_loop.used()))
        else:
            self._callers = ThreadCallers(self)
        if self._is_stopped:  # by another thread, too early to see these
            self.stop()

    def _wake_callers(self) -> None:
        if self._callers is not None and self.may_start():
            self._callers.wake()

    def _wake_task(self, call: Call) -> None:
        if call.group.wake is not None:
            call.group.wake()

    def _wait_for(self, call: Call, status: TaskStatus) -> None:
        self._awaited = call
        if call.group.wake is None:
            self.queue(call.group, [call])
        while True:
            news = self._news.listen()
            if call.is_done:
                return
            if self._is_stopped:
                raise ExecutorError("The iterator is closed.")
            with self._lock:
                if call not in self._running and not call.is_done:
                    self._queued.remove(call)
                    self._queued.appendleft(call)
            self._wake_callers()
            news.acquire(timeout=LOOK_SECONDS)
            # Calls are timed here. If one keeps the interpreter lock, the scheduler sees the beats stop.
            status.beat()
            self.look()

    def _is_awaited_next(self) -> bool:
        with self._lock:
            return bool(self._queued) and self._queued[0] is self._awaited

    def _has_bytes_for_a_call(self) -> bool:
        expected = (len(self._running) + 1) * self._usual_bytes
        return self._result_bytes + expected <= _RESULT_BYTES or not (self._running or self._result_bytes)

    def _settle(self, call: Call, value: Any, error: BaseException | None, nbytes: int) -> None:
        """Record the outcome of a try, or queue the next."""
        self._running.remove(call)
        if call.is_dropped or self._is_stopped:
            return
        if error is None:
            self._first_calls = None
            self._usual_bytes = max(nbytes, call.nbytes, _DECAY * self._usual_bytes)
        elif (pause := retries.pause_after(error, call.retries, self.options.retries)) is not None:
            call.retries, call.delay, call.began = call.retries + 1, pause, 0.0
            self._input_bytes += call.nbytes
            self._queued.appendleft(call)
            return
        call.work, call.value, call.error, call.nbytes = None, value, error, nbytes
        call.is_done = True
        self._result_bytes += nbytes
        call.group.unfinished -= 1
        if call is self._awaited:
            self._news.ring()
        if not call.group.unfinished:
            self._wake_task(call)
