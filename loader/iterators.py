"""The iterators that datasets hand out, and the arrays that they yield."""

from __future__ import annotations

import multiprocessing.util
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from loader.columns import Row, copy_nested
from loader.engine.progress import Progress
from loader.engine.recovery import SkippedRow
from loader.engine.stats import IteratorStats, Meter
from loader.frameworks import Wrap, converted
from loader.plan.batching import is_batched

__all__ = ["DictIterator", "TupleIterator"]


def _count_rows(column: Any) -> int:
    if isinstance(column, dict):
        return _count_rows(next(iter(column.values()), None))
    return len(column) if isinstance(column, list) or getattr(column, "ndim", 0) > 0 else 1


class BaseIterator:
    """Each `for` loop over an iterator is one epoch. After a `break`, the next loop goes on in mid-epoch."""

    def __init__(self, progress: Progress, wrap: Wrap | None, do_copy: bool) -> None:
        self._progress = progress
        self._wrap = wrap
        self._do_copy = do_copy
        self._meter = Meter()
        self._run = None
        self._batched, self._workers = False, 0
        # Runs at garbage collection and at exit, of a multiprocessing child too, where atexit does not.
        multiprocessing.util.Finalize(self, progress.close, exitpriority=20)

    def __iter__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def skipped_rows(self) -> list[SkippedRow]:
        """The rows that the error mode has skipped or replaced so far, prefetched ones included."""
        return list(self._progress.skipped)

    def get_col_names(self) -> list[str]:
        """The names of the columns that this iterator yields."""
        return list(self._progress.root.columns)

    def stats(self) -> IteratorStats:
        """Rows, time spent waiting, how busy the workers are, shared memory, restarts and rows left out."""
        return self._meter.read(self._workers, len(self._progress.skipped))

    def state_dict(self) -> dict[str, Any]:
        """Return how far this iterator has been consumed, as a small dict that survives JSON."""
        return self._progress.save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state`. Raises ValueError for one that is damaged, newer or from another pipeline."""
        self._progress.load(state)

    def reset(self) -> None:
        """Go back to the first row of the first epoch."""
        self._progress.rewind()

    def close(self) -> None:
        """End the workers and yield nothing more. Batches already yielded stay valid."""
        self._progress.close()

    def stop(self) -> None:
        """The same as `close`."""
        self.close()

    def release(self) -> None:
        """The same as `close`."""
        self.close()

    def _meet(self, run: Any) -> None:
        self._run = run
        self._batched = is_batched(run.plan.root)
        self._workers = run.pool.size if run.pool else 0
        self._meter.watch(run.pool)

    def _next_row(self) -> Row:
        began = time.perf_counter()
        row = self._progress.next_row()
        if self._progress.run not in (None, self._run):
            self._meet(self._progress.run)
        if row is None:
            self._meter.step(began, None)
            raise StopIteration
        self._meter.step(began, _count_rows(row[0]) if self._batched else 1)
        if self._do_copy:
            row = copy_nested(row)
        wrap = self._wrap
        return [
            value if wrap is None and type(value) is np.ndarray else converted(value, wrap) for value in row
        ]


class TupleIterator(BaseIterator):
    """Yields each row as a list of its columns. Each `for` loop over it is one epoch."""

    def __next__(self) -> list[Any]:
        return self._next_row()


class DictIterator(BaseIterator):
    """Yields each row as a dict of its columns. Each `for` loop over it is one epoch."""

    def __next__(self) -> dict[str, Any]:
        row = self._next_row()
        return dict(zip(self._progress.root.columns, row, strict=True))
