"""Operations that encode labels and ids."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.casts import family, typed_by
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Specs
from loader.transforms.base import OneColumnOperation

_FLOAT64 = np.dtype(np.float64)
_INT32 = np.dtype(np.int32)


class OneHot(OneColumnOperation):
    """Turn a label into a vector of `num_classes` elements, or n labels into n such vectors.

    Dimensions of size 1 are dropped, so a label of shape `[1]` gives what a scalar gives.

    Args:
        num_classes: The number of classes. Labels run from 0 to one less.
        smoothing_rate: The share that is spread evenly over all classes. With 0 the result has the
            labels' type, otherwise it is float64.
    """

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self.num_classes = checks.integer("num_classes", num_classes, 1, checks.INT32_MAX)
        self.smoothing_rate = checks.number("smoothing_rate", smoothing_rate, 0, 1)

    def apply_one(self, column: Array) -> Array:
        column = typed_by(column, 0)
        if column.dtype.kind not in "iu":
            raise DataError(f"Labels must be integers, got {column.dtype.name}.")
        shape = self._shape(column.shape)
        if shape is None:
            raise DataError(f"Labels must be a scalar or a vector, got shape {column.shape}.")
        share = self.smoothing_rate / self.num_classes
        encoded = np.full((column.size, self.num_classes), share, self._dtype(column.dtype))
        for position, label in enumerate(column.ravel().tolist()):
            if not 0 <= label < self.num_classes:
                raise DataError(f"With num_classes={self.num_classes}, the label {label} is out of range.")
            encoded[position, label] = 1 - self.smoothing_rate + share
        return encoded.reshape(shape)

    def infer_one(self, spec: ColumnSpec) -> Specs:
        shape = None if spec.shape is None else self._shape(spec.shape)
        return (ColumnSpec(shape, self._dtype(spec.dtype)),)

    def _shape(self, labels: tuple[Any, ...]) -> tuple[Any, ...] | None:
        kept = [size for size in labels if size != 1]
        # An unknown size may turn out to be 1, which leaves even the rank open.
        if len(kept) > 1 or None in kept:
            return None
        return (*kept, self.num_classes) if self.num_classes > 1 else tuple(kept)

    def _dtype(self, labels: np.dtype[Any] | None) -> np.dtype[Any] | None:
        return _FLOAT64 if self.smoothing_rate else labels


class OneHotOp(OneHot):
    """The `OneHot` of `py_transforms`: it keeps every dimension of the labels and always gives float64."""

    def _shape(self, labels: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*labels, self.num_classes)

    def _dtype(self, labels: np.dtype[Any] | None) -> np.dtype[Any]:
        return _FLOAT64


class Unique(OneColumnOperation):
    """Find the distinct numbers of a column, usually a batch of ids.

    It gives three vectors: the distinct values in order of first appearance, each element's position
    among them, and how often each occurs. The last two are int32.
    """

    def apply_one(self, column: Array) -> tuple[Array, ...]:
        if family(column) != "numbers":
            raise DataError(f"The column must hold numbers, but it holds {family(column)}.")
        values, first, inverse, counts = np.unique(
            column.ravel(), return_index=True, return_inverse=True, return_counts=True, equal_nan=False
        )
        order = np.argsort(first)
        return values[order], np.argsort(order).astype(_INT32)[inverse], counts[order].astype(_INT32)

    def infer_one(self, spec: ColumnSpec) -> Specs:
        sizes: Any = spec.shape
        size = None if sizes is None or None in sizes else math.prod(sizes)
        return ColumnSpec((None,), spec.dtype), ColumnSpec((size,), _INT32), ColumnSpec((None,), _INT32)
