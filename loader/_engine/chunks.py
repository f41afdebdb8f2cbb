"""Many small loaded rows as a few arrays, which cross a process boundary far faster than many would."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader._core.columns import SMALL_BYTES
from loader._core.errors import Origin
from loader._engine.refs import LoadedRow

_FEWEST_ROWS = 4


class Chunk:
    """Stands for a list of loaded refs. It is pickled column by column, and unpickled as that list."""

    def __init__(self, refs: list[LoadedRow]) -> None:
        self._refs = refs

    def __reduce__(self) -> tuple[Any, ...]:
        rows = [ref.row for ref in self._refs if ref.row is not None]
        shells = [(ref.origin, ref.row is not None, ref.checksum, ref.identity) for ref in self._refs]
        return _rejoined, (shells, [_joined(column) for column in zip(*rows, strict=True)])


def compact(refs: list[Any]) -> Any:
    """Return something that unpickles as `refs`."""
    if len(refs) >= _FEWEST_ROWS and set(map(type, refs)) == {LoadedRow}:
        return Chunk(refs)
    return refs


def _joined(column: Sequence[Any]) -> tuple[Any, list[tuple[int, ...]] | None]:
    if set(map(type, column)) == {np.ndarray}:
        dtype = column[0].dtype
        if dtype.kind in "biufc" and all(
            value.dtype is dtype and value.nbytes <= SMALL_BYTES for value in column
        ):
            flat = np.frombuffer(b"".join([value.tobytes() for value in column]), dtype)
            return flat, [value.shape for value in column]
    return column, None


def _rejoined(
    shells: list[tuple[Origin, bool, int, object]], columns: list[tuple[Any, list[tuple[int, ...]] | None]]
) -> list[LoadedRow]:
    rows = zip(*itertools.starmap(_split, columns), strict=True)
    return [
        LoadedRow(origin, list(next(rows)) if is_kept else None, checksum, identity)
        for origin, is_kept, checksum, identity in shells
    ]


def _split(flat: Any, shapes: list[tuple[int, ...]] | None) -> Sequence[Any]:
    if shapes is None:
        return list(flat)
    values, end = [], 0
    for shape in shapes:
        start = end
        if len(shape) == 1:
            end += shape[0]
            values.append(flat[start:end])
        else:
            end += math.prod(shape)
            values.append(flat[start:end].reshape(shape) if shape else flat[start, ...])
    return values
