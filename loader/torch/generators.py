"""Saves and restores the random generators and epoch numbers of samplers, in a form that survives JSON."""

from __future__ import annotations

import base64
import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from loader._core.generators import generator_types, set_state, state_of

Snapshot = dict[str, Any]
"""The state of each holder, by name."""

EPOCH = ".epoch"
GLOBALS: Mapping[str, Any] = {"random": random, "numpy": np.random, "torch": torch.default_generator}

_DEEPEST_SAMPLER = 8


def holders_of(generator: torch.Generator | None, sampler: object) -> dict[str, Any]:
    """Name what holds a sampler's state: the loader's generator, nested samplers' own, and their epochs."""
    holders = {} if generator is None else {"generator": generator}
    for depth, each in enumerate(nested(sampler)):
        members = getattr(each, "__dict__", {})
        for name, member in members.items():
            if isinstance(member, generator_types()) and not isinstance(member, random.SystemRandom):
                holders[f"{depth}.{name}.{type(member).__name__}"] = member
        if type(members.get("epoch")) is int:
            holders[f"{depth}{EPOCH}"] = each
    return holders


def nested(sampler: object) -> Iterator[object]:
    """Yield a sampler, the one that it wraps, and so on."""
    for _ in range(_DEEPEST_SAMPLER):
        yield sampler
        members = getattr(sampler, "__dict__", {})
        if (sampler := members.get("batch_sampler", members.get("sampler"))) is None:
            return


def capture(holders: Mapping[str, Any]) -> Snapshot:
    """Return the state of each holder."""
    return {name: held.epoch if name.endswith(EPOCH) else _state_of(held) for name, held in holders.items()}


def restore(holders: Mapping[str, Any], snapshot: Mapping[str, Any]) -> None:
    """Put back the state of those holders that `snapshot` has."""
    # Epochs first, since `set_epoch` may reseed a generator.
    for name in sorted(snapshot.keys() & holders.keys(), key=lambda name: (not name.endswith(EPOCH), name)):
        held, state = holders[name], snapshot[name]
        if not name.endswith(EPOCH):
            _set_state(held, state)
        elif hasattr(held, "set_epoch"):
            held.set_epoch(state)
        else:
            held.epoch = state


@contextlib.contextmanager
def recording(holders: Mapping[str, Any]) -> Iterator[Snapshot]:
    """Yield the state before the block, without the global generators that the block leaves alone."""
    snapshot = capture({**GLOBALS, **holders})
    yield snapshot
    for name, state in capture(GLOBALS).items():
        if snapshot[name] == state:
            del snapshot[name]


def _state_of(generator: Any) -> Any:
    state = state_of(generator)
    return base64.b64encode(state).decode() if isinstance(state, bytes) else _with_lists(state)


def _set_state(generator: Any, state: Any) -> None:
    set_state(generator, base64.b64decode(state) if isinstance(state, str) else state)


def _with_lists(state: Any) -> Any:
    if isinstance(state, Mapping):
        return {name: _with_lists(member) for name, member in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state
