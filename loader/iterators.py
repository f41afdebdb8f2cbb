"""The iterators that datasets hand out, and the arrays that they yield."""

from __future__ import annotations

import functools
import multiprocessing.util
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from loader._checkpoint.counts import SourceCounts
from loader._checkpoint.state import Cursor
from loader._core import checks
from loader._core.columns import Row, copy_nested, starts_with_number
from loader._core.items import Item, fields_by_name, fields_of, rebuilt
from loader._core.model_inputs import ModelInputs
from loader._execution import traps
from loader._execution.distributed_checkpoint import for_caller
from loader._execution.progress import Progress
from loader._execution.recovery import SkippedRow
from loader._execution.run import Run
from loader._execution.stats import IteratorStats, Meter
from loader._execution.turnstile import Ending, Turnstile
from loader.frameworks import Wrap, converted

__all__ = ["DictIterator", "ItemIterator", "TupleIterator"]


def _count_rows(column: Any) -> int:
    if type(column) is Item:
        return _count_rows(column.value)
    if type(column) is not np.ndarray and (fields := fields_of(column)) is not None:
        return _count_rows(next(iter(fields.values()), None))
    return len(column) if isinstance(column, list) or getattr(column, "ndim", 0) > 0 else 1


def _converted(column: Any, wrap: Wrap | None) -> Any:
    return Item(converted_item(column.value, wrap)) if type(column) is Item else converted(column, wrap)


def converted_item(value: Any, wrap: Wrap | None) -> Any:
    """Convert the arrays, numbers and lists of numbers in an item. Text and containers stay as they are."""
    if wrap is None or isinstance(value, str | bytes):
        return value
    if type(value) is ModelInputs:
        return ModelInputs(
            {
                key: each if isinstance(each, int) else converted_item(each, wrap)
                for key, each in value.items()
            }
        )
    if type(value) is list:
        is_numbers = starts_with_number(value) and not isinstance(array := converted(value, None), list)
        return wrap(array) if is_numbers and value else [converted_item(member, wrap) for member in value]
    if hasattr(value, "shape") or (fields := fields_of(value)) is None:
        return converted(value, wrap)
    return rebuilt(value, {key: converted_item(member, wrap) for key, member in fields.items()})


def columns_of(item: Item) -> Mapping[Any, Any]:
    """An item's members by key or position. One that has none is the column "item"."""
    return fields_by_name(item.value) or fields_of(item.value) or {"item": item.value}


def _is_end(step: object) -> bool:
    return type(step) is Ending and isinstance(step.error, StopIteration)


class _ThisThread(threading.local):
    """What one thread has seen of an iterator. Its numbers count finished epochs."""

    loops_over: int | None = None
    saw_epochs_end: int | None = None
    began_epoch: Cursor | None = None
    may_be_through = False


