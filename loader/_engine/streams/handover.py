"""Hands the rest of an epoch that is not indexed to another number of shards.

Each old shard had read its source rows up to some position, its frontier. What it had read and not delivered
is its tail, which one new shard finishes by running the old shard's streams, with the sources cut off at the
frontier. The rows past all frontiers are dealt anew.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from loader._core.dtypes import Array
from loader._core.settings import ErrorSamplesMode
from loader._engine import orders
from loader._engine.checkpoints import BEGINNING, Checkpoint
from loader._engine.epochs import Dealing, EpochContext, Frontier, Frontiers, Handover, Tail
from loader._engine.orders import Positions
from loader._engine.refs import RowRef
from loader._engine.streams.replays import is_replayed
from loader._plan import nodes, resharding
from loader._plan.batching import Batch, Unbatch, is_batched
from loader._plan.mixing import Mix
from loader._plan.nodes import ENDLESS, Node
from loader._plan.packing import Pack
from loader._plan.planner import Plan, shards_of
from loader._plan.scan import Scan

_FINISHED = Frontier(ENDLESS, 0)


def goes_on_below(node: Node, plan: Plan) -> bool:
    """Whether the tails and the new rows are joined below this node, which then batches from both."""
    if isinstance(node, nodes.Barrier):
        return is_batched(node) and plan.settings.error_samples_mode is not ErrorSamplesMode.REPLACE
    passes = isinstance(node, nodes.RowWise | nodes.Take | nodes.ShuffleBuffer | Batch)
    return passes and orders.positional(node) is None


def obstacle(plan: Plan) -> str | None:
    """Why a plan that is not indexed cannot be handed over, if it cannot."""
    node = plan.root
    while isinstance(node, nodes.RowWise) or (isinstance(node, nodes.Barrier) and goes_on_below(node, plan)):
        node = node.input
    if isinstance(node, nodes.Take):
        node = node.input
    return _obstacle_below(node, 0)


def _obstacle_below(node: Node, repeats: int) -> str | None:
    if orders.positional(node) is not None or isinstance(node, Scan):
        return None if shards_of(node) else "one of the parts of its mix is not sharded"
    repeats += isinstance(node, nodes.Repeat)
    if is_replayed(node):
        return "it has a generator, a sampler of the user's or a callable batch size"
    passes = nodes.RowWise | nodes.Barrier | nodes.Repeat | nodes.ShuffleBuffer | Batch | Unbatch | Mix | Pack
    if not isinstance(node, passes) or repeats > 1:
        return f"it has {node.label} over rows that cannot be reached by index"
    return next(filter(None, (_obstacle_below(child, repeats) for child in node.inputs)), None)


def hand_over(
    plan: Plan,
    old: Sequence[tuple[int, Handover | None, Checkpoint | None]],
    steps: int,
    shard: tuple[int, int],
) -> Handover:
    """What `shard` does next. `old` has each one's seed, handover and, unless it ended, checkpoint."""
    earlier = next((handed for _, handed, _ in old if handed), Handover([], [], 0))
    frontiers: list[Frontiers] = []
    tails: list[Tail] = []
    for shard_id, (seed, handed, checkpoint) in enumerate(old):
        if checkpoint is None:
            frontiers.append({-1: _FINISHED})
            continue
        own = _at_the_join(plan, checkpoint)
        if handed is not None:
            begun = dict(zip(own.array("parts").tolist(), own.inputs, strict=True))
            tails += (
                tail._replace(checkpoint=begun.get(number, tail.checkpoint))
                for number, tail in enumerate(handed.tails)
                if number in begun or number > max(begun, default=-1)
            )
            own = begun.get(len(handed.tails), BEGINNING)
        frontiers.append(_frontiers_of(own))
        tails.append(Tail(len(earlier.history), shard_id, seed, own))
    return Handover([*earlier.history, frontiers], tails[shard[1] :: shard[0]], earlier.steps + steps)


def _at_the_join(plan: Plan, checkpoint: Checkpoint) -> Checkpoint:
    node = plan.root
    while goes_on_below(node, plan):
        checkpoint, node = checkpoint if isinstance(node, nodes.RowWise) else checkpoint.input(), node.input
    return checkpoint


