"""Column types: what is known of a column without data, and the ways that users name a type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class ColumnSpec:
    """A column's shape and type. None stands for what is unknown: a dimension, the rank or the type."""

    shape: tuple[int | None, ...] | None = None
    dtype: np.dtype[Any] | None = None

    @classmethod
    def of(cls, value: Array) -> ColumnSpec:
        """Describe an array. Strings lose their width, which varies from row to row."""
        return cls(value.shape, without_width(value.dtype))

    def __str__(self) -> str:
        dimensions = ["..."] if self.shape is None else ["?" if n is None else str(n) for n in self.shape]
        return f"{'?' if self.dtype is None else self.dtype.name}[{', '.join(dimensions)}]"

    def either(self, other: ColumnSpec) -> ColumnSpec:
        """Keep what holds for both specs."""
        shape = None
        if self.shape is not None and other.shape is not None and len(self.shape) == len(other.shape):
            shape = tuple(a if a == b else None for a, b in zip(self.shape, other.shape, strict=True))
        # NumPy reads None as float64 in a comparison.
        same_type = self.dtype is not None and other.dtype is not None and self.dtype == other.dtype
        return ColumnSpec(shape, self.dtype if same_type else None)


def without_width(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return `dtype`, or for strings and bytes the type of no particular length."""
    return np.dtype(dtype.kind) if dtype.kind in "US" else dtype


def to_dtype(name: str, value: object) -> np.dtype[Any]:
    """Read a NumPy type, its name or a MindSpore dtype, without importing MindSpore."""
    if type(value).__module__.startswith("mindspore"):
        value = str(value).lower()
    if isinstance(value, str) and value == "string":
        return np.dtype(str)
    try:
        dtype = np.dtype(value) if isinstance(value, str | type | np.dtype) else None
    except TypeError:
        dtype = None
    if dtype is None or dtype.kind not in "biufcUS":
        raise TypeError(f"{name} must be a NumPy type, its name or a MindSpore dtype, got {value!r}.")
    return without_width(dtype)
