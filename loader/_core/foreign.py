"""Recognizes MindSpore's own objects among arguments, without importing MindSpore."""

from __future__ import annotations

import enum
from typing import TypeVar

from loader._core import checks

E = TypeVar("E", bound=enum.Enum)


def mindspore_class(value: object) -> str | None:
    """The name of the nearest class of `mindspore.dataset` that `value` is an instance of, if any."""
    kinds = (kind for kind in type(value).__mro__ if kind.__module__.startswith("mindspore.dataset."))
    return next((kind.__name__ for kind in kinds), None)


def translated(value: object, kind: type[E]) -> object:
    """Return our member for one of MindSpore's enum of the same name, and any other value as it is."""
    if isinstance(value, enum.Enum) and mindspore_class(value) == kind.__name__:
        return kind.__members__.get(value.name, value)
    return value


def enum_member(name: str, value: object, kind: type[E]) -> E:
    """Check an argument that is a member of `kind`, or of MindSpore's enum of the same name."""
    return checks.instance(name, translated(value, kind), kind)
