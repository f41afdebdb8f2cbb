"""`PartReader`: reads one part of a corpus in a worker, and keeps the block open for the next."""

from __future__ import annotations

import bisect
import itertools
from collections import OrderedDict
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from loader._core import columnar
from loader._core.columnar import Column
from loader._core.columns import Row
from loader._core.dtypes import Array
from loader._core.errors import DataError, DatasetError, library_error, user_error
from loader._core.settings import ErrorSamplesMode
from loader._formats.corpus import Corpus, Part, Position
from loader._operators.base.readers import Context, Reader
from loader._operators.base.refs import Block, LoadedRow, RowRef
from loader._operators.scan.origins import origins_of
from loader._operators.scan.work import Piece
from workers.executor import TaskStatus

# A block that is open reads past so many parts, at most, before it is opened again further on.
_MOST_PARTS_PASSED = 256
# What a row takes beside its values, so that a buffer of tiny rows is bounded too.
_BYTES_PER_ROW = 32


class PartRequest(NamedTuple):
    """What a task asks a worker to read of a corpus.

    The part `skipped` after a piece's first. So a task can be sent ahead, and any worker can run it.

    `upcoming` are the pieces of a remote corpus that this worker will be asked for next.
    """

    piece: Piece
    skipped: int
    seed: int
    upcoming: tuple[Piece, ...] = ()


class Conversion(NamedTuple):
    """A later stage that is done to each part where it is read, so that only its results travel.

    `apply` returns the good rows, and the place and the fault of each other row.
    """

    label: str
    apply: Callable[[Column], tuple[Column, list[tuple[int, DataError]]]]


class Fetched(NamedTuple):
    """What a worker returns for a `PartRequest`: the rows that the piece has in that part.

    Attributes:
        bad: Each error, with the number of rows that it cost. Unless the error mode goes on, `rows` end
            before the first, and `rest` begins with it.
        rest: What is left of the piece, if anything may be.
    """

    rows: Block
    bad: list[tuple[DatasetError, int]]
    nbytes: int
    end: Position
    rest: Piece | None


class _Fault(NamedTuple):
    """An error, the first row that it costs, and how many."""

    row: int
    error: DatasetError
    rows: int


class _OpenBlock:
    """A piece that is being read, with the number of each part by where it starts."""

    def __init__(self, parts: Generator[Part, None, None], start: Position, stop: int) -> None:
        self.parts, self._stop = parts, stop
        self.numbers, self.done, self.end = {start: 0}, 0, start

    def next_part(self, status: TaskStatus) -> Part | None:
        """None after the last."""
        for part in self.parts:
            status.item += 1  # each part has the task timeout to itself
            if part.end.row <= self.end.row and not part.is_last:
                continue  # it lies before the start
            self.done, self.end = self.done + 1, part.end
            self.numbers.setdefault(part.end, self.done)
            if part.is_last or part.end.row >= self._stop:
                self.parts.close()
            return part
        return None

    def leads_to(self, start: Position, skipped: int, status: TaskStatus) -> bool:
        """Read on as far as `start`, and say whether the part so many after that is still to come."""
        for _ in range(_MOST_PARTS_PASSED):
            if self.end.row >= start.row or self.next_part(status) is None:
                break
        return start in self.numbers and self.numbers[start] + skipped >= self.done


