"""`Work`: rows of a corpus that are still to be read, and how they are divided among ranks.

A piece is a range of one block's rows. It is read a part at a time. A portion is a range of the rows of parts
that have been read and shuffled.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._formats.corpus import Corpus, Position
from loader._operators.base.node import ENDLESS
from loader._operators.sample.index_samplers import Share


class Piece(NamedTuple):
    """The rows `range(first, stop, step)` of a block.

    Reading them starts at `Position(row, offset)`, and goes on in parts of `part_bytes`.
    """

    block: int
    row: int
    offset: int
    first: int
    stop: int
    step: int
    part_bytes: int

    def after(self, end: Position) -> Piece:
        """What is left of it from `end` on."""
        passed = max(0, -(-(end.row - self.first) // self.step))
        return self._replace(row=end.row, offset=end.offset, first=self.first + passed * self.step)

    @property
    def identity(self) -> tuple[int, ...]:
        """What it shares with all that is left of it later, and with no other piece."""
        return self.block, self.first % self.step, self.stop, self.step, self.part_bytes


class Portion(NamedTuple):
    """The rows `start` to `stop` of a part that has been read, or of several, once they are shuffled.

    Attributes:
        seed: That of their order. 0 keeps them as they are stored.
        checksum: That of the parts, which reading them again must arrive at. 0 is not compared.
        parts: The piece that each begins.
        ends: For each, the row of its block that reading must get to.
    """

    start: int
    stop: int
    seed: int
    checksum: int
    parts: tuple[Piece, ...]
    ends: tuple[int, ...]

    @classmethod
    def of(cls, stored: Sequence[Any]) -> Portion:
        """One that has been through a state."""
        start, stop, seed, checksum, parts, ends = stored
        return cls(start, stop, seed, checksum, tuple(map(Piece._make, parts)), ends)


def as_matrix(pieces: Sequence[Piece] | Sequence[int] | Array) -> Array:
    """A line for each piece. A corpus may have millions."""
    return np.asarray(pieces, np.int64).reshape(-1, len(Piece._fields))


_FIRST, _STOP, _STEP = map(Piece._fields.index, ("first", "stop", "step"))

_SMALL_BLOCKS_PER_RANK = 8
# Large blocks that are no more than this together are read by all of a few ranks, which keep alternate rows.
_SHARED_BYTES, _MOST_SHARERS = 16 << 20, 16


@dataclass(frozen=True, eq=False)
class Work:
    """What a rank has still to read: portions that another rank had begun, then a matrix of `pieces`."""

    portions: Sequence[Portion]
    pieces: Array

    @classmethod
    def all_of(cls, corpus: Corpus, part_bytes: int) -> Work:
        """Every block, in the stored order."""
        count = len(corpus.sizes)
        zeros = np.zeros(count, np.int64)
        stops = zeros + (ENDLESS if corpus.row_counts is None else corpus.row_counts)
        columns = [np.arange(count), zeros, zeros, zeros, stops, zeros + 1, zeros + part_bytes]
        return cls((), np.column_stack(columns))

    @classmethod
    def joining(cls, parts: Sequence[Work]) -> Work:
        """That of several ranks."""
        portions = [portion for part in parts for portion in part.portions]
        return cls(portions, np.concatenate([as_matrix([]), *(part.pieces for part in parts)]))

    @classmethod
    def of(cls, stored: Sequence[Any]) -> Work:
        """Undo `to_state`."""
        portions, pieces = stored
        return cls(list(map(Portion.of, portions)), as_matrix(pieces))

    def to_state(self) -> tuple[Any, ...]:
        """Plain tuples."""
        return tuple(self.portions), tuple(self.pieces.ravel().tolist())

    def after(self, count: int) -> Work:
        """What is left once so many portions and pieces are begun."""
        return Work(self.portions[count:], self.pieces[max(0, count - len(self.portions)) :])

    def entered_at(self, rows_apart: Array) -> Work:
        """With each piece cut into pieces of about so many rows, by its block."""
        counts = np.maximum(
            1, (self.pieces[:, _STOP] - self.pieces[:, _FIRST]) // rows_apart[self.pieces[:, 0]]
        )
        pieces = self.pieces.repeat(counts, axis=0)
        for end, count in zip(counts.cumsum()[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True):
            whole = Piece(*pieces[end - 1].tolist())
            edges = [
                whole.first + (whole.stop - whole.first) * number // count for number in range(count + 1)
            ]
            pieces[end - count : end] = [
                whole.after(Position(first))._replace(stop=stop) for first, stop in itertools.pairwise(edges)
            ]
        return Work(self.portions, pieces)

    def shuffled(self, seed: int) -> Work:
        """With the pieces in a random order."""
        return Work(self.portions, self.pieces[np.random.default_rng(seed).permutation(len(self.pieces))])

    def dealt(self, share: Share, has_counts: bool) -> Work:
        """One rank's part. With counts it is a run of the rows, and else it is made of whole pieces."""
        if has_counts:
            return self._run_of(share)
        portions = self._only_portions._run_of(
            Share(num_shards=share.num_shards, shard_id=share.shard_id, even=None)
        )
        return Work(portions.portions, _in_turn(self.pieces, share.num_shards, share.shard_id))

    @cached_property
    def _only_portions(self) -> Work:
        return Work(self.portions, as_matrix([]))

    @cached_property
    def _edges(self) -> Array:
        lengths = [0, *(portion.stop - portion.start for portion in self.portions)]
        return np.append(lengths, self.pieces[:, _STOP] - self.pieces[:, _FIRST]).cumsum()

    def _run_of(self, share: Share) -> Work:
        total = int(self._edges[-1])
        each, spare = divmod(total, share.num_shards)
        spare = 0 if share.even == "drop" else spare
        start = share.shard_id * each + min(share.shard_id, spare)
        own = self._cut(start, start + each + (share.shard_id < spare))
        if share.even != "pad" or not spare or share.shard_id < spare:
            return own
        # A rank is padded with a row of its own, if it has any.
        again = start if each else share.shard_id % total
        return Work.joining([own, self._cut(again, again + 1)])

    def _cut(self, start: int, stop: int) -> Work:
        edges, count = self._edges, len(self.portions)
        if start == stop:
            return Work.joining([])
        numbers = np.arange(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))
        before = np.maximum(0, start - edges[numbers])
        after = np.maximum(0, edges[numbers + 1] - stop)
        portions = [
            (portion := self.portions[number])._replace(start=portion.start + early, stop=portion.stop - late)
            for number, early, late in zip(
                numbers[numbers < count].tolist(), before.tolist(), after.tolist(), strict=False
            )
        ]
        pieces = self.pieces[numbers[len(portions) :] - count]
        if len(pieces):
            pieces[-1, _STOP] -= after[-1]
            if skipped := before[len(portions)]:
                piece = Piece(*pieces[0])
                pieces[0] = piece.after(Position(piece.first + skipped))
        return Work(portions, pieces)


