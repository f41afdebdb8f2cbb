"""Keys: what a task is made of. A key says which source rows go into one row of a node.

- `7` is a row of an indexed source.
- `[origin, row]` is a row that is loaded already. The row is None if a filter dropped it.
  Under a cache, a third item keeps the identity of the key that it replaced.
- `(BATCH, epoch, number, keys)`, `(ZIP, keys)` and `(PART, part, key)` are rows of a batch, zip and concat.

Every other node has its input's keys, which is why take, skip and shuffle never load a row.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from loader.errors import DatasetError, Origin

Key = Any

BATCH, ZIP, PART = range(3)


@dataclass(frozen=True)
class Bad:
    """Stands for the key of a row that failed under an error mode that goes on."""

    error: DatasetError


def origin_of(key: Key) -> Origin:
    """The source rows behind a key. For a zip, those of its first input."""
    if type(key) is int:
        return key
    if type(key) is list:
        origin: Origin = key[0]
        return origin
    if key[0] == BATCH:
        origins = map(origin_of, key[3])
        return [row for rows in origins for row in (rows if isinstance(rows, list) else [rows or 0])]
    return origin_of(key[1][0] if key[0] == ZIP else key[2])


def identity_of(key: Key) -> object:
    """What is the same in a row's keys of every epoch and phase, and differs between rows."""
    if type(key) is int:
        return key
    if type(key) is list:
        return key[2] if len(key) > 2 else key[0]
    if key[0] == PART:
        return key[1], identity_of(key[2])
    return tuple(map(identity_of, key[-1]))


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
