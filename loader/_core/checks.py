"""Argument checks that raise TypeError or ValueError and name the argument."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from loader._core.urls import without_secrets

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1

T = TypeVar("T")


def instance(name: str, value: object, kind: type[T]) -> T:
    """Return `value` if it is a `kind`."""
    if not isinstance(value, kind):
        raise wrong_type(name, value, f"of type {kind.__name__}")
    return value


def boolean(name: str, value: object) -> bool:
    """Return `value` if it is True or False."""
    return instance(name, value, bool)


def integer(name: str, value: object, low: int = 0, high: int = INT64_MAX) -> int:
    """Return `value` as an int if it is a Python or NumPy integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise wrong_type(name, value, "an int")
    _within(name, int(value), low, high)
    return int(value)


def optional_integer(name: str, value: object, low: int = 0, high: int = INT64_MAX) -> int | None:
    """Like `integer`, and let None through."""
    return None if value is None else integer(name, value, low, high)


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a float if it is a real number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise wrong_type(name, value, "a number")
    _within(name, float(value), low, high)
    return float(value)


def function(name: str, value: object) -> Callable[..., Any]:
    """Return `value` if it can be called."""
    if not callable(value):
        raise wrong_type(name, value, "callable")
    return value


def column_names(name: str, value: object) -> tuple[str, ...]:
    """Return one column name, or a list of distinct ones, as a tuple."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(item, str) for item in names):
        raise wrong_type(name, value, "a str or a list of str")
    if not names or not all(names):
        raise ValueError(f"{name} must not be empty or hold an empty name, got {value!r}.")
    if len(set(names)) < len(names):
        raise ValueError(f"{name} must not hold duplicate names, got {value!r}.")
    return tuple(names)


def optional_column_names(name: str, value: object) -> tuple[str, ...] | None:
    """Like `column_names`, and let None through."""
    return None if value is None else column_names(name, value)


def wrong_type(name: str, value: object, expected: str) -> TypeError:
    """Build the error for an argument of the wrong type."""
    owner = "MindSpore's " if type(value).__module__.startswith("mindspore.") else ""
    shown = without_secrets(repr(value))
    return TypeError(f"{name} must be {expected}, got {owner}{type(value).__name__} {shown:.80}.")


def _within(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        expected = f"at least {low}" if value < low and high >= INT64_MAX else f"from {low} to {high}"
        raise ValueError(f"{name} must be {expected}, got {value}.")
