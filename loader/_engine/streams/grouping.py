"""The streams that group rows or take groups apart: batches, buckets, a rank's share, and `map_batches`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable

import numpy as np

from loader._core.dtypes import Array
from loader._engine.checkpoints import NO_ROWS, Checkpoint, Log, Wanted
from loader._engine.refs import BatchRef, Block, LoadedRow, Refs, RowRef, length_of, origin_of
from loader._engine.streams.base import Stream, joined, picked
from loader._plan.batching import Buckets


class _GroupStream(Stream):
    """Makes one row, or at the end perhaps none, from every `size` rows of its input."""

    def __init__(self, start: Checkpoint, source: Stream, size: int) -> None:
        super().__init__(start, source)
        self._size = size
        reached = source.start.wanted.start
        self._input_length = reached if reached < start.wanted.start * size else None

    def _group(self, partly: bool = False) -> Refs:
        rows = self.inputs[0].take(self._size, partly)
        if 0 < len(rows) < self._size:
            self._input_length = self._next_number() * self._size + len(rows)
        return rows

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        end = wanted.start * self._size
        end = min(end, self._input_length or end)
        offsets = np.arange(min(self._size, end)) if len(wanted.pending) else NO_ROWS
        pending = (wanted.pending[:, None] * self._size + offsets).ravel()
        return Checkpoint(
            wanted, {}, [self.inputs[0].checkpoint(Wanted(end, pending[pending < end]), forgets)]
        )


class BatchStream(_GroupStream):
    """Batches of one size."""

    def __init__(
        self, start: Checkpoint, source: Stream, size: int, drop_remainder: bool, epoch: int
    ) -> None:
        super().__init__(start, source, size)
        self._fewest, self._epoch = size if drop_remainder else 1, epoch

    def _more(self, count: int) -> Refs:
        size, rows = self._size, self._group()
        if len(rows) < self._fewest:
            return []
        (source,), groups = self.inputs, [rows]
        if more := source.rows_at_hand // size * size:
            rows = source.take(more)
            groups += [rows[first : first + size] for first in range(0, more, size)]
        return list(map(BatchRef, itertools.repeat(self._epoch), self._numbers(len(groups)).tolist(), groups))


class ShareStream(_GroupStream):
    """Row `turn` of every round of `size`. `even` says what becomes of a last round that is too short."""

    def __init__(self, start: Checkpoint, source: Stream, size: int, turn: int, even: str | None) -> None:
        super().__init__(start, source, size)
        self._turn, self._even = turn, even

    def _more(self, count: int) -> Refs:
        while rows := self._group(partly=self._even is None):
            if self._even == "pad" or len(rows) >= (self._size if self._even else self._turn + 1):
                return picked(rows, np.array([self._turn % len(rows)]))
        return []


class BucketStream(Stream):
    """Batches of rows of like length. Each is yielded when it is full, and the unfilled ones at the end."""

    def __init__(
        self,
        start: Checkpoint,
        source: Stream,
        buckets: Buckets,
        drop_remainder: bool,
        epoch: int,
        logs: bool,
    ) -> None:
        super().__init__(start, source)
        self._buckets, self._drop_remainder, self._epoch = buckets, drop_remainder, epoch
        self._boundaries = np.array(buckets.boundaries)
        self._waiting: list[list[Refs]] = [[] for _ in buckets.sizes]
        self._counts = [0] * len(buckets.sizes)
        self._rows_read, self._last_read = 0, -1
        # A group is the rows of one batch, named when the first arrives.
        self._rows = Log(2, logs)  # each input row's number and group
        self._batches = Log(3, logs)  # each batch's number, its group, and the input's position after it

    def close(self) -> None:
        super().close()
        self._waiting = []

    def _more(self, count: int) -> Refs:
        finished: list[tuple[int, int, Refs]] = []
        while not finished and self._waiting:
            if rows := self.inputs[0].read(max(self._buckets.sizes)):
                finished = sorted(self._filled_by(rows), key=operator.itemgetter(0))
            else:
                finished, self._waiting = [] if self._drop_remainder else self._unfilled(), []
        if not finished:
            return []
        ends, groups, batches = zip(*finished, strict=True)
        numbers = self._numbers(len(finished))
        self._batches.add(numbers, groups, ends)
        return [BatchRef(self._epoch, *batch) for batch in zip(numbers.tolist(), batches, strict=True)]

    def _filled_by(self, rows: Refs) -> list[tuple[int, int, Refs]]:
        """Put rows in their buckets. Return each full batch's input position, group and rows."""
        numbers = self.inputs[0].start.wanted.numbers(np.arange(self._rows_read, self._rows_read + len(rows)))
        buckets = self._boundaries.searchsorted(self._lengths(rows), "right")
        groups: Array = np.empty(len(rows), np.int64)
        finished = []
        for bucket in np.flatnonzero(np.bincount(buckets)).tolist():
            places = np.flatnonzero(buckets == bucket)
            size, before, own = self._buckets.sizes[bucket], self._counts[bucket], picked(rows, places)
            groups[places] = self._group(bucket, np.arange(before, before + len(places)))
            self._counts[bucket] += len(places)
            used = 0
            for end in range(size - before % size, len(places) + 1, size):
                last = places[end - 1]
                finished.append(
                    (numbers[last] + 1, groups[last], joined([*self._waiting[bucket], own[used:end]]))
                )
                self._waiting[bucket], used = [], end
            if used < len(places):
                self._waiting[bucket].append(own[used:])
        self._rows.add(numbers, groups)
        self._rows_read, self._last_read = self._rows_read + len(rows), int(numbers[-1])
        return finished

    def _unfilled(self) -> list[tuple[int, int, Refs]]:
        return [
            (self._last_read + 1, int(self._group(bucket, np.array(self._counts[bucket]))), joined(rows))
            for bucket, rows in enumerate(self._waiting)
            if rows
        ]

    def _group(self, bucket: int, places_in_bucket: Array) -> Array:
        groups: Array = places_in_bucket // self._buckets.sizes[bucket] * len(self._counts) + bucket
        return groups

    def _lengths(self, rows: Refs) -> Array:
        if (by_source_row := self._buckets.row_sizes) is not None:
            origins = rows.origins if isinstance(rows, Block) else list(map(origin_of, rows))
            lengths: Array = by_source_row.take(np.asarray(origins))
            return lengths
        return np.asarray(rows.columns[-1] if isinstance(rows, Block) else list(map(length_of, rows)))

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        # Bucketing the unconsumed rows again gives the same batches, so only the input needs a checkpoint.
        (source,), last_read = self.inputs, self._last_read
        numbers, groups, ends = self._batches.read()
        rows, rows_groups = self._rows.read()
        consumed = groups[~wanted.has(numbers)]
        start, resumed = source.start.wanted
        start = int(ends[numbers < wanted.start].max(initial=start))
        pending = np.union1d(
            rows[(rows < start) & ~np.isin(rows_groups, consumed)], resumed[resumed > last_read]
        )
        if forgets:
            self._rows.keep(lambda columns: ~np.isin(columns[1], consumed))
            self._batches.keep(lambda columns: wanted.has(columns[0]) | (columns[0] == wanted.start - 1))
        return Checkpoint(wanted, {}, [source.checkpoint(Wanted(start, pending), forgets)])