def by_size(pieces: Array, sizes: Array, ranks: int, rank: int, turn: int, are_files: bool) -> Array:
    """One rank's pieces, with about as many bytes as any other's.

    A few large blocks cannot be divided evenly. Then the ranks change places in each `turn`, so that the
    rows of a small share come no more often than others.
    """
    sizes = np.maximum(sizes, 1)
    each = sizes.sum() / ranks
    is_large = sizes > each / _SMALL_BLOCKS_PER_RANK
    if not is_large.any():
        return pieces.compress(_owners(sizes, np.ones(ranks)) == rank, axis=0)
    rank = (rank + turn) % ranks
    large = np.flatnonzero(is_large)
    loads = np.zeros(ranks)
    if are_files and ranks <= _MOST_SHARERS and sizes[large].sum() <= _SHARED_BYTES:
        own = pieces[large]
        own[:, _FIRST], own[:, _STEP] = (rank + np.arange(len(large))) % ranks, ranks
    else:
        large = large[sizes[large].argsort(kind="stable")]  # the largest are those that are shared
        own, whole = _in_turn(pieces[large], ranks, rank), len(large) - len(large) % ranks
        loads += sizes[large[:whole]].reshape(-1, ranks).sum(0)
        if whole < len(large):
            shared = np.arange(ranks) % (len(large) - whole)
            loads += sizes[large[whole:]][shared] / np.bincount(shared)[shared]
    small = pieces[~is_large]
    return np.concatenate([own, small[_owners(sizes[~is_large], np.maximum(each - loads, 1e-9)) == rank]])


def _owners(sizes: Array, room: Array) -> Array:
    """The rank of each block, if each rank takes a run of them in proportion to its `room`."""
    middles = (sizes.cumsum() - sizes / 2) / max(1, sizes.sum())
    owners: Array = (room.cumsum() / room.sum()).searchsorted(middles)
    return owners


def _in_turn(pieces: Array, ranks: int, rank: int) -> Array:
    """Every `ranks`-th piece. Those that do not go round are each shared by several ranks, row by row."""
    spare = len(pieces) % ranks
    whole = pieces[rank : len(pieces) - spare : ranks]
    if not spare:
        return whole
    turn, number = divmod(rank, spare)
    piece = Piece(*pieces[len(pieces) - spare + number])
    sharers = len(range(number, ranks, spare))
    own = piece._replace(first=piece.first + turn * piece.step, step=sharers * piece.step)
    return np.concatenate([whole, as_matrix([own])])
