"""How a batch groups its rows, and how it collates or pads a group."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._operators.base.column_mapping import ColumnMapping


class BatchInfo:
    """Which batch is being made. A collate function or a batch size function may be given one."""

    __slots__ = ("_batch", "_epoch", "_was_read")

    def __init__(self, epoch: int, batch: int) -> None:
        self._epoch = epoch
        self._batch = batch
        self._was_read = False

    def get_batch_num(self) -> int:
        """The batch's number in its pass, from 0."""
        self._was_read = True
        return self._batch

    def get_epoch_num(self) -> int:
        """The iterator's epoch, from 0."""
        self._was_read = True
        return self._epoch

    def __repr__(self) -> str:
        return f"BatchInfo(epoch={self._epoch}, batch={self._batch})"


@dataclass(frozen=True, eq=False)
class Buckets:
    """Groups rows by the length that a `Measure` node appended to them.

    Attributes:
        max_size: That of `batch_by_size`, if it made the buckets.
        row_sizes: The length of each source row, in place of a `Measure`.
    """

    boundaries: tuple[int, ...]
    sizes: tuple[int, ...]
    max_size: int | None = None
    row_sizes: Array | None = None

    def numbers_of(self, lengths: Array) -> Array:
        """The bucket of each length."""
        return np.searchsorted(self.boundaries, lengths, "right").astype(np.min_scalar_type(len(self.sizes)))

    @cached_property
    def batch_count(self) -> int:
        """How many batches all source rows make."""
        assert self.row_sizes is not None
        counts = np.bincount(self.numbers_of(self.row_sizes), minlength=len(self.sizes))
        return int(-(-counts // np.array(self.sizes)).sum())


@dataclass(frozen=True)
class Collator:
    """A function of the user's that makes a batch.

    It is given a list per input column, or with `takes_rows` one list of rows, and then the
    `BatchInfo` if it `takes_info`.
    """

    function: Callable[..., Any]
    argument: Literal["per_batch_map", "collate_fn"]
    input_columns: tuple[str, ...] | None = None
    output_columns: tuple[str, ...] | None = None
    takes_rows: bool = False
    takes_info: bool = True


PadShape = tuple[int | None, ...] | None
Pad = tuple[PadShape, Any]
"""The shape to pad to, and the value to pad with."""


@dataclass(frozen=True)
class Padding:
    """The shape and the fill value of the columns to pad. If it names none, all are padded."""

    columns: Mapping[str, Pad]
    to_bucket_boundary: bool = False


class BatchSpec(NamedTuple):
    """What the reader of a batch needs to know of its node. `names` are the columns of its input."""

    label: str
    names: tuple[str, ...]
    collator: Collator | None
    mapping: ColumnMapping | None
    padding: Padding | None
    boundaries: tuple[int, ...]
