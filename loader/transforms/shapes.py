"""Operations that cut, pad, join and repeat columns."""

from __future__ import annotations

import math
from types import EllipsisType

import numpy as np

from loader._core import checks
from loader._core.casts import (
    Constant,
    blank_for,
    check_constant,
    conformed,
    constant_for,
    model_of,
    typed_by,
)
from loader._core.columns import is_empty_list, to_column
from loader._core.dtypes import Array, ColumnSpec, text_type
from loader._core.errors import SYNTAX_HEADLINE, DataError, pipeline_error
from loader._core.operation import Specs
from loader._core.strings import joint_dtype, pack_objects
from loader.transforms.base import ArrayOperation, OneColumnOperation


class PadEnd(OneColumnOperation):
    """Bring each dimension to a size, by padding or cutting at its end. A scalar stays as it is.

    Args:
        pad_shape: One size per dimension. None leaves a dimension as it is.
        pad_value: What to pad with, which the column's type must hold. None is 0 or the empty string.
            An empty list takes its type.
    """

    def __init__(self, pad_shape: list[int | None], pad_value: Constant | None = None) -> None:
        sizes = checks.instance("pad_shape", pad_shape, list)
        self.pad_shape = [checks.optional_integer("Each size in pad_shape", size, 1) for size in sizes]
        self.pad_value = None if pad_value is None else check_constant("pad_value", pad_value)

    def apply_one(self, column: Array) -> Array:
        value = blank_for(column) if self.pad_value is None else self.pad_value
        if not column.size and is_empty_list(column):
            column = typed_by(column, value)
            if column.ndim == 1 and self.pad_shape:
                column = column.reshape((0,) * len(self.pad_shape))
        filler = constant_for(column, value, "pad_value is")
        if column.ndim == 0:
            return column
        if column.ndim != len(self.pad_shape):
            raise DataError(
                f"pad_shape {self.pad_shape} needs one size per dimension of shape {column.shape}."
            )
        shape = [wanted or size for wanted, size in zip(self.pad_shape, column.shape, strict=True)]
        kept = tuple(map(slice, map(min, shape, column.shape)))
        dtype = joint_dtype([column, filler], math.prod(shape)) if text_type(column) else column.dtype
        padded = np.full(shape, filler, dtype)
        padded[kept] = column[kept]
        return pack_objects(padded)

    def infer_one(self, spec: ColumnSpec) -> Specs:
        if not spec.shape:
            return (spec,)
        if len(spec.shape) != len(self.pad_shape):
            return (ColumnSpec(None, spec.dtype),)
        shape = tuple(wanted or size for wanted, size in zip(self.pad_shape, spec.shape, strict=True))
        return (ColumnSpec(shape, spec.dtype),)


class Slice(OneColumnOperation):
    """Select along the leading dimensions. The rank stays the same.

    Args:
        slices: One selector per dimension: a `slice`, an index, a list of indices, or any of None,
            True and `...` for the whole of that one dimension. Negative indices count from the end.
    """

    def __init__(self, *slices: int | list[int] | slice | EllipsisType | None) -> None:
        self.slices = [_to_selector(option) for option in slices]

    def apply_one(self, column: Array) -> Array:
        if column.ndim < len(self.slices):
            raise DataError(f"Got {len(self.slices)} slices for a column of shape {column.shape}.")
        for axis, selector in enumerate(self.slices):
            # One dimension at a time, since NumPy would pair up the indices of two lists.
            try:
                column = column[(slice(None),) * axis + (selector,)]
            except IndexError as error:
                raise DataError(f"Cannot slice: {error}.") from error
        return column

    def infer_one(self, spec: ColumnSpec) -> Specs:
        if spec.shape is None or len(spec.shape) < len(self.slices):
            return (ColumnSpec(None, spec.dtype),)
        sizes = map(_selected_size, self.slices, spec.shape)
        return (ColumnSpec((*sizes, *spec.shape[len(self.slices) :]), spec.dtype),)


def _to_selector(option: object) -> slice | list[int]:
    if option is None or option is True or option is Ellipsis:
        return slice(None)
    if isinstance(option, slice):
        for part in (option.start, option.stop, option.step):
            checks.optional_integer("Each part of a slice", part, -checks.INT64_MAX)
        if option.step != 0:
            return option
    elif option is not False:
        if not isinstance(option, list | int | np.integer):
            raise checks.wrong_type("Each of slices", option, "a slice, an int, a list of int, None or ...")
        if indices := option if isinstance(option, list) else [option]:
            return [checks.integer("Each index", index, -checks.INT64_MAX) for index in indices]
    raise pipeline_error(f"Slice: {option!r} cannot select anything.", headline=SYNTAX_HEADLINE)


def _selected_size(selector: slice | list[int], size: int | None) -> int | None:
    if isinstance(selector, list):
        return len(selector)
    return None if size is None else len(range(size)[selector])


class Concatenate(ArrayOperation):
    """Join columns that are vectors of one type into one vector.

    Args:
        axis: 0 or -1, which are the same for vectors.
        prepend: A vector to put first.
        append: A vector to put last.
    """

    def __init__(self, axis: int = 0, prepend: Array | None = None, append: Array | None = None) -> None:
        self.axis = checks.integer("axis", axis, -1, 0)
        self._before = _optional_vector("prepend", prepend)
        self._after = _optional_vector("append", append)

    def apply(self, *columns: Array) -> Array:
        if not columns or any(column.ndim != 1 for column in columns):
            raise DataError(f"Only vectors can be joined, got the shapes {[part.shape for part in columns]}.")
        parts = [*self._before, *columns, *self._after]
        if not all(part.size for part in parts):
            model = model_of(parts)
            parts = [part if part.size else conformed(part, model, self.name) for part in parts]
        types = [_type_name(part) for part in parts]
        if len(set(types)) > 1:
            raise DataError(f"The columns, prepend and append must have one type, got {', '.join(types)}.")
        if text_type(parts[0]):
            dtype = joint_dtype(parts, sum(map(len, parts)))
            return pack_objects(np.concatenate([part.astype(dtype) for part in parts]))
        return np.concatenate(parts)

    def infer(self, *specs: ColumnSpec) -> Specs:
        parts = [*map(ColumnSpec.of, self._before + self._after), *specs]
        sizes = [part.shape[0] for part in parts if part.shape and part.shape[0] is not None]
        dtype = next((part.dtype for part in parts if part.dtype is not None), None)
        return (ColumnSpec((sum(sizes) if len(sizes) == len(parts) else None,), dtype),)


def _optional_vector(name: str, value: object) -> list[Array]:
    if value is None:
        return []
    vector = checks.instance(name, value, np.ndarray)
    if vector.ndim != 1:
        raise ValueError(f"{name} must have one dimension, got shape {vector.shape}.")
    return [np.array(to_column(vector) if vector.dtype.isnative else vector)]


def _type_name(column: Array) -> str:
    kind = text_type(column)
    return kind.__name__ if kind else str(column.dtype.name)


class Duplicate(OneColumnOperation):
    """Give one column twice, as two separate arrays. `map` needs two `output_columns` for it."""

    def apply_one(self, column: Array) -> tuple[Array, ...]:
        return column, column.copy()

    def infer_one(self, spec: ColumnSpec) -> Specs:
        return spec, spec
