"""Turns stored states into the cursor to go on from, on any number of ranks and in a changed pipeline."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from loader._checkpoint.changes import Change
from loader._checkpoint.old_job import OldJob
from loader._checkpoint.outline import Outline
from loader._checkpoint.resuming_indexed import dealt_anew
from loader._checkpoint.resuming_lanes import NewJob
from loader._checkpoint.state import Cursor

_MOST_NAMED = 10


def check_unchanged(changes: Sequence[Change]) -> None:
    """Raise ValueError for the changes after which it is not plain how to go on."""
    if named := [text for text, is_harmless in changes if not is_harmless]:
        raise ValueError(
            f"The state is from another pipeline. {' '.join(named[:_MOST_NAMED])} "
            "To go on from what is left of each source, pass strict=False."
        )


def cursor_from(old: OldJob, new: NewJob, changes: Sequence[Change]) -> Cursor:
    """Where this rank goes on. Raises ValueError if it cannot."""
    own = dataclasses.replace(old.cursor_in(old.own), lanes=new.plan.lanes)
    is_altered = not all(change.is_harmless for change in changes)
    keeps_ranks = old.own.num_shards == sorted({count for count, _ in new.shards})
    keeps_lanes = keeps_ranks and old.lanes == new.plan.lanes
    if keeps_ranks and not old.is_indexed and old.own.shard_ids != sorted({rank for _, rank in new.shards}):
        return _only_its_steps(own, old, is_altered)
    if keeps_lanes and not changes:
        return own
    cursors = [own] if keeps_lanes else old.glances()
    first = min(cursors, key=lambda cursor: cursor.epoch)
    is_level = all(each.epoch == first.epoch for each in cursors)
    first_epoch = _first_epoch(first, old, new.outline)
    if is_level and not any(each.position or each.start for each in cursors):
        return dataclasses.replace(own, first_epoch=first_epoch)
    if any(each.position for each in cursors if each.epoch > first.epoch):
        raise old.cannot_go_on("the states are from the middle of different epochs")
    if not keeps_ranks and not len(old.own.num_shards) == len(set(new.shards)) == 1:
        raise old.cannot_go_on("its sources are sharded in different ways")
    if not (keeps_lanes or old.is_complete):
        raise old.cannot_go_on("it is not indexed, and so needs a list of the states of all old shards")
    if not old.is_indexed and any(each.position and each.start is None for each in cursors):
        raise old.cannot_go_on("the state only counts steps. Take a step in the old pipeline first")
    start = dataclasses.replace(
        first, seed=own.seed, lanes=own.lanes, counted=own.counted, first_epoch=first_epoch
    )
    keeps_batches = old.outline.rows_per_step() == new.outline.rows_per_step()
    if old.is_indexed and new.plan.root.indexed and not (keeps_ranks and keeps_batches):
        return dealt_anew(old, new.outline, start)
    cursor = new.going_on(old, start, is_level, bool(changes))
    if is_altered and cursor.generation == first.generation:
        cursor.generation += 1  # no replay of its steps would arrive here
    return cursor


def _only_its_steps(cursor: Cursor, old: OldJob, is_altered: bool) -> Cursor:
    """A trainer may hand every rank the state of rank 0. That says how many steps to replay."""
    if cursor.generation or (is_altered and cursor.start):
        raise ValueError(
            f"The state is that of shard {old.own.shard_ids[0]}, and fits no other in this epoch."
        )
    return dataclasses.replace(cursor, start=None, padding=0)


def _first_epoch(cursor: Cursor, old: OldJob, new: Outline) -> int:
    """An endless source is read in the order of this epoch, unless a `take` has been carrying it on."""
    if not old.outline.carries_on:
        return cursor.epoch if new.carries_on else 0
    if not new.carries_on and cursor.epoch != cursor.first_epoch:
        raise old.cannot_go_on("its take() has been removed after the first epoch")
    return cursor.first_epoch
