"""The random generators of Python, NumPy and torch, handled alike: found, seeded, saved and restored."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.random  # NumPy would load it on first use, which is in every worker

from loader._core.compiled import seed_loops
from loader._core.holdings import reachable


def generator_types() -> tuple[type, ...]:
    """The classes of generators. Torch's is among them once torch is loaded."""
    kinds = (random.Random, np.random.RandomState, np.random.Generator)
    return (*kinds, torch.Generator) if (torch := sys.modules.get("torch")) else kinds


def global_generators() -> list[Any]:
    """Those behind the functions of `random`, `numpy.random` and, if it is loaded, torch."""
    torch = sys.modules.get("torch")
    return [random, np.random, torch.default_generator] if torch else [random, np.random]


def held_generators(holder: object) -> list[Any]:
    """The generators of its own that an object holds, in an order that is the same in every process."""
    kinds = generator_types()
    shared = [random._inst, np.random.mtrand._rand, *global_generators()]
    return [
        each
        for each in reachable(holder, leaves=kinds)
        if issubclass(type(each), kinds) and not isinstance(each, random.SystemRandom) and each not in shared
    ]


def twin_numbers(generators: Sequence[Any]) -> list[int]:
    """A number for each generator. Those that stand alike, such as an image's and its mask's, share one."""
    numbers: dict[bytes, int] = {}
    return [numbers.setdefault(pickle.dumps(state_of(each)), len(numbers)) for each in generators]


def seed_numpy(seed: bytes) -> None:
    """Seed `numpy.random` from 16 bytes. An int has 32 bits, which would repeat within 100,000 tasks."""
    if not (seed_loops and seed_loops.seed_numpy(seed)):
        np.random.seed(np.frombuffer(seed, np.uint32))


def reseed(generator: Any, seed: bytes) -> None:
    """Seed a generator in place, from 16 bytes or more."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(int.from_bytes(seed)).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed(np.frombuffer(seed, np.uint32))
    elif isinstance(generator, random.Random):
        generator.seed(int.from_bytes(seed))
    else:
        generator.manual_seed(int.from_bytes(seed[:8]))


def state_of(generator: Any) -> Any:
    """Where a generator stands. Torch's state is bytes."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if hasattr(generator, "manual_seed"):
        return generator.get_state().numpy().tobytes()
    if not hasattr(generator, "get_state"):
        return generator.getstate()
    state = generator.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = state["state"]["key"].tolist()  # NumPy takes a list back 15 times as fast
    return state


def set_state(generator: Any, state: Any) -> None:
    """Put a generator where `state_of` found it. Lists may stand for the state's tuples and arrays."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "manual_seed"):
        generator.set_state(sys.modules["torch"].from_numpy(np.frombuffer(bytearray(state), np.uint8)))
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        version, words, gauss = state
        generator.setstate((version, tuple(words), gauss))


def capture(held: Iterable[Any]) -> list[Any]:
    """The states of some generators and of the global ones."""
    return list(map(state_of, [*held, *global_generators()]))


def restore(held: Iterable[Any], states: Sequence[Any]) -> None:
    """Put back what `capture` returned. Torch may have been loaded since."""
    for generator, state in zip([*held, *global_generators()], states, strict=False):
        set_state(generator, state)
