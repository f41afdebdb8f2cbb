"""`Fetcher`: has the workers read parts ahead of need. What it guesses changes the speed, and no result."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

from loader._engine.corpora.part_reader import Fetched, PartRequest
from loader._engine.corpora.work import Piece
from loader._engine.dispatch import Dispatcher
from loader._engine.refs import LoadedRow
from loader._engine.tasks import Task, Tasks
from loader._formats.corpus import PART_BYTES, UNKNOWN, Corpus
from loader._plan.planner import Subplan
from workers.executor import Executor

_MOST_TASKS = 256
_MOST_PINS = 1024
_PREFETCHED_PER_WORKER = 6


class Lane:
    """A piece that is being read, with the tasks that are under way for its next parts."""

    def __init__(self, piece: Piece, parts_left: int | None) -> None:
        self.piece, self.parts_left = piece, parts_left
        self.taken = 0
        self.tasks: deque[tuple[int, Task]] = deque()


class Fetcher:
    """Reads parts for one pass. Without a `pool`, each is read when it is needed."""

    def __init__(
        self,
        corpus: Corpus,
        seed: int,
        subplan: Subplan,
        dispatcher: Dispatcher,
        pool: Executor[object] | None,
    ) -> None:
        self._corpus, self._seed, self._subplan = corpus, seed, subplan
        self._dispatcher, self._pool = dispatcher, pool
        self._under_way: set[int] = set()
        self._largest = 0
        self._usual_parts = 1  # of the blocks whose length is unknown
        self._pins: dict[object, int] = {}
        self._turns = itertools.count()
        self._expected: Iterator[Piece] = iter(())
        self._upcoming: dict[int | None, list[Piece]] = {}  # what each worker has yet to be told of

    @property
    def workers(self) -> int:
        """How many can read at once."""
        return 0 if self._pool is None else self._pool.size

    def expect(self, pieces: Iterable[Piece]) -> None:
        """Note the order in which pieces will be begun, so that the workers can prefetch remote ones."""
        if self._corpus.is_remote:
            self._expected = iter(pieces)
            self._announce(_PREFETCHED_PER_WORKER * max(1, self.workers))

    def lane(self, piece: Piece) -> Lane:
        """Begin a piece."""
        corpus, parts = self._corpus, int(self._corpus.part_counts[piece.block])
        if parts > 1 and corpus.row_counts is not None:
            parts = -(-parts * (piece.stop - piece.first) // int(corpus.row_counts[piece.block]))
        return Lane(piece, None if parts == UNKNOWN else parts)

    def read_ahead(self, lanes: Iterable[Lane], side_by_side: int, most_bytes: int) -> None:
        """Send tasks for `lanes`, the first lanes first. So many of them take turns, and the others wait."""
        budget = min(_MOST_TASKS, max(self.workers + 1, most_bytes // (self._largest or PART_BYTES)))
        deepest = max(1, budget // side_by_side)
        for lane in lanes if self._pool is not None else ():
            left = lane.parts_left
            if left is None:
                left = max(2, abs(self._usual_parts - lane.taken))  # the longer it lasts, the longer it may
            while len(lane.tasks) < min(max(1, left), deepest) and len(self._under_way) < budget:
                self._submit(lane)
            if len(self._under_way) >= budget:
                return

    def next_part(self, lane: Lane) -> Fetched:
        """Wait for a lane's next part, and move it on."""
        if self._pool is None:
            (task,) = self._dispatcher.finished(self._subplan, _only(self._task(lane, None)))
            made, error = task.made(), task.error
        else:
            if not lane.tasks:
                self._submit(lane)
            ticket, task = lane.tasks.popleft()
            made, error, _ = self._dispatcher.result_of(task, self._pool.collect([ticket]).results[0])
            self._under_way.discard(ticket)
        if error is not None:
            raise error
        fetched: Fetched = next(made[0].block.rows())[0]
        self._largest = max(self._largest, fetched.nbytes)
        lane.taken += 1
        if lane.parts_left is not None:
            lane.parts_left -= 1
        elif fetched.rest is None:
            self._usual_parts = lane.taken
        if fetched.rest is not None:
            lane.piece = fetched.rest
        else:
            self._cancel([ticket for ticket, _ in lane.tasks])
        return fetched

    def close(self) -> None:
        """Cancel what is under way."""
        self._cancel(list(self._under_way))

    def _cancel(self, tickets: Iterable[int]) -> None:
        for ticket in tickets:
            assert self._pool is not None
            self._pool.cancel(ticket)
            self._under_way.discard(ticket)

    def _announce(self, count: int) -> None:
        for piece in itertools.islice(self._expected, count):
            if piece.identity not in self._pins:
                self._upcoming.setdefault(self._worker_for(piece), []).append(piece)

    def _task(self, lane: Lane, worker: int | None) -> Task:
        if not (lane.taken or lane.tasks):
            self._announce(1)
        upcoming = tuple(self._upcoming.pop(worker, ()))
        request = LoadedRow(None, [PartRequest(lane.piece, len(lane.tasks), self._seed, upcoming)], 0)
        return Task(self._subplan.number, 0, self._seed, [(0, 1)], [request])

    def _submit(self, lane: Lane) -> None:
        assert self._pool is not None
        worker = self._worker_for(lane.piece)
        task = self._task(lane, worker)
        ticket = self._pool.submit([task], worker)
        self._under_way.add(ticket)
        lane.tasks.append((ticket, task))

    def _worker_for(self, piece: Piece) -> int | None:
        """A block of several parts stays with the worker that has it open, or has prefetched it."""
        if not self.workers or (self._corpus.part_counts[piece.block] == 1 and not self._corpus.is_remote):
            return None
        worker = self._pins.pop(piece.identity, None)
        self._pins[piece.identity] = worker = next(self._turns) % self.workers if worker is None else worker
        if len(self._pins) > _MOST_PINS:
            del self._pins[next(iter(self._pins))]
        return worker


def _only(task: Task) -> Tasks:
    yield task
