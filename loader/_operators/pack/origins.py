"""The origins of packed rows. They are listed only on demand, since most are never looked at.

A list for each row would also bring on full garbage collections, which stall the training loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, cast

from loader._core.errors import Origin
from loader._core.ragged import Ragged


class _OnDemand:
    """Stands in for the list of `make(row)` for some rows."""

    __slots__ = ("_make", "_rows")

    def __init__(self, make: Callable[[int], Any], rows: range) -> None:
        self._make, self._rows = make, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: int | slice) -> Any:
        rows = self._rows[key]
        return _OnDemand(self._make, rows) if isinstance(rows, range) else self._make(rows)

    def __iter__(self) -> Iterator[Any]:
        return map(self._make, self._rows)

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)


def by_row(members: Ragged, values: list[Any]) -> list[list[Any]]:
    """For each packed row, the `values` of the sequences that are its `members`."""
    return [_of_row(members, values, row) for row in range(len(members))]


def origins_and_marks(
    members: Ragged, origins: list[Origin], identities: list[object] | None
) -> tuple[list[Origin], list[tuple[int, object]]]:
    """Those of a block of packed rows, given those of the sequences."""

    def origin(row: int) -> list[int]:
        # The rows that `map_batches` made of one batch share that batch's list.
        own = {id(each): each for each in _of_row(members, origins, row)}.values()
        return [source for each in own for source in (each if isinstance(each, list) else [each or 0])]

    def mark(row: int) -> tuple[int, object]:
        # Stored states know a packed row by its first source row.
        return origin(row)[0], identities and tuple(_of_row(members, identities, row))

    rows = range(len(members))
    return cast(Any, _OnDemand(origin, rows)), cast(Any, _OnDemand(mark, rows))


def _of_row(members: Ragged, values: list[Any], row: int) -> list[Any]:
    return list(map(values.__getitem__, members[row : row + 1].values.tolist()))
