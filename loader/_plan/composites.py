"""The operators that are not exactly one node."""

from __future__ import annotations

from collections.abc import Callable

from loader._plan import index_samplers, nodes
from loader._plan.batching import Batch, Buckets, Padding
from loader._plan.nodes import Node

# A stream cannot be permuted without holding all of it.
_SPLIT_BUFFER = 10_000
# A split treats what follows a shuffle buffer over more rows as a stream. Its division must never change.
_LONGEST_PERMUTED_SHUFFLE = 2**24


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
    if randomize and rows.indexed and not any(map(_is_long_shuffle, rows.walk())):
        rows = nodes.Sample((rows,), index_samplers.Shuffled())
    elif randomize:
        rows = nodes.ShuffleBuffer((rows,), _SPLIT_BUFFER)
    return nodes.Sample((nodes.FixedOrder((rows,), seed),), index_samplers.Span(start=start, limit=count))


def _is_long_shuffle(node: Node) -> bool:
    if not isinstance(node, nodes.ShuffleBuffer):
        return False
    return (node.length or 0) > max(node.size, _LONGEST_PERMUTED_SHUFFLE)
