"""Seeds the global generators for a dataset, so that its draws repeat and differ where PyTorch's would."""

from __future__ import annotations

import ctypes
import hashlib
import random
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.random import mtrand

from loader._core.generators import seed_numpy
from loader._core.randomness import globals_preserved
from loader.torch import internals

T = TypeVar("T")

# Seeding a Mersenne Twister from several words leaves this at the start of its state, until its first draw.
_FIRST_WORD = 0x80000000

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
    seed_numpy(_digest("numpy", seeds.numpy, name))
    internals.reseed(torch.default_generator, int.from_bytes(_digest("torch", seeds.torch, name)[:8]))


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


class StandIns:
    """Global generators for a dataset that runs in the trainer process, whose own are set aside meanwhile.

    The epoch took its seeds from the trainer's. So each of those must move on if the dataset draws from its
    stand-in, or the next epoch would take the same seed. Otherwise it must stay, as it does under PyTorch.
    Torch's own moves on in any case, by drawing the base seed.
    """

    def __init__(self) -> None:
        self._bits = np.random.MT19937(0)  # swapped in, since copying NumPy's state takes as long as a batch
        self._used: set[str] = set()
        self._kept: list[Any] = []

    def run(self, seeds: Seeds, work: Callable[[], T], goes_on: bool = False) -> T:
        """Call `work`. If it `goes_on`, the next call finds the generators as it leaves them."""
        python, bits = random.getstate(), mtrand.get_bit_generator()
        of_torch = torch.default_generator.get_state()
        try:
            mtrand.set_bit_generator(self._bits)
            if self._kept:
                self._restore()
            result = work()
            used = [name for name in ("random", "numpy") if name not in self._used and self._has_drawn(name)]
            self._used.update(used)
            if goes_on:
                self._keep()
        finally:
            random.setstate(python)
            mtrand.set_bit_generator(bits)
            torch.default_generator.set_state(of_torch)
        for name in used:
            if getattr(next_draws(), name) == getattr(seeds, name):
                _DRAWS[name]()
        return result

    def _has_drawn(self, name: str) -> bool:
        if name == "random":
            return bool(random.getstate()[1][0] != _FIRST_WORD)
        return ctypes.c_uint32.from_address(self._bits.ctypes.state_address).value != _FIRST_WORD

    def _keep(self) -> None:
        # The swap keeps all of NumPy's state but the second of a pair of normal draws.
        of_numpy = np.random.get_state() if "numpy" in self._used else None
        self._kept = [random.getstate(), of_numpy, torch.default_generator.get_state()]

    def _restore(self) -> None:
        python, of_numpy, of_torch = self._kept
        random.setstate(python)
        torch.default_generator.set_state(of_torch)
        if of_numpy is not None:
            np.random.set_state(of_numpy)
