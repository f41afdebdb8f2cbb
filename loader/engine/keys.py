"""What decides the randomness of one pass over a node."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass


@dataclass(frozen=True)
class Pass:
    """One pass over a node, with all that decides its randomness.

    With a seed, sibling inputs share one order, as in MindSpore, so that zipped sources stay aligned.
    A rehearsal is a getter's pass, which must not advance the user's samplers.
    With `tables`, random orders are drawn whole at any size, and none is computed.
    """

    epoch: int
    order_key: tuple[object, ...]
    draw_key: tuple[object, ...]
    siblings_differ: bool = False
    rehearsal: bool = False
    tables: bool = False

    def lap(self, number: int) -> Pass:
        """The pass of a repeat's input."""
        return dataclasses.replace(
            self, order_key=(*self.order_key, number), draw_key=(*self.draw_key, number)
        )

    def branch(self, number: int) -> Pass:
        """The pass of one input of a zip or a concat."""
        if not self.siblings_differ:
            return self
        return dataclasses.replace(self, order_key=(*self.order_key, "branch", number))

    def fixed(self, seed: int) -> Pass:
        """The pass under a `FixedOrder` node. Another order there would move rows between a split's parts."""
        return dataclasses.replace(self, order_key=("fixed", seed), siblings_differ=False, tables=True)
