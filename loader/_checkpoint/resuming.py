"""Turns stored states into the cursor to go on from, on any number of ranks and in a changed pipeline."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from loader._checkpoint.changes import changes_between
from loader._checkpoint.lane_positions import above_the_lanes, at_the_lanes, recounted, with_lanes
from loader._checkpoint.moving import Mover, first_needed, has_same_order
from loader._checkpoint.outline import Outline
from loader._checkpoint.remaining import Standing, obstacle, redealt
from loader._checkpoint.state import Cursor, Stored
from loader._operators.base.node import ENDLESS
from loader._operators.base.positions import BEGINNING, Position
from loader._operators.indexed import Dealt
from loader._operators.lanes import LanesState
from loader._plan.lanes import lane_of
from loader._plan.planner import Plan

_MOST_NAMED = 10


class Resumption:
    """The way from some states into a pipeline.

    Args:
        states: One, or with `has_all` that of every old shard.
        shards: Those of the new pipeline.
        plan: Gives its plan in a job of so many lanes.
    """

    def __init__(
        self,
        states: Sequence[Stored],
        has_all: bool,
        new: Outline,
        shards: Sequence[tuple[int, int]],
        plan: Callable[[int], Plan],
    ) -> None:
        self._states = _by_shard(states) if has_all else states
        self._shards, (self._ranks, self._rank) = shards, max(shards, default=(1, 0))
        self._own = self._states[(shards[0][1] if shards else 0) % len(self._states)]
        self._old, self._new, self._plan = self._own.outline, new, plan(self._own.lanes)
        self._old_ranks = max(self._own.num_shards, default=1)
        self._has_all = has_all or self._old_ranks == 1 or self._was_indexed
        self.changes = changes_between(self._old, new, (self._old_ranks, self._ranks))
        self._mover = Mover(self._old, new)
        self._cursor_of = functools.cache(self._read_cursor)

    @property
    def _was_indexed(self) -> bool:
        return self._old.is_indexed and not any(each.kind == "barrier" for each in self._old.walk())

    def cursor(self, strict: bool) -> Cursor:
        """Where this rank goes on. Raises ValueError if it cannot, or with `strict` if that is not plain."""
        if strict and (named := [text for text, is_harmless in self.changes if not is_harmless]):
            raise ValueError(
                f"The state is from another pipeline. {' '.join(named[:_MOST_NAMED])} "
                "To go on from what is left of each source, pass strict=False."
            )
        own = dataclasses.replace(self._cursor_of(self._own), lanes=self._plan.lanes)
        keeps_ranks = self._own.num_shards == sorted({count for count, _ in self._shards})
        keeps_lanes = keeps_ranks and self._own.lanes == self._plan.lanes
        if (
            keeps_ranks
            and not self._was_indexed
            and self._own.shard_ids != sorted({n for _, n in self._shards})
        ):
            self._forget_position(own)
            return own
        if keeps_lanes and not self.changes:
            return own
        cursors = [self._cursor_of(each) for each in self._states] if not keeps_lanes else [own]
        first = min(cursors, key=lambda cursor: cursor.epoch)
        if all(each.epoch == first.epoch and not each.position and not each.start for each in cursors):
            return self._with_laps(own)
        if any(each.position for each in cursors if each.epoch > first.epoch):
            raise self._cannot("the states are from the middle of different epochs")
        if not keeps_ranks and not len(self._own.num_shards) == len(set(self._shards)) == 1:
            raise self._cannot("its sources are sharded in different ways")
        start = self._with_laps(dataclasses.replace(first, seed=own.seed, lanes=own.lanes))
        if not self._was_indexed and any(each.position and each.start is None for each in cursors):
            raise self._cannot("the state only counts steps. Take a step in the old pipeline first")
        if self._was_indexed and self._plan.root.indexed and not (keeps_ranks and self._keeps_batches()):
            return self._indexed(start)
        is_level = all(each.epoch == first.epoch for each in cursors)
        if not (keeps_lanes or self._has_all):
            raise self._cannot("it is not indexed, and so needs a list of the states of all old shards")
        return self._in_lanes(start, self._own.lanes == self._plan.lanes and is_level, keeps_lanes)

    def _read_cursor(self, stored: Stored) -> Cursor:
        """A run that has ended goes on in its epoch, if its last `take` has become longer."""
        cursor, old, new = stored.cursor(), self._old.last("take"), self._new.last("take")
        has_ended = not cursor.position and cursor.epoch == cursor.first_epoch + 1
        if not (
            has_ended
            and old
            and new
            and old.numbers["carries"]
            and old.inputs[0].last("batch") is self._old.last("batch")
        ):
            return cursor
        count = old.numbers["count"]
        if recounted(old, new, count, (self._old_ranks, self._ranks)) >= new.numbers["count"]:
            return cursor
        start = cursor.start and with_lanes(
            self._old, cursor.start, at_the_lanes(self._old, cursor.start), [count]
        )
        done = max(0, cursor.epochs_done - 1)
        return dataclasses.replace(
            cursor, epoch=cursor.first_epoch, epochs_done=done, position=count, start=start
        )

    def _with_laps(self, cursor: Cursor) -> Cursor:
        """An endless source is read in the order of this epoch, unless a `take` has been carrying it on."""
        carried, carries = (
            any(each.numbers.get("carries") for each in o.walk()) for o in (self._old, self._new)
        )
        if carried and not carries and cursor.epoch != cursor.first_epoch:
            raise self._cannot("its take() has been removed after the first epoch")
        return cursor if carried else dataclasses.replace(cursor, first_epoch=cursor.epoch if carries else 0)

    def _keeps_batches(self) -> bool:
        return _rows_per_step(self._old) == _rows_per_step(self._new)

    def _indexed(self, cursor: Cursor) -> Cursor:
        """The rows that the old ranks had left are taken from them in turn, and dealt to the new ones."""
        before = Dealt(*(cursor.start or BEGINNING).state)
        old_take, new_take = (
            next((n for n in _steps_of(o) if n.kind == "take"), None) for o in (self._old, self._new)
        )
        counts_steps = bool(old_take and new_take) and (
            before.steps is not None
            or (
                not before.history
                and (bool(old_take and old_take.numbers["carries"]) or not self._keeps_batches())
            )
        )
        old_rows, new_rows = (_below_batches(each, counts_steps) for each in (self._old, self._new))
        if not has_same_order(old_rows, new_rows):
            raise self._cannot("its order has changed as well")
        steps, earlier = None, 0
        if counts_steps and old_take and new_take:
            steps = recounted(
                old_take, new_take, (before.steps or 0) + cursor.position, (self._old_ranks, self._ranks)
            )
            earlier = (
                0 if before.history else old_take.numbers["carries"] * (cursor.epoch - cursor.first_epoch)
            )
        size = _rows_per_step(self._old, counts_steps)
        cursors = (self._cursor_of(self._state_of(rank)) for rank in range(self._old_ranks))
        starts = tuple(
            (earlier + each.position) * size if each.epoch == cursor.epoch else ENDLESS for each in cursors
        )
        state = Dealt((*before.history, (tuple(range(self._old_ranks)), starts)), True, steps)
        return _anew(cursor, Position(0, state))

    def _state_of(self, rank: int) -> Stored:
        return self._states[rank] if len(self._states) > 1 else self._own

    def _lane(self, lane: int, epoch: int) -> Standing | None:
        """Where an old lane stands in the new pipeline, or None if it has finished the epoch."""
        cursor, lanes = self._cursor_of(self._state_of(lane % self._old_ranks)), self._own.lanes
        if cursor.epoch != epoch:
            return None
        position = cursor.start or BEGINNING
        if self._was_indexed:
            position = position._replace(number=cursor.position)
        elif lanes != self._old_ranks:
            merged, place = at_the_lanes(self._old, position), lane // self._old_ranks
            position = with_lanes(self._old, position, merged.input(place))
            seeds = LanesState(*merged.state).seeds
            cursor = dataclasses.replace(cursor, seed=seeds[place]) if seeds else cursor
        shard = (lanes, lane) if len(set(self._shards)) == 1 else None
        current = self._with_laps(cursor).pass_over(self._plan.root, shard)
        return Standing(current, self._mover.moved(position, current) if self.changes else position)

    def _in_lanes(self, cursor: Cursor, lanes_go_on: bool, keeps_ranks: bool) -> Cursor:
        own_lanes = range(self._rank, self._plan.lanes, self._ranks)
        old = [
            self._lane(lane, cursor.epoch) for lane in (own_lanes if lanes_go_on else range(self._own.lanes))
        ]
        furthest = max(filter(None, old), key=lambda standing: standing.position.number)
        if self._plan.root.indexed:
            if not keeps_ranks:
                raise self._cannot("it has become indexed as well")
            return dataclasses.replace(
                cursor, position=first_needed(furthest.position), start=Position(0, furthest.position.state)
            )
        if keeps_ranks and len(own_lanes) == 1:
            return dataclasses.replace(cursor, start=furthest.position)
        lanes = [each and self._at_the_lane(each) for each in old]
        if lanes_go_on:
            positions = [each.position for each in lanes if each]
            seeds = tuple(each.current.seed[0] for each in lanes if each)
        else:
            root = lane_of(self._plan.root)
            if reason := obstacle(root):
                raise self._cannot(f"it is not indexed, and {reason}")
            positions, seeds = (
                [redealt(root, lanes, (self._plan.lanes, lane)) for lane in own_lanes],
                (cursor.seed,),
            )
        state = LanesState(self._turn(cursor) if lanes_go_on else 0, seeds if len(set(seeds)) > 1 else ())
        merged = Position(0, state, tuple(positions)) if len(own_lanes) > 1 else positions[0]
        counts = self._counts(furthest.position)
        start = with_lanes(self._new, furthest.position, merged, counts)
        if not lanes_go_on:
            return _anew(cursor, start)
        rows = (cursor.position - cursor.padding) * self._old_ranks * _rows_per_step(self._old)
        steps = counts[0] if counts and _steps_of(self._new)[0].kind == "take" else None
        steps = rows // (self._ranks * _rows_per_step(self._new)) if steps is None else steps
        return dataclasses.replace(cursor, seed=seeds[0], position=steps, padding=0, start=start)

    def _at_the_lane(self, standing: Standing) -> Standing:
        current = standing.current
        *above, (_, position) = above_the_lanes(self._new, standing.position)
        for outline, _ in above:
            current = outline.node.input_pass(0, current)
        return Standing(current, position)

    def _turn(self, cursor: Cursor) -> int:
        """The first of this rank's lanes that comes at or after the job's next one."""
        if self._own.lanes == self._old_ranks:
            return 0
        turn = LanesState(*at_the_lanes(self._old, cursor.start or BEGINNING).state).turn * self._old_ranks
        return -((self._rank - turn) // self._ranks) % (self._plan.lanes // self._ranks)

    def _counts(self, position: Position) -> list[int]:
        """How far each `take` and `skip` after the lanes has got, from the root down."""
        old = [each for each in self._old.chain() if each.kind in ("take", "skip")]
        *above, _ = above_the_lanes(self._new, position)
        new = [(each, at.number) for each, at in above if each.kind in ("take", "skip")]
        ranks = self._old_ranks, self._ranks
        return [
            recounted(old[n], each, number, ranks) if n < len(old) else number
            for n, (each, number) in enumerate(new)
        ]

    def _forget_position(self, cursor: Cursor) -> None:
        """A trainer may hand every rank the state of rank 0. That only says how many steps to replay."""
        is_changed = not all(change.is_harmless for change in self.changes)
        if cursor.generation or (is_changed and cursor.start):
            raise ValueError(
                f"The state is that of shard {self._own.shard_ids[0]}, and fits no other in this epoch."
            )
        cursor.start, cursor.padding = None, 0

    def _cannot(self, reason: str) -> ValueError:
        if self._old_ranks == self._ranks:
            return ValueError(f"The pipeline cannot change in mid-epoch, because {reason}.")
        return ValueError(
            f"The state has num_shards {self._own.num_shards} and this pipeline has [{self._ranks}]. "
            f"The pipeline cannot change its number of shards in mid-epoch, because {reason}."
        )


def _anew(cursor: Cursor, start: Position) -> Cursor:
    """A cursor in rows that have been dealt anew. Its steps count from 0, with draws of their own."""
    return dataclasses.replace(cursor, position=0, padding=0, generation=cursor.generation + 1, start=start)


def _steps_of(outline: Outline) -> list[Outline]:
    """The nodes from the root down, without those that work on single rows."""
    return [each for each in outline.chain() if each.kind not in ("rows", "barrier")]


def _below_batches(outline: Outline, past_take: bool) -> Outline:
    return next(
        each for each in _steps_of(outline) if each.kind not in ("batch", "take" if past_take else "")
    )


def _rows_per_step(outline: Outline, past_take: bool = True) -> int:
    steps = _steps_of(outline)
    batches = steps[: steps.index(_below_batches(outline, past_take))]
    return functools.reduce(lambda rows, each: rows * each.numbers.get("size", 1), batches, 1)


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
