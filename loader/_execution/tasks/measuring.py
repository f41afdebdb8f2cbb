"""The readers that stand in front of an operator's own, to time it or to weigh its rows."""

from __future__ import annotations

from loader._core.columnar import weigh
from loader._core.columns import Row
from loader._execution.tasks.timing import Stopwatch
from loader._operators.base.readers import Context, Reader, Rows, Wrapper
from loader._operators.base.refs import Block, Refs, RowRef, origin_of


class WeighingReader(Wrapper):
    """Notes the size of the largest row, in the tasks that ask for that."""

    def read(self, ref: RowRef, context: Context) -> Row | None:
        row = self._reader.read(ref, context)
        if context.weighs_rows:
            context.largest_row = max(context.largest_row, sum(map(weigh, row or ())))
        return row

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        if context.weighs_rows:
            return super().read_many(refs, context, as_batch)
        return self._reader.read_many(refs, context, as_batch)


class TimedReader(Wrapper):
    """Times a stage, for the profiler."""

    def __init__(self, stage: int, reader: Reader, batched: bool) -> None:
        super().__init__(reader)
        self._stage, self._batched = stage, batched

    def read(self, ref: RowRef, context: Context) -> Row | None:
        stopwatch: Stopwatch = context.stopwatch
        return stopwatch.time(self._stage, self._index(ref), lambda: self._reader.read(ref, context))

    def read_many(self, refs: Refs, context: Context, as_batch: bool = False) -> Rows | Block:
        time = context.stopwatch.time
        rows = time(self._stage, None, lambda: self._reader.read_many(refs, context, as_batch))
        if isinstance(rows, Block):
            return rows
        return map(lambda ref: time(self._stage, self._index(ref), rows.__next__), refs)  # noqa: C417

    def _index(self, ref: RowRef) -> int | None:
        origin = None if self._batched else origin_of(ref)
        return origin if isinstance(origin, int) else None


class UntimedReader(Wrapper):
    """Stands in front of a reader whose calls time themselves, so that awaiting them is charged to none."""

    def read(self, ref: RowRef, context: Context) -> Row | None:
        stopwatch: Stopwatch = context.stopwatch
        return stopwatch.skip(lambda: self._reader.read(ref, context))
