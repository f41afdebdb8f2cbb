"""Where an iterator is, and how that is stored."""

from __future__ import annotations

import contextlib
import copy
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from loader._checkpoint.carrying import carried, carries_on
from loader._checkpoint.outline import Outline
from loader._checkpoint.sealing import check_sealed, sealed
from loader._checkpoint.text import position_in, text_of
from loader._core.randomness import Epoch
from loader._core.seeds import Seed
from loader._core.settings import UNSEEDED
from loader._operators.base.node import Node, shards_of
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Locate, Position
from loader._operators.batch.node import Batch
from loader._operators.sample.node import Sample
from loader._operators.sample.user_sampler import UserSampler
from loader._operators.take import Take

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
    "earlier_orders",
    "first_epoch",
    "padding",
    "lanes",
    "counted",
)


@dataclass
class Cursor:
    """How far an iterator's loop has got, which is what a state stores. Prefetched rows do not count.

    Attributes:
        seeded: Whether the seed decides the order of a sharded pipeline too, since all ranks have it.
        position: The steps taken in this epoch.
        sampler_passes: How often each sampler of the user's had been iterated when the epoch began.
        generation: How often the rest of this epoch has been dealt anew, or the pipeline altered.
        whole_orders: Whether this epoch's random orders are drawn whole at any size.
        earlier_orders: Whether this epoch goes on in the orders of a migrated state.
        first_epoch: The epoch in which the endless sources under a `take` began.
        padding: How many of the steps repeat earlier batches, since other ranks had more.
        lanes: The job's number of lanes, or 0 if that is the pipeline's own.
        counted: The rows, tokens and passes of each source in earlier epochs.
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
    earlier_orders: bool = False
    first_epoch: int = 0
    padding: int = 0
    lanes: int = 0
    counted: list[int] = field(default_factory=list)
    start: Position | None = None
    locate: Locate | None = None

    @classmethod
    def starting(cls, seed: Seed, root: Node) -> Cursor:
        """The start of a run whose ranks cannot ask each other for the seed."""
        counts = {count for count, _ in shards_of(root)}
        # Ranks often give torch or MindSpore different seeds, so those leave the order of shards alone.
        is_shared = counts == {1} or (seed.configured if counts else seed.chosen) is not None
        lasting = seed.lasting() if counts == {1} else None  # as several ranks would agree on
        return cls(seed.value() if lasting is None else lasting, is_shared, 0)

    def place(self) -> Position | None:
        """Where the stream stands. That of an indexed plan leaves out the steps."""
        return self.start if self.locate is None else self.locate(self.position - self.padding)

    def following(self, root: Node, is_through: bool = False) -> Cursor:
        """The start of the next epoch of a plan, if this one `is_through` or is left here."""
        after = Cursor(self.seed, self.seeded, self.epoch + 1, self.epochs_done + 1)
        after.first_epoch, after.lanes, after.counted = self.first_epoch, self.lanes, self.counted
        if carries_on(root):
            after.whole_orders, after.earlier_orders = self.whole_orders, self.earlier_orders
            after.start = None if root.indexed else carried(root, self.place() or BEGINNING, is_through)
            after.generation = 0 if after.start is None else self.generation
        return after

    def dealt_anew(self, start: Position) -> Cursor:
        """A cursor in what remains of this epoch. Its steps count from 0, with draws of their own."""
        return replace(self, position=0, padding=0, generation=self.generation + 1, start=start)

    def at_epoch(self, epoch: int, root: Node) -> Cursor:
        """The start of any epoch. Endless streams begin anew there, since they cannot seek."""
        seeks = all(node.indexed for node in root.walk() if isinstance(node, Take) and node.carries_on)
        first_epoch = min(self.first_epoch, epoch) if seeks else epoch
        return Cursor(
            self.seed, self.seeded, epoch, self.epochs_done, first_epoch=first_epoch, lanes=self.lanes
        )

    def pass_over(self, root: Node, shard: tuple[int, int] | None = None) -> Pass:
        """This epoch's pass, perhaps that of another rank. Ranks share their order even without a seed."""
        shards, epoch = tuple(shard or own for own in shards_of(root)), Epoch(self.epoch)
        return Pass(
            epoch,
            shuffle_seed=(UNSEEDED if shards and not self.seeded else self.seed, epoch),
            seed=(self.seed, epoch, shards, self.generation),
            siblings_differ=not (self.seeded or shards),
            tables=self.whole_orders,
            shard=shard,
            laps=self.epoch - self.first_epoch,
            earlier_orders=self.earlier_orders,
        )


class Stored:
    """A state that has been checked. Its long texts are read only if they are wanted."""

    def __init__(self, state: object) -> None:
        self._fields = check_sealed(state, dump(Cursor(0, False, 0), "", [], []))
        self.num_shards: list[int] = self._fields["num_shards"]
        self.shard_ids: list[int] = self._fields["shard_ids"]
        self.lanes: int = self._fields["lanes"]

    @property
    def outline(self) -> Outline:
        """That of the pipeline that it was saved from."""
        with reading_a_checkpoint():
            return Outline.in_text(self._fields["outline"])

    def cursor(self, reads_position: bool = True) -> Cursor:
        """What had been consumed. A position that is not read is only said to be there."""
        cursor = Cursor(**{name: self._fields[name] for name in _PLAIN_FIELDS})
        if text := self._fields["checkpoint"]:
            with reading_a_checkpoint():
                cursor.start = position_in(text) if reads_position else BEGINNING
        return cursor


def user_samplers(root: Node) -> list[tuple[UserSampler, Node]]:
    """The user's samplers in a plan, each with the rows that it picks from."""
    found = []
    for node in root.walk():
        sampler = node.sampler if isinstance(node, Sample) else isinstance(node, Batch) and node.size
        if isinstance(sampler, UserSampler):
            found.append((sampler, node.input))
    return found


def dump(cursor: Cursor, outline: str, num_shards: Iterable[int], shard_ids: Iterable[int]) -> dict[str, Any]:
    """Return the stored form."""
    place = cursor.place()
    fields = {
        "outline": outline,
        "num_shards": sorted(set(num_shards)),
        "shard_ids": sorted(set(shard_ids)),
        **{name: copy.copy(getattr(cursor, name)) for name in _PLAIN_FIELDS},
        "checkpoint": "" if place is None else text_of(place),
    }
    return sealed(fields, VERSION)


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
