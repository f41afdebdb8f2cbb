"""`Call`, the work on one row, and the threads or coroutines that take calls from a pool and make them."""

from __future__ import annotations

import asyncio
import contextlib
import queue
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Protocol

from loader._execution.concurrency.call_draws import CallDraws
from loader._execution.failures import logger
from loader._execution.stacks import stack_of
from workers.fork import fork_gate
from workers.locks import start_thread

Caller = int | asyncio.Task[None]
"""A thread's id, or a coroutine's task."""


class Call:
    """The work on one row, through all its tries. Its times are those of the latest, by `time.monotonic`.

    Attributes:
        nbytes: The size of its input, and then of its result.
        delay: How long its next try waits first.
        ended: Only measured for the profiler, as is `cpu_seconds`.
    """

    group: Any
    caller: Caller | None = None
    value: Any = None
    error: BaseException | None = None
    retries = 0
    delay = began = ended = cpu_seconds = 0.0
    is_done = is_dropped = was_reported = False

    def __init__(self, work: Callable[[], Any], seed: object, row: object, nbytes: int = 0) -> None:
        self.work: Any = work
        self.seed, self.row, self.nbytes = seed, row, nbytes

    def stack(self) -> str:
        """Where it is now."""
        if isinstance(self.caller, int):
            return stack_of(self.caller)
        frames = []
        awaited: Any = self.caller and self.caller.get_coro()
        while (frame := getattr(awaited, "cr_frame", None)) is not None:
            frames.append((frame, frame.f_lineno))
            awaited = awaited.cr_await
        return "".join(traceback.StackSummary.extract(frames).format())

    def note_end(self) -> None:
        """On its thread: measure it. Coroutines share one, so each is charged all since another ended."""
        before, _clock.cpu_seconds = getattr(_clock, "cpu_seconds", 0.0), time.thread_time()
        self.ended, self.cpu_seconds = time.monotonic(), _clock.cpu_seconds - before

    def abandon(self) -> None:
        """Disown its present try. A coroutine is cancelled, and nothing can stop a thread."""
        caller, self.caller = self.caller, None
        if isinstance(caller, asyncio.Task):
            caller.get_loop().call_soon_threadsafe(caller.cancel)


_clock = threading.local()


class Calls(Protocol):
    """What callers ask of their pool."""

    def may_start(self) -> bool:
        """Whether `next_call` would give one."""

    def next_call(self) -> Call | None:
        """The call to make now, if any."""

    def finish(self, call: Call, caller: Caller, value: Any, error: BaseException | None) -> None:
        """Hear how a try went."""


class ThreadCallers:
    """The threads that make a pool's calls. One that takes a call wakes the next, or starts another.

    Each waits for its turn at the interpreter to do so. So threads are added only while they find work there,
    and not once they would just queue for it.
    """

    def __init__(self, pool: Calls) -> None:
        self._pool = pool
        self.threads: list[threading.Thread] = []
        # A stack, since the thread that was used last is the likeliest to be in the cache.
        self._free: list[queue.SimpleQueue[None]] = []
        self._is_waking = self._is_stopped = self._is_at_the_limit = False

    def wake(self) -> None:
        """Have a thread look for a call, unless one is about to."""
        if self._is_waking:
            return
        self._is_waking = True
        try:
            self._free.pop().put(None)
        except IndexError:
            self._start_thread()

    def stop(self) -> None:
        """Have each thread end after the call that it is in."""
        self._is_stopped = True
        for alarm in self._free.copy():
            alarm.put(None)

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name="loader-call", daemon=True)
        try:
            start_thread(thread)
            self.threads.append(thread)
        except RuntimeError as error:
            if not self.threads:
                raise
            if not self._is_at_the_limit:
                logger.warning("Only %d calls can run at once here: %s.", len(self.threads), error)
            self._is_waking, self._is_at_the_limit = False, True

    def _serve(self) -> None:
        alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        pool, draws, caller = self._pool, CallDraws(), threading.get_ident()
        while True:
            self._is_waking = False
            while (call := pool.next_call()) is not None:
                if pool.may_start():
                    self.wake()
                draws.reseed(call.seed)
                self._make(call, caller)
            self._free.append(alarm)
            if self._is_stopped:
                return
            alarm.get()

    def _make(self, call: Call, caller: int) -> None:
        work, value, error = call.work, None, None
        if call.delay:
            time.sleep(call.delay)
        fork_gate.enter()
        call.caller, call.began = caller, time.monotonic()
        try:
            value = work()
        except BaseException as raised:
            error = raised
        fork_gate.leave()
        self._pool.finish(call, caller, value, error)


class AsyncCallers:
    """Makes a pool's calls on an event loop. Each try is its own asyncio task, and is cancelled alone."""

    threads = ()

    def __init__(self, pool: Calls, loop: asyncio.AbstractEventLoop) -> None:
        """`loop` runs on another thread."""
        self._pool, self._loop = pool, loop
        self._is_waking = False
        self._tasks: set[asyncio.Task[None]] = set()

    def wake(self) -> None:
        """Have the loop look for calls, unless it is about to."""
        if not self._is_waking:
            self._is_waking = True
            self._on_the_loop(self._create_tasks)

    def stop(self) -> None:
        """Cancel the calls."""
        self._on_the_loop(self._cancel_tasks)

    def _on_the_loop(self, step: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # it is closed
            self._loop.call_soon_threadsafe(step)

    def _create_tasks(self) -> None:
        self._is_waking = False
        while (call := self._pool.next_call()) is not None:
            call.caller = task = self._loop.create_task(self._make(call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _make(self, call: Call) -> None:
        caller, value, error = call.caller, None, None
        assert caller is not None
        try:
            if call.delay:
                await asyncio.sleep(call.delay)
            call.began = time.monotonic()
            CallDraws(call.seed)
            value = await call.work()
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = raised
        self._pool.finish(call, caller, value, error)
        self._create_tasks()