class BaseIterator:
    """An iterator over a dataset. Each `for` loop over it is one epoch.

    After a `break`, the next loop goes on in mid-epoch. It keeps the settings of `config` that it was made
    under. Several threads may share one. Each batch goes to one of them, and an epoch's end ends all their
    loops.
    """

    def __init__(self, progress: Progress, wrap: Wrap | None, do_copy: bool) -> None:
        self._progress = progress
        self._wrap = wrap
        self._do_copy = do_copy
        self._meter = Meter()
        self._turnstile, self._thread = Turnstile(), _ThisThread()
        self._run: Run | None = None
        self._batched = self._watches_waiting = False
        self._workers = 0
        # Runs at garbage collection and at exit, of a multiprocessing child too, where atexit does not.
        multiprocessing.util.Finalize(self, progress.close, exitpriority=20)

    def __iter__(self) -> Self:
        thread, cursor = self._thread, self._progress.cursor
        thread.loops_over = cursor.epochs_done
        # A loop of exactly `len(data)` steps stops before it sees the end of its epoch.
        thread.may_be_through = thread.began_epoch is cursor and cursor.position > 0
        thread.began_epoch = None if cursor.position else cursor
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def skipped_rows(self) -> list[SkippedRow]:
        """The latest 1,000 rows that the error mode has skipped or replaced, prefetched ones included."""
        return list(self._progress.skipped.latest.copy())

    @functools.cached_property
    def _has_items(self) -> bool:
        return self._progress.root.has_items

    def get_col_names(self) -> list[str]:
        """The names of the columns that this iterator yields."""
        return list(self._progress.root.columns)

    def stats(self) -> IteratorStats:
        """Rows, time spent waiting, how busy the workers are, memory, restarts, retries and rows left out."""
        run = self._progress.run
        return self._meter.read(self._workers, self._progress.skipped.total, run.buffered_bytes if run else 0)

    def origins(self) -> list[tuple[str | None, int]]:
        """`(file, row)` for each source row in the last batch, with each file's rows counted from 0.

        The file is None for a source without files. A row that `pack` has cut is listed once.

        After a `map_batches` that changes the number of rows, all rows of that function's batch are listed.
        For a file of lines, the first call counts the lines before the row.
        """
        return self._progress.origins()()

    def counts(self) -> dict[str | int, SourceCounts]:
        """The rows, tokens and whole passes that this rank has delivered, also before a resume.

        There is an entry for each part of a `mix`, by its name or its place, and otherwise the one entry 0.

        Rows that wait in a bucket, a shuffle buffer or a `map_batches` after the mix are counted already.
        """
        return self._progress.counts(self._consumed())

    def state_dict(self) -> dict[str, Any]:
        """Return how far the loop has got, as a small dict that survives JSON."""
        return for_caller(self._progress.save(self._consumed()), self._progress.binding.team)

    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], strict: bool = True
    ) -> list[str]:
        """Go on from `state`, or from a list of the states of all ranks, whose number may have changed.

        A longer last `take`, another error mode, and a batch size that keeps the global batch are accepted.
        With `strict=False`, so are other changes to the pipeline and its files: each source goes on where it
        was. Returns a sentence for each change.

        Raises ValueError for a state that is damaged, newer or from another pipeline.

        In mid-epoch, rows cannot be dealt anew to other ranks if the sources are sharded in different ways,
        if one is replayed, or if a filter or the like is followed by a `zip`, `concat`, `skip`, `split` or
        `shard`. A sampler of your own must be new, since it is iterated as often as it had been.
        """
        with self._turnstile.lock:
            changes = self._progress.load(state, checks.boolean("strict", strict))
            self._has_moved()
        return changes

    def reset(self) -> None:
        """Go back to the first row of the first epoch."""
        with self._turnstile.lock:
            self._progress.rewind()
            self._has_moved()

    def close(self) -> None:
        """End the workers and yield nothing more. Batches already yielded stay valid."""
        self._progress.close()

    def stop(self) -> None:
        """The same as `close`."""
        self.close()

    def release(self) -> None:
        """The same as `close`."""
        self.close()

    def _move_to(self, cursor: Cursor) -> None:
        with self._turnstile.lock:
            self._progress.move_to(cursor)
            self._has_moved()

    def _has_moved(self) -> None:
        self._thread = _ThisThread()

    def _consumed(self) -> Cursor:
        return self._progress.mark()

    def _position(self) -> Any:
        return self._progress.position()

    def _go_back(self, position: Any) -> None:
        self._progress.go_back(position)

    def _advance(self) -> Any:
        step = Ending(StopIteration()) if self._loop_is_over() else self._next_row()
        thread = self._thread
        if thread.may_be_through:
            thread.may_be_through = False
            if _is_end(step) and self._progress.has_epochs_left():
                thread.loops_over, thread.began_epoch = self._progress.epochs_done, self._progress.cursor
                step = self._next_row()
        if _is_end(step):
            thread.loops_over, thread.saw_epochs_end = None, self._progress.epochs_done
        return step

    def _loop_is_over(self) -> bool:
        """Whether another thread has reached the end of the epoch that this one is in."""
        thread, done = self._thread, self._progress.epochs_done
        return thread.saw_epochs_end != done and (
            thread.loops_over not in (None, done) or not self._progress.has_epochs_left()
        )

    def _meet(self, run: Run) -> None:
        self._run = run
        self._batched = run.plan.root.is_batched
        self._workers = run.runner.pool.size if run.runner.pool else 0
        self._meter.watch(run.runner.pool)
        self._meter.count(run.runner.retries)
        self._watches_waiting = traps.could_use_workers(run.plan)

    def _next_row(self) -> Row | Ending:
        began = time.perf_counter()
        row, run = self._progress.next_row(), self._progress.run
        if run is not None and run is not self._run:
            self._meet(run)
        if not isinstance(row, list):
            self._meter.step(began, None)
            return Ending(row or StopIteration())
        self._meter.step(began, _count_rows(row[0]) if self._batched else 1)
        if self._watches_waiting and traps.warn_of_waiting(self._meter):
            self._watches_waiting = False
        if self._do_copy:
            row = copy_nested(row)
        wrap = self._wrap
        try:
            return [
                value if wrap is None and type(value) in (np.ndarray, Item) else _converted(value, wrap)
                for value in row
            ]
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            return Ending(error)  # the framework has no such type


class TupleIterator(BaseIterator):
    """Yields each row as a list of its columns. Each `for` loop over it is one epoch."""

    def __next__(self) -> list[Any]:
        row: list[Any] = self._turnstile.take(self)
        return row

    def _advance(self) -> Any:
        step = super()._advance()
        return step if isinstance(step, Ending) or not self._has_items else [*columns_of(step[0]).values()]


class DictIterator(BaseIterator):
    """Yields each row as a dict of its columns. Each `for` loop over it is one epoch."""

    def __next__(self) -> dict[str, Any]:
        row: dict[str, Any] = self._turnstile.take(self)
        return row

    def _advance(self) -> Any:
        step = super()._advance()
        if isinstance(step, Ending):
            return step
        return dict(
            columns_of(step[0]) if self._has_items else zip(self._progress.root.columns, step, strict=True)
        )


class ItemIterator(BaseIterator):
    """Yields each item. Each `for` loop over it is one epoch."""

    def __next__(self) -> Any:
        return self._turnstile.take(self)

    def _advance(self) -> Any:
        step = super()._advance()
        return step if isinstance(step, Ending) else step[0].value
