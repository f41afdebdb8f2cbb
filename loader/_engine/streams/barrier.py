"""The stream at a barrier: it sends out tasks, and passes on the blocks that come back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DatasetError
from loader._engine import chunks
from loader._engine.checkpoints import NO_ROWS, Checkpoint, Log, Wanted
from loader._engine.epochs import EpochContext
from loader._engine.recovery import Recovery
from loader._engine.refs import Block, Refs, size_of_refs
from loader._engine.streams.base import Stream, close_unless_running
from loader._engine.tasks import PART_BYTES, Task, Tasks

Blocks = Generator[Block, None, None]


class Producer(NamedTuple):
    """How the rows before one barrier are made.

    Attributes:
        run: Sends tasks through the subplan's fused stages.
        pace: None if each task must be one chunk.
        is_batched: Whether the rows are batches, each of which is a chunk.
    """

    subplan: int
    run: Callable[[Tasks], Tasks]
    pace: chunks.Pace | None
    is_batched: bool
    recovery: Recovery
    on_difference: Callable[[], None]


class BarrierStream(Stream):
    """The rows that were kept. A position is a row's number in the input, where none is missing yet.

    It resumes by running again the chunks that hold the pending rows, and the one that it stopped in.
    """

    def __init__(
        self, start: Checkpoint, source: Stream, producer: Producer, current: EpochContext, logs: bool
    ) -> None:
        super().__init__(start, source)
        self._producer, self._current = producer, current
        self._single = producer.is_batched or bool(start.number("large"))
        self._largest = self._asked = self._received = 0
        self._bad = start.number("bad")
        self._spare: Block | None = None  # the last good row, for a bad one's place
        self._spare_position = start.number("spare", -1)
        # For each row: its number, the input's position after it, the position that its value is from, the
        # bad rows so far, and the copies of it that are still owed.
        self._log = Log(5, logs)
        if resumed_at := source.start.wanted.start:
            sources, zeros = start.array("sources"), np.zeros_like(start.wanted.pending)
            self._log.add(start.wanted.pending, zeros, sources, zeros, zeros)
            last = start.wanted.start - 1, resumed_at, self._spare_position, self._bad, start.number("owed")
            self._log.add(*([value] for value in last))
        self._blocks = self._all_blocks()

    def close(self) -> None:
        close_unless_running(self._blocks)
        self._spare = None
        super().close()

    def _more(self, count: int) -> Refs:
        return next(filter(None, self._blocks), [])

    def _all_blocks(self) -> Blocks:
        self._producer.recovery.count(self._bad, self._current.epoch)
        resumed_at = self.inputs[0].start.wanted.start
        owed: list[DatasetError] = []
        with contextlib.closing(self._finished_tasks()) as tasks:
            for task in tasks:
                for made in task.made():
                    asked = self._positions(self._received, made.total)
                    self._received += made.total
                    block, positions = made.block, asked if made.kept is None else asked[made.kept]
                    if asked[0] < resumed_at:
                        yield from self._pending_rows(block, positions, int(asked[-1]))
                        new = int(positions.searchsorted(resumed_at))
                        block, positions = block[new:], positions[new:]
                    bad = [
                        (int(asked[place]), error) for place, error in made.bad if asked[place] >= resumed_at
                    ]
                    yield from self._mended(block, positions, bad, owed)
                if task.error is not None:
                    raise task.error
        if owed:
            raise owed[0]

    def _pending_rows(self, block: Block, positions: Array, last_asked: int) -> Iterator[Block]:
        """Pick the rows that a checkpoint wants out of a block that was run again."""
        copies_owed = np.full(self.start.number("owed"), self._spare_position)
        sources = np.append(self.start.array("sources"), copies_owed)
        sources = sources[self._made :][sources[self._made :] <= last_asked]
        if self._producer.recovery.replaces and self._spare_position in positions:
            self._spare = block.take(np.flatnonzero(positions == self._spare_position))
        found = np.isin(sources, positions)
        if not found.all():
            self._producer.on_difference()
        numbers = self._numbers(len(sources))
        if len(copies := numbers[numbers >= self.start.wanted.start]):
            end = self.inputs[0].start.wanted.start
            self._note(
                copies, np.full(len(copies), end), sources[-len(copies) :], np.arange(len(copies))[::-1]
            )
        self._made += int(np.count_nonzero(~found))
        yield block.take(positions.searchsorted(sources[found]))

    def _mended(
        self, block: Block, positions: Array, bad: list[tuple[int, DatasetError]], owed: list[DatasetError]
    ) -> Iterator[Block]:
        """Apply the error mode. A bad row is replaced by the last good one, or else by the next."""
        recovery, done = self._producer.recovery, 0
        for position, error in bad:
            before = int(positions.searchsorted(position))
            yield from self._good_rows(block[done:before], positions[done:before], owed)
            done = before
            recovery.note(error, self._current.epoch)
            self._bad += 1
            if self._spare is not None:
                self._note(self._numbers(1), np.array([position + 1]), np.array([self._spare_position]))
                yield self._spare
            elif recovery.replaces:
                owed.append(error)
        yield from self._good_rows(block[done:] if done else block, positions[done:], owed)

    def _good_rows(self, block: Block, positions: Array, owed: list[DatasetError]) -> Iterator[Block]:
        if not block:
            return
        copies = np.zeros(len(block) + len(owed), np.int64)
        if owed:
            places = np.maximum(0, np.arange(len(copies)) - len(owed))
            block, positions, copies[: len(owed)] = (
                block.take(places),
                positions[places],
                range(len(owed), 0, -1),
            )
            owed.clear()
        if self._producer.recovery.replaces:
            self._spare, self._spare_position = block[-1:], int(positions[-1])
        self._note(self._numbers(len(block)), positions + 1, positions, copies)
        yield block

    def _note(self, numbers: Array, ends: Array, sources: Array, owed: Array | None = None) -> None:
        bad = np.full(len(numbers), self._bad)
        self._log.add(numbers, ends, sources, bad, np.zeros_like(bad) if owed is None else owed)

    def _positions(self, first: int, count: int) -> Array:
        return self.inputs[0].start.wanted.numbers(np.arange(first, first + count))

    def _finished_tasks(self) -> Tasks:
        """The first rows go ahead by themselves, since their size decides the later chunks."""
        resumed_at = self.inputs[0].start.wanted.start
        if not (self._single or self._current.is_version_1 or resumed_at > chunks.FIRST_ROWS):
            yield from self._paced(self._tasks(chunks.FIRST_ROWS))
            self._single = self._largest >= chunks.LARGE_ROW_BYTES
            if self._asked < chunks.FIRST_ROWS:
                return
        yield from self._paced(self._tasks(None))

    def _paced(self, tasks: Tasks) -> Tasks:
        pace = self._producer.pace
        with contextlib.closing(self._producer.run(tasks)) as finished:
            for task in finished:
                self._largest = max(self._largest, task.largest_row)
                if pace is not None and task.refs:
                    pace.note(task.made()[0].total, task.seconds, task.nbytes)
                yield task

    def _tasks(self, limit: int | None) -> Tasks:
        (source,), producer, single = self.inputs, self._producer, self._single
        pace = producer.pace or chunks.Pace(1)
        while self._asked != limit:
            rows = pace.rows_for_a_task(source.rows_left)
            rows = rows if limit is None else min(rows, limit - self._asked)
            positions = self._positions(self._asked, rows + chunks.LARGEST)
            count = chunks.rows_to_fill(positions, rows, single)
            task = Task(producer.subplan, 0, self._current.seed, [], [], weighs_rows=limit is not None)
            try:
                refs = source.take(count, True, PART_BYTES)
            except DatasetError as error:
                yield task._replace(error=error)
                return
            if not refs:
                return
            self._asked += len(refs)
            parts = chunks.chunks_of(positions[: len(refs)], single)
            continues, nbytes = parts[0][0] != positions[0], size_of_refs(refs)
            yield task._replace(
                chunks=parts,
                refs=refs,
                nbytes=nbytes,
                continues=bool(continues),
                is_unfinished=len(refs) < count,
            )

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        numbers, ends, sources, bad, owed = self._log.read()
        last = numbers.searchsorted(wanted.start - 1, "right") - 1
        end, pending = int(ends[last]), sources[numbers.searchsorted(wanted.pending)]
        fields: dict[str, list[int] | Array] = {"sources": pending, "spare": [sources[last]]}
        fields |= {"bad": [bad[last]], "owed": [owed[last]]}
        spare = sources[last : last + 1] if self._producer.recovery.replaces else NO_ROWS
        single = self._producer.is_batched or (self._single and end > chunks.FIRST_ROWS)
        rerun = chunks.whole_chunks(np.concatenate([pending, spare, [end]]), end, single)
        if not self._producer.is_batched:
            fields["large"] = [int(single)]
            rerun = np.arange(end) if end <= chunks.FIRST_ROWS else rerun
        if forgets:
            self._log.keep(lambda columns: wanted.has(columns[0]) | (columns[0] == wanted.start - 1))
        return Checkpoint(wanted, fields, [self.inputs[0].checkpoint(Wanted(end, rerun), forgets)])
