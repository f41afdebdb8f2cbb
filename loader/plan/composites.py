"""The operators that are not exactly one node."""

from __future__ import annotations

from collections.abc import Callable

from loader.plan import nodes, picks
from loader.plan.batching import Batch, Buckets, Padding
from loader.plan.nodes import Node

# A stream cannot be permuted without holding all of it.
_SPLIT_BUFFER = 10_000


def unchanged(inputs: tuple[Node, ...]) -> Node:
    """The input itself."""
    return inputs[0]


def bucketed(
    inputs: tuple[Node, ...],
    measure: Callable[..., Node],
    buckets: Buckets,
    drop_remainder: bool,
    padding: Padding,
) -> Node:
    """Measure each row where it is made, and batch by that length."""
    return Batch((measure(inputs),), buckets, drop_remainder, padding=padding)


def split_part(inputs: tuple[Node, ...], seed: int, randomize: bool, start: int, count: int) -> Node:
    """A run of `count` rows out of an order that all parts of the split share."""
    rows = inputs[0]
    if randomize and rows.indexed:
        rows = nodes.Sample((rows,), picks.Shuffled())
    elif randomize:
        rows = nodes.ShuffleBuffer((rows,), _SPLIT_BUFFER)
    return nodes.Sample((nodes.FixedOrder((rows,), seed),), picks.Span(start=start, limit=count))
