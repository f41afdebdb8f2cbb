"""`Fetcher`: has the workers read parts ahead of need. What it guesses changes the speed, and no result."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator

from loader._formats.corpus import Corpus
from loader._operators.base.refs import LoadedRow
from loader._operators.base.tasks import Task, Tasks, Workplace
from loader._operators.scan.part_reader import Fetched, PartRequest
from loader._operators.scan.sizing import Sizing
from loader._operators.scan.work import Piece

_MOST_TASKS = 256
_MOST_PINS = 1024
_PREFETCHED_PER_WORKER = 6


class Reading:
    """A piece that is being read, with the tasks that are under way for its next parts.

    Attributes:
        nbytes: An estimate of its size, or None if only its first part is wanted.
    """

    def __init__(self, piece: Piece, nbytes: int | None) -> None:
        self.piece, self.nbytes = piece, nbytes
        self.taken = 0
        self.tasks: deque[tuple[int, Task]] = deque()


class Pins:
    """Which worker each piece is sent to: the one that has its block open, or has fetched it ahead."""

    def __init__(self) -> None:
        self._workers: OrderedDict[object, int] = OrderedDict()
        self._turns = itertools.count()

    def __contains__(self, piece: Piece) -> bool:
        return piece.identity in self._workers

    def worker_for(self, piece: Piece, workers: int) -> int:
        """New pieces go to the workers in turn."""
        worker = self._workers.pop(piece.identity, None)
        self._workers[piece.identity] = worker = next(self._turns) % workers if worker is None else worker
        if len(self._workers) > _MOST_PINS:
            self._workers.popitem(last=False)
        return worker


class Fetcher:
    """Reads parts for one pass. Without a pool, each is read when it is needed."""

    def __init__(self, corpus: Corpus, seed: int, sizing: Sizing, workplace: Workplace, pins: Pins) -> None:
        self._corpus, self._seed, self._workplace, self._pins = corpus, seed, workplace, pins
        self._pool = workplace.pool
        self.workers = 0 if self._pool is None else self._pool.size
        self._most_bytes = sizing.bytes_ahead * self.workers
        self._under_way: set[int] = set()
        self._largest, self._received = sizing.part_bytes, 0
        self._bytes_per_part = float(sizing.part_bytes)  # as `Corpus.sizes` counts them
        self._expected: Iterator[Piece] = iter(())
        self._upcoming: dict[int | None, list[Piece]] = {}  # what each worker has yet to be told of

    def expect(self, pieces: Iterable[Piece]) -> None:
        """Note the order in which pieces will be begun, so that the workers can prefetch remote ones."""
        if self._corpus.is_remote:
            self._expected = iter(pieces)
            self._announce(_PREFETCHED_PER_WORKER * max(1, self.workers))

    def begin(self, piece: Piece) -> Reading:
        """Begin to read all of a piece."""
        nbytes, rows = int(self._corpus.sizes[piece.block]), self._corpus.row_counts
        if rows is not None:
            nbytes = nbytes * (piece.stop - piece.first) // int(rows[piece.block])
        return Reading(piece, nbytes)

    def up_to(self, pieces: Iterable[tuple[Piece, int]]) -> Iterator[list[Fetched]]:
        """For each piece and row, yield the first part, and any more that it takes to get to the row."""
        wanted = list(pieces)
        self.expect(piece for piece, _ in wanted)
        waiting = deque(Reading(piece, None) for piece, _ in wanted)
        for _, end in wanted:
            self.read_ahead(waiting, 1)
            reading = waiting.popleft()
            parts = [self.next_part(reading)]
            while parts[-1].end.row < end and parts[-1].rest is not None and parts[-1].rows:
                parts.append(self.next_part(reading))
            yield parts

    def read_ahead(self, readings: Iterable[Reading], side_by_side: int) -> None:
        """Send tasks for `readings`, the first ones first. So many take turns, and the others wait."""
        # It starts slowly, since a part is far larger than was asked for where one row is.
        budget = min(_MOST_TASKS, self._most_bytes // self._largest + 1, self.workers + 2 * self._received)
        deepest = -(-budget // side_by_side)
        for reading in readings if self.workers else ():
            if len(self._under_way) >= budget:
                return
            # The longer it outlasts the estimate, the longer it may go on.
            left = max(1, abs(self._parts_in(reading) - reading.taken))
            while len(reading.tasks) < min(left, deepest) and len(self._under_way) < budget:
                self._submit(reading)

    def next_part(self, reading: Reading) -> Fetched:
        """Wait for the next part of a piece, and move on from it."""
        if self._pool is None:
            (task,) = self._workplace.finished(_only(self._task(reading, None)))
            if task.error is not None:
                raise task.error
            made = task.made()
        else:
            if not reading.tasks:
                self._submit(reading)
            ticket, task = reading.tasks.popleft()
            made = self._workplace.collect(task, ticket)
            self._under_way.discard(ticket)
        fetched: Fetched = next(made[0].block.rows())[0]
        self._largest, self._received = max(self._largest, fetched.nbytes), self._received + 1
        reading.taken += 1
        if fetched.rest is not None:
            reading.piece = fetched.rest
        elif reading.nbytes is not None:
            self._cancel([ticket for ticket, _ in reading.tasks])
            if reading.taken > 1 or reading.nbytes > self._bytes_per_part:
                self._bytes_per_part = max(1, reading.nbytes) / reading.taken
        return fetched

    def close(self) -> None:
        """Cancel what is under way."""
        self._cancel(list(self._under_way))

    def _parts_in(self, reading: Reading) -> int:
        return math.ceil((reading.nbytes or 1) / self._bytes_per_part)

    def _cancel(self, tickets: Iterable[int]) -> None:
        for ticket in tickets:
            assert self._pool is not None
            self._pool.cancel(ticket)
            self._under_way.discard(ticket)

    def _announce(self, count: int) -> None:
        for piece in itertools.islice(self._expected, count):
            if piece not in self._pins:
                worker = self._pins.worker_for(piece, self.workers) if self.workers else None
                self._upcoming.setdefault(worker, []).append(piece)

    def _task(self, reading: Reading, worker: int | None) -> Task:
        if not (reading.taken or reading.tasks):
            self._announce(1)
        upcoming = tuple(self._upcoming.pop(worker, ()))
        request = LoadedRow(None, [PartRequest(reading.piece, len(reading.tasks), self._seed, upcoming)], 0)
        return Task(self._workplace.subplan, 0, self._seed, [(0, 1)], [request])

    def _submit(self, reading: Reading) -> None:
        assert self._pool is not None
        corpus, piece = self._corpus, reading.piece
        # Whoever is free reads a block of one part, unless its size is only a guess.
        is_one_part = corpus.sizes[piece.block] <= piece.part_bytes and not (piece.row or reading.tasks)
        is_free = is_one_part and not (corpus.is_remote or corpus.user_code)
        worker = None if is_free else self._pins.worker_for(piece, self.workers)
        task = self._task(reading, worker)
        ticket = self._pool.submit([task], worker)
        self._under_way.add(ticket)
        reading.tasks.append((ticket, task))


def _only(task: Task) -> Tasks:
    yield task
