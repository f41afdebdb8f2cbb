"""`Item`: a row that is any Python value. The engine carries it as the one column of a row."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

ITEM = "<item>"
"""The name of that column."""

SCALARS = frozenset({int, float, bool, str, bytes, type(None)})


class Item:
    """A wrapper round an item's value, so that it is not taken for a column, or a tuple for several."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[object, ...]:
        return Item, (self.value,)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The members of a mapping, a tuple or a dataclass, by key, position or name. Otherwise None."""
    if isinstance(value, dict | Mapping):
        return value
    if isinstance(value, tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def fields_by_name(value: Any) -> Mapping[Any, Any] | None:
    """The members of a mapping, a named tuple or a dataclass. Otherwise None."""
    if isinstance(value, tuple):
        return getattr(value, "_asdict", lambda: None)()
    return fields_of(value)


def rebuilt(like: Any, fields: dict[Any, Any]) -> Any:
    """A container of the kind of `like` with other members. No `__init__` runs, which might check them."""
    if type(like) is dict:
        return fields
    if isinstance(like, tuple):
        return tuple.__new__(type(like), fields.values()) if hasattr(like, "_fields") else (*fields.values(),)
    if isinstance(like, dict | Mapping):
        if not isinstance(like, dict | UserDict):
            return fields
        mapping: Any = copy.copy(like)  # a tokenizer's output keeps its methods
        for key, member in fields.items():
            mapping[key] = member
        return mapping
    instance = copy.copy(like)
    for name, member in fields.items():
        object.__setattr__(instance, name, member)
    return instance


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Copy lists, mappings, tuples and dataclasses, with `change` applied to all else but plain scalars."""
    kind = type(value)
    if kind is dict:
        return {key: part if type(part) in SCALARS else mapped(change, part) for key, part in value.items()}
    if kind in SCALARS:
        return value
    if kind is list:
        is_flat = SCALARS.issuperset(map(type, value))
        return value.copy() if is_flat else [mapped(change, member) for member in value]
    if hasattr(value, "shape") or (fields := fields_of(value)) is None:
        return change(value)
    return rebuilt(value, {key: mapped(change, member) for key, member in fields.items()})
