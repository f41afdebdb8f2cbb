"""Gives each concurrent call random numbers of its own, so that it moves no other code's draws.

`random` and `numpy.random` each have one generator for the whole process, which overlapping calls would draw
from in any order. So while there are such calls, the modules' functions are replaced by ones that pick the
generator by who is calling.
"""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from loader._core.randomness import Draws, generator_for

_running: ContextVar[CallDraws | None] = ContextVar("call_draws", default=None)


class CallDraws(Draws):
    """The generators of the calls in one thread or coroutine, which creates this and keeps it for good."""

    __slots__ = ("_stand_ins",)

    def __init__(self, seed: object = None) -> None:
        super().__init__(seed, int)
        self._stand_ins: dict[ModuleType, object] = {}
        self.activate()
        _running.set(self)

    def reseed(self, seed: object) -> None:
        """Start afresh, for another try of a call."""
        self.seed, self._generators, self._stand_ins = seed, {}, {}

    def stand_in_for(self, module: ModuleType) -> Any:
        """The generator that takes the place of a module's global one."""
        if module not in self._stand_ins:
            words = generator_for(self.seed, module.__name__).integers(2**32, size=4, dtype=np.uint32)
            is_python = module is random
            self._stand_ins[module] = (
                random.Random(words.tobytes()) if is_python else np.random.RandomState(words)
            )
        return self._stand_ins[module]


@contextlib.contextmanager
def draws_routed() -> Iterator[None]:
    """Have the functions of `random` and `numpy.random` use the generators of the call that they are in."""
    shared = random.random.__self__  # type: ignore[attr-defined]
    # The other methods of `shared` draw through these two, so they are covered under any imported name.
    places: list[tuple[object, str, ModuleType]] = [
        (shared, "random", random),
        (shared, "getrandbits", random),
    ]
    for module, kind in ((random, random.Random), (np.random, np.random.RandomState)):
        places += [(module, name, module) for name in module.__all__ if hasattr(kind, name)]
    originals = [getattr(holder, name) for holder, name, _ in places]
    try:
        for (holder, name, module), original in zip(places, originals, strict=True):
            setattr(holder, name, _routed(module, name, original))
        yield
    finally:
        for (holder, name, _), original in zip(places, originals, strict=True):
            if holder is shared:
                vars(shared).pop(name, None)
            else:
                setattr(holder, name, original)


def _routed(module: ModuleType, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def draw(*arguments: Any, **keywords: Any) -> Any:
        draws = _running.get()
        function = original if draws is None else getattr(draws.stand_in_for(module), name)
        return function(*arguments, **keywords)

    draw.__module__, draw.__qualname__ = module.__name__, name  # so that it is pickled by that name
    return draw
