"""A sampler of the user's, which is iterated exactly once per pass, since iterating may advance it."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False)
class PassCount:
    """How often this process has iterated a sampler, so that a resumed run can bring it up to date."""

    passes: int = 0


@dataclass(frozen=True, eq=False)
class UserSampler:
    """An iterable of indices, or of lists of them. `is_sampler` is true of a `Sampler` subclass."""

    iterable: Iterable[Any]
    count_so_far: PassCount
    limit: int | None = None
    is_sampler: bool = False
    picks_from_streams = False

    @property
    def signature(self) -> str:
        """What stored states know it by."""
        return type(self.iterable).__name__

    def __str__(self) -> str:
        return self.signature

    def count(self, n: int) -> int | None:
        """How many items a pass has, if the sampler says so."""
        if not isinstance(self.iterable, Sized):
            return None
        self._introduce(self.iterable, n)
        return min(len(self.iterable), self.limit or len(self.iterable))

    def one_pass(self, n: int, dry_run: bool = False) -> Iterator[Any]:
        """Iterate the sampler over `n` rows. A dry run iterates a copy."""
        sampler: Any = _stand_in(self.iterable) if dry_run else self.iterable
        self.count_so_far.passes += not dry_run
        self._introduce(sampler, n)
        try:
            yield from itertools.islice(indices_of(sampler), self.limit)
        finally:
            if self.is_sampler:
                sampler.reset()

    def _introduce(self, sampler: Any, n: int) -> None:
        if self.is_sampler:
            sampler.dataset_size = n


def is_sequence_only(sampler: object) -> bool:
    """Whether it has `__getitem__` and `__len__`, but no `__iter__`."""
    return (
        not isinstance(sampler, Iterable) and isinstance(sampler, Sized) and hasattr(sampler, "__getitem__")
    )


def indices_of(sampler: Any) -> Iterator[Any]:
    """Iterate a sampler. One without `__iter__` ends at its length, since it may never raise IndexError."""
    return itertools.islice(sampler, len(sampler)) if is_sequence_only(sampler) else iter(sampler)


def _stand_in(sampler: Any) -> Any:
    """Copy a sampler with its state, but not the dataset that it may hold."""
    duplicate = copy.copy(sampler)
    if duplicate is sampler:
        return sampler  # iterating does not change it
    for name, value in getattr(duplicate, "__dict__", {}).items():
        if not hasattr(value, "__getitem__") or isinstance(value, list | dict | np.ndarray):
            with contextlib.suppress(Exception):  # a lock or a file can only be shared
                vars(duplicate)[name] = copy.deepcopy(value)
    return duplicate
