"""The references that the user's code decides, which only a replay can reach: generators, samplers, sizes."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.checksums import checksum_of
from loader._core.columns import Row, ensure_row_owned
from loader._core.errors import pipeline_error, user_error
from loader._core.randomness import generator_for
from loader._engine.cache_reader import CacheNamespace
from loader._engine.epochs import EpochContext
from loader._engine.orders import Order, order_of, shuffle_seed
from loader._engine.readers import Context, source_error
from loader._engine.refs import BatchRef, LoadedRow, Refs, RowRef
from loader._engine.streams.base import Stream, joined
from loader._engine.timing import TaskTimes, timed_stream
from loader._execution.watchdog import Watch, Watchdog
from loader._plan import nodes
from loader._plan.batching import Batch, BatchInfo, Buckets
from loader._plan.caching import Cached, stream_under
from loader._plan.index_samplers import out_of_range
from loader._plan.planner import Plan
from loader._plan.source import StreamSource
from loader._plan.user_sampler import UserSampler
from workers.executor import TaskStatus

# A replay is compared on so many first rows of a stream, and then on every so many.
_FIRST_ROWS_CHECKED, _CHECK_EVERY = 64, 16

OpenAnew = Callable[[nodes.Node, EpochContext, bool], Stream]
"""Opens a node at its beginning. With True it opens the node's own operator, though that is replayed."""


def is_replayed(node: nodes.Node) -> bool:
    """Whether a resume must run this node from its beginning."""
    match node:
        case nodes.Read():
            return not node.indexed
        case nodes.Sample():
            return not node.indexed and not node.sampler.picks_from_streams
        case Batch():
            return not isinstance(node.size, int | Buckets)
        case nodes.Repeat() | nodes.Concat():
            # The user's code may keep state from one pass to the next.
            return any(map(_has_replay, node.inputs))
    return False


def _has_replay(node: nodes.Node) -> bool:
    return any(map(_has_replay, node.inputs)) or (
        not isinstance(node, nodes.Repeat | nodes.Concat) and is_replayed(node)
    )


class Replays:
    """Runs a plan's replayed nodes."""

    def __init__(self, plan: Plan, watchdog: Watchdog, on_times: Callable[[TaskTimes], None] | None) -> None:
        self._plan, self._watchdog, self._on_times = plan, watchdog, on_times
        self._caches = {
            stream_under(node): CacheNamespace(node) for node in plan.nodes if isinstance(node, Cached)
        }

    def refs(
        self, node: nodes.Node, current: EpochContext, open_anew: OpenAnew
    ) -> Generator[RowRef, None, None]:
        """Yield the references of a whole pass."""
        if isinstance(node, nodes.Read):
            rows = self._generated(node, current)
            if self._on_times is not None:
                rows = timed_stream(self._plan.numbers[node], rows, self._on_times)
            yield from self._caches[node].instead_of_stream(rows) if node in self._caches else rows
            return
        is_own = not isinstance(node, nodes.Sample | Batch)
        with contextlib.closing(open_anew(node if is_own else node.input, current, is_own)) as source:
            if isinstance(node, nodes.Sample):
                yield from self._sampled(node, current, source)
            elif isinstance(node, Batch):
                groups = enumerate(self._groups(node, current, source))
                yield from (BatchRef(current.epoch, number, refs) for number, refs in groups)
            else:
                yield from source

    def _generated(self, node: nodes.Read, current: EpochContext) -> Iterator[LoadedRow]:
        source, stage = node.source, self._plan.numbers[node]
        assert isinstance(source, StreamSource)
        context = Context((current.seed, "stream", node.draw_id), TaskStatus(stage), self._plan.draw_ids)
        watch = self._watchdog.watching(None, context.status)
        rows = None

        def next_row() -> Row | None:
            nonlocal rows
            with watch:
                rows = rows or source.rows(generator_for(shuffle_seed(node, current)), current.is_last)
                if (row := next(rows, None)) is not None:
                    ensure_row_owned(row)
                return row

        for index in itertools.count():
            context.status.row = index
            try:
                if (row := context.run(next_row)) is None:
                    return
            except (Exception, SystemExit) as error:
                raise source_error(error, source, node.label, index) from error
            is_checked = index < _FIRST_ROWS_CHECKED or index % _CHECK_EVERY == 0
            yield LoadedRow(index, row, checksum_of(row) if is_checked else index)

    def _sampled(self, node: nodes.Sample, current: EpochContext, source: Stream) -> Iterator[RowRef]:
        sampler = node.sampler
        n, find = _by_position(node.input, current, source)
        if isinstance(sampler, UserSampler):
            for index in self._users_items(sampler, n, current, node):
                yield from find(np.array([_checked_index(index, n)]))
        elif count := sampler.count(n):
            yield from find(sampler.pick(n, shuffle_seed(node, current))(np.arange(count)))

    def _groups(self, node: Batch, current: EpochContext, source: Stream) -> Iterator[Refs]:
        size = node.size
        if isinstance(size, UserSampler):
            n, find = _by_position(node.input, current, source)
            for indices in self._users_items(size, n, current, node):
                if not isinstance(indices, Iterable) or not (listed := list(indices)):
                    message = f"batch_sampler must yield lists of one index or more, got {indices!r}."
                    raise pipeline_error(message, node.label)
                yield find(np.array([_checked_index(index, n) for index in listed]))
            return
        assert callable(size)
        for number in itertools.count():
            if not (first := source.take(1)):
                return
            count = self._ask_size(size, current.epoch, number, node)
            group = joined([first, rest]) if (rest := source.take(count - 1)) else first
            if len(group) == count or not node.drop_remainder:
                yield group

    def _ask_size(self, function: Callable[[BatchInfo], int], epoch: int, number: int, node: Batch) -> int:
        try:
            with self._watching(node):
                return checks.integer(
                    "The batch size function's result", function(BatchInfo(epoch, number)), 1
                )
        except Exception as error:
            raise user_error(error, node.label) from error

    def _users_items(
        self, sampler: UserSampler, n: int, current: EpochContext, node: nodes.Node
    ) -> Iterator[Any]:
        watch, items = self._watching(node), sampler.one_pass(n, current.dry_run)
        while True:
            try:
                with watch:
                    item = next(items)
            except StopIteration:
                return
            except Exception as error:
                raise user_error(error, node.label) from error
            yield item

    def _watching(self, node: nodes.Node) -> Watch:
        return self._watchdog.watching(None, TaskStatus(self._plan.numbers[node]))


def _checked_index(index: Any, n: int) -> int:
    try:
        position = operator.index(index)
    except TypeError:
        raise pipeline_error(
            f"A sampler must yield ints, got {type(index).__name__} {index!r:.80}."
        ) from None
    if not 0 <= position < n:
        raise out_of_range(position, n)
    return position


def _by_position(node: nodes.Node, current: EpochContext, source: Stream) -> tuple[int, Order]:
    if node.indexed:
        return node.length or 0, order_of(node, current)
    refs = list(source)
    return len(refs), lambda positions: [refs[position] for position in positions.tolist()]
