"""How an indexed pipeline goes on with another number of ranks or another batch size."""

from __future__ import annotations

from loader._checkpoint.lane_positions import recounted
from loader._checkpoint.moving import has_same_order
from loader._checkpoint.old_job import OldJob
from loader._checkpoint.outline import Outline
from loader._checkpoint.state import Cursor
from loader._operators.base.node import ENDLESS
from loader._operators.base.positions import Position
from loader._operators.indexed import Dealt


def dealt_anew(old: OldJob, new: Outline, cursor: Cursor) -> Cursor:
    """The rows that the old ranks had left are taken from them in turn, and dealt to the new ones.

    That is the order in which the old job would have given them, so equal global batches stay the same.
    """
    cursors = old.glances()
    unfinished = next(rank for rank, each in enumerate(cursors) if each.epoch == cursor.epoch)
    before = Dealt(*old.lane(unfinished)[1].state)
    old_take, new_take = old.outline.last("take"), new.last("take")
    steps, earlier_steps = None, 0
    if old_take and new_take and _counts_steps(old.outline, old_take, new, before):
        steps = recounted(old_take, new_take, (before.steps or 0) + cursor.position, old.rank_counts)
        if not before.history:
            earlier_steps = old_take.numbers["carries"] * (cursor.epoch - cursor.first_epoch)
    past_take = steps is not None
    if not has_same_order(old.outline.below_batches(past_take), new.below_batches(past_take)):
        raise old.cannot_go_on("its order has changed as well")
    rows = old.outline.rows_per_step(past_take)
    starts = (
        (earlier_steps + each.position) * rows if each.epoch == cursor.epoch else ENDLESS for each in cursors
    )
    generation = tuple(range(old.ranks)), tuple(starts)
    return cursor.dealt_anew(Position(0, Dealt((*before.history, generation), True, steps)))


def _counts_steps(old: Outline, take: Outline, new: Outline, before: Dealt) -> bool:
    """Whether a last `take` goes on counting steps. Otherwise the batches that it had left are dealt."""
    if before.history:
        return before.steps is not None
    is_last = take is old.steps[0]
    return is_last and (bool(take.numbers["carries"]) or old.rows_per_step() != new.rows_per_step())
