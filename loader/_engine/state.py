"""Where an iterator is, and how that is stored."""

from __future__ import annotations

import dataclasses
import json
import secrets
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from loader._core.settings import UNSEEDED, Settings
from loader._engine.epochs import EpochContext
from loader._plan import nodes
from loader._plan.batching import Batch
from loader._plan.planner import shards_of
from loader._plan.user_sampler import UserSampler

VERSION = 2

_SINCE_VERSION_2 = ("whole_orders", "replay_checksum")


@dataclass
class Cursor:
    """What has been consumed. Prefetched rows do not count."""

    seed: int
    seeded: bool
    epoch: int
    epochs_done: int = 0
    position: int = 0
    # How often each sampler of the user's had been iterated when the epoch began.
    sampler_passes: list[int] = field(default_factory=list)
    # If this epoch began on another number of shards: that number, and the rows dealt before the last change.
    first_shards: int = 0
    dealt: int = 0
    # Whether this epoch began under version 1, whose orders were drawn whole at any size.
    whole_orders: bool = False
    # That of the rows consumed, which a replay must match. 0 if it is not needed, or not known.
    replay_checksum: int = 0

    @classmethod
    def starting(cls, settings: Settings, epoch: int) -> Cursor:
        """The start of a run. Entropy stays below 2**53, which every JSON reader keeps exact."""
        seeded = settings.seed != UNSEEDED
        return cls(settings.seed if seeded else secrets.randbits(53), seeded, epoch)

    def context_for(
        self, root: nodes.Node, epoch: int, dealt: int = 0, dry_run: bool = False
    ) -> EpochContext:
        """The pass over `root` in `epoch`. Shards must agree on their order even without a seed."""
        shards = shards_of(root)
        order_seed = UNSEEDED if shards and not self.seeded else self.seed
        siblings_differ = not (self.seeded or shards)
        tables = self.whole_orders and epoch == self.epoch
        seed = self.seed, epoch, shards, dealt
        return EpochContext(epoch, (order_seed, epoch), seed, siblings_differ, dry_run, tables)


def user_samplers(root: nodes.Node) -> list[tuple[UserSampler, nodes.Node]]:
    """The user's samplers in a plan, each with the rows that it picks from."""
    found = []
    for node in root.walk():
        sampler = node.sampler if isinstance(node, nodes.Sample) else isinstance(node, Batch) and node.size
        if isinstance(sampler, UserSampler):
            found.append((sampler, node.input))
    return found


def dump(cursor: Cursor, pipeline: str, shards: list[int]) -> dict[str, Any]:
    """Return the stored form."""
    return sealed({"fingerprint": pipeline, "num_shards": shards, **dataclasses.asdict(cursor)}, VERSION)


def parse(state: object, pipeline: str) -> tuple[Cursor, list[int]]:
    """Return the cursor and the shard counts of a stored state, or raise ValueError with the reason."""
    example = dump(Cursor(0, False, 0), "", [])
    if isinstance(state, Mapping) and state.get("version") == 1:
        fields = {name: like for name, like in example.items() if name not in _SINCE_VERSION_2}
        stored = {**check_sealed(state, fields), "whole_orders": True, "replay_checksum": 0}
    else:
        stored = dict(check_sealed(state, example))
    if stored["fingerprint"] != pipeline:
        raise ValueError(
            "The state is from another pipeline: its fingerprint differs, so the stages, their arguments, "
            "the columns, the source's length or the error mode have changed."
        )
    cursor = Cursor(**{item.name: stored[item.name] for item in dataclasses.fields(Cursor)})
    return cursor, stored["num_shards"]


def sealed(fields: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Add the version and a checksum to strs, bools, ints from 0 and lists of such ints."""
    state = {"version": version, **fields}
    return {**state, "checksum": _checksum(state)}


def check_sealed(state: object, example: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `state` if it is intact, no newer than the sealed `example`, and has at least its fields."""
    if not isinstance(state, Mapping):
        raise TypeError(f"The state must be a dict from state_dict(), got {type(state).__name__}.")
    version, newest = state.get("version"), example["version"]
    if type(version) is int and version > newest:
        raise ValueError(
            f"The state has version {version}, which is newer than this release reads ({newest}). "
            "Upgrade batchloader."
        )
    for name, like in example.items():
        if name not in state:
            raise ValueError(f"The state is damaged: '{name}' is missing.")
        numbers = state[name] if isinstance(state[name], list) else [state[name]] * (type(like) is int)
        if type(state[name]) is not type(like) or not all(type(n) is int and n >= 0 for n in numbers):
            raise ValueError(f"The state is damaged: '{name}' is {state[name]!r:.80}.")
    if state["checksum"] != _checksum({name: state[name] for name in example if name != "checksum"}):
        raise ValueError("The state is damaged: its values do not match its checksum.")
    return state


def _checksum(state: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(state, sort_keys=True).encode())
