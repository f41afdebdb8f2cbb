"""Estimates how many bytes a value takes, so that the rows under way can be bounded."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from loader._core.compiled import row_loops
from loader._core.items import Item, fields_of


def _weigh_plainly(value: object) -> int:
    kind = type(value)
    if kind is int or kind is float or kind is bool or value is None:
        return 8
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list):
        if value and type(value[0]) in (int, float):
            return 8 * len(value)
        return sum(map(weigh, value))
    if (nbytes := getattr(value, "nbytes", None)) is not None:
        holds_objects = isinstance(value, np.ndarray) and value.dtype.hasobject
        return weigh(np.ravel(value).tolist()) if holds_objects else int(nbytes)  # type: ignore[call-overload]
    if isinstance(value, Item):
        return weigh(value.value)
    if (fields := fields_of(value)) is not None:
        return sum(map(weigh, fields.values()))
    if hasattr(value, "getbands"):
        width, height = getattr(value, "size", (0, 0))
        return width * height * len(value.getbands())
    return 0


weigh: Callable[[object], int] = (
    functools.partial(row_loops.weigh, _weigh_plainly) if row_loops else _weigh_plainly
)
"""About how many bytes the numbers, text, arrays and PIL images in any containers take."""
