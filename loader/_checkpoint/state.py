"""Where an iterator is, and how that is stored."""

from __future__ import annotations

import contextlib
import copy
import secrets
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loader._checkpoint.sealing import check_sealed, sealed
from loader._checkpoint.text import position_in, text_of
from loader._core.mindspore_seed import own_or_mindspores
from loader._core.randomness import Epoch
from loader._core.settings import UNSEEDED, Settings
from loader._operators.base.node import Node, shards_of
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Locate, Position
from loader._operators.batch.node import Batch
from loader._operators.sample.node import Sample
from loader._operators.sample.user_sampler import UserSampler

VERSION = 3

_PLAIN_FIELDS = (
    "seed",
    "seeded",
    "epoch",
    "epochs_done",
    "position",
    "sampler_passes",
    "generation",
    "whole_orders",
)


@dataclass
class Cursor:
    """What has been consumed. Prefetched rows do not count.

    Attributes:
        position: The steps taken in this epoch, on this number of ranks.
        sampler_passes: How often each sampler of the user's had been iterated when the epoch began.
        generation: How often the number of ranks has changed in this epoch.
        whole_orders: Whether this epoch's random orders are drawn whole at any size.
        start: The stream's position when the cursor was loaded. Without one, the steps are counted from the
            epoch's beginning.
        locate: Gives the stream's position after a step, for the steps around the latest.
    """

    seed: int
    seeded: bool
    epoch: int
    epochs_done: int = 0
    position: int = 0
    sampler_passes: list[int] = field(default_factory=list)
    generation: int = 0
    whole_orders: bool = False
    start: Position | None = None
    locate: Locate | None = None

    @classmethod
    def starting(cls, settings: Settings, epoch: int, root: Node) -> Cursor:
        """The start of a run. Entropy stays below 2**53, which every JSON reader keeps exact."""
        seed = own_or_mindspores(settings.seed)
        if seed == UNSEEDED:
            return cls(secrets.randbits(53), False, epoch)
        # Ranks often give MindSpore different seeds, so its seed does not decide the order that shards share.
        return cls(seed, settings.seed != UNSEEDED or not shards_of(root), epoch)

    def place(self) -> Position | None:
        """Where the stream stands. That of an indexed plan leaves out the steps."""
        return self.start if self.locate is None else self.locate(self.position)

    def pass_over(self, root: Node, epoch: int, shard: tuple[int, int] | None = None) -> Pass:
        """The pass in `epoch`, perhaps of another rank. Ranks share their order even without a seed."""
        shards, epoch = tuple(shard or own for own in shards_of(root)), Epoch(epoch)
        order_seed = UNSEEDED if shards and not self.seeded else self.seed
        is_own = epoch == self.epoch
        return Pass(
            epoch,
            shuffle_seed=(order_seed, epoch),
            seed=(self.seed, epoch, shards, self.generation if is_own else 0),
            siblings_differ=not (self.seeded or shards),
            tables=self.whole_orders and is_own,
            shard=shard,
        )


class Stored(NamedTuple):
    """A state that has been read: its cursor, and the shards and files that it was saved on."""

    cursor: Cursor
    num_shards: list[int]
    shard_ids: list[int]
    file_checksums: list[str]


def user_samplers(root: Node) -> list[tuple[UserSampler, Node]]:
    """The user's samplers in a plan, each with the rows that it picks from."""
    found = []
    for node in root.walk():
        sampler = node.sampler if isinstance(node, Sample) else isinstance(node, Batch) and node.size
        if isinstance(sampler, UserSampler):
            found.append((sampler, node.input))
    return found


def dump(
    cursor: Cursor, pipeline: str, num_shards: Iterable[int], shard_ids: Iterable[int]
) -> dict[str, Any]:
    """Return the stored form."""
    place = cursor.place()
    fields = {
        "fingerprint": pipeline,
        "num_shards": sorted(set(num_shards)),
        "shard_ids": sorted(set(shard_ids)),
        **{name: copy.copy(getattr(cursor, name)) for name in _PLAIN_FIELDS},
        "checkpoint": "" if place is None else text_of(place),
    }
    return sealed(fields, VERSION)


def parse(state: object, pipeline: str) -> Stored:
    """Read a stored state, or raise ValueError with the reason."""
    stored = check_sealed(state, dump(Cursor(0, False, 0), "", [], []))
    fingerprint, *file_checksums = stored["fingerprint"].split(" ")
    if fingerprint != pipeline:
        raise ValueError(
            "The state is from another pipeline: its fingerprint differs, so the stages, their arguments, "
            "the columns, the source's length or the error mode have changed."
        )
    cursor = Cursor(**{name: stored[name] for name in _PLAIN_FIELDS})
    with reading_a_checkpoint():
        cursor.start = position_in(stored["checkpoint"]) if stored["checkpoint"] else None
    return Stored(cursor, stored["num_shards"], stored["shard_ids"], file_checksums)


def essence(state: Mapping[str, Any]) -> object:
    """What two states share if they give the same rows. They may get to the pending ones by other ways."""

    def of(position: Position) -> object:
        pending = [number for rows in position.pending for number in rows.numbers]
        return position.number, position.state, pending, list(map(of, position.inputs))

    checkpoint = state["checkpoint"] and of(position_in(state["checkpoint"]))
    return {**state, "checkpoint": checkpoint, "checksum": None}


@contextlib.contextmanager
def reading_a_checkpoint() -> Iterator[None]:
    """Report text that is not what this library writes as a damaged state."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"The state is damaged: its checkpoint cannot be read ({error}).") from error
