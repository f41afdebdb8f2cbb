"""Short runs that answer a getter's question. They advance no epoch and no sampler."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from loader._checkpoint.state import Cursor
from loader._core import settings
from loader._core.columns import Row
from loader._core.dtypes import Array
from loader._core.errors import DatasetError, pipeline_error
from loader._core.randomness import globals_preserved
from loader._core.seeds import Seed
from loader._core.settings import ErrorSamplesMode
from loader._execution.run import EpochSlice, Run
from loader._execution.short_errors import worded_for
from loader._operators.barrier.node import Barrier
from loader._operators.base.node import ENDLESS, Node
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING
from loader._operators.base.streams import as_block
from loader._operators.chain import Repeat
from loader._operators.filter import Filter
from loader._operators.scan.node import Scan
from loader._operators.scan.origins import places_of
from loader._plan.planner import Plan
from workers.executor import ExecutorError

_ROWS_AT_ONCE = 1024


def one_pass(root: Node) -> Node:
    """Return `root`, with its endless repeats made single if it would never end."""
    if root.length != ENDLESS:
        return root
    if isinstance(root, Repeat) and root.count is None:
        return one_pass(root.input)
    return root.over(*map(one_pass, root.inputs))


def count_rows(root: Node) -> int:
    """Count the rows of epoch 0. Only what stands before a barrier is run, and bad rows count too."""
    if any(isinstance(node, Filter) and node.request.processes is False for node in root.walk()):
        raise TypeError("This dataset has no len(): counting would use up a filter that remembers rows.")
    mode = settings.current.error_samples_mode
    # REPLACE gives the same count as a run without bad rows, which is what a size states.
    tolerant = ErrorSamplesMode.REPLACE if mode is ErrorSamplesMode.SKIP else mode
    plan = Plan(root, dataclasses.replace(settings.current, error_samples_mode=tolerant))
    run = Run(plan, serial=not any(isinstance(node, Barrier) for node in plan.nodes))
    with (
        dry_run(run) as current,
        contextlib.closing(run.opener.open(plan.root, current, BEGINNING)) as stream,
    ):
        return sum(map(len, itertools.takewhile(len, map(stream.read, itertools.repeat(_ROWS_AT_ONCE)))))


def first_rows(root: Node, count: int | None) -> Iterator[Row]:
    """Yield up to `count` rows of epoch 0. A few are made in the calling thread."""
    run = Run(Plan(root, settings.current), serial=count is not None)
    with dry_run(run) as current:
        yield from itertools.islice(run.rows(EpochSlice(current)), count)


def count_blocks(scan: Scan) -> Array:
    """The rows in each block of a corpus, as far as its last good one."""
    if scan.corpus.row_counts is not None:
        return scan.corpus.row_counts
    counts = np.zeros(len(scan.corpus.sizes), np.int64)
    run = Run(Plan(dataclasses.replace(scan, shuffled=None, part=None), settings.current))
    with (
        dry_run(run) as current,
        contextlib.closing(run.opener.open(run.plan.root, current, BEGINNING)) as stream,
    ):
        while stretch := stream.read(_ROWS_AT_ONCE):
            blocks, rows = places_of(np.asarray(as_block(stretch.rows).origins))
            np.maximum.at(counts, blocks, rows + 1)
    return counts


@contextlib.contextmanager
def dry_run(run: Run) -> Iterator[Pass]:
    """Start `run`, give the pass of epoch 0 that advances no sampler, and close it afterwards."""
    with globals_preserved(), contextlib.closing(run):
        try:
            run.start()
            cursor = Cursor.starting(Seed(run.plan.settings.seed), run.plan.root)
            yield cursor.pass_over(run.plan.root)._replace(dry_run=True)
        except ExecutorError as error:
            raise pipeline_error(str(error)) from error
        except DatasetError as error:
            raise worded_for(run.plan, error) from error.__cause__
