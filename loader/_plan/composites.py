"""The operators that are not exactly one node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from loader._core import ranks
from loader._core.dtypes import Array
from loader._operators.base.node import ENDLESS, Node, RowWise
from loader._operators.batch.measure import Measure
from loader._operators.batch.node import Batch
from loader._operators.batch.options import Buckets, Padding
from loader._operators.sample import index_samplers
from loader._operators.sample.node import Sample
from loader._operators.scan.node import Scan, with_share
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.source.node import Read
from loader._plan.sharding import check_sharded_once

_BUCKET_GROWTH = 1.15


def unchanged(inputs: tuple[Node, ...]) -> Node:
    """The input itself."""
    return inputs[0]


def bucketed(
    inputs: tuple[Node, ...],
    measure: Callable[..., Node],
    buckets: Buckets,
    drop_remainder: bool,
    padding: Padding,
) -> Node:
    """Measure each row where it is made, and batch by that length."""
    return Batch((measure(inputs),), buckets, drop_remainder, padding=padding)


def buckets_up_to(max_size: int, row_sizes: Array | None) -> Buckets:
    """Buckets that are each a little wider than the last, and take as many rows as `max_size` allows."""
    largest, sizes = [0], []
    while largest[-1] < max_size:
        sizes.append(max(1, max_size // max(largest[-1] + 1, int(largest[-1] * _BUCKET_GROWTH))))
        largest.append(max_size // sizes[-1])
    return Buckets(tuple(size + 1 for size in largest[1:]), (*sizes, 1), max_size, row_sizes)


def batched_by_size(
    inputs: tuple[Node, ...], buckets: Buckets, size: Callable[..., int] | None, padding: Padding
) -> Node:
    """Batch by a function of the row or, without one, by the sizes that `buckets` has."""
    if size is not None:
        measured = Measure(inputs, inputs[0].columns, _AtMost(size, buckets.boundaries[-1] - 1))
        return Batch((measured,), buckets, padding=padding)
    assert buckets.row_sizes is not None
    source, *others = inputs[0].walk()
    if not source.indexed or any(isinstance(node, Read | Batch) for node in others):
        raise ValueError(
            "An array of sizes needs the unbatched rows of one random-access source. Give a function."
        )
    if source.length != len(buckets.row_sizes):
        raise ValueError(f"size has {len(buckets.row_sizes)} items, but the source has {source.length} rows.")
    return Batch(inputs, buckets, padding=padding)


@dataclass(frozen=True)
class _AtMost:
    """A size function that refuses a row which no batch could hold."""

    func: Callable[..., int]
    max_size: int

    def __call__(self, *columns: object) -> int:
        if (size := self.func(*columns)) > self.max_size:
            raise ValueError(
                f"The row has size {size}, and max_size is {self.max_size}. Filter it out or cut it."
            )
        return size


def shuffled(inputs: tuple[Node, ...], seed: int | None) -> Node:
    """All rows in a random order. That is done before a filter, where it takes only indices."""
    (rows,) = inputs
    if rows.indexed and rows.length != ENDLESS:
        return Sample(inputs, index_samplers.Shuffled(), seed=seed)
    if isinstance(rows, Scan):
        return rows.with_shuffle(seed)
    if isinstance(rows, RowWise):
        return rows.over(shuffled(rows.inputs, seed))
    raise ValueError(
        f"shuffle() needs a buffer_size after {rows.label}, whose rows cannot all be reached by index. "
        "Or shuffle earlier in the pipeline."
    )


def is_shuffle(node: Node) -> bool:
    """Whether it gives its rows in another order in each pass."""
    if isinstance(node, Sample):
        return node.sampler.is_random if isinstance(node.sampler, index_samplers.IndexSampler) else False
    return isinstance(node, ShuffleBuffer) or (isinstance(node, Scan) and node.shuffled is not None)


def sharded(inputs: tuple[Node, ...], share: index_samplers.Share, given: tuple[int, int] | None) -> Node:
    """The rows of the `given` shard, or else of this process's rank as it is known now."""
    share = share.of(given or ranks.of_this_process())
    check_sharded_once(inputs[0], share)
    return with_share(inputs[0], share) or Sample(inputs, share)
