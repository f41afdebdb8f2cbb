"""Turns stored states into the cursor to go on from, also when the number of shards has changed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from loader._engine.checkpoints import BEGINNING
from loader._engine.state import Checkpoints, Cursor, Stored
from loader._engine.streams import handover
from loader._plan import resharding
from loader._plan.nodes import Node
from loader._plan.planner import Plan, shards_of


def shard_counts(root: Node) -> list[int]:
    """The numbers of shards that a plan's sources are split into. There is usually one, or none."""
    return sorted({count for count, _ in shards_of(root)})


def cursor_from(states: Sequence[Stored], root: Node, plan: Plan, has_all: bool) -> Cursor:
    """The cursor of this shard. `states` has one, or with `has_all` that of every old shard."""
    shards, old_counts = shards_of(root), states[0].num_shards
    if has_all:
        states = _by_shard(states)
    own = states[shards[0][1] % len(states)] if shards else states[0]
    epoch = min(stored.cursor.epoch for stored in states)
    unfinished = [stored.cursor for stored in states if stored.cursor.epoch == epoch]
    has_begun = len(unfinished) < len(states) or any(_is_in_mid_epoch(cursor) for cursor in unfinished)
    if old_counts == shard_counts(root) or not has_begun:
        if own.cursor.checkpoints.first and own.shard_ids != sorted({shard_id for _, shard_id in shards}):
            _forget_checkpoint(own)
        return own.cursor
    obstacle = _obstacle(states, root, plan, has_all)
    if obstacle is None and any(stored.cursor.position for stored in states if stored.cursor.epoch > epoch):
        obstacle = "the states are from the middle of different epochs"
    if obstacle is not None:
        raise ValueError(
            f"The state has num_shards {old_counts} and this pipeline has {shard_counts(root)}. "
            f"The pipeline cannot change its number of shards in mid-epoch, because {obstacle}."
        )
    cursor = dataclasses.replace(unfinished[0], seed=own.cursor.seed, position=0, checkpoints=Checkpoints())
    if plan.root.indexed:
        cursor.dealt += (
            sum(each.position for each in unfinished)
            * resharding.rows_per_step(root)
            * (1 if has_all else old_counts[0])
        )
        cursor.first_shards = cursor.first_shards or old_counts[0]
        return cursor
    old = [
        (each.seed, each.handover, each.checkpoints.first or BEGINNING if each.epoch == epoch else None)
        for each in (stored.cursor for stored in states)
    ]
    cursor.handover = handover.hand_over(plan, old, max(each.position for each in unfinished), shards[0])
    return cursor


def _is_in_mid_epoch(cursor: Cursor) -> bool:
    return bool(cursor.position or cursor.first_shards or cursor.handover)


def _forget_checkpoint(stored: Stored) -> None:
    """A trainer may hand every rank the state of rank 0. That says how many steps to replay, and no more."""
    if stored.cursor.handover is not None:
        raise ValueError(
            f"The state is that of shard {stored.shard_ids[0]}, and fits no other in this epoch."
        )
    stored.cursor.checkpoints = Checkpoints(stored.cursor.position)


def _by_shard(states: Sequence[Stored]) -> Sequence[Stored]:
    counts = states[0].num_shards
    if any(not stored.shard_ids for stored in states):  # unsharded, or of version 1: as they are listed
        found = list(range(len(states)))
    else:
        states = sorted(states, key=lambda stored: stored.shard_ids)
        found = [stored.shard_ids[0] for stored in states]
    if found != list(range(max(counts, default=1))) or any(stored.num_shards != counts for stored in states):
        raise ValueError(
            f"A list of states needs one from each of the {max(counts, default=1)} shards of one run, "
            f"got those of the shards {found!r:.200}."
        )
    return states


def _obstacle(states: Sequence[Stored], root: Node, plan: Plan, has_all: bool) -> str | None:
    cursors, old_counts = [stored.cursor for stored in states], states[0].num_shards
    if not len(old_counts) == len(set(shards_of(root))) == 1:
        return "its sources are sharded in different ways"
    if plan.root.indexed:
        if len({(cursor.epoch, cursor.position) for cursor in cursors}) > 1:
            return "the shards had taken different numbers of steps"
        is_even = resharding.can_redeal(root, cursors[0].first_shards or old_counts[0])
        return None if is_even else "its offset makes the shards uneven"
    if (obstacle := handover.obstacle(plan)) is not None:
        return f"it is not indexed, and {obstacle}"
    if any(cursor.position and cursor.checkpoints.first is None for cursor in cursors):
        return "it is not indexed, and the state only counts steps. Take a step on the old shards first"
    return None if has_all else "it is not indexed, and so needs a list of the states of all old shards"
