"""Seeds the global generators for a dataset, so that its draws repeat and differ where PyTorch's would."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from loader._core.randomness import globals_preserved
from loader.torch import internals

_DRAWS: dict[str, Callable[[], int]] = {
    "random": lambda: random.getrandbits(62),
    "numpy": lambda: int(np.random.randint(2**62, dtype=np.int64)),
    "torch": lambda: int(torch.randint(2**62, (), device="cpu")),
}


class Seeds(NamedTuple):
    """A number for each global generator. A program may seed one of them and leave the others to chance."""

    random: int
    numpy: int
    torch: int


def salted(salts: Iterable[int], base_seed: int) -> Seeds:
    """Mix PyTorch's base seed into a number for each generator. Doing it twice takes it out again."""
    return Seeds(*(salt ^ base_seed for salt in salts))


def next_draws() -> Seeds:
    """What each generator would draw next, which tells how it was seeded. None of them moves."""
    with globals_preserved():
        return Seeds(**{name: draw() for name, draw in _DRAWS.items()})


def seed_as_pytorch(seeds: Seeds, worker_id: int) -> None:
    """Seed the generators as those of PyTorch's worker would be, if all three seeds are its base seed."""
    random.seed(seeds.random + worker_id)
    np.random.seed(internals.numpy_seed(seeds.numpy, worker_id))
    torch.default_generator.manual_seed(seeds.torch + worker_id)


def seed_batch(seeds: Seeds, name: tuple[int, ...]) -> None:
    """Seed the generators for one batch. `torch.initial_seed()` stays, since datasets take seeds from it."""
    random.seed(int.from_bytes(_digest("random", seeds.random, name)))
    # An int seed has only 32 bits, which would repeat within a hundred thousand batches.
    np.random.seed(np.frombuffer(_digest("numpy", seeds.numpy, name), np.uint32))
    internals.reseed(torch.default_generator, int.from_bytes(_digest("torch", seeds.torch, name)[:8]))


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


class TrainersGenerators:
    """Those of the trainer's generators that an epoch without workers took its seeds from.

    Each must move on if the dataset draws from it, or the next epoch would take the same seed. Otherwise it
    must stay, as it does under PyTorch. Torch's own moves on in any case, by drawing the base seed.
    """

    def __init__(self) -> None:
        self._unused = ["random", "numpy"]

    def sample(self) -> dict[str, int]:
        """Draw from each generator that the dataset has not used yet."""
        return {name: _DRAWS[name]() for name in self._unused}

    def move_on(self, seeds: Seeds, before: Mapping[str, object], after: Mapping[str, object]) -> None:
        """Move those on that stood otherwise `after` a batch than `before` it, unless they have moved."""
        for name in [name for name in self._unused if before[name] != after[name]]:
            if getattr(next_draws(), name) == getattr(seeds, name):
                _DRAWS[name]()
            self._unused.remove(name)
