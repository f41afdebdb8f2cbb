"""`Work`: rows of a corpus that are still to be read, and how they are divided among ranks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._formats.corpus import Corpus, Position
from loader._plan.index_samplers import Share
from loader._plan.nodes import ENDLESS


class Piece(NamedTuple):
    """The rows `range(first, stop, step)` of a block. Reading them starts at `Position(row, offset)`."""

    block: int
    row: int
    offset: int
    first: int
    stop: int
    step: int

    def after(self, end: Position) -> Piece:
        """What is left of it from `end` on."""
        passed = max(0, -(-(end.row - self.first) // self.step))
        return self._replace(row=end.row, offset=end.offset, first=self.first + passed * self.step)

    @property
    def identity(self) -> tuple[int, ...]:
        """What it shares with all that is left of it later, and with no other piece."""
        return self.block, self.first % self.step, self.stop, self.step


class ShuffleWindow(NamedTuple):
    """The rows `start` to `stop` of some parts, after they are joined and shuffled.

    Attributes:
        seed: That of their order. 0 keeps them as they are stored.
        checksum: That of the parts, which reading them again must arrive at.
        parts: Each is the first part of a piece.
    """

    start: int
    stop: int
    seed: int
    checksum: int
    parts: tuple[Piece, ...]


def pieces_in(numbers: Sequence[int] | Array) -> tuple[Piece, ...]:
    """The pieces whose fields are listed one after another."""
    return tuple(map(Piece._make, as_matrix(numbers).tolist()))


def as_matrix(pieces: Sequence[Piece] | Sequence[int] | Array) -> Array:
    """A line for each piece. A corpus may have millions."""
    return np.asarray(pieces, np.int64).reshape(-1, len(Piece._fields))


_FIRST, _STOP = Piece._fields.index("first"), Piece._fields.index("stop")


@dataclass(frozen=True, eq=False)
class Work:
    """Windows that another rank had begun, and then the `pieces`, as a matrix."""

    windows: Sequence[ShuffleWindow]
    pieces: Array

    @classmethod
    def all_of(cls, corpus: Corpus) -> Work:
        """Every block, in the stored order."""
        count = len(corpus.part_counts)
        zeros = np.zeros(count, np.int64)
        stops = zeros + (ENDLESS if corpus.row_counts is None else corpus.row_counts)
        return cls((), np.column_stack([np.arange(count), zeros, zeros, zeros, stops, zeros + 1]))

    @classmethod
    def joining(cls, parts: Sequence[Work]) -> Work:
        """That of several ranks."""
        windows = [window for part in parts for window in part.windows]
        return cls(windows, np.concatenate([as_matrix([]), *(part.pieces for part in parts)]))

    def shuffled(self, seed: int) -> Work:
        """With the pieces in a random order."""
        return Work(self.windows, self.pieces[np.random.default_rng(seed).permutation(len(self.pieces))])

    def dealt(self, share: Share, has_counts: bool) -> Work:
        """One rank's part. With counts it is a run of the rows, and else it is made of whole pieces."""
        if has_counts:
            return self._run_of(share)
        windows = self._only_windows._run_of(
            Share(num_shards=share.num_shards, shard_id=share.shard_id, even=None)
        )
        return Work(windows.windows, _in_turn(self.pieces, share.num_shards, share.shard_id))

    @cached_property
    def _only_windows(self) -> Work:
        return Work(self.windows, as_matrix([]))

    @cached_property
    def _edges(self) -> Array:
        lengths = [0, *(window.stop - window.start for window in self.windows)]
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
        edges, count = self._edges, len(self.windows)
        if start == stop:
            return Work.joining([])
        numbers = np.arange(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))
        before = np.maximum(0, start - edges[numbers])
        after = np.maximum(0, edges[numbers + 1] - stop)
        windows = [
            (window := self.windows[number])._replace(start=window.start + early, stop=window.stop - late)
            for number, early, late in zip(
                numbers[numbers < count].tolist(), before.tolist(), after.tolist(), strict=False
            )
        ]
        pieces = self.pieces[numbers[len(windows) :] - count]
        if len(pieces):
            pieces[-1, _STOP] -= after[-1]
            if skipped := before[len(windows)]:
                piece = Piece(*pieces[0])
                pieces[0] = piece.after(Position(piece.first + skipped))
        return Work(windows, pieces)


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
