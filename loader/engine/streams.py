"""The keys of any node, one after another. This is the part of a pipeline that runs in order."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from loader import checks
from loader.columns import own_row
from loader.engine.keys import BATCH, PART, ZIP, Key, Pass
from loader.engine.orders import keys_in_order, order_key, order_of, slot_draws
from loader.engine.readers import Context, source_error
from loader.engine.watchdog import Watchdog
from loader.errors import pipeline_error, user_error
from loader.plan import nodes
from loader.plan.batching import Batch, BatchInfo, Buckets
from loader.plan.picks import out_of_range, permutation
from loader.plan.planner import Plan
from loader.plan.source import StreamSource
from loader.plan.user_sampler import UserSampler
from loader.randomness import generator_for

_DRAWS_AT_ONCE = 256


class Streams:
    """`rows_at(cut, current)` runs the segment under a cut and yields its rows as loaded keys.

    `around_stream` may put other keys in place of a stream source's, or watch them.
    """

    def __init__(
        self,
        plan: Plan,
        watchdog: Watchdog,
        rows_at: Callable[[nodes.Cut, Pass], Iterator[Key]],
        around_stream: Callable[[nodes.Read, Iterator[Key]], Iterator[Key]],
    ) -> None:
        self._plan = plan
        self._watchdog = watchdog
        self._rows_at = rows_at
        self._around_stream = around_stream

    def keys(self, node: nodes.Node, current: Pass, start: int = 0) -> Iterator[Key]:
        """The keys of one pass from `start` on: by seeking if the node is indexed, else by replay."""
        if node.indexed:
            return keys_in_order(node, current, start)
        if isinstance(node, nodes.Skip):
            return self.keys(node.input, current, start + node.count)
        keys = self._streamed(node, current)
        return itertools.islice(keys, start, None) if start else keys

    def _streamed(self, node: nodes.Node, current: Pass) -> Iterator[Key]:
        match node:
            case nodes.Read():
                return self._around_stream(node, self._generated(node, current))
            case nodes.Cut():
                return self._rows_at(node, current)
            case nodes.Sample():
                return self._sampled(node, current)
            case nodes.Take():
                return itertools.islice(self.keys(node.input, current), node.count)
            case nodes.Repeat():
                return self._repeated(node, current)
            case nodes.ShuffleBuffer():
                return _shuffled(self.keys(node.input, current), node.size, order_key(node, current))
            case nodes.FixedOrder():
                return self.keys(node.input, current.fixed(node.seed))
            case nodes.Zip():
                streams = [self.keys(child, current.branch(i)) for i, child in enumerate(node.inputs)]
                return ((ZIP, keys) for keys in zip(*streams, strict=False))
            case nodes.Concat():
                parts = enumerate(node.inputs)
                return ((PART, i, key) for i, child in parts for key in self.keys(child, current.branch(i)))
            case Batch():
                groups = enumerate(self._groups(node, current))
                return ((BATCH, current.epoch, number, keys) for number, keys in groups)
            case _:
                return self.keys(node.input, current)

    def _generated(self, node: nodes.Read, current: Pass) -> Iterator[Key]:
        source, stage = node.source, self._plan.numbers[node]
        assert isinstance(source, StreamSource)
        context = Context((current.draw_key, "stream", stage), [stage, 0, 0])
        rows = None
        for index in itertools.count():
            context.marks[1] = index
            try:
                with context, self._watchdog.watching(context, None):
                    rows = rows or source.rows(generator_for(order_key(node, current)))
                    row = next(rows, None)
                    if row is None:
                        return
                    own_row(row)
            except (Exception, SystemExit) as error:
                raise source_error(error, source, node.label, index) from error
            yield [index, row]

    def _repeated(self, node: nodes.Repeat, current: Pass) -> Iterator[Key]:
        for lap in itertools.count() if node.count is None else range(node.count):
            empty = True
            for key in self.keys(node.input, current.lap(lap)):
                empty = False
                yield key
            if empty and node.count is None:
                return

    def _sampled(self, node: nodes.Sample, current: Pass) -> Iterator[Key]:
        picker = node.picker
        if isinstance(picker, UserSampler):
            n, find = self._by_position(node.input, current)
            for index in _users_items(picker, n, current, node.label):
                yield from find(np.array([_checked_index(index, n)]))
            return
        if not node.input.indexed:
            picked = picker.pick_from_stream(self.keys(node.input, current))
            if picked is not None:
                yield from picked
                return
        n, find = self._by_position(node.input, current)
        if count := picker.count(n):
            yield from find(picker.pick(n, order_key(node, current))(np.arange(count)))

    def _by_position(self, node: nodes.Node, current: Pass) -> tuple[int, Callable[[Any], list[Key]]]:
        if node.indexed:
            return node.length or 0, order_of(node, current)
        keys = list(self.keys(node, current))
        return len(keys), lambda positions: [keys[position] for position in positions.tolist()]

    def _groups(self, node: Batch, current: Pass) -> Iterator[list[Key]]:
        size = node.size
        if isinstance(size, UserSampler):
            n, find = self._by_position(node.input, current)
            for indices in _users_items(size, n, current, node.label):
                if not isinstance(indices, Iterable) or not (listed := list(indices)):
                    message = f"batch_sampler must yield lists of one index or more, got {indices!r}."
                    raise pipeline_error(message, node.label)
                yield find(np.array([_checked_index(index, n) for index in listed]))
        elif isinstance(size, Buckets):
            yield from _bucketed(self.keys(node.input, current), size, node.drop_remainder)
        else:
            keys = self.keys(node.input, current)
            for number, first in enumerate(keys):
                count = size if isinstance(size, int) else _ask_size(size, current.epoch, number, node.label)
                group = [first, *itertools.islice(keys, count - 1)]
                if len(group) == count or not node.drop_remainder:
                    yield group


def _ask_size(function: Callable[[BatchInfo], int], epoch: int, number: int, stage: str) -> int:
    try:
        return checks.integer("The batch size function's result", function(BatchInfo(epoch, number)), 1)
    except Exception as error:
        raise user_error(error, stage) from error


def _users_items(sampler: UserSampler, n: int, current: Pass, stage: str) -> Iterator[Any]:
    try:
        yield from sampler.one_pass(n, current.rehearsal)
    except Exception as error:
        raise user_error(error, stage) from error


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


def _shuffled(keys: Iterator[Key], size: int, order: object) -> Iterator[Key]:
    buffer = list(itertools.islice(keys, size))
    rng = slot_draws(order)
    slots = (slot for _ in itertools.count() for slot in rng.integers(size, size=_DRAWS_AT_ONCE).tolist())
    for key, slot in zip(keys, slots, strict=False):
        yield buffer[slot]
        buffer[slot] = key
    for slot in permutation(len(buffer), order)(np.arange(len(buffer))).tolist():
        key, buffer[slot] = buffer[slot], None
        yield key


def _bucketed(keys: Iterator[Key], buckets: Buckets, drop_remainder: bool) -> Iterator[list[Key]]:
    waiting: list[list[Key]] = [[] for _ in buckets.sizes]
    for key in keys:
        number = bisect.bisect_right(buckets.boundaries, key[1][-1])
        waiting[number].append(key)
        if len(waiting[number]) == buckets.sizes[number]:
            yield waiting[number]
            waiting[number] = []
    if not drop_remainder:
        yield from filter(None, waiting)