class PartReader(Reader):
    """The reader of a scan. Its reference holds a `PartRequest`, and its row a `Fetched`."""

    def __init__(
        self,
        corpus: Corpus,
        label: str,
        stage: int,
        scan: int,
        mode: ErrorSamplesMode,
        conversion: Conversion | None = None,
    ) -> None:
        self._corpus, self._label, self._conversion = corpus, label, conversion
        self._stage, self._scan, self._mode = stage, scan, mode
        self._open: OrderedDict[object, _OpenBlock] = OrderedDict()

    def read(self, ref: RowRef, context: Context) -> Row:
        assert isinstance(ref, LoadedRow) and ref.row is not None
        request: PartRequest = ref.row[0]
        piece, status = request.piece, context.status
        status.stage, status.row = self._stage, self._origin(piece.block, piece.first)
        try:
            for later in request.upcoming:
                self._corpus.prefetch(later.block, Position(later.row, later.offset))
            part = self._part(request, status)
        except Exception as error:
            self._open.pop((request.seed, piece.identity), None)
            if isinstance(error, DatasetError):
                raise
            raise library_error(error, self._label) from error
        if part is None:
            return [Fetched(Block([[]], []), [], 0, Position(), None)]
        return [self._picked(part, piece)]

    def _part(self, request: PartRequest, status: TaskStatus) -> Part | None:
        piece, start = request.piece, Position(request.piece.row, request.piece.offset)
        key = request.seed, piece.identity
        block = self._open.pop(key, None)
        if block is None or not block.leads_to(start, request.skipped, status):
            if block is not None:
                block.parts.close()
            parts = self._corpus.for_pass(request.seed).read(piece.block, start, piece.part_bytes)
            block = _OpenBlock(parts, start, piece.stop)
        self._open[key] = block
        if len(self._open) > self._corpus.most_open:
            self._open.popitem(last=False)[1].parts.close()
        wanted = block.numbers[start] + request.skipped
        while (part := block.next_part(status)) is not None and block.done <= wanted:
            pass
        return part

    def _picked(self, part: Part, piece: Piece) -> Fetched:
        first = piece.after(Position(part.first)).first
        wanted = np.arange(first, min(part.end.row, piece.stop), piece.step)
        rows, numbers, faults = self._own_rows(part, piece, wanted)
        nbytes = part.nbytes * len(wanted) // max(1, part.end.row - part.first)
        if self._conversion is not None:
            rows, failed = self._conversion.apply(rows)
            for place, fault in failed:
                row = int(numbers[place])
                error = library_error(fault, self._conversion.label, self._origin(piece.block, row))
                bisect.insort(faults, _Fault(row, error, 1), key=lambda each: each.row)
            numbers, nbytes = np.delete(numbers, [place for place, _ in failed]), columnar.weigh(rows)
        rest: Piece | None = piece.after(part.end)
        if part.is_last or piece.after(part.end).first >= piece.stop:
            rest = None
        if faults and self._mode is ErrorSamplesMode.RETURN:
            count, faults = int(numbers.searchsorted(faults[0].row)), faults[:1]
            rows, numbers = rows[:count], numbers[:count]
            rest = piece._replace(first=faults[0].row)
        elif faults and self._mode is ErrorSamplesMode.REPLACE and len(numbers):
            places = np.maximum(0, numbers.searchsorted(wanted, "right") - 1)
            rows, numbers = columnar.taken(rows, places), numbers[places]
        return Fetched(
            Block([rows], origins_of(self._scan, piece.block, numbers)),
            [(fault.error, fault.rows) for fault in faults],
            nbytes + _BYTES_PER_ROW * len(wanted),
            part.end,
            rest,
        )

    def _own_rows(self, part: Part, piece: Piece, wanted: Array) -> tuple[Column, Array, list[_Fault]]:
        """The good ones among the `wanted` rows of a part, their numbers, and the faults of the others."""
        own = range(piece.after(Position(part.first)).first, piece.stop, piece.step)
        faults = []
        # The rows that one piece of damage hides share its fault.
        for _, group in itertools.groupby((bad for bad in part.bad if bad[0] in own), lambda bad: id(bad[1])):
            (row, fault), *others = group
            faults.append(_Fault(row, self._error(fault, piece.block, row), 1 + len(others)))
            if self._mode is ErrorSamplesMode.RETURN:
                break
        bad_rows = np.array([row for row, _ in part.bad], np.int64)
        numbers = wanted[~np.isin(wanted, bad_rows)] if faults else wanted
        if len(numbers) == len(part.rows):
            return part.rows, numbers, faults
        places = numbers - part.first - bad_rows.searchsorted(numbers)
        return columnar.taken(part.rows, places), numbers, faults

    def _error(self, fault: BaseException, block: int, row: int) -> DatasetError:
        if self._corpus.user_code and not isinstance(fault, DataError):
            return user_error(fault, self._label, self._origin(block, row))
        return library_error(fault, self._label)  # its message names the place

    def _origin(self, block: int, row: int) -> int:
        return int(origins_of(self._scan, block, np.array(row)))
