"""`IterableScan`: a source that can only be read in order, read by one worker as a corpus of one block."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from loader._core.operation import Specs
from loader._core.randomness import generator_for
from loader._core.settings import ErrorSamplesMode
from loader._operators.base.node import ENDLESS, Node
from loader._operators.base.passes import Pass
from loader._operators.base.readers import Reader, ReaderSetup
from loader._operators.cache import Cached
from loader._operators.scan.node import Scan
from loader._operators.source.kinds import IterableSource
from loader._operators.source.node import Read


@dataclass(frozen=True, eq=False)
class IterableScan(Scan):
    """The scan by which one worker reads an iterable.

    Only the planner makes one, in place of the node `read`, so states know it as that node.

    Attributes:
        number: Its place among the plan's others, which sets its draws apart from theirs.
    """

    read: Read = field(kw_only=True)
    number: int = field(kw_only=True)

    skips_bad_rows = False  # all later rows would be lost with one

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.read.columns

    @cached_property
    def specs(self) -> Specs:
        return self.read.specs

    @cached_property
    def length(self) -> int | None:
        return self.read.length

    @property
    def users_objects(self) -> Sequence[object]:
        return self.read.users_objects

    @property
    def shard(self) -> tuple[int, int] | None:
        return self.read.shard

    @cached_property
    def reopening_rows(self) -> int:
        return ENDLESS

    def reader(self, stage: int, inputs: Sequence[Reader], setup: ReaderSetup) -> Reader:
        return super().reader(stage, inputs, setup._replace(mode=ErrorSamplesMode.RETURN))

    def seed_of(self, current: Pass) -> int:
        """That of the generator which the source would get in the trainer, so that its order is the same."""
        seed = self.read.shuffle_seed(current)
        if self.read.user_code and not current.is_fixed:
            seed = seed, self.number
        bits: Any = generator_for(seed).bit_generator
        return int(bits.seed_seq.entropy)


def with_iterable_scans(root: Node) -> Node:
    """Move each iterable that a worker can read there. A cache knows its rows only in the trainer."""
    numbers = itertools.count()

    def change(node: Node) -> Node:
        if isinstance(node, Cached):
            return node
        if (
            isinstance(node, Read)
            and isinstance(node.source, IterableSource)
            and (corpus := node.source.as_corpus())
        ):
            return IterableScan((), corpus, node.name, request=node.request, read=node, number=next(numbers))
        return node.over(*map(change, node.inputs))

    return change(root)
