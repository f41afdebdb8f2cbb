"""Makes one batch of many items: numbers and arrays are stacked, and all else is listed."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from loader._core.columns import copy_item, starts_with_number, to_column
from loader._core.items import fields_of, rebuilt
from loader._core.ragged import Lists, Ragged
from loader._core.table import Field, Table, TupleTable, field_of, field_values
from loader._operators.base.readers import Allocate
from loader._operators.batch.options import Pad
from loader._operators.batch.stacking import stacked_column

_NUMBERS = (int, float, complex, np.number, np.bool_)


def collated(name: str, rows: Field | Table, pad: Pad | None, allocate: Allocate) -> Any:
    """The batch of some values, which may be borrowed unless they are one array.

    With `pad`, lists of numbers count as arrays.
    """
    if type(rows) is Table and pad is None and set(map(type, rows.fields.values())) == {np.ndarray}:
        return dict(rows.fields)  # as packed rows are
    if isinstance(rows, Table):
        members = _by_member(name, rows.fields, pad, allocate)
        return tuple(members.values()) if isinstance(rows, TupleTable) else members
    if isinstance(rows, Lists):
        if pad is None:
            return field_values(rows)
        is_ints = rows.flat.dtype.kind in "iu" and rows.lengths.any()
        rows = (
            Ragged.of_lengths(rows.values.astype(np.int64), rows.lengths) if is_ints else field_values(rows)
        )
    if not isinstance(rows, list):
        return stacked_column(name, rows, None if getattr(rows, "ndim", 0) == 1 else pad, allocate)
    kinds = set(map(type, rows))
    if all(issubclass(kind, _NUMBERS) for kind in kinds) and isinstance(vector := field_of(rows), np.ndarray):
        return vector
    if all(map(is_array_type, kinds)) or (pad is not None and all(map(_is_numbers, rows))):
        arrays = list(map(to_column, rows))
        return stacked_column(name, arrays, pad if pad and (pad[0] or arrays[0].ndim) else None, allocate)
    if (fields := by_key(rows)) is None:
        return copy_item(rows)
    members = _by_member(name, fields, pad, allocate)
    return members if isinstance(rows[0], Mapping) else rebuilt(rows[0], members)


def _by_member(name: str, fields: Mapping[Any, Field], pad: Pad | None, allocate: Allocate) -> dict[Any, Any]:
    """Errors call a member `name[key]`. The item itself has an empty name."""
    return {
        key: collated(f"{name}[{key!r}]" if name else str(key), field, pad, allocate)
        for key, field in fields.items()
    }


def by_key(values: list[Any]) -> dict[Any, list[Any]] | None:
    """The members of like containers, by key. A key that only some dicts have is None in the others."""
    kinds = set(map(type, values))
    if all(issubclass(kind, Mapping) for kind in kinds):
        keys = dict.fromkeys(itertools.chain.from_iterable(values))
        return {key: [value.get(key) for value in values] for key in keys}
    if kinds == {tuple} and len(set(map(len, values))) == 1:
        return dict(enumerate(map(list, zip(*values, strict=True))))
    if len(kinds) > 1 or (first := fields_of(values[0])) is None:
        return None
    rows = [fields_of(value) or {} for value in values]
    if any(row.keys() != first.keys() for row in rows):
        return None
    return {key: [row[key] for row in rows] for key in first}


def is_array_type(kind: type) -> bool:
    """Whether values of a type are numbers, arrays or some framework's tensors."""
    if issubclass(kind, np.generic):
        return issubclass(kind, _NUMBERS)
    return (
        issubclass(kind, (*_NUMBERS, np.ndarray)) or hasattr(kind, "__dlpack__") or hasattr(kind, "asnumpy")
    )


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (type(value) is list and starts_with_number(value))
