"""What decides the rows and the randomness of one pass over a node."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from loader._engine.checkpoints import Checkpoint
from loader._plan.nodes import ENDLESS


class Frontier(NamedTuple):
    """How far a shard had read a source. For a corpus, `fields` are those of its checkpoint."""

    repetition: int
    position: int
    fields: Mapping[str, list[int]] = {}


Frontiers = dict[int, Frontier]
"""A shard's, by source. -1 stands for all sources."""


class Tail(NamedTuple):
    """What an old shard had read and not delivered. Each change of the shard count begins a generation."""

    generation: int
    shard_id: int
    seed: int
    checkpoint: Checkpoint


class Handover(NamedTuple):
    """What one shard took over when the shard count changed in this epoch.

    Attributes:
        history: For each earlier generation, the frontiers of each of its shards.
        tails: Those that this shard finishes first.
        steps: How many steps the earlier generations took.
    """

    history: list[list[Frontiers]]
    tails: list[Tail]
    steps: int

    def to_json(self) -> list[Any]:
        """Plain lists."""
        history = [[list(frontiers.items()) for frontiers in shards] for shards in self.history]
        return [history, [[*tail[:3], tail.checkpoint.to_json()] for tail in self.tails], self.steps]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Handover:
        """Undo `to_json`."""
        history, tails, steps = stored
        return cls(
            [
                [{source: Frontier(*at) for source, at in frontiers} for frontiers in shards]
                for shards in history
            ],
            [
                Tail(generation, shard_id, seed, Checkpoint.from_json(at))
                for generation, shard_id, seed, at in tails
            ],
            steps,
        )


class Dealing(NamedTuple):
    """Whose source rows a pass reads after a handover: those of one shard of one generation."""

    history: list[list[Frontiers]]
    generation: int
    num_shards: int
    shard_id: int

    @property
    def last_repetition(self) -> int:
        """The last that any old shard had begun."""
        reached = (
            at.repetition for shards in self.history for frontiers in shards for at in frontiers.values()
        )
        return max((repetition for repetition in reached if repetition != ENDLESS), default=0)


@dataclass(frozen=True)
class EpochContext:
    """One pass over a node.

    Attributes:
        shuffle_seed: Decides its orders, and `seed` all other draws.
        siblings_differ: Unless so, the inputs of a zip share one order, as in MindSpore, and stay aligned.
        dry_run: Whether it is a getter's, which must not advance the user's samplers.
        tables: Whether random orders are drawn whole at any size, and none is computed.
        is_version_1: Whether the epoch began under a state of version 1, which had no rule for large rows.
        is_last: Whether the iterator will read the sources no further time.
        repetitions: Which pass it is of each repeat above.
    """

    epoch: int
    shuffle_seed: tuple[object, ...]
    seed: tuple[object, ...]
    siblings_differ: bool = False
    dry_run: bool = False
    tables: bool = False
    is_version_1: bool = False
    is_last: bool = False
    is_fixed: bool = False
    repetitions: tuple[int, ...] = ()
    handover: Handover | None = None
    dealing: Dealing | None = None

    @property
    def has_logs(self) -> bool:
        """Whether checkpoints may be asked for."""
        return not self.dry_run

    @property
    def latest_repetition(self) -> int:
        """Which pass it is of the nearest repeat above."""
        return self.repetitions[-1] if self.repetitions else 0

    @property
    def is_tail(self) -> bool:
        """Whether it only finishes what an old shard had read."""
        return self.dealing is not None and self.dealing.generation < len(self.dealing.history)

    def repetition(self, number: int) -> EpochContext:
        """The pass of a repeat's input."""
        return dataclasses.replace(
            self,
            shuffle_seed=(*self.shuffle_seed, number),
            seed=(*self.seed, number),
            is_last=False,
            repetitions=(*self.repetitions, number),
        )

    def branch(self, number: int) -> EpochContext:
        """The pass of one input of a zip or a concat."""
        if not self.siblings_differ:
            return self
        return dataclasses.replace(self, shuffle_seed=(*self.shuffle_seed, "branch", number))

    def mixed(self, number: int) -> EpochContext:
        """The pass of one input of a mix, which shares its order with no other."""
        return dataclasses.replace(self, shuffle_seed=(*self.shuffle_seed, "mix", number))

    def fixed(self, seed: int) -> EpochContext:
        """The pass under a `FixedOrder` node. Another order there would move rows between a split's parts."""
        return dataclasses.replace(
            self,
            shuffle_seed=("fixed", seed),
            siblings_differ=False,
            tables=True,
            is_fixed=True,
            repetitions=(),
        )
