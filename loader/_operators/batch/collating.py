"""Makes one batch of many items: numbers and arrays are stacked, and all else is listed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from loader._core.columns import copy_item, starts_with_number, to_column
from loader._core.items import fields_of, rebuilt
from loader._core.ragged import Lists, Ragged
from loader._core.table import Field, field_of, field_values
from loader._operators.base.readers import Allocate
from loader._operators.batch.options import PadShape
from loader._operators.batch.stacking import padded, padded_column, stacked, stacked_column

Pad = tuple[PadShape, Any]
"""The shape to pad to, and the value to pad with."""

_NUMBERS = (int, float, complex, np.number, np.bool_)


def collated(name: str, values: list[Any], pad: Pad | None, allocate: Allocate) -> Any:
    """The batch of some values that nothing else holds. With `pad`, lists of numbers count as arrays."""
    kinds = set(map(type, values))
    if all(issubclass(kind, _NUMBERS) for kind in kinds) and isinstance(
        field := field_of(values), np.ndarray
    ):
        return field
    if all(map(is_array_type, kinds)):
        arrays = list(map(to_column, values))
        if pad is None or not (pad[0] or arrays[0].ndim):
            return stacked(name, arrays, allocate)
        return padded(name, arrays, *pad, allocate)
    if pad is not None and all(map(_is_numbers, values)):
        return padded(name, list(map(to_column, values)), *pad, allocate)
    if (columns := by_key(values)) is None:
        return values
    members = {
        key: collated(member_name(name, key), column, pad, allocate) for key, column in columns.items()
    }
    return members if isinstance(values[0], Mapping) else rebuilt(values[0], members)


def collated_field(name: str, field: Field, pad: Pad | None, allocate: Allocate) -> Any:
    """What `collated` makes of a field's values, without a step for each where that can be avoided."""
    if isinstance(field, np.ndarray) and (pad is None or field.ndim == 1):
        out = allocate(field.shape, field.dtype)
        out[...] = field
        return out
    if isinstance(field, Lists) and pad is None:
        return field_values(field)
    if isinstance(field, Lists) and field.flat.dtype.kind in "iu" and field.lengths.any():
        field = Ragged.of_lengths(field.values.astype(np.int64), field.lengths)
    if isinstance(field, list | Lists):
        return collated(name, copy_item(field_values(field)), pad, allocate)
    return (
        stacked_column(name, field, allocate) if pad is None else padded_column(name, field, *pad, allocate)
    )


def by_key(values: list[Any]) -> dict[Any, list[Any]] | None:
    """The members of like containers, by key. A key that only some dicts have is None in the others."""
    if all(isinstance(value, dict | Mapping) for value in values):
        keys = dict.fromkeys(key for value in values for key in value)
        return {key: [value.get(key) for value in values] for key in keys}
    if len(set(map(type, values))) > 1 or (first := fields_of(values[0])) is None:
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


def member_name(name: str, key: object) -> str:
    """How errors name a member of something that they call `name`. The item itself has an empty name."""
    return f"{name}[{key!r}]" if name else str(key)


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (type(value) is list and starts_with_number(value))
