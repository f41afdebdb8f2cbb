"""`OldJob`: the ranks that some states were saved on, and where each of their lanes stood."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from loader._checkpoint.lane_positions import at_the_lanes, recounted, with_lanes
from loader._checkpoint.outline import Outline
from loader._checkpoint.state import Cursor, Stored
from loader._operators.base.positions import BEGINNING, Position
from loader._operators.lanes import LanesState


class OldJob:
    """The saved states of a job's ranks, as one rank of the resumed job reads them.

    Args:
        states: One, or with `has_all` that of every old shard.
        new: The pipeline that goes on, and `shard` this rank's `(num_shards, shard_id)` in it.

    Attributes:
        own: The state whose seed this rank takes: that of the old rank with its number, if there is one.
        rank_counts: The old and the new number of ranks.
    """

    def __init__(self, states: Sequence[Stored], has_all: bool, new: Outline, shard: tuple[int, int]) -> None:
        self._states, self._new = _by_shard(states) if has_all else states, new
        self.own = self._states[shard[1] % len(self._states)]
        self.outline, self.lanes = self.own.outline, self.own.lanes
        self.ranks = max(self.own.num_shards, default=1)
        self.rank_counts = self.ranks, shard[0]
        self.is_indexed = self.outline.is_indexed and all(
            each.kind != "barrier" for each in self.outline.walk()
        )
        # The ranks of an indexed pipeline are all at one step.
        self.is_complete = has_all or self.ranks == 1 or self.is_indexed
        self.cursor_in = functools.cache(self._cursor_in)

    def glances(self) -> list[Cursor]:
        """Each old rank's cursor. Its position is not read, since that takes long for many."""
        states = self._states if len(self._states) > 1 else [self.own] * self.ranks
        return [self._lengthened(state.cursor(reads_position=False)) for state in states]

    def lane(self, lane: int) -> tuple[Cursor, Position]:
        """The cursor of a lane, and its position in the whole pipeline, as if it had a rank to itself."""
        place, rank = divmod(lane, self.ranks)
        cursor = self.cursor_in(self._states[rank] if len(self._states) > 1 else self.own)
        position = cursor.start or BEGINNING
        if self.is_indexed:
            return cursor, position._replace(number=cursor.position)
        if self.lanes == self.ranks:
            return cursor, position
        merged = at_the_lanes(self.outline, position)
        if seeds := LanesState(*merged.state).seeds:
            cursor = dataclasses.replace(cursor, seed=seeds[place])
        return cursor, with_lanes(self.outline, position, merged.input(place))

    def next_lane(self) -> int:
        """The lane that the job's next row comes from."""
        if self.lanes == self.ranks:
            return 0
        merged = at_the_lanes(self.outline, self.cursor_in(self.own).start or BEGINNING)
        return LanesState(*merged.state).turn * self.ranks

    def _cursor_in(self, state: Stored) -> Cursor:
        return self._lengthened(state.cursor())

    def _lengthened(self, cursor: Cursor) -> Cursor:
        """A run that has ended goes on in its epoch, if its last `take` has become longer."""
        old, new = self.outline.steps[0], self._new.steps[0]
        has_ended = not cursor.position and cursor.epoch == cursor.first_epoch + 1
        if not (has_ended and old.numbers.get("carries") and new.kind == "take"):
            return cursor
        count, start = old.numbers["count"], cursor.start
        if recounted(old, new, count, self.rank_counts) >= new.numbers["count"]:
            return cursor
        if start is not None:
            start = with_lanes(self.outline, start, at_the_lanes(self.outline, start), [count])
        done = max(0, cursor.epochs_done - 1)
        return dataclasses.replace(
            cursor, epoch=cursor.first_epoch, epochs_done=done, position=count, start=start
        )

    def cannot_go_on(self, reason: str) -> ValueError:
        """The error for an epoch that the new job cannot finish."""
        if len(set(self.rank_counts)) == 1:
            return ValueError(f"The pipeline cannot change in mid-epoch, because {reason}.")
        return ValueError(
            f"The state has num_shards {self.own.num_shards} and this pipeline has [{self.rank_counts[1]}]. "
            f"The pipeline cannot change its number of shards in mid-epoch, because {reason}."
        )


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
