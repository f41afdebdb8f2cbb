"""`Binding`: a pipeline on one rank of a job, with its plan and its stored states."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from functools import cached_property
from typing import Any

import numpy as np

from loader._checkpoint import resuming, state
from loader._checkpoint.changes import changes_between
from loader._checkpoint.counts import SourceCounts, counts_at, source_names
from loader._checkpoint.migrations.dataset_states import is_earlier, states_in, upgraded
from loader._checkpoint.old_job import OldJob
from loader._checkpoint.outline import Outline
from loader._checkpoint.resuming_lanes import NewJob
from loader._checkpoint.state import Cursor
from loader._core import ranks
from loader._core.settings import Settings
from loader._execution.run import Run
from loader._execution.short_errors import worded_for
from loader._execution.team import Steps, Team, unequal_steps
from loader._operators.base.node import ENDLESS, Node, shards_of
from loader._operators.base.positions import BEGINNING
from loader._plan import sharding
from loader._plan.item_nodes import projected
from loader._plan.planner import Plan


def surroundings() -> object:
    """What changes when a process learns its rank."""
    with contextlib.suppress(ValueError):  # `shard()` reports it
        return id(ranks.world_group()), ranks.of_this_process(), os.getpid()
    return None


class Binding:
    """A pipeline that has been built for this process's rank.

    Attributes:
        evaluates: Whether a trainer wants each row once, whatever `shard` was told.
        keeps_step: Whether it needs equal steps, whatever `shard` was told.
    """

    evaluates = keeps_step = False

    def __init__(
        self,
        pipeline: Node,
        columns: tuple[str, ...] | None,
        settings: Settings,
    ) -> None:
        self._pipeline, self._settings = pipeline, settings
        self.root = pipeline if columns is None else projected((pipeline,), columns)
        self._plans: dict[object, Plan] = {}

    @cached_property
    def team(self) -> Team | None:
        """The ranks that it shares its rows with, if a process group joins them."""
        return Team.of(self._pipeline)

    @cached_property
    def uneven_at(self) -> str | None:
        """What may give the ranks different numbers of steps, though they asked for equal ones."""
        return sharding.uneven_at(self.root, self._settings.error_samples_mode)

    @cached_property
    def evens(self) -> set[str]:
        """The ways in which its shards are to be evened."""
        return {share.even for share in sharding.shares_of(self.root) if share.even}

    def plan(self, lanes: int = 0) -> Plan:
        """The pipeline as it runs in a job with so many lanes."""
        if (key := (lanes, self.evaluates)) not in self._plans:
            root = sharding.with_even(self.root, None) if self.evaluates else sharding.evened_once(self.root)
            plan = self._plans[key] = Plan(root, self._settings, lanes)
            self._plans[plan.lanes, self.evaluates] = plan
        return self._plans[key]

    def length(self, lanes: int) -> int | None:
        """The steps of an epoch, if they are known without reading it."""
        if self.root.length is None or (self.evaluates and self.keeps_step and self.team is not None):
            return None
        return self.plan(lanes).root.length

    def check_steps(self, cursor: Cursor) -> None:
        """Raise if the ranks need equal steps, and cannot agree on them."""
        if self.uneven_at and not (self.team or self.evaluates or cursor.earlier_orders):
            raise worded_for(self.plan(cursor.lanes), unequal_steps(self.uneven_at))

    def steps(self, cursor: Cursor) -> Steps | None:
        """What makes the ranks end an epoch together, unless they do so anyway or need not."""
        if self.team is None or (self.evaluates and not self.keeps_step):
            return None
        # What a changed pipeline has left of an epoch may be more on some ranks.
        is_finite = all(node.length != ENDLESS for node in self.root.walk())
        is_rest = self.evens and is_finite and cursor.start is not None and not self.root.indexed
        if not (self.keeps_step or self.uneven_at or is_rest):
            return None
        pads = self.evaluates or "drop" not in self.evens
        return Steps(self.team, cursor, pads, self._settings.multiprocessing_timeout_interval)

    def padded_rows(self, lanes: int) -> int:
        """How many rows `shard` has added to the end of this rank's epoch, if its length is known."""
        root = self.plan(lanes).root
        if self.evaluates or self.root.length in (None, ENDLESS):
            return 0
        exact = Plan(sharding.with_even(self.root, None), self._settings, lanes).root
        return sharding.rows_in(root) - sharding.rows_in(exact)

    def is_like(self, other: Binding) -> bool:
        """Whether a cursor of one fits the other."""
        return shards_of(self.root) == shards_of(other.root) and self._outline.text == other._outline.text

    def counts(self, cursor: Cursor) -> dict[str | int, SourceCounts]:
        """What each source has given up to a cursor."""
        names, plan = source_names(self._shape), self.plan(cursor.lanes)
        position = cursor.place() or BEGINNING
        position = position._replace(number=cursor.position) if plan.root.indexed else position
        lanes = plan.lanes // max(shards_of(self.root), default=(1, 0))[0]
        lines = counts_at(self._shape, position, cursor.pass_over(plan.root), lanes)
        if len(cursor.counted) == lines.size:
            lines += np.reshape(cursor.counted, lines.shape)
        return dict(zip(names, map(SourceCounts._make, lines.tolist()), strict=True))

    def stored(self, cursor: Cursor) -> dict[str, Any]:
        """A cursor in its stored form."""
        shards = shards_of(self.root)
        counts, numbers = (count for count, _ in shards), (shard_id for _, shard_id in shards)
        cursor = dataclasses.replace(cursor, lanes=self.plan(cursor.lanes).lanes)
        return state.dump(cursor, self._outline.text, counts, numbers)

    def restored(self, stored: Any, strict: bool) -> tuple[Cursor, list[str]]:
        """The cursor that goes on from a state, or from those of all shards, and what has changed since."""
        listed, shards = states_in(stored), shards_of(self.root)
        if listed is not stored and not shards:  # each rank had data of its own
            world = ranks.world_group()
            listed = listed[world.rank() % len(listed) if world else 0]
        has_all = isinstance(listed, list | tuple) and bool(listed)
        states = [state.Stored(self._upgraded(each)) for each in (listed if has_all else [listed])]
        old = OldJob(states, has_all, self._outline, max(shards, default=(1, 0)))
        changes = changes_between(old.outline, self._outline, old.rank_counts)
        if strict:
            resuming.check_unchanged(changes)
        cursor = resuming.cursor_from(old, NewJob(self._outline, self.plan(old.lanes), shards), changes)
        return cursor, [change.text for change in changes]

    @cached_property
    def _outline(self) -> Outline:
        return Outline.of(sharding.evened_once(self._pipeline), self._settings.error_samples_mode)

    @cached_property
    def _shape(self) -> Outline:
        return Outline.of(self._pipeline, self._settings.error_samples_mode, with_facts=False)

    def _upgraded(self, stored: Any) -> object:
        if not is_earlier(stored):
            return stored
        with contextlib.closing(Run(plan := Plan(self.root, self._settings), serial=True)) as run:
            return upgraded(stored, self._pipeline, self._outline.text, plan, run.opener)
