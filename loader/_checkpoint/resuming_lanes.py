"""How a rank takes over lanes from the old ranks, or is dealt what remains of all of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from loader._checkpoint.lane_positions import above_the_lanes, recounted, with_lanes
from loader._checkpoint.moving import Mover, first_needed
from loader._checkpoint.old_job import OldJob
from loader._checkpoint.outline import Outline
from loader._checkpoint.remaining import Standing, obstacle, redealt
from loader._checkpoint.state import Cursor
from loader._operators.base.positions import Position
from loader._operators.lanes import LanesState
from loader._plan.lanes import lane_of
from loader._plan.planner import Plan


class NewJob:
    """This rank of the job that goes on. `shards` has `(num_shards, shard_id)` of each sharded source."""

    def __init__(self, outline: Outline, plan: Plan, shards: Sequence[tuple[int, int]]) -> None:
        self.outline, self.plan, self.shards = outline, plan, shards
        self._ranks, self._rank = max(shards, default=(1, 0))
        self._own_lanes = range(self._rank, plan.lanes, self._ranks)

    def going_on(self, old: OldJob, cursor: Cursor, is_level: bool, is_changed: bool) -> Cursor:
        """The cursor in the epoch of `cursor`. Unless the old job `is_level`, some ranks are past it."""
        keeps_lanes = is_level and old.lanes == self.plan.lanes
        mover = Mover(old.outline, self.outline) if is_changed else None
        needed = self._own_lanes if keeps_lanes else range(old.lanes)
        standings = [self._standing(old, lane, cursor, mover) for lane in needed]
        furthest = max((each.position for each in standings if each), key=lambda position: position.number)
        is_alone = keeps_lanes and old.lanes == old.ranks == self._ranks
        if self.plan.root.indexed:
            if not is_alone:
                raise old.cannot_go_on("it has become indexed as well")
            return dataclasses.replace(
                cursor, position=first_needed(furthest), start=Position(0, furthest.state)
            )
        if is_alone:
            return dataclasses.replace(cursor, start=furthest)
        lanes = [each and self._at_the_lane(each) for each in standings]
        counts = self._counts(old, furthest)
        if not keeps_lanes:
            merged = self._merged(self._dealt(old, lanes), LanesState())
            return cursor.dealt_anew(with_lanes(self.outline, furthest, merged, counts))
        seeds = tuple(each.current.seed[0] for each in lanes if each)
        turn = -((self._rank - old.next_lane()) // self._ranks) % len(self._own_lanes)
        state = LanesState(turn, seeds if len(set(seeds)) > 1 else ())
        merged = self._merged([each.position for each in lanes if each], state)
        start = with_lanes(self.outline, furthest, merged, counts)
        return dataclasses.replace(
            cursor, seed=seeds[0], position=self._steps(old, cursor, counts), padding=0, start=start
        )

    def _standing(self, old: OldJob, lane: int, first: Cursor, mover: Mover | None) -> Standing | None:
        """Where an old lane stands in the new pipeline, or None if it has finished the epoch of `first`."""
        cursor, position = old.lane(lane)
        if cursor.epoch != first.epoch:
            return None
        shard = (old.lanes, lane) if len(set(self.shards)) == 1 else None
        current = dataclasses.replace(cursor, first_epoch=first.first_epoch).pass_over(self.plan.root, shard)
        return Standing(current, position if mover is None else mover.moved(position, current))

    def _at_the_lane(self, standing: Standing) -> Standing:
        current = standing.current
        *above, (_, position) = above_the_lanes(self.outline, standing.position)
        for outline, _ in above:
            current = outline.node.input_pass(0, current)
        return Standing(current, position)

    def _dealt(self, old: OldJob, lanes: Sequence[Standing | None]) -> list[Position]:
        root = lane_of(self.plan.root)
        if reason := obstacle(root):
            raise old.cannot_go_on(f"it is not indexed, and {reason}")
        return [redealt(root, lanes, (self.plan.lanes, lane)) for lane in self._own_lanes]

    def _merged(self, positions: list[Position], state: LanesState) -> Position:
        return Position(0, state, tuple(positions)) if len(positions) > 1 else positions[0]

    def _counts(self, old: OldJob, position: Position) -> list[int]:
        """How far each `take` and `skip` after the lanes has got, from the root down."""
        earlier = (each for each in old.outline.steps if each.kind in ("take", "skip"))
        *above, _ = above_the_lanes(self.outline, position)
        return [
            recounted(next(earlier, each), each, at.number, old.rank_counts)
            for each, at in above
            if each.kind in ("take", "skip")
        ]

    def _steps(self, old: OldJob, cursor: Cursor, counts: list[int]) -> int:
        """The steps in which these ranks would have come as far."""
        if self.outline.steps[0].kind == "take":
            return counts[0]
        rows = (cursor.position - cursor.padding) * old.ranks * old.outline.rows_per_step()
        return rows // (self._ranks * self.outline.rows_per_step())
