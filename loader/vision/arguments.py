"""Checks of the arguments that several image operations share."""

from __future__ import annotations

from typing import Any

import numpy as np

from loader._core import checks
from loader._core.foreign import enum_member
from loader.vision.enums import Inter

LARGEST = 2**24
"""The largest size or factor."""

Size = tuple[int, int]
Colour = tuple[int, int, int]
Range = tuple[float, float]


def items(name: str, value: object, *lengths: int, wrong_length: type[Exception] = TypeError) -> list[Any]:
    """Return the items of a list or tuple that has one of `lengths`."""
    expected = f"a list or tuple of {' or '.join(map(str, lengths))} items"
    if not isinstance(value, list | tuple):
        raise checks.wrong_type(name, value, expected)
    if len(value) not in lengths:
        raise wrong_length(f"{name} must be {expected}, got {value!r:.80}.")
    return list(value)


def is_sequence(value: object) -> bool:
    """Whether an argument that may be one number or several is several."""
    return isinstance(value, list | tuple)


def size(value: object, name: str = "size") -> Size:
    """Read one side of a square, or two sides."""
    first, second = items(name, value, 2) if is_sequence(value) else (value, value)
    return checks.integer(name, first, 1, LARGEST), checks.integer(name, second, 1, LARGEST)


def probability(value: object) -> float:
    """Read `prob`."""
    return checks.number("prob", value, 0, 1)


def positive(name: str, value: object) -> float:
    """Read a number above 0."""
    if (number := checks.number(name, value, 0, LARGEST)) == 0:
        raise ValueError(f"{name} must be greater than 0, got {value}.")
    return number


def interval(
    name: str, value: object, low: float = 0, high: float = LARGEST, wrong_length: type[Exception] = TypeError
) -> Range:
    """Read a `(min, max)` pair."""
    pair = items(name, value, 2, wrong_length=wrong_length)
    first, second = (checks.number(name, item, low, high) for item in pair)
    if first > second:
        raise ValueError(f"{name} must be (min, max) with min <= max, got {value!r}.")
    return first, second


def fill(value: object, name: str = "fill_value") -> Colour:
    """Read a grey level or an (R, G, B) tuple."""
    if isinstance(value, int | np.integer):
        value = (value,) * 3
    if not isinstance(value, tuple) or len(value) != 3:
        raise checks.wrong_type(name, value, "an int or a tuple of 3 ints")
    red, green, blue = (checks.integer(name, item, 0, 255) for item in value)
    return red, green, blue


def padding(value: object) -> tuple[int, int, int, int]:
    """Read one width for all sides, (left and right, top and bottom) or (left, top, right, bottom)."""
    sides = items("padding", value, 2, 4, wrong_length=ValueError) if is_sequence(value) else [value]
    left, top, right, bottom = (checks.integer("padding", n, 0, checks.INT32_MAX) for n in (sides * 4)[:4])
    return left, top, right, bottom


def area_range(value: object) -> Range:
    """Read `scale`, whose upper end must be above 0."""
    low, high = interval("scale", value)
    return low, positive("scale", high)


def ratio_range(value: object) -> Range:
    """Read `ratio`, whose ends must be above 0."""
    low, high = interval("ratio", value)
    return positive("ratio", low), high


def warp_interpolation(name: str, value: object) -> Inter:
    """Read the interpolation of a rotation or another warp."""
    interpolation = enum_member(name, value, Inter)
    if interpolation in (Inter.ANTIALIAS, Inter.PILCUBIC):
        raise ValueError(
            f"{name} must be NEAREST, BILINEAR, BICUBIC or AREA: {interpolation.name} only resizes."
        )
    return interpolation
