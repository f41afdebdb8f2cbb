"""The readers that stand in front of an operator's own, to time it or to weigh its rows."""

from __future__ import annotations

from loader._core.columnar import weigh
from loader._core.columns import Row
from loader._execution.tasks.timing import Stopwatch
from loader._operators.base.readers import Context, Reader, Rows
from loader._operators.base.refs import Block, Refs, RowRef, origin_of


class WeighingReader(Reader):
    """Stands in front of another reader, and notes the size of its largest row."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self, ref: RowRef, context: Context) -> Row | None:
        row = self._reader.read(ref, context)
        context.largest_row = max(context.largest_row, sum(map(weigh, row or ())))
        return row

    def describe_row(self, ref: RowRef) -> str:
        return self._reader.describe_row(ref)


class TimedReader(Reader):
    """Stands in front of another reader, for the profiler."""

    def __init__(self, stage: int, reader: Reader, batched: bool) -> None:
        self._stage, self._reader, self._batched = stage, reader, batched

    def read(self, ref: RowRef, context: Context) -> Row | None:
        stopwatch: Stopwatch = context.stopwatch
        return stopwatch.time(self._stage, self._index(ref), lambda: self._reader.read(ref, context))

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        time = context.stopwatch.time
        rows = time(self._stage, None, lambda: self._reader.read_many(refs, context, as_batch))
        if isinstance(rows, Block):
            return rows
        return map(lambda ref: time(self._stage, self._index(ref), rows.__next__), refs)  # noqa: C417

    def describe_row(self, ref: RowRef) -> str:
        return self._reader.describe_row(ref)

    def _index(self, ref: RowRef) -> int | None:
        origin = None if self._batched else origin_of(ref)
        return origin if isinstance(origin, int) else None


class UntimedReader(Reader):
    """Stands in front of a reader whose calls time themselves, so that awaiting them is charged to none."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self, ref: RowRef, context: Context) -> Row | None:
        stopwatch: Stopwatch = context.stopwatch
        return stopwatch.skip(lambda: self._reader.read(ref, context))

    def describe_row(self, ref: RowRef) -> str:
        return self._reader.describe_row(ref)
