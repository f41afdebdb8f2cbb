"""Orders: functions from the row numbers of an indexed node to its row references. They load no row."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from loader._core.dtypes import Array
from loader._operators.base.lazy_tables import grouped
from loader._operators.base.refs import RowRef

Order = Callable[[Array], list[RowRef]]
"""Maps row numbers in one pass of a node, at least one, to their references."""


def from_parts(part: Callable[[int], Order], numbers: Array, positions: Array) -> list[RowRef]:
    """Look up `positions[i]` in part `numbers[i]`, asking each part once."""
    if not np.count_nonzero(numbers != numbers[0]):
        return part(int(numbers[0]))(positions)
    found = {number: iter(part(number)(positions[places])) for number, places in grouped(numbers)}
    return [next(found[number]) for number in numbers.tolist()]
