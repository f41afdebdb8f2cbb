"""The keys of indexed nodes, by arithmetic on positions. No row is loaded to find them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from loader.dtypes import Array
from loader.engine.keys import BATCH, PART, ZIP, Key, Pass
from loader.plan import nodes
from loader.plan.batching import Batch, is_batched
from loader.plan.picks import Picker, Picks, permutation
from loader.plan.resharding import Redealt
from loader.randomness import generator_for

Order = Callable[[Array], list[Key]]
"""Maps positions in one pass of a node to their keys."""

_BLOCK_ROWS = 256


def keys_in_order(node: nodes.Node, current: Pass, start: int = 0) -> Iterator[Key]:
    """Yield an indexed node's keys from position `start` on."""
    length = node.length or 0
    if start < length:
        order = order_of(node, current)
        block = 1 if is_batched(node) else _BLOCK_ROWS
        for first in range(start, length, block):
            yield from order(np.arange(first, min(first + block, length)))


def order_of(node: nodes.Node, current: Pass) -> Order:
    """Build the order of one pass over an indexed node."""
    match node:
        case nodes.Read():
            return np.ndarray.tolist
        case nodes.Sample(picker=Picker() as picker):
            return _picked(node, current, picker.pick(node.input.length or 0, order_key(node, current)))
        case nodes.ShuffleBuffer():
            return _picked(node, current, _buffered(node.length or 0, node.size, order_key(node, current)))
        case nodes.Skip(count=count):
            return _picked(node, current, lambda positions: positions + count)
        case nodes.FixedOrder():
            return order_of(node.input, current.fixed(node.seed))
        case Batch(size=int() as size):
            return _batches(order_of(node.input, current), node.input.length or 0, size, current.epoch)
        case nodes.Zip():
            orders = [order_of(child, current.branch(number)) for number, child in enumerate(node.inputs)]
            return lambda positions: [
                (ZIP, keys) for keys in zip(*(order(positions) for order in orders), strict=True)
            ]
        case nodes.Repeat():
            return _repeated(node, current)
        case nodes.Concat():
            return _concatenated(node, current)
        case Redealt():
            return _redealt(node, current)
        case _:
            return order_of(node.input, current)


def order_key(node: nodes.Node, current: Pass) -> object:
    """The key of a node's random order. It differs from those of the shuffles below it."""
    return current.order_key, _reorderings(node)


def _reorderings(node: nodes.Node) -> int:
    below = max(map(_reorderings, node.inputs), default=0)
    return below + isinstance(node, nodes.Sample | nodes.ShuffleBuffer)


def _picked(node: nodes.Node, current: Pass, picks: Picks) -> Order:
    order = order_of(node.input, current)
    return lambda positions: order(picks(positions))


def _batches(order: Order, rows: int, size: int, epoch: int) -> Order:
    return lambda positions: [
        (BATCH, epoch, number, order(np.arange(number * size, min((number + 1) * size, rows))))
        for number in positions.tolist()
    ]


def slot_draws(key: object) -> np.random.Generator:
    """Draws the slots that a shuffle buffer empties while its input lasts. `key`'s permutation drains it."""
    return generator_for(key, "slots")


def _buffered(n: int, size: int, key: object) -> Picks:
    """The order in which `n` rows leave a shuffle buffer, as they would from a stream, all at once."""
    drain = permutation(min(n, size), key)
    if n <= size:
        return drain
    # Each slot is filled first by its own row, then by row `size + t` whenever step `t` draws it.
    slots = np.concatenate([np.arange(size), slot_draws(key).integers(size, size=n - size)])
    slots = slots.astype(np.min_scalar_type(size - 1))  # NumPy sorts 16 bits or fewer in linear time
    by_slot = np.argsort(slots, kind="stable")
    displaced = by_slot[1:] >= size
    order = np.empty(n, np.int64)
    order[by_slot[1:][displaced] - size] = by_slot[:-1][displaced]
    order[n - size :] = by_slot[np.append(~displaced, True)][drain(np.arange(size))]
    return order.take


def _repeated(node: nodes.Repeat, current: Pass) -> Order:
    recent: dict[int, Order] = {}
    room, furthest = 2, -1

    def lap(number: int) -> Order:
        nonlocal room, furthest
        if number not in recent and number <= furthest:
            room += 1  # a shuffle above mixes laps, and building one costs a whole permutation
        furthest = max(furthest, number)
        recent[number] = recent.pop(number) if number in recent else order_of(node.input, current.lap(number))
        if len(recent) > room:
            del recent[next(iter(recent))]
        return recent[number]

    return lambda positions: _from_parts(lap, *np.divmod(positions, node.input.length or 1))


def _concatenated(node: nodes.Concat, current: Pass) -> Order:
    starts = [0]
    for child in node.inputs[:-1]:
        starts.append(min(starts[-1] + (child.length or 0), nodes.ENDLESS))
    offsets = np.array(starts)

    @functools.cache
    def part(number: int) -> Order:
        order = order_of(node.inputs[number], current.branch(number))
        return lambda positions: [(PART, number, key) for key in order(positions)]

    def order(positions: Array) -> list[Key]:
        numbers = np.searchsorted(offsets, positions, side="right") - 1
        return _from_parts(part, numbers, positions - offsets[numbers])

    return order


def _redealt(node: Redealt, current: Pass) -> Order:
    shard = functools.cache(lambda number: order_of(node.inputs[number], current))

    def order(positions: Array) -> list[Key]:
        turns = node.dealt + (node.shard_id + positions * node.num_shards) % node.left
        within, numbers = np.divmod(turns, len(node.inputs))
        return _from_parts(shard, numbers, within)

    return order


def _from_parts(part: Callable[[int], Order], numbers: Array, positions: Array) -> list[Key]:
    """Look up `positions[i]` in part `numbers[i]`, asking each part once."""
    distinct = sorted(set(numbers.tolist()))
    if len(distinct) == 1:
        return part(distinct[0])(positions)
    found = {number: iter(part(number)(positions[numbers == number])) for number in distinct}
    return [next(found[number]) for number in numbers.tolist()]
