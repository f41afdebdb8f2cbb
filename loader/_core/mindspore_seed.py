"""The seed of `mindspore.dataset`, which `mindspore.set_seed` sets. Nothing here imports MindSpore."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from loader._core.settings import UNSEEDED
from workers.locks import new_lock

# Held while that seed is replaced. MindSpore's operations hold the GIL, so threads lose nothing by it.
_lock = new_lock()
_is_reseeding = False


def own_or_mindspores(seed: int | None) -> int | None:
    """Return our `seed`, or else the one that MindSpore was given, if any."""
    if seed is not None or (config := _config()) is None:
        return seed
    with _lock:
        theirs = int(config.get_seed())
    return None if theirs == UNSEEDED else theirs


def reseed_operations(next_seed: Callable[[], int | None]) -> None:
    """Have each call of an operation of MindSpore's run under `next_seed()`, unless that is None.

    A call builds its generator anew from the global seed, so once that is set, all calls draw alike. The
    base class is wrapped, and not a map's steps, so that a call from inside a user's function is covered too.
    """
    global _is_reseeding
    if _is_reseeding or "mindspore" not in sys.modules:
        return
    base: Any = getattr(sys.modules.get("mindspore.dataset.transforms.transforms"), "TensorOperation", None)
    if base is None or (config := _config()) is None:
        return
    _is_reseeding = True
    call = base.__call__

    @functools.wraps(call)
    def reseeded(operation: object, *values: object) -> object:
        if (seed := next_seed()) is None:
            return call(operation, *values)
        with _lock:
            before = config.get_seed()
            config.set_seed(seed)
            try:
                return call(operation, *values)
            finally:
                if config.get_seed() == seed:  # or else the program has set another meanwhile
                    config.set_seed(before)

    base.__call__ = reseeded


def _config() -> Any:
    """The object behind `mindspore.dataset.config`, whose own `set_seed` would reseed NumPy as well."""
    return getattr(sys.modules.get("mindspore.dataset.core.config"), "_config", None)


def _renew_lock() -> None:
    global _lock
    _lock = new_lock()


os.register_at_fork(after_in_child=_renew_lock)
