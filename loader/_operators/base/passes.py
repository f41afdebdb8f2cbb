"""`Pass`: what decides the rows and the random numbers of one reading of a node."""

from __future__ import annotations

from typing import Any, NamedTuple

from loader._core.randomness import Epoch


class Pass(NamedTuple):
    """One reading of a node from its first row to its last. It holds plain values, so a state can store it.

    Attributes:
        shuffle_seed: Decides its orders, and `seed` all other draws.
        siblings_differ: Whether the parts of a concat are shuffled apart.
        tables: Whether random orders are drawn whole at any size, and none is computed.
        dry_run: Whether it is a getter's, which must not advance the user's samplers.
        is_last: Whether the iterator will read the sources no further time.
        repetitions: Which pass it is of each repeat above.
        shard: `(num_shards, shard_id)` to read in place of the plan's own, for a lane or another rank.
        laps: How many epochs have already read on in the endless sources.
        earlier_orders: Whether zips, splits and shards go on in the orders of a migrated state.
    """

    epoch: int
    shuffle_seed: tuple[object, ...]
    seed: tuple[Any, ...]
    siblings_differ: bool = False
    tables: bool = False
    dry_run: bool = False
    is_last: bool = False
    is_fixed: bool = False
    repetitions: tuple[int, ...] = ()
    shard: tuple[int, int] | None = None
    laps: int = 0
    earlier_orders: bool = False

    def repetition(self, number: int) -> Pass:
        """The pass of a repeat's input."""
        return self._replace(
            shuffle_seed=(*self.shuffle_seed, number),
            seed=(*self.seed, number),
            is_last=False,
            repetitions=(*self.repetitions, number),
        )

    def branch(self, number: int) -> Pass:
        """The pass of one part of a concat."""
        return self.apart(number) if self.siblings_differ else self

    def apart(self, number: int) -> Pass:
        """A pass whose orders are unlike those of other numbers."""
        return self._replace(shuffle_seed=(*self.shuffle_seed, "branch", number))

    def of_shard(self, shard: tuple[int, int], seed: int) -> Pass:
        """The pass of a lane, whose draws are those of a rank with this `shard` and `seed`."""
        _, epoch, shards, *rest = self.seed
        return self._replace(seed=(seed, epoch, (shard,) * len(shards), *rest), shard=shard)

    def of_all_ranks(self) -> Pass:
        """The pass over rows that every rank makes, which must draw alike to make the same."""
        if self.earlier_orders:
            return self
        return self._replace(seed=(self.shuffle_seed[0], self.seed[1], (), 0, *self.repetitions))

    def from_first_lap(self) -> Pass:
        """The pass over an endless input, which all epochs share."""
        if not self.laps:
            return self
        first = Epoch(self.epoch - self.laps)
        return self._replace(
            shuffle_seed=(self.shuffle_seed[0], first, *self.shuffle_seed[2:]),
            seed=(self.seed[0], first, *self.seed[2:]),
            laps=0,
        )

    def mixed(self, number: int) -> Pass:
        """The pass of one input of a mix, which shares its order with no other."""
        return self._replace(shuffle_seed=(*self.shuffle_seed, "mix", number))

    def fixed(self, seed: int) -> Pass:
        """The pass under a `FixedOrder` node. Another order there would move rows between a split's parts."""
        return self._replace(
            shuffle_seed=("fixed", seed),
            siblings_differ=False,
            tables=True,
            is_fixed=True,
            repetitions=(),
            laps=0,
        )
