"""Many small loaded rows as a few arrays, which cross a process boundary far faster than many would."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loader.columns import SMALL_BYTES
from loader.engine.keys import Key

_FEWEST_ROWS = 4


class Chunk:
    """Stands for a list of loaded keys. It is pickled column by column, and unpickled as that list."""

    def __init__(self, keys: list[Key]) -> None:
        self._keys = keys

    def __reduce__(self) -> tuple[Any, ...]:
        rows = [key[1] for key in self._keys if key[1] is not None]
        shells = [[key[0], key[1] and True, *key[2:]] for key in self._keys]
        return _rejoined, (shells, [_joined(column) for column in zip(*rows, strict=True)])


def compact(keys: list[Key]) -> Any:
    """Return something that unpickles as `keys`."""
    if len(keys) >= _FEWEST_ROWS and set(map(type, keys)) == {list}:
        return Chunk(keys)
    return keys


def _joined(column: Sequence[Any]) -> tuple[Any, list[tuple[int, ...]] | None]:
    if set(map(type, column)) == {np.ndarray}:
        dtype = column[0].dtype
        if dtype.kind in "biufc" and all(
            value.dtype is dtype and value.nbytes <= SMALL_BYTES for value in column
        ):
            flat = np.frombuffer(b"".join([value.tobytes() for value in column]), dtype)
            return flat, [value.shape for value in column]
    return column, None


def _rejoined(shells: list[Key], columns: list[tuple[Any, list[tuple[int, ...]] | None]]) -> list[Key]:
    rows = zip(*itertools.starmap(_split, columns), strict=True)
    for shell in shells:
        if shell[1]:
            shell[1] = list(next(rows))
    return shells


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
