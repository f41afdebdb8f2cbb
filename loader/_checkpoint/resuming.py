"""Turns stored states into the cursor to go on from, also when the number of shards has changed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from loader._checkpoint.remaining import Standing, obstacle, redealt
from loader._checkpoint.state import Cursor, Stored
from loader._operators.base.node import Node, shards_of
from loader._operators.base.positions import BEGINNING
from loader._plan.planner import Plan


def shard_counts(root: Node) -> list[int]:
    """The numbers of shards that a plan's sources are split into. There is usually one, or none."""
    return sorted({count for count, _ in shards_of(root)})


def cursor_from(states: Sequence[Stored], plan: Plan, has_all: bool) -> Cursor:
    """The cursor of this shard. `states` has one, or with `has_all` that of every old shard."""
    root = plan.root
    shards, old_counts = shards_of(root), states[0].num_shards
    if has_all:
        states = _by_shard(states)
    own = states[shards[0][1] % len(states)] if shards else states[0]
    epoch = min(stored.cursor.epoch for stored in states)
    unfinished = [stored.cursor for stored in states if stored.cursor.epoch == epoch]
    has_begun = len(unfinished) < len(states) or any(each.position or each.generation for each in unfinished)
    if old_counts == shard_counts(root) or not has_begun:
        if not root.indexed and own.shard_ids != sorted({shard_id for _, shard_id in shards}):
            _forget_position(own)
        return own.cursor
    if obstacle := _obstacle(states, root, has_all, epoch):
        raise ValueError(
            f"The state has num_shards {old_counts} and this pipeline has {shard_counts(root)}. "
            f"The pipeline cannot change its number of shards in mid-epoch, because {obstacle}."
        )
    cursors = [stored.cursor for stored in states] if has_all else [own.cursor] * old_counts[0]
    old = [
        _standing(cursor, root, (len(cursors), shard_id)) if cursor.epoch == epoch else None
        for shard_id, cursor in enumerate(cursors)
    ]
    first = unfinished[0]
    start = redealt(root, old, shards[0])
    return dataclasses.replace(
        first, seed=own.cursor.seed, position=0, generation=first.generation + 1, start=start
    )


def _standing(cursor: Cursor, root: Node, shard: tuple[int, int]) -> Standing:
    position = cursor.start or BEGINNING
    if root.indexed:
        position = position._replace(number=cursor.position)
    return Standing(cursor.pass_over(root, cursor.epoch, shard), position)


def _forget_position(stored: Stored) -> None:
    """A trainer may hand every rank the state of rank 0. That says how many steps to replay, and no more."""
    if stored.cursor.generation:
        raise ValueError(
            f"The state is that of shard {stored.shard_ids[0]}, and fits no other in this epoch."
        )
    stored.cursor.start = None


def _by_shard(states: Sequence[Stored]) -> Sequence[Stored]:
    counts = states[0].num_shards
    if any(not stored.shard_ids for stored in states):  # then they count as they are listed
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


def _obstacle(states: Sequence[Stored], root: Node, has_all: bool, epoch: int) -> str | None:
    cursors, old_counts = [stored.cursor for stored in states], states[0].num_shards
    if not len(old_counts) == len(set(shards_of(root))) == 1:
        return "its sources are sharded in different ways"
    if any(cursor.position for cursor in cursors if cursor.epoch > epoch):
        return "the states are from the middle of different epochs"
    if root.indexed:
        return None
    if (reason := obstacle(root)) is not None:
        return f"it is not indexed, and {reason}"
    if any(cursor.position and cursor.start is None for cursor in cursors):
        return "it is not indexed, and the state only counts steps. Take a step on the old shards first"
    return None if has_all else "it is not indexed, and so needs a list of the states of all old shards"
