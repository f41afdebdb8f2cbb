"""The refs of any node, one after another. This is the part of a pipeline that runs in order."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.checksums import checksum_of
from loader._core.columns import ensure_row_owned
from loader._core.errors import pipeline_error, user_error
from loader._core.randomness import generator_for
from loader._engine.epochs import EpochContext
from loader._engine.orders import order_of, refs_in_order, shuffle_seed
from loader._engine.readers import Context, source_error
from loader._engine.refs import BatchRef, ConcatRef, LoadedRow, RowRef, ZipRef, length_of
from loader._engine.shuffle_buffer import slot_draws
from loader._plan import nodes
from loader._plan.batching import Batch, BatchInfo, Buckets
from loader._plan.index_samplers import out_of_range, permutation
from loader._plan.planner import Plan
from loader._plan.source import StreamSource
from loader._plan.user_sampler import UserSampler
from loader._runtime.watchdog import Watch, Watchdog
from workers.executor import TaskStatus

_DRAWS_AT_ONCE = 256
# A replay is compared on so many first rows of a stream, and then on every so many.
_FIRST_ROWS_CHECKED, _CHECK_EVERY = 64, 16


class Streams:
    """`rows_at(barrier, current)` runs the subplan under a barrier and yields its rows as loaded refs.

    `around_stream` may put other refs in place of a stream source's, or watch them.
    """

    def __init__(
        self,
        plan: Plan,
        watchdog: Watchdog,
        rows_at: Callable[[nodes.Barrier, EpochContext], Iterator[RowRef]],
        around_stream: Callable[[nodes.Read, Iterator[LoadedRow]], Iterator[LoadedRow]],
    ) -> None:
        self._plan = plan
        self._watchdog = watchdog
        self._rows_at = rows_at
        self._around_stream = around_stream

    def refs(self, node: nodes.Node, current: EpochContext, start: int = 0) -> Iterator[RowRef]:
        """The refs of one pass from `start` on: by seeking if the node is indexed, else by replay."""
        if node.indexed:
            return refs_in_order(node, current, start)
        if isinstance(node, nodes.Skip):
            return self.refs(node.input, current, start + node.count)
        refs = self._streamed(node, current)
        return itertools.islice(refs, start, None) if start else refs

    def _streamed(self, node: nodes.Node, current: EpochContext) -> Iterator[RowRef]:
        match node:
            case nodes.Read():
                return self._around_stream(node, self._generated(node, current))
            case nodes.Barrier():
                return self._rows_at(node, current)
            case nodes.Sample():
                return self._sampled(node, current)
            case nodes.Take():
                return itertools.islice(self.refs(node.input, current), node.count)
            case nodes.Repeat():
                return self._repeated(node, current)
            case nodes.ShuffleBuffer():
                return _shuffled(self.refs(node.input, current), node.size, shuffle_seed(node, current))
            case nodes.FixedOrder():
                return self.refs(node.input, current.fixed(node.seed))
            case nodes.Zip():
                streams = [self.refs(child, current.branch(i)) for i, child in enumerate(node.inputs)]
                return map(ZipRef, zip(*streams, strict=False))
            case nodes.Concat():
                parts = enumerate(node.inputs)
                return (
                    ConcatRef(i, ref) for i, child in parts for ref in self.refs(child, current.branch(i))
                )
            case Batch():
                groups = enumerate(self._groups(node, current))
                return (BatchRef(current.epoch, number, refs) for number, refs in groups)
            case _:
                return self.refs(node.input, current)

    def _generated(self, node: nodes.Read, current: EpochContext) -> Iterator[LoadedRow]:
        source, stage = node.source, self._plan.numbers[node]
        assert isinstance(source, StreamSource)
        context = Context((current.seed, "stream", node.draw_id), TaskStatus(stage), self._plan.draw_ids)
        watch = self._watchdog.watching(None, context.status)
        rows = None
        for index in itertools.count():
            context.status.row = index
            try:
                with context, watch:
                    rows = rows or source.rows(generator_for(shuffle_seed(node, current)))
                    row = next(rows, None)
                    if row is None:
                        return
                    ensure_row_owned(row)
            except (Exception, SystemExit) as error:
                raise source_error(error, source, node.label, index) from error
            is_checked = index < _FIRST_ROWS_CHECKED or index % _CHECK_EVERY == 0
            yield LoadedRow(index, row, checksum_of(row) if is_checked else index)

    def _repeated(self, node: nodes.Repeat, current: EpochContext) -> Iterator[RowRef]:
        for repetition in itertools.count() if node.count is None else range(node.count):
            empty = True
            for ref in self.refs(node.input, current.repetition(repetition)):
                empty = False
                yield ref
            if empty and node.count is None:
                return

    def _sampled(self, node: nodes.Sample, current: EpochContext) -> Iterator[RowRef]:
        sampler = node.sampler
        if isinstance(sampler, UserSampler):
            n, find = self._by_position(node.input, current)
            for index in self._users_items(sampler, n, current, node):
                yield from find(np.array([_checked_index(index, n)]))
            return
        if not node.input.indexed:
            picked = sampler.pick_from_stream(self.refs(node.input, current))
            if picked is not None:
                yield from picked
                return
        n, find = self._by_position(node.input, current)
        if count := sampler.count(n):
            yield from find(sampler.pick(n, shuffle_seed(node, current))(np.arange(count)))

    def _by_position(
        self, node: nodes.Node, current: EpochContext
    ) -> tuple[int, Callable[[Any], list[RowRef]]]:
        if node.indexed:
            return node.length or 0, order_of(node, current)
        refs = list(self.refs(node, current))
        return len(refs), lambda positions: [refs[position] for position in positions.tolist()]

    def _groups(self, node: Batch, current: EpochContext) -> Iterator[list[RowRef]]:
        size = node.size
        if isinstance(size, UserSampler):
            n, find = self._by_position(node.input, current)
            for indices in self._users_items(size, n, current, node):
                if not isinstance(indices, Iterable) or not (listed := list(indices)):
                    message = f"batch_sampler must yield lists of one index or more, got {indices!r}."
                    raise pipeline_error(message, node.label)
                yield find(np.array([_checked_index(index, n) for index in listed]))
        elif isinstance(size, Buckets):
            yield from _bucketed(self.refs(node.input, current), size, node.drop_remainder)
        else:
            refs = self.refs(node.input, current)
            for number, first in enumerate(refs):
                count = size if isinstance(size, int) else self._ask_size(size, current.epoch, number, node)
                group = [first, *itertools.islice(refs, count - 1)]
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


def _shuffled(refs: Iterator[RowRef], size: int, order: object) -> Iterator[RowRef]:
    buffer: list[Any] = list(itertools.islice(refs, size))
    rng = slot_draws(order)
    slots = (slot for _ in itertools.count() for slot in rng.integers(size, size=_DRAWS_AT_ONCE).tolist())
    for ref, slot in zip(refs, slots, strict=False):
        yield buffer[slot]
        buffer[slot] = ref
    for slot in permutation(len(buffer), order)(np.arange(len(buffer))).tolist():
        ref, buffer[slot] = buffer[slot], None
        yield ref


def _bucketed(refs: Iterator[RowRef], buckets: Buckets, drop_remainder: bool) -> Iterator[list[RowRef]]:
    waiting: list[list[RowRef]] = [[] for _ in buckets.sizes]
    for ref in refs:
        number = bisect.bisect_right(buckets.boundaries, length_of(ref))
        waiting[number].append(ref)
        if len(waiting[number]) == buckets.sizes[number]:
            yield waiting[number]
            waiting[number] = []
    if not drop_remainder:
        yield from filter(None, waiting)
