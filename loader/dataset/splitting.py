"""`Dataset.split`: which rows each part has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial

from loader._core import settings
from loader._core.dtypes import Array
from loader._execution import probes
from loader._execution.job import current_job
from loader._operators.base.node import ENDLESS, Node, RowWise, shards_of
from loader._operators.filter import Filter
from loader._operators.sample import index_samplers
from loader._operators.sample.index_samplers import Scattered, Span
from loader._operators.sample.node import FixedOrder, Sample
from loader._operators.scan.node import Scan
from loader._operators.shuffle.node import ShuffleBuffer
from loader._plan import arguments
from loader._plan.composites import is_shuffle
from loader.dataset.pipeline import Pipeline

Build = Callable[[tuple[Node, ...]], Node]

# A stream of up to so many rows is permuted in memory.
_BUFFER_ROWS = 10_000
# A split treats what follows a shuffle buffer over more rows as a stream. Its division must never change.
_LONGEST_PERMUTED_SHUFFLE = 2**24


def split_builders(dataset: Pipeline, sizes: object, randomize: bool) -> list[Build]:
    """What builds each part's node."""
    rows = below = dataset._node()
    if rows.length == ENDLESS:
        raise RuntimeError("An endless dataset cannot be split. Split first, then repeat().")
    if shards_of(rows):
        raise RuntimeError("A sharded dataset cannot be split. Split first, then shard each part.")
    while isinstance(below, RowWise):
        below = below.input
    seed = settings.UNSEEDED if settings.current.seed is None else settings.current.seed
    if isinstance(below, Scan) and below.part is None and (randomize or below.shuffled):
        blocks = probes.count_blocks(below)
        counts = _in_corpus(dataset, sizes, int(blocks.sum()))
        part = partial(_of_corpus, seed=seed, total=sum(counts), first_rows=blocks.cumsum() - blocks)
    else:
        counts = arguments.split_sizes(sizes, dataset.get_dataset_size)
        part = partial(_of_rows, seed=seed, total=sum(counts), randomize=randomize)
    return [partial(part, start=sum(counts[:number]), count=count) for number, count in enumerate(counts)]


def _in_corpus(dataset: Pipeline, sizes: object, total: int) -> list[int]:
    """The parts' sizes in stored rows. A filter takes its share of each."""
    has_filter = any(isinstance(node, Filter) for node in dataset._node().walk())
    if has_filter and isinstance(sizes, list) and not all(isinstance(size, float) for size in sizes):
        raise ValueError("After a filter, a corpus is split by fractions. Or split first, and then filter.")
    return arguments.split_sizes(sizes, lambda: total)


def _of_all_ranks(seed: int) -> int:
    """Ranks that are seeded apart must still hold out the same rows."""
    job = current_job()
    return seed if job is None else job.agreed("split", seed, seed)


def _of_corpus(
    inputs: tuple[Node, ...], seed: int, total: int, first_rows: Array, start: int, count: int
) -> Node:
    """The corpus itself keeps the part's rows, so it can still be shuffled and sharded by blocks."""
    part = Scattered(total=total, start=start, limit=count, seed=_of_all_ranks(seed))
    return inputs[0].rewritten(
        lambda node: (
            dataclasses.replace(node, part=part, first_rows=first_rows) if isinstance(node, Scan) else node
        )
    )


def _of_rows(
    inputs: tuple[Node, ...], seed: int, total: int, randomize: bool, start: int, count: int
) -> Node:
    """A run of `count` rows out of an order that all parts share."""
    (rows,), seed = inputs, _of_all_ranks(seed)
    is_shuffled = any(map(is_shuffle, rows.walk()))
    if not rows.indexed and total > _BUFFER_ROWS:
        scattered = Scattered(total=total, start=start, limit=count, seed=seed)
        part = Sample((FixedOrder(inputs, seed),), scattered if randomize else Span(start=start, limit=count))
        return ShuffleBuffer((part,), _BUFFER_ROWS) if is_shuffled and randomize else part
    if randomize and rows.indexed and not any(map(_is_long_shuffle, rows.walk())):
        rows = Sample(inputs, index_samplers.Shuffled())
    elif randomize:
        rows = ShuffleBuffer(inputs, _BUFFER_ROWS)
    return Sample((FixedOrder((rows,), seed),), Span(start=start, limit=count, shuffle=is_shuffled))


def _is_long_shuffle(node: Node) -> bool:
    return isinstance(node, ShuffleBuffer) and (node.length or 0) > max(node.size, _LONGEST_PERMUTED_SHUFFLE)
