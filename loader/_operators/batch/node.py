"""The node of `batch` and of the other operators that group rows."""

from __future__ import annotations

import contextlib
import itertools
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loader._core import checks
from loader._core.dtypes import ColumnSpec
from loader._core.errors import pipeline_error, user_error
from loader._core.operation import Specs, name_of
from loader._operators.base.column_mapping import ColumnMapping, positions_of
from loader._operators.base.node import ENDLESS, Engine, Node, RowWise, Stage, signature_of
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.pending import Trail
from loader._operators.base.positions import BEGINNING, Position
from loader._operators.base.readers import Reader, ReaderSetup
from loader._operators.base.refs import BatchRef, Refs, RowRef
from loader._operators.base.streams import Stream, joined
from loader._operators.batch.grouping import BatchStream, BucketStream, batch_order, bucket_order
from loader._operators.batch.options import BatchInfo, BatchSpec, Buckets, Collator, Padding
from loader._operators.batch.reader import BatchReader, CollatorReader
from loader._operators.sample.index_samplers import Shuffled
from loader._operators.sample.node import FixedOrder, Sample
from loader._operators.sample.picking import by_position, checked_index, users_picks
from loader._operators.sample.user_sampler import UserSampler
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.source.node import Read
from workers.executor import TaskStatus


@dataclass(frozen=True, eq=False)
class Batch(Stage):
    """The node that makes each group of its input's rows into one row, a batch."""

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

    @property
    def signature(self) -> str:
        size = self.size
        if isinstance(size, Buckets):
            return f"bucket_batch_by_length({list(size.boundaries)}, {list(size.sizes)})"
        text = (
            size.signature
            if isinstance(size, UserSampler)
            else signature_of(size)
            if callable(size)
            else size
        )
        collator = self.collator and f", {self.collator.argument}={signature_of(self.collator.function)}"
        return f"{'padded_batch' if self.padding else 'batch'}({text}{collator or ''})"

    @property
    def details(self) -> list[object]:
        if isinstance(self.size, Buckets) and self.size.row_sizes is not None:
            return [zlib.crc32(np.ascontiguousarray(self.size.row_sizes, "<i8").data)]
        return [self.drop_remainder]

    @property
    def users_objects(self) -> Sequence[object]:
        return [self.collator.function] if self.collator else []

    @cached_property
    def is_batched(self) -> bool:
        return True

    @property
    def is_replayed(self) -> bool:
        return not isinstance(self.size, int | Buckets)

    def order(self, current: Pass) -> Order:
        order = self.input.order(current)
        if isinstance(self.size, Buckets):
            return bucket_order(order, self.size, current.epoch)
        assert isinstance(self.size, int)
        return batch_order(order, self.input.length or 0, self.size, current.epoch)

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        (source,) = self.open_inputs(current, start, engine)
        if isinstance(self.size, Buckets):
            trail = Trail(self.input.reopening_rows)
            return BucketStream(start, source, trail, self.size, self.drop_remainder, current.epoch)
        assert isinstance(self.size, int)
        return BatchStream(start, source, self.size, self.drop_remainder, current.epoch)

    def replay(self, current: Pass, engine: Engine) -> Generator[RowRef, None, None]:
        with contextlib.closing(engine.open(self.input, current, BEGINNING)) as source:
            groups = self._sampled if isinstance(self.size, UserSampler) else self._of_chosen_sizes
            for number, rows in enumerate(groups(current, source, engine)):
                yield BatchRef(current.epoch, number, rows)

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        boundaries = self.size.boundaries if isinstance(self.size, Buckets) else ()
        spec = BatchSpec(
            self.label, self.input.columns, self.collator, self.mapping, self.padding, boundaries
        )
        return (CollatorReader if self.collator else BatchReader)(spec, stage, inputs[0], setup.allocate)

    def _sampled(self, current: Pass, source: Stream, engine: Engine) -> Iterator[Refs]:
        assert isinstance(self.size, UserSampler)
        n, find = by_position(self.input, current, source)
        for indices in users_picks(self, self.size, n, current, engine):
            if not isinstance(indices, Iterable) or not (listed := list(indices)):
                message = f"batch_sampler must yield lists of one index or more, got {indices!r}."
                raise pipeline_error(message, self.label)
            yield find(np.array([checked_index(index, n) for index in listed]))

    def _of_chosen_sizes(self, current: Pass, source: Stream, engine: Engine) -> Iterator[Refs]:
        assert callable(self.size)
        for number in itertools.count():
            if not (first := source.take(1).rows):
                return
            try:
                with engine.watching(TaskStatus(engine.stage_of(self))):
                    count = self.size(BatchInfo(current.epoch, number))
                    count = checks.integer("The batch size function's result", count, 1)
            except Exception as error:
                raise user_error(error, self.label) from error
            group = joined([first, rest]) if (rest := source.take(count - 1).rows) else first
            if len(group) == count or not self.drop_remainder:
                yield group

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
    if isinstance(node, Sample):
        sampler = node.sampler
        keeps_all = isinstance(sampler, Shuffled) and not sampler.replacement and sampler.limit is None
    else:
        keeps_all = isinstance(node, RowWise | Read | ShuffleBuffer | FixedOrder)
    return keeps_all and node.indexed and all(map(_has_each_source_row_once, node.inputs))
