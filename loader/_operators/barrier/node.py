"""The barrier node, whose stream sends out tasks and passes on the blocks that come back."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DatasetError
from loader._core.settings import ErrorSamplesMode
from loader._operators.barrier import chunks
from loader._operators.barrier.fruitless import EndlessWatch, refuse_if_hopeless
from loader._operators.base.node import Engine, Node, Stage, Unfinished
from loader._operators.base.passes import Pass
from loader._operators.base.pending import Trail
from loader._operators.base.positions import Locate, Position
from loader._operators.base.refs import Block, size_of_refs
from loader._operators.base.streams import GeneratedStream, Stream, Stretch
from loader._operators.base.tasks import LARGEST_TASK_BYTES, Made, Task, Tasks
from loader._operators.chain import Concat
from loader._operators.scan.node import Scan


@dataclass(frozen=True, eq=False)
class Barrier(Node):
    """A place in a plan where rows are made and come back to the trainer process.

    The planner puts one wherever the next operator cannot tell which rows it needs until they exist.
    """

    @property
    def label(self) -> str:
        return "barrier"

    @cached_property
    def indexed(self) -> bool:
        return False

    @property
    def signature(self) -> str:
        return "barrier"

    @cached_property
    def joins_chunks(self) -> bool:
        """Whether a task may have several chunks.

        Not if the user's code makes each reference, nor where a concat's error takes a whole task with it,
        nor with a concurrent stage, whose tasks overlap, and whose time says nothing of their size.
        """
        return not any(
            isinstance(node, Concat) or node.is_replayed or (isinstance(node, Stage) and node.concurrency)
            for node in walk_subplan(self.input)
        )

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        if scan := scan_under(self):
            return scan.stream(current, start, engine)  # it sends out tasks of its own
        return BarrierStream(self, current, start, engine)

    def unfinished(self, position: Position) -> Unfinished:
        state = BarrierState(*position.state)
        return Unfinished(state.reached - state.first)


def inputs_in_subplan(node: Node) -> tuple[Node, ...]:
    """The inputs on this side of a barrier."""
    return () if isinstance(node, Barrier) else node.inputs


def walk_subplan(node: Node) -> Iterator[Node]:
    """Yield the nodes down to and including the next barriers, inputs first."""
    for child in inputs_in_subplan(node):
        yield from walk_subplan(child)
    yield node


class BarrierState(NamedTuple):
    """A barrier's own part of a position. It counts the input's rows, of which none has been dropped yet.

    Attributes:
        reached: How many it has dealt with.
        first: Where it runs them again from: the start of a chunk, so that later rows get the same draws.
        is_large: Whether each row is a chunk.
        bad: How many have failed.
    """

    reached: int = 0
    first: int = 0
    is_large: bool = False
    bad: int = 0


class BarrierStream(GeneratedStream):
    """A barrier's stream. It sends out tasks, and yields the rows that filters and the error mode keep."""

    def __init__(self, node: Barrier, current: Pass, start: Position, engine: Engine) -> None:
        super().__init__(start, *node.open_inputs(current, start, engine))
        self._node, self._current, self._engine = node, current, engine
        self._workplace = engine.workplace(node.input)
        self._replaces = engine.settings.error_samples_mode is ErrorSamplesMode.REPLACE
        self._resumed = resumed = BarrierState(*start.state)
        self._single = node.is_batched or resumed.is_large
        self._largest, self._bad = 0, resumed.bad
        self._asked = self._received = resumed.first
        self._sent: deque[tuple[int, Locate]] = deque()  # filled by the thread that makes tasks
        self._trail = Trail(node.input.reopening_rows)
        self._watch = EndlessWatch(node.input)
        self._spare: Block | None = None  # the last good row, for a bad one's place
        self._spare_number = 0
        self._owed: list[tuple[int, int, DatasetError]] = []  # bad rows before any good one, each with `_bad`
        pool = self._workplace.pool
        pace = chunks.Pace(pool.size if pool else 1)
        # One that is opened in mid-pass may be wanted for only a few rows, so its tasks start small again.
        self._pace = pace if start.number else engine.kept(node, lambda: pace)

    def close(self) -> None:
        super().close()
        self._spare = None

    def _generate(self) -> Generator[Stretch, None, None]:
        self._engine.left_out(self._node, self._current, self._bad)
        with contextlib.closing(self._finished_tasks()) as tasks:
            for task in tasks:
                for made in task.made():
                    yield from self._mended(made)
                    self._watch.check(self._received - self._resumed.first, self.made)
                if task.error is not None:
                    raise task.error
        if self._owed:
            raise self._owed[0][2]

    def _mended(self, made: Made) -> Iterator[Stretch]:
        """Apply the error mode. A bad row is replaced by the last good one, or else by the next."""
        first = self._received
        self._received += made.total
        self._follow_input(first)
        numbers = first + (np.arange(made.total) if made.kept is None else made.kept)
        done = 0
        for place, error in made.bad:
            if (number := first + place) < self._resumed.reached:
                continue
            before = int(numbers.searchsorted(number))
            yield from self._good_rows(made.block[done:before], numbers[done:before])
            done = before
            self._bad += 1
            self._engine.left_out(self._node, self._current, self._bad, error)
            refuse_if_hopeless(self._bad, number + 1 - self._bad, error, self._engine.settings)
            if self._spare is not None:
                yield self._stretch(self._spare, np.array([number]), self._bad, self._spare_number)
            elif self._replaces:
                self._owed.append((number, self._bad, error))
        yield from self._good_rows(made.block[done:] if done else made.block, numbers[done:])

    def _good_rows(self, block: Block, numbers: Array) -> Iterator[Stretch]:
        if not block:
            return
        for number, bad, _ in self._owed:
            yield self._stretch(block[:1], np.array([number]), bad)
        self._owed.clear()
        if self._replaces:
            self._spare, self._spare_number = block[-1:], int(numbers[-1])
        if numbers[0] < self._resumed.reached:
            delivered = int(numbers.searchsorted(self._resumed.reached))
            block, numbers = block[delivered:], numbers[delivered:]
        yield self._stretch(block, numbers, self._bad)

    def _stretch(self, block: Block, numbers: Array, bad: int, spare: int | None = None) -> Stretch:
        """Rows that stand for the input's rows `numbers`, and are perhaps a copy of the row `spare`."""
        made, locate, offset = self.made, self._trail.locator(), self._resumed.first
        single, is_batched, replaces = self._single, self._node.is_batched, self._replaces

        def at(count: int) -> Position:
            reached = int(numbers[count - 1]) + 1
            needed = reached - replaces if spare is None else spare
            first = max(offset, int(chunks.chunk_starts(np.array([needed]), single)[0]))
            is_early = reached <= chunks.FIRST_ROWS and not is_batched  # their sizes must be found again
            state = BarrierState(reached, offset if is_early else first, single and not is_early, bad)
            below = locate(np.arange(state.first, reached) - offset, reached - offset)
            return Position(made + count, state, (below,))

        return Stretch(block, at)

    def _follow_input(self, first: int) -> None:
        """Extend the trail over the rows that have come back, of which `first` is the earliest."""
        offset = self._resumed.first
        needed = self._spare_number if self._replaces else first
        self._trail.prune(lambda: np.arange(max(0, needed - chunks.LARGEST - offset), self._trail.length))
        while self._trail.length < self._received - offset:
            self._trail.add(*self._sent.popleft())

    def _finished_tasks(self) -> Tasks:
        """The first rows go ahead by themselves, since their size decides the later chunks."""
        if not self._single and self._resumed.reached <= chunks.FIRST_ROWS:
            yield from self._paced(self._tasks(chunks.FIRST_ROWS))
            self._single = self._largest >= chunks.LARGE_ROW_BYTES
            if self._asked < chunks.FIRST_ROWS:
                return
        yield from self._paced(self._tasks(None))

    def _paced(self, tasks: Tasks) -> Tasks:
        with contextlib.closing(self._workplace.finished(tasks)) as finished:
            for task in finished:
                self._largest = max(self._largest, task.largest_row)
                if self._node.joins_chunks and task.refs:
                    self._pace.note(task.made()[0].total, task.seconds, task.nbytes)
                yield task

    def _tasks(self, limit: int | None) -> Tasks:
        (source,), single = self.inputs, self._single
        while self._asked != limit:
            rows = self._pace.rows_for_a_task(source.rows_left, self._asked)
            rows = rows if limit is None else min(rows, limit - self._asked)
            numbers = self._asked + np.arange(rows + chunks.LARGEST)
            count = chunks.rows_to_fill(numbers, rows, single)
            task = Task(self._workplace.subplan, 0, self._current.seed, [], [], weighs_rows=limit is not None)
            try:
                stretch = source.take(count, True, LARGEST_TASK_BYTES)
            except DatasetError as error:
                yield task._replace(error=error)
                return
            if not stretch:
                return
            self._asked += len(stretch)
            self._watch.note(stretch.rows)
            self._sent.append((len(stretch), stretch.at))
            parts = chunks.chunks_of(numbers[: len(stretch)], single)
            yield task._replace(
                chunks=parts,
                refs=stretch.rows,
                nbytes=size_of_refs(stretch.rows),
                continues=bool(parts[0][0] != numbers[0]),
                is_unfinished=len(stretch) < count,
            )


def scan_under(node: Node) -> Scan | None:
    """The scan whose stream is that of a barrier, if it is one."""
    return node.input if isinstance(node, Barrier) and isinstance(node.input, Scan) else None
