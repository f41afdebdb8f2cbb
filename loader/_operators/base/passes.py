"""`Pass`: what decides the rows and the random numbers of one reading of a node."""

from __future__ import annotations

from typing import NamedTuple


class Pass(NamedTuple):
    """One reading of a node from its first row to its last. It holds plain values, so a state can store it.

    Attributes:
        shuffle_seed: Decides its orders, and `seed` all other draws.
        siblings_differ: Unless so, the inputs of a zip share one order, as in MindSpore, and stay aligned.
        tables: Whether random orders are drawn whole at any size, and none is computed.
        dry_run: Whether it is a getter's, which must not advance the user's samplers.
        is_last: Whether the iterator will read the sources no further time.
        repetitions: Which pass it is of each repeat above.
        shard: `(num_shards, shard_id)` to read in place of the plan's own, for rows that another rank left.
    """

    epoch: int
    shuffle_seed: tuple[object, ...]
    seed: tuple[object, ...]
    siblings_differ: bool = False
    tables: bool = False
    dry_run: bool = False
    is_last: bool = False
    is_fixed: bool = False
    repetitions: tuple[int, ...] = ()
    shard: tuple[int, int] | None = None

    def repetition(self, number: int) -> Pass:
        """The pass of a repeat's input."""
        return self._replace(
            shuffle_seed=(*self.shuffle_seed, number),
            seed=(*self.seed, number),
            is_last=False,
            repetitions=(*self.repetitions, number),
        )

    def branch(self, number: int) -> Pass:
        """The pass of one input of a zip or a concat."""
        if not self.siblings_differ:
            return self
        return self._replace(shuffle_seed=(*self.shuffle_seed, "branch", number))

    def mixed(self, number: int) -> Pass:
        """The pass of one input of a mix, which shares its order with no other."""
        return self._replace(shuffle_seed=(*self.shuffle_seed, "mix", number))

    def fixed(self, seed: int) -> Pass:
        """The pass under a `FixedOrder` node. Another order there would move rows between a split's parts."""
        return self._replace(
            shuffle_seed=("fixed", seed), siblings_differ=False, tables=True, is_fixed=True, repetitions=()
        )
