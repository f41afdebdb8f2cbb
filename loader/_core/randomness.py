"""Where random numbers come from: a task's seed decides every draw made while it runs."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from loader._core import generators, mindspore_seed
from loader._core.settings import UNSEEDED

T = TypeVar("T")

# The seeds for MindSpore's operations have generators of their own, numbered far from the stages'.
_MINDSPORE_STREAMS = -(2**32)


def _digest(*seed: object) -> bytes:
    return hashlib.blake2b(repr(seed).encode(), digest_size=40).digest()


def generator_for(*seed: object) -> np.random.Generator:
    """Return the generator that belongs to `seed`, which is made of ints, strings and tuples."""
    return np.random.default_rng(int.from_bytes(_digest(*seed)[:16]))


def seed_globals(*seed: object) -> None:
    """Seed `random`, `numpy.random` and, if it is loaded, torch, each with its own part of `seed`'s hash."""
    digest = _digest(*seed)
    random.seed(int.from_bytes(digest[:16]))
    generators.seed_numpy(digest[16:32])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(int.from_bytes(digest[32:]))
    cover_mindspore()


def cover_mindspore() -> None:
    """If MindSpore is loaded, have its operations take their seeds from the task that calls them."""
    mindspore_seed.reseed_operations(_seed_for_mindspore)


def _seed_for_mindspore() -> int | None:
    draws = _active.get()
    return None if draws is None else draws.seed_for_mindspore()


@contextlib.contextmanager
def globals_preserved(held: Sequence[Any] = ()) -> Iterator[None]:
    """Put the global generators, and those in `held`, back as they were when the block ends."""
    states = generators.capture(held)
    try:
        yield
    finally:
        generators.restore(held, states)


class HeldGenerators(list[Any]):
    """The random generators that the user's objects hold. Their copies draw alike until they are seeded."""

    def __init__(self, holder: object) -> None:
        super().__init__(generators.held_generators(holder))
        self._numbers = generators.twin_numbers(self)

    def seed(self, *seed: object) -> None:
        """Seed each with its own hash of `seed`."""
        for generator, number in zip(self, self._numbers, strict=True):
            generators.reseed(generator, _digest(*seed, "held", number))


class DrawState(NamedTuple):
    """Where a task's random numbers stand, so that another task can go on from there.

    Attributes:
        generators: Those of the built-in operations, by their numbers.
        of_users: The states of those that the user's code draws from, if the task seeds them.
    """

    generators: dict[int, np.random.Generator]
    of_users: list[Any] | None


class Draws:
    """The random generators of one task, one for each random built-in operation. Use them within `run`."""

    __slots__ = ("_current_stage", "_generators", "seed")

    def __init__(self, seed: object, current_stage: Callable[[], int]) -> None:
        self.seed = seed
        self._current_stage = current_stage
        self._generators: dict[int, np.random.Generator] = {}

    def activate(self) -> None:
        """Have this thread or coroutine draw from these generators from now on."""
        _active.set(self)

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work` with these generators. A `with` block would not do: Ctrl-C can cut `__exit__` short."""
        outer = _active.get()
        try:
            _active.set(self)
            return work(*arguments)
        finally:
            _active.set(outer)

    def save(self, held: Sequence[Any] | None) -> DrawState:
        """Where its generators stand. Unless `held` is None, also those and the global ones."""
        return DrawState(self._generators, None if held is None else generators.capture(held))

    def restore(self, state: DrawState) -> None:
        """Have its generators go on from a saved state, which stays as it is."""
        self._generators = copy.deepcopy(state.generators)

    def generator(self, stream: int | None) -> np.random.Generator:
        """Return the generator numbered `stream`. Operations unknown to the planner share their stage's."""
        if stream is None:
            stream = -1 - self._current_stage()
        if stream not in self._generators:
            self._generators[stream] = generator_for(self.seed, stream)
        return self._generators[stream]

    def seed_for_mindspore(self) -> int:
        """Draw a seed for one call of an operation of MindSpore's. It is never that library's "no seed"."""
        return int(self.generator(_MINDSPORE_STREAMS - self._current_stage()).integers(UNSEEDED + 1, 2**32))


_active: ContextVar[Draws | None] = ContextVar("draws", default=None)  # for each thread and coroutine
_outside_tasks: np.random.Generator | None = None


def current_generator(stream: int | None = None) -> np.random.Generator:
    """Return the running task's generator or, outside a pipeline, the one that `set_seed` seeds."""
    global _outside_tasks
    if (draws := _active.get()) is not None:
        return draws.generator(stream)
    if _outside_tasks is None:
        _outside_tasks = np.random.default_rng()
    return _outside_tasks


class Epoch(int):
    """The part of a task's seed that is the number of its epoch. It seeds as the plain number does."""

    __slots__ = ()


def current_epoch() -> int | None:
    """Return the epoch of the running task, from 0, or None outside a pipeline."""
    draws = _active.get()
    return None if draws is None else next(_epochs_in(draws.seed), None)


def _epochs_in(seed: object) -> Iterator[int]:
    if isinstance(seed, Epoch):
        yield int(seed)
    elif isinstance(seed, tuple):
        for part in seed:
            yield from _epochs_in(part)


def seed_direct_calls(seed: int | None) -> None:
    """Seed the draws of operations that are called outside a pipeline. None means fresh entropy."""
    global _outside_tasks
    _outside_tasks = None if seed is None else generator_for(seed, "direct")


# Otherwise every worker of another library's loader would repeat its parent's draws.
os.register_at_fork(after_in_child=lambda: seed_direct_calls(None))
