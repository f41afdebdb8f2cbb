"""The references of indexed nodes, by arithmetic on positions. No row is loaded to find them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._engine.epochs import EpochContext
from loader._engine.refs import BatchRef, ConcatRef, RowRef, ZipRef
from loader._engine.shuffle_buffer import buffered
from loader._plan import nodes
from loader._plan.batching import Batch, Buckets
from loader._plan.computed_orders import TableSeed
from loader._plan.index_samplers import IndexMap, IndexSampler
from loader._plan.lazy_tables import grouped, recently_used
from loader._plan.resharding import Redealt

Order = Callable[[Array], list[RowRef]]
"""Maps positions in one pass of a node, at least one, to their references."""

_LOOKUP_ROWS = 4096
_LOOKUP_ROWS_PER_INPUT = 64
_SOURCES_AT_ONCE = 1 << 16


class Positions(NamedTuple):
    """One pass over an indexed node.

    Attributes:
        rows_per_ref: The source rows behind one reference.
        rows_per_lookup: How many source rows make a call of `order` worth its fixed cost.
    """

    length: int
    order: Order
    rows_per_ref: int
    rows_per_lookup: int


def positions_of(node: nodes.Node, current: EpochContext) -> Positions:
    """The pass over an indexed node. Its order is built when it is first used."""
    order = functools.cache(lambda: order_of(node, current))
    most_rows = max(_LOOKUP_ROWS, _LOOKUP_ROWS_PER_INPUT * max(len(below.inputs) for below in node.walk()))
    return Positions(node.length or 0, lambda positions: order()(positions), _rows_per_ref(node), most_rows)


def positional(node: nodes.Node) -> nodes.Node | None:
    """An indexed node with the same references, if there is one. A filter drops rows only at a barrier."""
    if node.indexed:
        return node
    if not isinstance(node, nodes.RowWise | nodes.Concat):
        return None
    inputs = [found for child in node.inputs if (found := positional(child)) is not None]
    if len(inputs) < len(node.inputs):
        return None
    return node.over(*inputs) if isinstance(node, nodes.Concat) else inputs[0]


def _rows_per_ref(node: nodes.Node) -> int:
    below = max(map(_rows_per_ref, node.inputs), default=1)
    if isinstance(node, Batch) and isinstance(node.size, Buckets):
        return below * node.size.sizes[len(node.size.sizes) // 2]
    return below * node.size if isinstance(node, Batch) and isinstance(node.size, int) else below


def order_of(node: nodes.Node, current: EpochContext) -> Order:
    """Build the order of one pass over an indexed node."""
    match node:
        case nodes.Read():
            return np.ndarray.tolist
        case nodes.Sample(sampler=IndexSampler() as sampler):
            return _picked(node, current, sampler.pick(node.input.length or 0, shuffle_seed(node, current)))
        case nodes.ShuffleBuffer():
            return _picked(node, current, buffered(node.length or 0, node.size, shuffle_seed(node, current)))
        case nodes.Skip(count=count):
            return _picked(node, current, lambda positions: positions + count)
        case nodes.FixedOrder():
            return order_of(node.input, current.fixed(node.seed))
        case Batch(size=int() as size):
            return _batches(order_of(node.input, current), node.input.length or 0, size, current.epoch)
        case Batch(size=Buckets() as buckets):
            return _bucketed(order_of(node.input, current), buckets, current.epoch)
        case nodes.Zip():
            orders = [order_of(child, current.branch(number)) for number, child in enumerate(node.inputs)]
            return lambda positions: [
                ZipRef(refs) for refs in zip(*(order(positions) for order in orders), strict=True)
            ]
        case nodes.Repeat():
            return _repeated(node, current)
        case nodes.Concat():
            return _concatenated(node, current)
        case Redealt():
            return _redealt(node, current)
        case _:
            return order_of(node.input, current)


def shuffle_seed(node: nodes.Node, current: EpochContext) -> object:
    """The seed of a node's random order. It differs from those of the shuffles below it."""
    seed: tuple[object, ...] = current.shuffle_seed, _reorderings(node)
    if isinstance(node, nodes.Shuffle) and node.seed is not None:
        seed = ("own", node.seed, None if current.is_fixed else current.epoch, *current.repetitions), seed[1]
    return TableSeed(seed) if current.tables else seed


