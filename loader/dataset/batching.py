"""The operators of `Dataset` that make batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from loader._core import checks
from loader._core.checks import INT32_MAX
from loader._core.items import ITEM
from loader._execution import probes
from loader._operators.base.node import Node
from loader._operators.batch.measure import Measure
from loader._operators.batch.node import Batch
from loader._operators.batch.options import BatchInfo
from loader._operators.map import Map
from loader._operators.map_batches.node import MapBatches, Unbatch
from loader._plan import arguments, composites
from loader.dataset.calls import operator
from loader.dataset.pipeline import Pipeline

if TYPE_CHECKING:
    from loader.dataset.operators import Dataset

Columns = str | Sequence[str]
PadInfo = dict[str, Any]

_LISTS_AT_ONCE = 64  # It is part of the signature of a flat_map, so it must never change.


class Batching(Pipeline):
    """The part of `Dataset` that has the operators which group rows."""

    @operator
    def batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        *,
        per_batch_map: Callable[..., Any] | None = None,
        collate_fn: Callable[..., Any] | None = None,
        input_columns: Columns | None = None,
        output_columns: Columns | None = None,
        python_multiprocessing: bool | None = None,
        max_rowsize: int | list[int] | None = None,
        column_order: Columns | None = None,
    ) -> Dataset:
        """Make a batch of every `batch_size` rows.

        Numbers and arrays are stacked, also inside dicts, tuples and dataclasses. An item's other values are
        listed. Rows must agree in shape and type, except that ints may stand among floats and an empty list
        among other rows. Only the rows of one batch are compared, so one that happens to have only ints is
        int64. `transforms.TypeCast` gives every batch one type.

        Args:
            batch_size: The rows in a batch, or a function that gets a `BatchInfo` and returns that number.
            drop_remainder: Whether to leave out a last batch that is short.
            num_parallel_workers: As for `map`, like `python_multiprocessing`, `max_rowsize` and
                `column_order`.
            per_batch_map: MindSpore's kind of collate function. It is called as `f(column_1, ..., column_n,
                batch_info)`, with a list of rows for each of `input_columns`, and returns a tuple with a
                value for each of `output_columns`. An array is the finished column, and a list is rows to
                stack.
            collate_fn: PyTorch's kind. It gets the list of items, and what it returns is the batch. Of a
                source class it gets a list of tuples, and returns the columns as a tuple or a dict. If it has
                a second parameter, that gets the `BatchInfo`.
            input_columns: What the collate function gets, by default everything. The rest is stacked as
                usual.
            output_columns: The names of what it returns. Without a collate function this has no effect.
        """
        build = partial(
            Batch,
            size=arguments.batch_size(batch_size),
            drop_remainder=checks.boolean("drop_remainder", drop_remainder),
            collator=arguments.collator(per_batch_map, collate_fn, input_columns, output_columns),
            request=arguments.request(num_parallel_workers, python_multiprocessing, max_rowsize),
        )
        batched = self._then_batch(build)
        return batched if column_order is None else batched.project(column_order)

    @operator
    def padded_batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: PadInfo | None = None,
    ) -> Dataset:
        """Make a batch of every `batch_size` rows, and pad their arrays to one shape.

        Args:
            batch_size: As for `batch`, like `drop_remainder` and `num_parallel_workers`.
            pad_info: `{name: (shape, value)}` pads only these. None for an entry, a shape or a dimension
                means the largest in the batch, and a smaller shape truncates. The column's type must hold the
                value. `{}` pads all arrays and lists of numbers with 0. So does None for items, but for a
                source class it pads nothing.
        """
        pad_info = {} if pad_info is None and self._has_items else pad_info
        build = partial(
            Batch,
            size=arguments.batch_size(batch_size),
            drop_remainder=checks.boolean("drop_remainder", drop_remainder),
            padding=None if pad_info is None else arguments.padding(pad_info),
            request=arguments.request(num_parallel_workers),
        )
        return self._then_batch(build)

    @operator
    def bucket_batch_by_length(
        self,
        column_names: Columns,
        bucket_boundaries: list[int],
        bucket_batch_sizes: list[int],
        element_length_function: Callable[..., int] | None = None,
        pad_info: PadInfo | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Make padded batches of rows that have similar lengths.

        Each row goes into the bucket for its length. A full bucket becomes a batch at once, and the others do
        at the end.

        Args:
            column_names: The key or column whose first dimension is the length, or those that
                `element_length_function` gets.
            bucket_boundaries: Rising lengths `b`. Bucket `i` holds `b[i-1] <= length < b[i]`.
            bucket_batch_sizes: The batch size of each bucket, so one more than there are boundaries.
            element_length_function: Returns a row's length.
            pad_info: As for `padded_batch`, but None pads everything.
            pad_to_bucket_boundary: Pad the None dimensions of `pad_info` to the bucket's boundary minus 1. A
                row in the last bucket is then an error.
            drop_remainder: Whether to leave out the buckets that are not full at the end.
        """
        names = checks.column_names("column_names", column_names)
        if element_length_function is not None:
            checks.function("element_length_function", element_length_function)
        elif len(names) != 1:
            raise ValueError("Without element_length_function, column_names must name exactly one column.")
        to_boundary = checks.boolean("pad_to_bucket_boundary", pad_to_bucket_boundary)
        build = partial(
            composites.bucketed,
            measure=partial(Measure, names=names, function=element_length_function),
            buckets=arguments.buckets(bucket_boundaries, bucket_batch_sizes),
            drop_remainder=checks.boolean("drop_remainder", drop_remainder),
            padding=arguments.padding({} if pad_info is None else pad_info, to_boundary),
        )
        return self._then(build)

    @operator
    def batch_by_size(
        self, max_size: int, size: Callable[..., int] | ArrayLike, *, pad_info: PadInfo | None = None
    ) -> Dataset:
        """Make padded batches that each fit a budget, such as a number of tokens.

        Rows whose sizes are within about 15% of each other go into one batch.

        Args:
            max_size: The most that a batch's rows times its largest size may be. A larger row is an error.
            size: A function that gets a row, as a filter does, and returns its size. Or an array with the
                size of each row of an indexed source. With that and all of the source's rows, the batches are
                known beforehand, so a `shard` after this gives equal steps.
            pad_info: As for `padded_batch`, but None pads everything.
        """
        limit = checks.integer("max_size", max_size, 1, INT32_MAX)
        build = partial(
            composites.batched_by_size,
            buckets=composites.buckets_up_to(
                limit, None if callable(size) else arguments.row_sizes(size, limit)
            ),
            size=size if callable(size) else None,
            padding=arguments.padding({} if pad_info is None else pad_info),
        )
        batched = self._then_batch(build)
        batched._node()  # an array that does not fit the source is refused here
        return batched

    @operator
    def map_batches(
        self,
        function: Callable[[Any], Any],
        batch_size: int = 1000,
        *,
        output_columns: Columns | None = None,
        num_parallel_workers: int | None = None,
        python_multiprocessing: bool | None = None,
    ) -> Dataset:
        """Apply a function to many rows at once. Its result is taken apart into rows again.

        If `function` raises, it is called again on parts of the batch, to find the rows at fault. The error
        names the first of them, and an error mode leaves out or replaces only those.

        Args:
            function: It gets a dict with the values of each key: an array if they are numbers of one shape,
                and otherwise a list. Items that are not dicts come as one such array or list. It returns the
                same form, with any number of rows. Only the keys that it returns are kept.
            batch_size: The rows of one call.
            output_columns: For a source class, the names that it returns. Without them it is called once in
                this process, on the first batch, to learn them.
            num_parallel_workers: As for `map`, like `python_multiprocessing`.
        """
        build = partial(
            MapBatches,
            function=checks.function("function", function),
            size=checks.integer("batch_size", batch_size, 1, INT32_MAX),
            request=arguments.request(num_parallel_workers, python_multiprocessing),
        )
        names = checks.optional_column_names("output_columns", output_columns)
        if self._has_items and names is not None:
            raise ValueError(
                "Of items, map_batches takes no output_columns: they are the keys that it returns."
            )
        names = (ITEM,) if self._has_items else names

        def unbatched(inputs: tuple[Node, ...]) -> Node:
            nonlocal names
            if names is None:
                first = next(probes.first_rows(build(inputs, outputs=None), 1), None)
                names = inputs[0].columns if first is None else tuple(first[0])
            return Unbatch((build(inputs, outputs=names),), names, inputs[0].is_batched)

        return self._then(unbatched)

    def _flat_mapped(self, function: Callable[[Any], Any]) -> Dataset | None:
        """The items that `function` gives for each item. None if it gives a dataset for the first."""
        lists = self._then(partial(Map, steps=(_Listing(function),)))
        if any(isinstance(item.value, Pipeline) for (item,) in probes.first_rows(lists._node(), 1)):
            return None
        return lists.map_batches(flatten, _LISTS_AT_ONCE)

    def _then_batch(self, build: Callable[[tuple[Node, ...]], Node]) -> Dataset:
        raise NotImplementedError


@dataclass(frozen=True)
class _Listing:
    """The function of a `flat_map`, with its result made a list."""

    func: Callable[[Any], Any]

    def __call__(self, item: Any) -> Any:
        result = self.func(item)
        if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
            raise checks.wrong_type("The result of flat_map's func", result, "a list of items")
        return result if isinstance(result, Pipeline) else list(result)


def flatten(lists: list[list[Any]]) -> list[Any]:
    """The items of several lists. Stored states know a `flat_map` by this name."""
    return list(itertools.chain.from_iterable(lists))
