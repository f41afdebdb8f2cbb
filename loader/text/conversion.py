"""Conversions between strings, bytes and numbers."""

from __future__ import annotations

import re

import numpy as np

from loader._core import checks
from loader._core.casts import checked_cast
from loader._core.dtypes import Array, ColumnSpec, to_dtype
from loader._core.errors import DataError
from loader._core.operation import Specs
from loader._core.strings import pack_objects
from loader.text.columns import strings_of
from loader.transforms.base import OneColumnOperation

# Python's own `int` and `float` would also take underscores, and the digits of other scripts.
_INTEGER = re.compile(r"\s*([+-]?\d{1,30})(\.\d*)?\s*", re.ASCII)
_FLOAT = re.compile(
    r"\s*[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)\s*", re.ASCII | re.IGNORECASE
)


class ToNumber(OneColumnOperation):
    """Read each string as a decimal number. Other text, or a number out of the type's range, is an error.

    Args:
        data_type: A type of ints or floats: a NumPy type, its name or a MindSpore dtype.
            For ints, a fraction is dropped.
    """

    def __init__(self, data_type: object) -> None:
        self.data_type = to_dtype("data_type", data_type)
        if self.data_type.kind not in "iuf":
            raise checks.wrong_type("data_type", data_type, "a type of ints or floats")

    def apply_one(self, column: Array) -> Array:
        strings = strings_of(column)
        if self.data_type.kind == "f":
            floats = np.array([float(self._match(_FLOAT, text)[0]) for text in strings])
            return checked_cast(floats, self.data_type, "A string is").reshape(column.shape)
        numbers, limits = [int(self._match(_INTEGER, text)[1]) for text in strings], np.iinfo(self.data_type)
        if outside := [number for number in numbers if not limits.min <= number <= limits.max]:
            raise DataError(f"A string is {outside[0]}, which {self.data_type} cannot hold.")
        return np.array(numbers, self.data_type).reshape(column.shape)

    def infer_one(self, spec: ColumnSpec) -> Specs:
        return (ColumnSpec(spec.shape, self.data_type),)

    def _match(self, pattern: re.Pattern[str], text: str) -> re.Match[str]:
        if (match := pattern.fullmatch(text)) is None:
            raise DataError(f"The string {text!r:.80} is not a number of type {self.data_type}.")
        return match


def to_str(array: Array, encoding: str = "utf8") -> Array:
    """Decode an array of bytes into one of strs."""
    items = checks.instance("array", array, np.ndarray).ravel().tolist()
    strings = [checks.instance("Each item of array", item, bytes).decode(encoding) for item in items]
    return pack_objects(np.array(strings, object).reshape(array.shape))


def to_bytes(array: Array, encoding: str = "utf8") -> Array:
    """Encode an array of strs into one of bytes."""
    items = checks.instance("array", array, np.ndarray).ravel().tolist()
    encoded = [checks.instance("Each item of array", item, str).encode(encoding) for item in items]
    return pack_objects(np.array(encoded, object if encoded else bytes).reshape(array.shape))
