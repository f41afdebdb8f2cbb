"""Column types: what is known of a column without data, and the ways that users name a type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_FIRST_ADDED_TYPE = 256  # NumPy's NPY_USERDEF
_NUMBER_NAMES = ("bfloat", "float", "int", "uint")


@dataclass(frozen=True)
class ColumnSpec:
    """A column's shape and type. None stands for what is unknown: a dimension, the rank or the type."""

    shape: tuple[int | None, ...] | None = None
    dtype: np.dtype[Any] | None = None

    @classmethod
    def of(cls, value: Array) -> ColumnSpec:
        """Describe an array. Strings lose their width, which varies from row to row."""
        dtype = np.dtype(text_type(value)) if value.dtype.kind == "O" else value.dtype
        return cls(value.shape, without_width(dtype))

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


def text_type(column: Array) -> type[str] | type[bytes] | None:
    """Return `str` or `bytes` if a column holds those, at a fixed width or as objects."""
    dtype = column.dtype
    if dtype.kind == "O":
        return bytes if column.size and isinstance(column.flat[0], bytes) else str
    if dtype.kind == "U":
        return str
    return bytes if dtype.kind == "S" or (dtype.type is np.void and dtype.names is None) else None


def is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether it is bfloat16, an 8-bit float or another type of numbers that a package adds to NumPy.

    Their `kind` says nothing. Most come from `ml_dtypes`, but MindSpore has a bfloat16 of its own.
    """
    return dtype.num >= _FIRST_ADDED_TYPE and dtype.type.__name__.startswith(_NUMBER_NAMES)


def is_number(dtype: np.dtype[Any]) -> bool:
    """Whether it is a type of numbers, or bool."""
    return dtype.kind in "biufc" or is_extension(dtype)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether it is a floating-point type, real or complex."""
    return dtype.kind in "fc" or (is_extension(dtype) and "float" in dtype.type.__name__)


def widened(array: Array) -> Array:
    """Return the numbers of an extension type in a type of NumPy's own that holds them all."""
    if not is_extension(array.dtype):
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.int32)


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
    if dtype is None or not (is_number(dtype) or dtype.kind in "US"):
        raise TypeError(f"{name} must be a NumPy type, its name or a MindSpore dtype, got {value!r}.")
    return without_width(dtype)
