"""Which shard of the data a process takes."""

from __future__ import annotations

import os
import sys

from loader._core import checks


class ArgumentConflict(ValueError, RuntimeError):
    """Arguments that do not go together. MindSpore raises one base for generators and the other for files."""


def check_shards(num_shards: object, shard_id: object) -> tuple[int, int] | None:
    """Return `(num_shards, shard_id)`, or None if neither is given."""
    if (num_shards is None) != (shard_id is None):
        raise ArgumentConflict("num_shards and shard_id must be given together.")
    if num_shards is None:
        return None
    count = checks.integer("num_shards", num_shards, 1, checks.INT32_MAX)
    return count, checks.integer("shard_id", shard_id, 0, count - 1)


def of_this_process() -> tuple[int, int]:
    """`(num_shards, shard_id)` as a running framework or the launcher says, or else those of the only one."""
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return torch.get_world_size(), torch.get_rank()
    # Asking JAX for its process count would start it, which a worker that is forked later must not find.
    if jax is not None and getattr(jax.distributed, "is_initialized", bool)():
        return jax.process_count(), jax.process_index()
    count, rank = os.environ.get("WORLD_SIZE", "1"), os.environ.get("RANK")
    if count == "1" and rank is None:
        return 1, 0
    if not (count.isdecimal() and rank is not None and rank.isdecimal() and int(rank) < int(count)):
        raise ValueError(f"shard() needs 0 <= RANK < WORLD_SIZE, but they are {rank!r} and {count!r}.")
    return int(count), int(rank)