def _frontiers_of(checkpoint: Checkpoint) -> Frontiers:
    """The last of a source's streams is that of its latest repetition."""
    sources = (below for below in checkpoint.walk() if "source" in below.fields)
    return {each.number("source"): _frontier_of(each) for each in sources}


def _frontier_of(source: Checkpoint) -> Frontier:
    fields = {name: source.array(name).tolist() for name in source.fields} if "seed" in source.fields else {}
    return Frontier(source.number("repetition"), source.wanted.start, fields)


def context_of(tail: Tail | None, handed: Handover, current: EpochContext, plan: Plan) -> EpochContext:
    """The pass of a tail, which draws as its old shard did, or with None that of the rows dealt anew."""
    shards = shards_of(plan.root)
    if tail is None:
        dealing = Dealing(handed.history, len(handed.history), *shards[0])
        return dataclasses.replace(current, dealing=dealing)
    dealing = Dealing(handed.history, tail.generation, len(handed.history[tail.generation]), tail.shard_id)
    seed = tail.seed, current.epoch, ((dealing.num_shards, tail.shard_id),) * len(shards), tail.generation
    return dataclasses.replace(current, seed=seed, dealing=dealing)


def positions_of(node: Node, source: int, current: EpochContext) -> Positions:
    """The rows of an indexed node in this pass. `source` names it in the frontiers."""
    whole, dealing = orders.positions_of(node, current), current.dealing
    if dealing is None:
        return whole
    repetition = current.latest_repetition
    history = dealing.history
    ids = [range(len(generation)) for generation in history]

    def frontier(generation: int, shard_id: int) -> int:
        frontiers = history[generation][shard_id]
        reached, position, _ = frontiers.get(source, frontiers.get(-1, Frontier(0, 0)))
        return position if reached == repetition else ENDLESS * (reached > repetition)

    def share(generation: int, num_shards: int, shard_id: int, padded: bool) -> Positions:
        if not any(frontier(earlier, old_id) for earlier in range(generation) for old_id in ids[earlier]):
            fresh = resharding.as_shard(node, num_shards, shard_id)
            rows = orders.positions_of(fresh, current)
            return rows if padded else rows._replace(length=resharding.unpadded_length(fresh))
        rest = unread(generation - 1)
        length = max(0, -(-(rest.length - shard_id) // num_shards))
        return whole._replace(length=length, order=lambda places: rest.order(shard_id + places * num_shards))

    @functools.cache
    def unread(generation: int) -> Positions:
        shares = [share(generation, len(ids[generation]), shard_id, False) for shard_id in ids[generation]]
        return _in_turn(shares, [frontier(generation, shard_id) for shard_id in ids[generation]])

    rows = share(dealing.generation, dealing.num_shards, dealing.shard_id, True)
    if dealing.generation == len(history):
        return rows
    return rows._replace(length=min(rows.length, frontier(dealing.generation, dealing.shard_id)))


def _in_turn(shares: Sequence[Positions], starts: Sequence[int]) -> Positions:
    """The rows of several shares from their `starts` on, one from each in turn while it has any."""
    longest = ENDLESS // len(shares)
    left = np.array(
        [min(longest, max(0, share.length - start)) for share, start in zip(shares, starts, strict=True)]
    )
    by_length = left.argsort(kind="stable")
    # In stretch `k`, the `k` shortest shares have ended.
    first_turns, active = np.append(0, left[by_length]), np.arange(len(shares), 0, -1)
    first_places = np.append(0, (np.diff(first_turns) * active).cumsum())

    def order(places: Array) -> list[RowRef]:
        stretches = first_places.searchsorted(places, "right") - 1
        turns, within = np.divmod(places - first_places[stretches], active[stretches])
        numbers = by_length[stretches + within]
        positions = np.array(starts)[numbers] + first_turns[stretches] + turns
        return orders.from_parts(lambda number: shares[number].order, numbers, positions)

    return shares[0]._replace(length=int(first_places[-1]), order=order)
