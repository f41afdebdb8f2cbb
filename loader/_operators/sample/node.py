"""The operator that gives the rows that a sampler picks."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import pipeline_error
from loader._operators.base.node import ENDLESS, Engine, Node, Shuffle, shards_of
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Position
from loader._operators.base.refs import RowRef
from loader._operators.base.streams import Stream, Stretch, picked
from loader._operators.sample.index_samplers import (
    IndexSampler,
    Listed,
    Scattered,
    Shard,
    Share,
    Span,
    Weighted,
)
from loader._operators.sample.picking import by_position, checked_index, users_picks
from loader._operators.sample.user_sampler import UserSampler
from loader._operators.take import SliceStream


@dataclass(frozen=True, eq=False)
class Sample(Shuffle):
    """The node that gives the rows which a sampler picks from its input."""

    sampler: IndexSampler | UserSampler

    reorders = True

    @property
    def label(self) -> str:
        return f"sample({self.sampler})"

    @cached_property
    def length(self) -> int | None:
        n = self.input.length
        if n == ENDLESS and isinstance(self.sampler, Share):
            return n
        if n == ENDLESS:
            raise pipeline_error("A sampler cannot pick from an endless dataset.", self.label)
        return None if n is None else self.sampler.count(n)

    @cached_property
    def indexed(self) -> bool:
        return self.input.indexed and isinstance(self.sampler, IndexSampler)

    @property
    def signature(self) -> str:
        return f"sample({self.sampler.signature})"

    @property
    def details(self) -> list[object]:
        sampler = self.sampler
        if self.seed is not None:
            return super().details
        if isinstance(sampler, Listed):
            return [sampler.limit, zlib.crc32(np.ascontiguousarray(sampler.indices, "<i8").data)]
        if isinstance(sampler, Weighted):
            return [sampler.limit, zlib.crc32(np.ascontiguousarray(sampler.weights, "<f8").data)]
        return [sampler.limit]

    @property
    def shard(self) -> tuple[int, int] | None:
        sampler = self.sampler
        return (sampler.num_shards, sampler.shard_id) if isinstance(sampler, Shard) else None

    @property
    def is_replayed(self) -> bool:
        return not self.indexed and not self.sampler.picks_from_streams

    def as_shard(self, shard: tuple[int, int]) -> Node:
        return Sample(self.inputs, self.sampler.of(shard)) if isinstance(self.sampler, Shard) else self

    def input_pass(self, number: int, current: Pass) -> Pass:
        return current.of_all_ranks() if self.shard and not shards_of(self.input) else current

    def order(self, current: Pass) -> Order:
        assert isinstance(self.sampler, IndexSampler)
        sampler = self.sampler.as_stored() if current.earlier_orders else self.sampler
        picks = sampler.pick(self.input.length or 0, self.shuffle_seed(current))
        order = self.input.order(current)
        return lambda positions: order(picks(positions))

    def stream(self, current: Pass, start: Position, engine: Engine) -> Stream:
        sampler = self.sampler
        if isinstance(sampler, Scattered):
            (source,) = self.open_inputs(current, start, engine)
            return PickedStream(start, source, sampler.includes)
        if isinstance(sampler, Span):
            inputs = self.open_inputs(current, start, engine)
            return SliceStream(start, *inputs, first=sampler.start, limit=sampler.limit)
        assert isinstance(sampler, Shard)
        if current.shard is not None:
            sampler = sampler.of(current.shard)
        rows = engine.open(self.input, self.input_pass(0, current), start.input().input())
        return SliceStream(start, ShardStream(start.input(), rows, sampler), first=0, limit=sampler.limit)

    def replay(self, current: Pass, engine: Engine) -> Generator[RowRef, None, None]:
        sampler = self.sampler
        with contextlib.closing(engine.open(self.input, self.input_pass(0, current), BEGINNING)) as source:
            n, find = by_position(self.input, current, source)
            if isinstance(sampler, UserSampler):
                for index in users_picks(self, sampler, n, current, engine):
                    yield from find(np.array([checked_index(index, n)]))
            elif count := sampler.count(n):
                sampler = sampler.as_stored() if current.earlier_orders else sampler
                yield from find(sampler.pick(n, self.shuffle_seed(current))(np.arange(count)))


class ShardStream(Stream):
    """The stream that keeps one rank's rows of an input which is not indexed.

    One row of every round of `num_shards`. A last round that is too short pads, drops or stays uneven.
    """

    def __init__(self, start: Position, source: Stream, shard: Shard) -> None:
        super().__init__(start, source)
        self._size, self._turn = shard.num_shards, shard.first
        self._even = shard.even if isinstance(shard, Share) else None

    def _more(self, count: int) -> Stretch | None:
        (source,) = self.inputs
        rows = source.take(self._size, partly=self._even is None).rows
        fewest = {"pad": 1, "drop": self._size, None: self._turn + 1}[self._even]
        if len(rows) < fewest:
            source.read(1)  # raises the error that cut the round short, if one did
            return None
        end, after = self.made + 1, source.mark()
        own = picked(rows, np.array([self._turn % len(rows)]))
        return Stretch(own, lambda count: Position(end, inputs=(after(),)))


class PickedStream(Stream):
    """The stream that keeps only the input rows with certain numbers, as for a part of a split."""

    def __init__(self, start: Position, source: Stream, includes: Callable[[Array], Array]) -> None:
        super().__init__(start, source)
        self._includes = includes

    def _more(self, count: int) -> Stretch | None:
        (source,), first = self.inputs, self.made
        places = np.arange(0)
        while not len(places):
            if not (stretch := source.read(count)):
                return None
            places = np.flatnonzero(self._includes(np.arange(source.number - len(stretch), source.number)))
        at = stretch.at
        return Stretch(
            picked(stretch.rows, places),
            lambda count: Position(first + count, inputs=(at(int(places[count - 1]) + 1),)),
        )


@dataclass(frozen=True, eq=False)
class FixedOrder(Node):
    """The node that gives its input one order in every epoch, which keeps the parts of a split apart."""

    seed: int

    has_stream = False

    @property
    def label(self) -> str:
        return f"fixed order(seed {self.seed})"

    @property
    def signature(self) -> str:
        return f"fixed order(seed {self.seed})"

    def input_pass(self, number: int, current: Pass) -> Pass:
        return current.fixed(self.seed)
