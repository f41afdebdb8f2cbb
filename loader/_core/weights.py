"""Estimates the size of values, for the memory bound."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from loader._core.items import Item, fields_of


def weigh(value: object) -> int:
    """About how many bytes the arrays and the text in any containers take."""
    kind = type(value)
    if kind is int:
        return 0
    if (nbytes := getattr(value, "nbytes", None)) is not None:
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return weigh(value.ravel().tolist())
        return int(nbytes)
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Item):
        return weigh_item(value.value)
    members: Iterable[object] = value.values() if isinstance(value, dict) else ()
    if isinstance(value, list | tuple):
        if value and type(value[0]) in (int, float) and kind is list:
            return 8 * len(value)
        if value and type(value[0]) is str and set(map(type, value)) == {str}:
            return sum(map(len, value))
        members = value
    return sum(map(weigh, members))


def weigh_item(value: object) -> int:
    """Like `weigh`, and it also counts numbers, dataclasses and PIL images."""
    kind = type(value)
    if kind is int or kind is float or kind is bool or value is None:
        return 8
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list):
        if value and type(value[0]) in (int, float):
            return 8 * len(value)
        if value and type(value[0]) in (str, bytes) and set(map(type, value)) <= {str, bytes}:
            return sum(map(len, value))
        return sum(map(weigh_item, value))
    if hasattr(value, "nbytes"):
        return weigh(value)
    if (fields := fields_of(value)) is not None:
        return sum(map(weigh_item, fields.values()))
    if hasattr(value, "getbands"):
        width, height = getattr(value, "size", (0, 0))
        return width * height * len(value.getbands())
    return 0
