"""Where an iterator is, and how that is stored."""

from __future__ import annotations

import copy
import dataclasses
import secrets
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loader._checkpoint.sealing import check_sealed, sealed
from loader._core.mindspore_seed import own_or_mindspores
from loader._core.randomness import Epoch
from loader._core.settings import UNSEEDED, Settings
from loader._engine.checkpoints import Checkpoint, Wanted, packed, unpacked
from loader._engine.epochs import EpochContext, Handover
from loader._engine.streams.base import Stream
from loader._plan import nodes
from loader._plan.batching import Batch
from loader._plan.planner import shards_of
from loader._plan.user_sampler import UserSampler

VERSION = 2

_SINCE_VERSION_2 = {"whole_orders": True, "shard_ids": [], "checkpoint": "", "handover": ""}
_PLAIN_FIELDS = (
    *("seed", "seeded", "epoch", "epochs_done", "position", "sampler_passes"),
    *("first_shards", "dealt", "whole_orders"),
)


class Checkpoints(NamedTuple):
    """An epoch's checkpoints: the `first`, for `position`, and later ones from the `stream` that runs it."""

    position: int = 0
    first: Checkpoint | None = None
    stream: Stream | None = None

    def at(self, position: int) -> Checkpoint | None:
        """None if the position alone says where to go on."""
        if self.stream is None or position == self.position:
            return self.first
        return self.stream.checkpoint(Wanted(position))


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
    # These two are for a plan that is not indexed.
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    handover: Handover | None = None

    @classmethod
    def starting(cls, settings: Settings, epoch: int, root: nodes.Node) -> Cursor:
        """The start of a run. Entropy stays below 2**53, which every JSON reader keeps exact."""
        seed = own_or_mindspores(settings.seed)
        if seed == UNSEEDED:
            return cls(secrets.randbits(53), False, epoch)
        # Ranks often give MindSpore different seeds, so its seed does not decide the order that shards share.
        return cls(seed, settings.seed != UNSEEDED or not shards_of(root), epoch)

    def context_for(self, root: nodes.Node, epoch: int) -> EpochContext:
        """The pass over `root` in `epoch`. Shards must agree on their order even without a seed."""
        shards, epoch = shards_of(root), Epoch(epoch)
        order_seed = UNSEEDED if shards and not self.seeded else self.seed
        context = EpochContext(
            epoch, (order_seed, epoch), (self.seed, epoch, shards, 0), not (self.seeded or shards)
        )
        if epoch != self.epoch:
            return context
        return dataclasses.replace(
            context,
            seed=(self.seed, epoch, shards, len(self.handover.history) if self.handover else self.dealt),
            tables=self.whole_orders,
            is_version_1=self.whole_orders,
            handover=self.handover,
        )


class Stored(NamedTuple):
    """A state that has been read: its cursor, and the shards and files that it was saved on."""

    cursor: Cursor
    num_shards: list[int]
    shard_ids: list[int]
    file_checksums: list[str]


def user_samplers(root: nodes.Node) -> list[tuple[UserSampler, nodes.Node]]:
    """The user's samplers in a plan, each with the rows that it picks from."""
    found = []
    for node in root.walk():
        sampler = node.sampler if isinstance(node, nodes.Sample) else isinstance(node, Batch) and node.size
        if isinstance(sampler, UserSampler):
            found.append((sampler, node.input))
    return found


def dump(cursor: Cursor, pipeline: str, shards: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """Return the stored form."""
    checkpoint, handover = cursor.checkpoints.at(cursor.position), cursor.handover
    fields = {
        "fingerprint": pipeline,
        "num_shards": sorted({count for count, _ in shards}),
        "shard_ids": sorted({shard_id for _, shard_id in shards}),
        **{name: copy.copy(getattr(cursor, name)) for name in _PLAIN_FIELDS},
        "checkpoint": "" if checkpoint is None else packed(checkpoint.to_json()),
        "handover": "" if handover is None else packed(handover.to_json()),
    }
    return sealed(fields, VERSION)


def parse(state: object, pipeline: str) -> Stored:
    """Read a stored state, or raise ValueError with the reason."""
    example = dump(Cursor(0, False, 0), "", [])
    if isinstance(state, Mapping) and state.get("version") == 1:
        fields = {name: like for name, like in example.items() if name not in _SINCE_VERSION_2}
        stored = {**check_sealed(state, fields), **_SINCE_VERSION_2}
    else:
        stored = dict(check_sealed(state, example))
    fingerprint, *file_checksums = stored["fingerprint"].split(" ")
    if fingerprint != pipeline:
        raise ValueError(
            "The state is from another pipeline: its fingerprint differs, so the stages, their arguments, "
            "the columns, the source's length or the error mode have changed."
        )
    cursor = Cursor(**{name: stored[name] for name in _PLAIN_FIELDS})
    try:
        first = Checkpoint.from_json(unpacked(stored["checkpoint"])) if stored["checkpoint"] else None
        cursor.handover = Handover.from_json(unpacked(stored["handover"])) if stored["handover"] else None
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"The state is damaged: its checkpoint cannot be read ({error}).") from error
    cursor.checkpoints = Checkpoints(cursor.position, first)
    return Stored(cursor, stored["num_shards"], stored["shard_ids"], file_checksums)
