"""What decides the randomness of one pass over a node."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass


@dataclass(frozen=True)
class EpochContext:
    """One pass over a node, with all that decides its randomness.

    With a seed, sibling inputs share one order, as in MindSpore, so that zipped sources stay aligned.
    A dry run is a getter's pass, which must not advance the user's samplers.
    With `tables`, random orders are drawn whole at any size, and none is computed.
    """

    epoch: int
    shuffle_seed: tuple[object, ...]
    seed: tuple[object, ...]
    siblings_differ: bool = False
    dry_run: bool = False
    tables: bool = False

    def repetition(self, number: int) -> EpochContext:
        """The pass of a repeat's input."""
        return dataclasses.replace(self, shuffle_seed=(*self.shuffle_seed, number), seed=(*self.seed, number))

    def branch(self, number: int) -> EpochContext:
        """The pass of one input of a zip or a concat."""
        if not self.siblings_differ:
            return self
        return dataclasses.replace(self, shuffle_seed=(*self.shuffle_seed, "branch", number))

    def fixed(self, seed: int) -> EpochContext:
        """The pass under a `FixedOrder` node. Another order there would move rows between a split's parts."""
        return dataclasses.replace(self, shuffle_seed=("fixed", seed), siblings_differ=False, tables=True)