def _reorderings(node: nodes.Node) -> int:
    below = max(map(_reorderings, node.inputs), default=0)
    return below + isinstance(node, nodes.Sample | nodes.ShuffleBuffer)


def _picked(node: nodes.Node, current: EpochContext, picks: IndexMap) -> Order:
    order = order_of(node.input, current)
    return lambda positions: order(picks(positions))


def _batches(order: Order, rows: int, size: int, epoch: int) -> Order:
    offsets = np.arange(min(size, rows))

    def batches(numbers: Array) -> list[RowRef]:
        positions = (numbers[:, None] * size + offsets).ravel()
        refs = order(positions[positions < rows])
        ends = np.minimum(rows - numbers * size, size).cumsum().tolist()
        return [
            BatchRef(epoch, number, refs[start:end])
            for number, (start, end) in zip(numbers.tolist(), itertools.pairwise([0, *ends]), strict=True)
        ]

    return batches


def _bucketed(order: Order, buckets: Buckets, epoch: int) -> Order:
    """The batches that a `BucketStream` would make of all source rows."""
    assert buckets.row_sizes is not None
    n = len(buckets.row_sizes)
    runs = np.array_split(np.arange(n), -(-n // _SOURCES_AT_ONCE))
    sources = np.concatenate([np.array(order(positions)) for positions in runs])
    numbers = buckets.numbers_of(buckets.row_sizes)[sources]
    by_bucket, counts = numbers.argsort(kind="stable"), np.bincount(numbers).tolist()
    spans = []
    for number, (count, end) in enumerate(zip(counts, itertools.accumulate(counts), strict=True)):
        starts = np.arange(end - count, end, buckets.sizes[number])
        ends = np.minimum(starts + buckets.sizes[number], end)
        is_full = ends - starts == buckets.sizes[number]
        spans.append([np.where(is_full, by_bucket[ends - 1], n + number), starts, ends])
    finished_at, starts, ends = np.concatenate(spans, axis=1)
    in_turn, rows = finished_at.argsort(), sources[by_bucket]
    return lambda positions: [
        BatchRef(epoch, position, rows[starts[batch] : ends[batch]].tolist())
        for position, batch in zip(positions.tolist(), in_turn[positions].tolist(), strict=True)
    ]


def _repeated(node: nodes.Repeat, current: EpochContext) -> Order:
    repetition = recently_used(lambda number: order_of(node.input, current.repetition(number)))
    return lambda positions: from_parts(repetition, *np.divmod(positions, node.input.length or 1))


def _concatenated(node: nodes.Concat, current: EpochContext) -> Order:
    starts = [0]
    for child in node.inputs[:-1]:
        starts.append(min(starts[-1] + (child.length or 0), nodes.ENDLESS))
    offsets = np.array(starts)

    @functools.cache
    def part(number: int) -> Order:
        order = order_of(node.inputs[number], current.branch(number))
        return lambda positions: [ConcatRef(number, ref) for ref in order(positions)]

    def order(positions: Array) -> list[RowRef]:
        numbers = np.searchsorted(offsets, positions, side="right") - 1
        return from_parts(part, numbers, positions - offsets[numbers])

    return order


def _redealt(node: Redealt, current: EpochContext) -> Order:
    shard = functools.cache(lambda number: order_of(node.inputs[number], current))

    def order(positions: Array) -> list[RowRef]:
        turns = node.dealt + (node.shard_id + positions * node.num_shards) % node.left
        within, numbers = np.divmod(turns, len(node.inputs))
        return from_parts(shard, numbers, within)

    return order


def from_parts(part: Callable[[int], Order], numbers: Array, positions: Array) -> list[RowRef]:
    """Look up `positions[i]` in part `numbers[i]`, asking each part once."""
    if not np.count_nonzero(numbers != numbers[0]):
        return part(int(numbers[0]))(positions)
    found = {number: iter(part(number)(positions[places])) for number, places in grouped(numbers)}
    return [next(found[number]) for number in numbers.tolist()]
