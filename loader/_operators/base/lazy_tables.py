"""Tables that are built a part at a time, as their positions are asked for."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from loader._core.dtypes import Array

T = TypeVar("T")

_DROPPED_PARTS_REMEMBERED = 1024


def lazy_table(length: int, part_length: int, build: Callable[[int], Array]) -> Callable[[Array], Array]:
    """Return the look-up of a table whose part `build(number)` starts at `number * part_length`."""
    if length <= part_length:
        return build(0).take
    part = recently_used(build)
    return lambda positions: from_parts(lambda number: part(number).take, *np.divmod(positions, part_length))


def recently_used(build: Callable[[int], T]) -> Callable[[int], T]:
    """Cache numbered parts: two for a reader that goes forward, and more as dropped ones are missed."""
    kept: OrderedDict[int, T] = OrderedDict()
    dropped: OrderedDict[int, None] = OrderedDict()
    room = 2

    def part(number: int) -> T:
        nonlocal room
        if number in kept:
            kept.move_to_end(number)
            return kept[number]
        if number in dropped:
            del dropped[number]
            room += 1  # a shuffle above mixes the parts, and building one is costly
        kept[number] = build(number)
        if len(kept) > room:
            dropped[kept.popitem(last=False)[0]] = None
        if len(dropped) > _DROPPED_PARTS_REMEMBERED + room:
            dropped.popitem(last=False)
        return kept[number]

    return part


def from_parts(part: Callable[[int], Callable[[Array], Array]], numbers: Array, positions: Array) -> Array:
    """Look up `positions[i]` in part `numbers[i]`, asking each part once. There is at least one position."""
    found = None
    for number, places in grouped(numbers):
        values = part(number)(positions[places])
        if found is None:
            found = np.empty(len(positions), values.dtype)
        found[places] = values
    assert found is not None
    return found


def grouped(numbers: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct number, from the smallest, with the places where it stands, in order."""
    places = numbers.argsort(kind="stable")
    ordered = numbers[places]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    for start, end in itertools.pairwise([0, *starts.tolist(), len(numbers)]):
        yield int(ordered[start]), places[start:end]
