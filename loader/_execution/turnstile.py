"""Hands each step of an iterator to exactly one caller, whatever other threads and Ctrl-C do."""

from __future__ import annotations

import os
import weakref
from collections import deque
from typing import Any, NamedTuple, Protocol, TypeVar

from workers.locks import new_lock

P = TypeVar("P")


class Ending(NamedTuple):
    """A step that is an exception: the end of an epoch, or an error in a batch's place."""

    error: BaseException


class Stepper(Protocol[P]):
    """What an iterator takes its steps from."""

    def _position(self) -> P:
        """A snapshot of what has been consumed."""

    def _advance(self) -> Any:
        """Consume and return the next step, which may be an `Ending`. Whatever it raises is an interrupt."""

    def _go_back(self, position: P) -> None:
        """Undo an `_advance`, however far it got."""


class Turnstile:
    """Lets one thread at a time take a step. Hold `lock` to keep them all out."""

    def __init__(self) -> None:
        self.lock = new_lock()
        self.is_busy = False
        self._turns = 0
        self._to_undo: Any = None
        self._strays: deque[Any] = deque()
        _all.add(self)

    def take(self, steps: Stepper[P]) -> Any:
        """Return the next step. Callers must return it with no further call, where a Ctrl-C could come."""
        turn = None
        try:
            with self.lock:
                self._undo(steps)  # in case a second Ctrl-C cut that short
                if self._strays:
                    step = self._strays.popleft()
                else:
                    before = self._to_undo = steps._position()
                    try:
                        self.is_busy = True
                        step = steps._advance()
                        self._turns += 1
                        turn, self._to_undo = self._turns, None
                    finally:
                        self.is_busy = False
                        if turn is None:
                            self._undo(steps)
            if type(step) is not Ending:
                return step
        except BaseException:
            if turn is not None:
                with self.lock:
                    if turn == self._turns:
                        self._to_undo = before
                        self._undo(steps)
                    else:
                        self._strays.append(step)  # another thread has gone on from here
            raise
        try:
            raise step.error
        finally:
            del step  # or the traceback would keep this frame, and so the workers, until a collection

    def _undo(self, steps: Stepper[P]) -> None:
        if self._to_undo is not None:
            steps._go_back(self._to_undo)
            self._to_undo = None


_all: weakref.WeakSet[Turnstile] = weakref.WeakSet()


def _renew_locks() -> None:
    for turnstile in _all:
        turnstile.lock, turnstile.is_busy = new_lock(), False


os.register_at_fork(after_in_child=_renew_locks)
