"""Reads the fields of a CSV column as numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError

_MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "null", "none"])
"""How pandas, R, spreadsheets and databases write a gap, in lower case."""


@dataclass(frozen=True)
class NumberColumn:
    """A column of ints or floats. With `allows_missing`, a gap is NaN."""

    dtype: np.dtype[Any]
    allows_missing: bool = False

    def parse(self, name: str, fields: Sequence[str]) -> Array:
        """Return the fields as an array, or raise `DataError` for the first that is no such number."""
        try:
            return self._parse(fields)
        except (ValueError, ArithmeticError) as error:
            if len(fields) == 1:
                raise DataError(self._explain(name, fields[0])) from error
        return np.concatenate([self.parse(name, [field]) for field in fields])

    def _parse(self, fields: Sequence[str]) -> Array:
        # Python also reads 1_000, and the digits of every script.
        joined = "".join(fields)
        if "_" in joined or not (joined.isascii() or "".join(joined.split()).isascii()):
            raise ValueError("not a decimal number")
        return self._floats(fields) if self.dtype.kind == "f" else self._integers(fields)

    def _floats(self, fields: Sequence[str]) -> Array:
        if self.allows_missing:
            fields = ["nan" if _is_missing(field) else field for field in fields]
        with np.errstate(over="ignore"):
            values = np.array(list(map(float, fields)), self.dtype)
        if any(
            "inf" not in fields[position].lower() for position in np.flatnonzero(np.isinf(values)).tolist()
        ):
            raise OverflowError("out of range")
        return values

    def _integers(self, fields: Sequence[str]) -> Array:
        try:
            values = list(map(int, fields))
        except ValueError:
            values = list(map(_whole_number, fields))
        if min(values) < self._limits[0] or max(values) > self._limits[1]:
            raise OverflowError("out of range")
        return np.array(values, self.dtype)

    @cached_property
    def _limits(self) -> tuple[int, int]:
        # NumPy 1 wraps a Python int that does not fit.
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def _explain(self, name: str, field: str) -> str:
        message = f"The column '{name}' holds {field!r:.80}, which is no {self.dtype.name}."
        if _is_missing(field):
            return f'{message} To read missing values as NaN, give it float("nan") in column_defaults.'
        for other in (np.int64, np.float64) if self.dtype.kind != "f" else (np.float64,):
            try:
                NumberColumn(np.dtype(other))._parse([field])
            except (ValueError, ArithmeticError):
                continue
            return f"{message} To read it, give it np.{other.__name__}(0) in column_defaults."
        return f'{message} To read it as text and convert it in a map, give it "" in column_defaults.'


def _is_missing(field: str) -> bool:
    return field.strip().lower() in _MISSING


def _whole_number(field: str) -> int:
    """Read a spelling such as 7.00 or 7e+00 exactly, which `float` does not past 2**53."""
    number = Decimal(field)
    # The size comes first, since 1e999999 would take long to expand.
    if not (number.is_finite() and -(2**64) < number < 2**64 and number == int(number)):
        raise ValueError("not a whole number of 64 bits")
    return int(number)
