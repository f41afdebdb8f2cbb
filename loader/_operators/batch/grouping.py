"""Which rows go into each batch: runs of one size, or buckets of like length."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._operators.base.orders import Order
from loader._operators.base.pending import Trail
from loader._operators.base.positions import Position
from loader._operators.base.refs import BatchRef, Block, Refs, RowRef, length_of, origin_of
from loader._operators.base.streams import Stream, Stretch, joined, picked
from loader._operators.batch.options import Buckets

_SOURCES_AT_ONCE = 1 << 16
_NO_ROWS: Array = np.arange(0)


def batch_order(order: Order, rows: int, size: int, epoch: int) -> Order:
    """The batches that a `BatchStream` would make of so many indexed rows."""
    offsets = np.arange(min(size, rows))

    def batches(numbers: Array) -> list[RowRef]:
        positions = (numbers[:, None] * size + offsets).ravel()
        refs = order(positions[positions < rows])
        ends = np.minimum(rows - numbers * size, size).cumsum().tolist()
        return [
            BatchRef(epoch, number, refs[start:end])
            for number, (start, end) in zip(numbers.tolist(), itertools.pairwise([0, *ends]), strict=True)
        ]

    return batches


def bucket_order(order: Order, buckets: Buckets, epoch: int) -> Order:
    """The batches that a `BucketStream` would make of all source rows."""
    assert buckets.row_sizes is not None
    n = len(buckets.row_sizes)
    runs = np.array_split(np.arange(n), -(-n // _SOURCES_AT_ONCE))
    sources = np.concatenate([np.array(order(positions)) for positions in runs])
    numbers = buckets.numbers_of(buckets.row_sizes)[sources]
    by_bucket, counts = numbers.argsort(kind="stable"), np.bincount(numbers).tolist()
    spans = []
    for number, (count, end) in enumerate(zip(counts, itertools.accumulate(counts), strict=True)):
        starts = np.arange(end - count, end, buckets.sizes[number])
        ends = np.minimum(starts + buckets.sizes[number], end)
        is_full = ends - starts == buckets.sizes[number]
        spans.append([np.where(is_full, by_bucket[ends - 1], n + number), starts, ends])
    finished_at, starts, ends = np.concatenate(spans, axis=1)
    in_turn, rows = finished_at.argsort(), sources[by_bucket]
    return lambda positions: [
        BatchRef(epoch, position, rows[starts[batch] : ends[batch]].tolist())
        for position, batch in zip(positions.tolist(), in_turn[positions].tolist(), strict=True)
    ]


class BatchStream(Stream):
    """The stream of a batch node whose batches all have one size."""

    def __init__(self, start: Position, source: Stream, size: int, drop_remainder: bool, epoch: int) -> None:
        super().__init__(start, source)
        self._size, self._fewest, self._epoch = size, size if drop_remainder else 1, epoch

    def _more(self, count: int) -> Stretch | None:
        (source,), size, first = self.inputs, self._size, self.made
        groups = [source.take(size).rows]
        if len(groups[0]) < self._fewest:
            return None
        more = source.take(source.rows_at_hand // size * size)
        groups += [more.rows[start : start + size] for start in range(0, len(more), size)]
        batches: Refs = list(map(BatchRef, itertools.repeat(self._epoch), itertools.count(first), groups))
        at = more.at
        return Stretch(batches, lambda count: Position(first + count, inputs=(at((count - 1) * size),)))


class _Group(NamedTuple):
    """The rows that wait in one bucket, with their numbers in the input."""

    rows: Refs
    offsets: Array


class BucketStream(Stream):
    """Batches of rows of like length. Each is yielded when it is full, and the unfilled ones at the end.

    Putting the waiting rows in their buckets again gives the same batches, so it has no state of its own.
    """

    def __init__(
        self,
        start: Position,
        source: Stream,
        trail: Trail,
        buckets: Buckets,
        drop_remainder: bool,
        epoch: int,
    ) -> None:
        super().__init__(start, source)
        self._trail, self._buckets, self._drop_remainder, self._epoch = trail, buckets, drop_remainder, epoch
        self._waiting: list[list[_Group]] = [[] for _ in buckets.sizes]
        self._counts = [0] * len(buckets.sizes)

    def close(self) -> None:
        super().close()
        self._waiting = []

    def _more(self, count: int) -> Stretch | None:
        full: list[_Group] = []
        while not full and self._waiting:
            self._trail.prune(lambda: np.concatenate([_NO_ROWS, *self._waiting_offsets()]))
            if stretch := self.inputs[0].read(max(self._buckets.sizes)):
                full = sorted(self._filled_by(stretch.rows), key=lambda group: int(group.offsets[-1]))
                self._trail.add(len(stretch), stretch.at)
            else:
                full = [] if self._drop_remainder else [_merged(groups) for groups in self._waiting if groups]
                self._waiting = []
        if not full:
            return None
        first, locate = self.made, self._trail.locator()
        offsets, waiting = [group.offsets for group in full], self._waiting_offsets()
        end = None if self._waiting else self._trail.length

        def at(count: int) -> Position:
            reached = end or int(offsets[count - 1][-1]) + 1
            held = np.sort(np.concatenate([_NO_ROWS, *offsets[count:], *waiting]))
            return Position(first + count, inputs=(locate(held[held < reached], reached),))

        return Stretch([BatchRef(self._epoch, n, group.rows) for n, group in enumerate(full, first)], at)

    def _waiting_offsets(self) -> list[Array]:
        return [group.offsets for groups in self._waiting for group in groups]

    def _filled_by(self, rows: Refs) -> Iterator[_Group]:
        """Put rows in their buckets, and yield the batches that they fill."""
        buckets = buckets_of(rows, self._buckets)
        for bucket in np.flatnonzero(np.bincount(buckets)).tolist():
            places = np.flatnonzero(buckets == bucket)
            own, offsets = picked(rows, places), places + self._trail.length
            size, used = self._buckets.sizes[bucket], 0
            for end in range(size - self._counts[bucket], len(places) + 1, size):
                yield _merged([*self._waiting[bucket], _Group(own[used:end], offsets[used:end])])
                self._waiting[bucket], used = [], end
            if used < len(places):
                self._waiting[bucket].append(_Group(own[used:], offsets[used:]))
            self._counts[bucket] = (self._counts[bucket] + len(places)) % size


def buckets_of(rows: Refs, buckets: Buckets) -> Array:
    """The bucket of each row."""
    if buckets.row_sizes is not None:
        origins = rows.origins if isinstance(rows, Block) else list(map(origin_of, rows))
        return buckets.numbers_of(buckets.row_sizes.take(np.asarray(origins)))
    lengths = rows.columns[-1] if isinstance(rows, Block) else list(map(length_of, rows))
    return buckets.numbers_of(np.asarray(lengths))


def _merged(groups: Sequence[_Group]) -> _Group:
    if len(groups) == 1:
        return groups[0]
    return _Group(
        joined([group.rows for group in groups]), np.concatenate([group.offsets for group in groups])
    )
