"""The kinds of array that an iterator can yield."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loader import checks
from loader.dtypes import Array

__all__ = ["Tensor"]

Wrap = Callable[[Array], Any]


class Tensor(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array that also answers `asnumpy()`, for code written against MindSpore's Tensor."""

    def asnumpy(self) -> Array:
        """Return the same memory as a plain array."""
        return self.view(np.ndarray)


def wrapper(output_numpy: bool, framework: str | None) -> Wrap | None:
    """Return what turns each array into the kind that was asked for, or None for plain arrays."""
    if framework is not None:
        raise ValueError(f"Unknown framework {framework!r}.")
    return None if checks.boolean("output_numpy", output_numpy) else _as_tensor


def _as_tensor(array: Array) -> Array:
    return array.view(Tensor) if array.dtype.kind in "biufc" else array
