"""pandas objects as sources. They are read by position, whatever their index says."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from loader._core.dtypes import Array


class FrameRows:
    """The rows of a DataFrame as tuples. Each column keeps its own type, which `iloc[row]` would not."""

    def __init__(self, frame: Any, names: Sequence[str]) -> None:
        labels = list(frame.columns)
        if all(labels.count(name) == 1 for name in names):
            frame = frame[list(names)]
        elif len(labels) != len(names):
            raise ValueError(
                f"column_names must be columns of the DataFrame, or give a name to each of them. "
                f"It has {labels!r:.200}, and column_names is {list(names)}."
            )
        self._columns = [_values(column) for _, column in frame.items()]

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, position: int) -> tuple[Any, ...]:
        return tuple([column[position] for column in self._columns])


def by_position(source: Any, names: Sequence[str]) -> Any:
    """Return `source`, or for a Series or a DataFrame something whose `[n]` is its row number n."""
    pandas = sys.modules.get("pandas")  # whoever holds one has imported it
    if pandas is None or not isinstance(source, pandas.Series | pandas.DataFrame):
        return source
    return _values(source) if source.ndim == 1 else FrameRows(source, names)


class FrameRecords:
    """The rows of a DataFrame as dicts."""

    def __init__(self, frame: Any) -> None:
        self._names = list(frame.columns)
        self._rows = FrameRows(frame, self._names)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> dict[Any, Any]:
        return dict(zip(self._names, self._rows[position], strict=True))


def records_of(source: Any) -> Any:
    """Like `by_position`, with a dict for each row of a DataFrame."""
    is_frame = isinstance(source, getattr(sys.modules.get("pandas"), "DataFrame", ()))
    return FrameRecords(source) if is_frame else by_position(source, ())


def _values(series: Any) -> Array:
    # One missing value would turn a whole column of nullable ints into floats.
    values: Array = series.to_numpy(object if series.dtype.kind in "iu" and series.hasnans else None)
    return values
