"""`dataset[i]`: one row of a pipeline whose rows can be reached by index."""

from __future__ import annotations

import dataclasses
from typing import Any

from loader._core import checks, settings
from loader._core.errors import pipeline_error
from loader._execution import probes
from loader._operators.base.node import ENDLESS, Node, Shuffle
from loader._operators.sample import index_samplers
from loader._operators.sample.node import FixedOrder, Sample
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.source.node import Read
from loader._operators.take import Skip
from loader.dataset.pipeline import Pipeline


def row_at(self: Pipeline, index: int) -> Any:
    """Return the row at a position of an indexed dataset: an item, or a tuple of columns.

    Positions are those of the unshuffled order, unless the `shuffle` has a `seed`.
    """
    position, root = checks.integer("index", index, -checks.INT64_MAX), self._node()
    is_sampled_source = not self._inputs and any(isinstance(n, Read) and n.indexed for n in root.walk())
    if not (root.indexed or is_sampled_source):
        cause = next(node for node in root.walk() if not node.indexed)
        raise TypeError(
            f"Only a dataset over a random-access source can be indexed, and the rows of {cause.label} come "
            "in order. Iterate it, or use peek()."
        )
    if self._has_items and position < 0 and root.length != ENDLESS:
        position += len(self)
    found = list(probes.first_rows(Skip((_unshuffled(root),), position), 1)) if position >= 0 else []
    if found:
        return found[0][0].value if self._has_items else tuple(found[0])
    message = f"The index {index} is out of range for {len(self)} rows."
    raise IndexError(message) if self._has_items else pipeline_error(message)


def _unshuffled(node: Node) -> Node:
    if isinstance(node, FixedOrder) or (isinstance(node, Shuffle) and node.seed is not None):
        return node
    node = node.over(*map(_unshuffled, node.inputs))
    match node:
        case ShuffleBuffer():
            return node.input
        case Sample(sampler=index_samplers.Shuffled() | index_samplers.Weighted() as sampler):
            return Sample(node.inputs, index_samplers.Span(limit=sampler.limit))
        case Sample(sampler=index_samplers.Shard() | index_samplers.Listed() as sampler):
            return Sample(node.inputs, dataclasses.replace(sampler, shuffle=False))
        case Sample(sampler=index_samplers.Span() as sampler):
            return Sample(node.inputs, sampler.as_stored())
        case Sample():
            return FixedOrder((node,), settings.current.seed or 0)
    return node
