"""What was left of each source at a checkpoint of version 2."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loader._checkpoint.migrations.version_2 import PART_BYTES, Frontier, Old
from loader._formats.corpus import Corpus
from loader._operators.base.node import ENDLESS
from loader._operators.indexed import Dealt, Generation, dealt, share_of
from loader._operators.scan.node import Scan
from loader._operators.scan.work import Piece, Portion, Work, as_matrix


class Window(NamedTuple):
    """Some shuffled parts of a corpus, and the number in the pass of the first of their rows."""

    first: int
    portion: Portion


def indexed_state(old: Old) -> Dealt:
    """The generations of ranks that had read an indexed source in its pass."""
    node, repetition = old.node.positional, _repetition(old)
    assert node is not None
    history: list[Generation] = []
    rest = None
    for ranks in old.history:
        frontiers = (rank.get(old.node, rank.get(None, (0, 0, {}))) for rank in ranks)
        starts = [
            row if reached == repetition else ENDLESS * (reached > repetition)
            for reached, row, _ in frontiers
        ]
        if not history and not any(starts):
            continue
        # The ranks with the fewest rows left had the first turns.
        lengths = (share_of(node, rest, len(ranks), rank).length or 0 for rank in range(len(ranks)))
        left = [
            min(ENDLESS // len(ranks), max(0, length - start))
            for length, start in zip(lengths, starts, strict=True)
        ]
        turns = sorted(range(len(ranks)), key=left.__getitem__)
        history.append((tuple(turns), tuple(starts[rank] for rank in turns)))
        rest = dealt(node, Dealt(tuple(history)), (1, 0))
    return Dealt(tuple(history))


def windows_in(corpus: Corpus, fields: Mapping[str, Any]) -> list[Window]:
    """The windows of a corpus that held the rows that were owed."""
    pieces = iter(_pieces_in(fields.get("parts", ())))
    names = ("firsts", "starts", "stops", "seeds", "checksums", "sizes")
    lines = zip(*(fields.get(name, ()) for name in names), strict=True)
    windows = []
    for first, start, stop, seed, checksum, size in lines:
        parts = tuple(itertools.islice(pieces, size))
        ends = tuple(_end_of_part(corpus, piece) for piece in parts)
        windows.append(Window(first, Portion(start, stop, seed, checksum * corpus.user_code, parts, ends)))
    return windows


def _end_of_part(corpus: Corpus, piece: Piece) -> int:
    """A row group was cut by its footer's size, however large its rows were. Other parts end as they did."""
    if corpus.row_counts is None:
        return 0
    rows, parts = int(corpus.row_counts[piece.block]), -(-int(corpus.sizes[piece.block]) // PART_BYTES)
    part_rows = -(-rows // parts)
    return min(rows, (piece.row // part_rows + 1) * part_rows)


def unread_work(scan: Scan, old: Old) -> Work:
    """The rows of a corpus that a rank had not given."""
    history, repetition = old.history, _repetition(old)
    seed = old.checkpoint.number("seed") or scan.seed_of(old.current)
    whole = Work.all_of(scan.corpus, PART_BYTES)
    whole = whole.shuffled(seed) if scan.shuffled == "before shard" else whole

    def frontier(generation: int, shard_id: int) -> Frontier:
        frontiers = history[generation][shard_id]
        return frontiers.get(old.node, frontiers.get(None, (-1, 0, {})))

    def share(generation: int, shard: tuple[int, int] | None, seed: int) -> Work:
        if has_begun(generation):
            return scan.dealt(left_by(generation - 1), shard)
        work = scan.dealt(whole, shard)
        return work.shuffled(seed) if scan.shuffled == "after shard" else work

    @functools.cache
    def has_begun(generation: int) -> bool:
        ranks = ((older, rank) for older in range(generation) for rank in range(len(history[older])))
        return any(frontier(*rank)[0] >= repetition for rank in ranks)

    @functools.cache
    def left_by(generation: int) -> Work:
        count, rests = len(history[generation]), []
        for shard_id in range(count):
            reached, row, fields = frontier(generation, shard_id)
            if reached < repetition:
                rests.append(share(generation, (count, shard_id), 0))
            elif reached == repetition:
                rests.append(
                    _after(scan.corpus, share(generation, (count, shard_id), fields["seed"][0]), fields, row)
                )
        return Work.joining(rests)

    return _after(
        scan.corpus, share(len(history), old.current.shard, seed), old.checkpoint.fields, old.checkpoint.start
    )


def _after(corpus: Corpus, work: Work, fields: Mapping[str, Any], row: int) -> Work:
    if "begun" not in fields:
        return work
    first, portion = windows_in(corpus, fields)[-1]
    portion = portion._replace(start=portion.start + row - first)
    windows_begun, pieces_begun, _ = fields["begun"]
    begun = Work([portion] if portion.start < portion.stop else [], as_matrix(_pieces_in(fields["lanes"])))
    return Work.joining([begun, Work(work.portions[windows_begun:], work.pieces[pieces_begun:])])


def _pieces_in(numbers: Sequence[int]) -> list[Piece]:
    return [Piece._make([*line, PART_BYTES]) for line in np.array(numbers, np.int64).reshape(-1, 6).tolist()]


def _repetition(old: Old) -> int:
    return old.current.repetitions[-1] if old.current.repetitions else 0
