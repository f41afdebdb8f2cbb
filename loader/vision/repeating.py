"""Repeated augmentation: an order in which each image comes several times in a row."""

from __future__ import annotations

from dataclasses import dataclass

from loader._core import checks
from loader._operators.base.node import Node
from loader._operators.sample.index_samplers import IndexMap, IndexSampler, permutation
from loader.samplers import BuiltinSampler


class RepeatedAugmentationSampler(BuiltinSampler):
    """Rows in a new random order each epoch, each `repeats` times in a row, as DeiT and timm sample them.

    Each copy is augmented anew, and `shard` deals the copies to different ranks. An epoch is as long as the
    dataset, so it holds one row in `repeats`. `num_samples` sets another length, up to that of all copies.
    """

    def __init__(self, repeats: int = 3, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.repeats = checks.integer("repeats", repeats, 1, checks.INT32_MAX)

    def _index_sampler(self, rows: Node) -> IndexSampler:
        return _Repeated(repeats=self.repeats, limit=self._limit)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Repeated(IndexSampler):
    repeats: int

    def _available(self, n: int) -> int:
        return n if self.limit is None else n * self.repeats

    def pick(self, n: int, seed: object) -> IndexMap:
        order = permutation(n, seed)
        return lambda positions: order(positions // self.repeats)

    @property
    def signature(self) -> str:
        return f"shuffled, each {self.repeats} times"
