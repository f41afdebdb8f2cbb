"""Lanes: the threads or coroutines that make a pool's calls, each one after another."""

from __future__ import annotations

import asyncio
import contextlib
import queue
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from loader._execution.concurrency.call_draws import CallDraws
from loader._execution.failures import logger
from loader._execution.stacks import stack_of
from workers.fork import fork_gate
from workers.locks import start_thread


class Attempt:
    """One try of a call, which waits for `delay` seconds first. Its times are `time.monotonic()`'s.

    Attributes:
        lane: The thread's id, or the coroutine's task.
        ended: Only measured for the profiler, as is `cpu_seconds`.
    """

    __slots__ = ("began", "cpu_seconds", "delay", "ended", "lane", "seed", "was_reported", "work")

    def __init__(self, work: Callable[[], Any], seed: object, delay: float) -> None:
        self.work: Callable[[], Any] = work
        self.seed, self.delay = seed, delay
        self.lane: int | asyncio.Task[None] | None = None
        self.began = self.ended = self.cpu_seconds = 0.0
        self.was_reported = False

    def stack(self) -> str:
        """Where it is now."""
        if isinstance(self.lane, int):
            return stack_of(self.lane)
        frames = []
        awaited: Any = self.lane and self.lane.get_coro()
        while (frame := getattr(awaited, "cr_frame", None)) is not None:
            frames.append((frame, frame.f_lineno))
            awaited = awaited.cr_await
        return "".join(traceback.StackSummary.extract(frames).format())

    def note_end(self) -> None:
        """In its lane: measure it. Coroutines share a thread, so each is charged all since another ended."""
        before, _clock.cpu_seconds = _clock.cpu_seconds, time.thread_time()
        self.ended, self.cpu_seconds = time.monotonic(), _clock.cpu_seconds - before

    def abandon(self) -> None:
        """Cancel it if it is a coroutine. Nothing can stop a thread."""
        if isinstance(self.lane, asyncio.Task):
            self.lane.get_loop().call_soon_threadsafe(self.lane.cancel)


Finish = Callable[[Attempt, Any, BaseException | None], Attempt | None]
"""Hears an attempt's result or exception, and returns the next attempt for its lane."""


class _Clock(threading.local):
    cpu_seconds = 0.0


_clock = _Clock()


class Lanes(ABC):
    """Runs attempts, as many at once as it is given."""

    def __init__(self, finish: Finish) -> None:
        self._finish = finish
        self.threads: list[threading.Thread] = []

    @abstractmethod
    def start(self, attempt: Attempt) -> None:
        """Run an attempt in a lane of its own."""

    @abstractmethod
    def stop(self) -> None:
        """Have the lanes end."""


class ThreadLanes(Lanes):
    """Daemon threads, which are started when no other is free.

    A thread of its own starts them. Each start waits for a turn at the interpreter, so it must hold up no
    other work, and threads are added only slowly once they would just queue for the interpreter.
    """

    def __init__(self, finish: Finish) -> None:
        super().__init__(finish)
        self._waiting: deque[Attempt] = deque()
        # A stack, since the thread that was used last is the likeliest to be in the cache.
        self._free: list[queue.SimpleQueue[None]] = []
        self._vacancies: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_stopped = False
        self._start_thread(self._serve)
        self._start_thread(self._hire)

    def start(self, attempt: Attempt) -> None:
        self._waiting.append(attempt)
        if not self._wake_one():
            self._vacancies.put(None)

    def stop(self) -> None:
        self._is_stopped = True
        self._waiting.clear()
        self._vacancies.put(None)
        while self._wake_one():
            pass

    def _wake_one(self) -> bool:
        try:
            self._free.pop().put(None)
        except IndexError:
            return False
        return True

    def _start_thread(self, serve: Callable[[], None]) -> None:
        thread = threading.Thread(target=serve, name="loader-call", daemon=True)
        start_thread(thread)
        self.threads.append(thread)

    def _hire(self) -> None:
        has_warned = False
        while not self._is_stopped:
            self._vacancies.get()
            try:
                if self._waiting and not self._wake_one():
                    self._start_thread(self._serve)
            except RuntimeError as error:
                if not has_warned:
                    logger.warning("Only %d calls can run at once here: %s.", len(self.threads) - 1, error)
                has_warned = True

    def _serve(self) -> None:
        alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        draws, lane = CallDraws(), threading.get_ident()
        while not self._is_stopped:
            try:
                attempt = self._waiting.popleft()
            except IndexError:
                self._free.append(alarm)
                if self._waiting or self._is_stopped:  # since a moment ago
                    self._wake_one()
                alarm.get()
                continue
            draws.reseed(attempt.seed)
            attempt.lane = lane
            if (following := self._run(attempt)) is not None:
                self._waiting.append(following)

    def _run(self, attempt: Attempt) -> Attempt | None:
        if attempt.delay:
            time.sleep(attempt.delay)
        value = error = None
        fork_gate.enter()
        attempt.began = time.monotonic()
        try:
            value = attempt.work()
        except BaseException as raised:
            error = raised
        fork_gate.leave()
        return self._finish(attempt, value, error)


class AsyncLanes(Lanes):
    """Tasks of an event loop that runs on another thread."""

    def __init__(self, finish: Finish, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(finish)
        self._loop = loop
        self._new: deque[Attempt] = deque()
        self._is_loop_told = False
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, attempt: Attempt) -> None:
        self._new.append(attempt)
        if not self._is_loop_told:  # telling it is a system call
            self._is_loop_told = True
            self._loop.call_soon_threadsafe(self._create_tasks)

    def stop(self) -> None:
        self._new.clear()
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._cancel_tasks)

    def _create_tasks(self) -> None:
        self._is_loop_told = False
        with contextlib.suppress(IndexError):
            while True:
                self._create_task(self._new.popleft())

    def _create_task(self, attempt: Attempt) -> None:
        task = self._loop.create_task(self._run(attempt))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _run(self, attempt: Attempt) -> None:
        value = error = None
        try:
            if attempt.delay:
                await asyncio.sleep(attempt.delay)
            attempt.lane, attempt.began = asyncio.current_task(), time.monotonic()
            CallDraws(attempt.seed)
            value = await attempt.work()
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = raised
        # A task of its own for each, so that a cancellation or a context variable reaches no other call.
        if (following := self._finish(attempt, value, error)) is not None:
            self._create_task(following)
