"""The iterators that datasets hand out, and the arrays that they yield."""

from __future__ import annotations

import multiprocessing.util
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from loader.columns import Row, copy_nested, to_column
from loader.engine.progress import Progress
from loader.engine.recovery import SkippedRow
from loader.frameworks import Wrap

__all__ = ["DictIterator", "TupleIterator"]


def _converted(value: Any, wrap: Wrap | None) -> Any:
    """Convert a column, or something inside a dict column. Other objects than data pass through."""
    if isinstance(value, dict):
        return {key: _converted(item, wrap) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_converted(item, wrap) for item in value)
    if isinstance(value, str | bytes):
        value = to_column(value)
    elif isinstance(value, int | float | complex | np.generic):
        value = np.array(value)
    return wrap(value) if wrap and isinstance(value, np.ndarray) else value


class _Iterator:
    """Each `for` loop over an iterator is one epoch. After a `break`, the next loop goes on in mid-epoch."""

    def __init__(self, progress: Progress, wrap: Wrap | None, do_copy: bool) -> None:
        self._progress = progress
        self._wrap = wrap
        self._do_copy = do_copy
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

    def _next_row(self) -> Row:
        row = self._progress.next_row()
        if row is None:
            raise StopIteration
        if self._do_copy:
            row = copy_nested(row)
        wrap = self._wrap
        return [
            value if wrap is None and type(value) is np.ndarray else _converted(value, wrap) for value in row
        ]


class TupleIterator(_Iterator):
    """Yields each row as a list of its columns. Each `for` loop over it is one epoch."""

    def __next__(self) -> list[Any]:
        return self._next_row()


class DictIterator(_Iterator):
    """Yields each row as a dict of its columns. Each `for` loop over it is one epoch."""

    def __next__(self) -> dict[str, Any]:
        row = self._next_row()
        return dict(zip(self._progress.root.columns, row, strict=True))