class UnbatchStream(Stream):
    """The rows of the blocks that its input's rows hold."""

    def __init__(
        self, start: Checkpoint, source: Stream, on_difference: Callable[[], None], logs: bool
    ) -> None:
        super().__init__(start, source)
        self._on_difference = on_difference
        self._blocks = enumerate(source)
        self._resumed = list(zip(start.array("firsts").tolist(), start.array("counts").tolist(), strict=True))
        self._log = Log(3, logs)  # each block's number, its first row's number, and its length
        self._log.add(source.start.wanted.pending, start.array("firsts"), start.array("counts"))

    def close(self) -> None:
        super().close()
        self._blocks = enumerate(())

    def _more(self, count: int) -> Refs:
        for place, ref in self._blocks:
            block = _block_in(ref)
            if place < len(self._resumed):
                first, length = self._resumed[place]
                if length != len(block):
                    self._on_difference()
                block = block.take(np.flatnonzero(self.start.wanted.has(first + np.arange(len(block)))))
            elif block:
                number = self.inputs[0].start.wanted.start + place - len(self._resumed)
                self._log.add([number], [self._next_number()], [len(block)])
            if block:
                return block
        return []

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        numbers, firsts, counts = self._log.read()
        # The block of the last consumed row is run again even if it is used up, so that it is in the log.
        needed = np.unique(firsts.searchsorted(np.append(wanted.pending, wanted.start - 1), "right") - 1)
        blocks = Wanted(int(numbers[needed[-1]]) + 1, numbers[needed])
        if forgets:
            self._log.keep(lambda columns: blocks.has(columns[0]))
        fields = {"firsts": firsts[needed], "counts": counts[needed]}
        return Checkpoint(wanted, fields, [self.inputs[0].checkpoint(blocks, forgets)])


def _block_in(ref: RowRef) -> Block:
    assert isinstance(ref, LoadedRow) and ref.row is not None
    block: Block = ref.row[0]
    if ref.identity is None:  # there is no cache
        block.is_private = True
        return block
    return Block(block.columns, block.origins, [(ref.checksum, (ref.identity, n)) for n in range(len(block))])
