"""Short runs that answer a getter's question. They advance no epoch and no sampler."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

from loader import settings
from loader.columns import Row
from loader.engine.keys import Pass
from loader.engine.run import Leg, Run
from loader.engine.state import Cursor
from loader.errors import pipeline_error
from loader.plan.nodes import ENDLESS, Cut, Node, Repeat
from loader.plan.planner import Plan
from loader.randomness import globals_preserved
from loader.settings import ErrorSamplesMode
from workers.executor import ExecutorError


def one_pass(root: Node) -> Node:
    """Return `root`, with its endless repeats made single if it would never end."""
    if root.length != ENDLESS:
        return root
    if isinstance(root, Repeat) and root.count is None:
        return one_pass(root.input)
    return root.over(*map(one_pass, root.inputs))


def count_rows(root: Node) -> int:
    """Count the rows of epoch 0. Only what stands before a cut is run, and bad rows count too."""
    mode = settings.current.error_samples_mode
    # REPLACE gives the same count as a run without bad rows, which is what a size states.
    tolerant = ErrorSamplesMode.REPLACE if mode is ErrorSamplesMode.SKIP else mode
    plan = Plan(root, dataclasses.replace(settings.current, error_samples_mode=tolerant))
    run = Run(plan, serial=not any(isinstance(node, Cut) for node in plan.nodes))
    with rehearsal(run) as current:
        return sum(1 for _ in run.streams.refs(plan.root, current))


def first_rows(root: Node, count: int | None) -> Iterator[Row]:
    """Yield up to `count` rows of epoch 0. A few are made in the calling thread."""
    run = Run(Plan(root, settings.current), serial=count is not None)
    with rehearsal(run) as current:
        yield from itertools.islice(run.rows(Leg(run.plan.root, current)), count)


@contextlib.contextmanager
def rehearsal(run: Run) -> Iterator[Pass]:
    """Start `run`, give the pass of epoch 0 that advances no sampler, and close it afterwards."""
    with globals_preserved(), contextlib.closing(run):
        try:
            run.start()
            yield Cursor.starting(run.plan.settings, 0).pass_of(run.plan.root, 0, rehearsal=True)
        except ExecutorError as error:
            raise pipeline_error(str(error)) from error
