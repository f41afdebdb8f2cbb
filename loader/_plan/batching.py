"""The batch node, with its ways of grouping rows and of collating a group."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from loader._core.dtypes import Array, ColumnSpec
from loader._core.operation import Specs, name_of
from loader._plan import nodes
from loader._plan.column_mapping import ColumnMapping, positions_of
from loader._plan.index_samplers import Shuffled
from loader._plan.nodes import ENDLESS, Node, RowWise, Stage
from loader._plan.user_sampler import UserSampler


class BatchInfo:
    """Tells a collator or a batch size function which batch it is making."""

    __slots__ = ("_batch", "_epoch")

    def __init__(self, epoch: int, batch: int) -> None:
        self._epoch = epoch
        self._batch = batch

    def get_batch_num(self) -> int:
        """The batch's number in its pass, from 0."""
        return self._batch

    def get_epoch_num(self) -> int:
        """The iterator's epoch, from 0."""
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


@dataclass(frozen=True)
class Padding:
    """The shape and the fill value of the columns to pad. If it names none, all are padded."""

    columns: Mapping[str, tuple[PadShape, Any]]
    to_bucket_boundary: bool = False


@dataclass(frozen=True, eq=False)
class Measure(Stage, RowWise):
    """Appends each row's length as a nameless column, for the buckets that follow."""

    names: tuple[str, ...]
    function: Callable[..., Any] | None

    @property
    def label(self) -> str:
        return f"length({name_of(self.function) if self.function else self.names[0]})"

    @cached_property
    def positions(self) -> tuple[int, ...]:
        """Where the measured columns are."""
        return positions_of(self.input.columns, self.names, self.label)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.positions
        return self.input.columns

    @property
    def user_code(self) -> bool:
        return self.function is not None


@dataclass(frozen=True, eq=False)
class Batch(Stage):
    """Groups of rows, each made into one row."""

    size: int | Callable[[BatchInfo], int] | Buckets | UserSampler
    drop_remainder: bool = False
    collator: Collator | None = None
    padding: Padding | None = None

    @property
    def label(self) -> str:
        if isinstance(self.size, Buckets) and self.size.max_size:
            return f"batch_by_size({self.size.max_size})"
        if isinstance(self.size, Buckets):
            return f"bucket_batch_by_length({list(self.size.boundaries)}, {list(self.size.sizes)})"
        details = [name_of(self.size) if callable(self.size) else str(self.size)]
        if self.collator:
            details.append(f"{self.collator.argument}={name_of(self.collator.function)}")
        return f"{'padded_batch' if self.padding else 'batch'}({', '.join(details)})"

    @cached_property
    def mapping(self) -> ColumnMapping | None:
        """Which columns the collator gets, and where its results go."""
        if self.collator is None or self.input.has_items:
            return None
        names = self.input.columns
        return ColumnMapping.of(
            names, self.collator.input_columns or names, self.collator.output_columns, self.label
        )

    @cached_property
    def columns(self) -> tuple[str, ...]:
        if self.padding and not self.input.has_items:
            positions_of(self.input.columns, list(self.padding.columns), self.label)
        return self.mapping.columns if self.mapping else self.input.columns

    @cached_property
    def specs(self) -> Specs:
        if self.input.has_items:
            return (ColumnSpec(),)
        specs = list(map(self._stacked, self.input.columns, self.input.specs))
        if self.mapping:
            specs = self.mapping.arrange(specs, [ColumnSpec()] * len(self.mapping.outputs))
        return tuple(specs)

    @cached_property
    def length(self) -> int | None:
        n = self.input.length
        if n == ENDLESS or n is None:
            return n
        if isinstance(self.size, int):
            return n // self.size if self.drop_remainder else -(-n // self.size)
        if isinstance(self.size, Buckets):
            return self.size.batch_count if self.indexed else None
        return self.size.count(n) if isinstance(self.size, UserSampler) else None

    @cached_property
    def indexed(self) -> bool:
        if isinstance(self.size, Buckets):
            return self.size.row_sizes is not None and _has_each_source_row_once(self.input)
        return self.input.indexed and isinstance(self.size, int)

    @property
    def user_code(self) -> bool:
        return self.collator is not None

    def _stacked(self, name: str, spec: ColumnSpec) -> ColumnSpec:
        shape = spec.shape
        target = self.padding.columns.get(name) if self.padding else None
        if self.padding and target:
            wanted = target[0] or (None,) * len(shape or ())
            own = shape if shape is not None and len(shape) == len(wanted) else (None,) * len(wanted)
            known = (None,) * len(wanted) if self.padding.to_bucket_boundary else own
            if shape is not None or target[0] is not None:
                shape = tuple(b if a is None else a for a, b in zip(wanted, known, strict=True))
        return ColumnSpec(None if shape is None else (self._rows_in_every_batch(), *shape), spec.dtype)

    def _rows_in_every_batch(self) -> int | None:
        n = self.input.length
        if not isinstance(self.size, int):
            return None
        if self.drop_remainder or n == ENDLESS or (n is not None and n % self.size == 0):
            return self.size
        return n if n is not None and n < self.size else None


def _has_each_source_row_once(node: Node) -> bool:
    if isinstance(node, nodes.Sample):
        sampler = node.sampler
        keeps_all = isinstance(sampler, Shuffled) and not sampler.replacement and sampler.limit is None
    else:
        keeps_all = isinstance(node, RowWise | nodes.Read | nodes.ShuffleBuffer | nodes.FixedOrder)
    return keeps_all and node.indexed and all(map(_has_each_source_row_once, node.inputs))


@dataclass(frozen=True, eq=False, kw_only=True)
class MapBatches(Batch):
    """Groups of rows, each made into a block by a function. Without `outputs`, only its names are given."""

    function: Callable[[dict[str, Any]], Any]
    outputs: tuple[str, ...] | None

    @property
    def label(self) -> str:
        return f"map_batches({name_of(self.function)}, {self.size})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.input.columns
        return ("block",)

    @cached_property
    def specs(self) -> Specs:
        return (ColumnSpec(),)

    @property
    def user_code(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Unbatch(Node):
    """The rows of the blocks that its input makes. `batched` says whether each of those is a batch."""

    names: tuple[str, ...]
    batched: bool = False

    @property
    def label(self) -> str:
        return "unbatch"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        _ = self.input.columns
        return self.names

    @cached_property
    def specs(self) -> Specs:
        return (ColumnSpec(),) * len(self.names)

    @cached_property
    def length(self) -> int | None:
        return ENDLESS if self.input.length == ENDLESS else None

    @cached_property
    def indexed(self) -> bool:
        return False


def is_batched(node: Node) -> bool:
    """Whether the rows of `node` are batches."""
    if isinstance(node, Unbatch):
        return node.batched
    return isinstance(node, Batch) or any(map(is_batched, node.inputs))
