"""Where a corpus goes on, if its files, its shuffle, its memory or the error mode have changed."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from loader._checkpoint.outline import Outline
from loader._core.dtypes import Array
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Position
from loader._operators.scan.buffer import ScanState
from loader._operators.scan.node import Scan
from loader._operators.scan.work import Piece, Portion, Work, as_matrix


def has_same_files(old: Outline, new: Outline) -> bool:
    """Whether two scans read the same files in the same way."""
    return old.facts == new.facts and old.numbers["files"][0] == new.numbers["files"][0]


def as_it_was_read(old: Outline, position: Position) -> Position:
    """A position from which some pending rows come as they did, in a scan that has the same files."""
    state, used = ScanState.of(position.state[:2])
    (memory,) = position.state[2:] or (old.numbers["memory"],)
    return Position(position.number, (_cut_at_faults(state), used, memory))


def moved_scan(old: Outline, position: Position, new: Outline, current: Pass, counts_alike: bool) -> Position:
    """Where a scan goes on. Unless the error mode `counts_alike`, a part with bad rows has other rows now."""
    scan: Scan = new.node
    state, used = ScanState.of(position.state)
    state, is_exact = _cut_at_faults(state), counts_alike or not state.bad
    earlier = dataclasses.replace(
        scan,
        stored_layout=old.files.layout,
        memory_share=old.numbers["memory"],
        shuffled=old.numbers["shuffled"],
        seed=old.numbers["seed"],
    )
    work = earlier.own_work(current) if state.work is None else Work.of(state.work)
    # The size of the parts, in the last column, matters only once a piece is begun.
    if is_exact and has_same_files(old, new):
        if state.work is None and np.array_equal(work.pieces[:, :-1], scan.own_work(current).pieces[:, :-1]):
            return Position(position.number, (state, used))
        return Position(
            position.number, (state._replace(begun=0, work=work.after(state.begun).to_state()), used)
        )
    rest = state.remaining(work, earlier.seed_of(current), used)
    blocks, is_changed = old.files.blocks_in(new.files)
    portions: list[Portion] = []
    pieces: list[Piece] = []
    for portion in rest.portions:
        is_gone = any(blocks[part.block] < 0 for part in portion.parts)
        is_repaired = any(is_changed[part.block] for part in portion.parts)
        if is_gone or not is_exact or (is_repaired and (state.bad or not portion.seed)):
            pieces += _unread_parts(portion, has_gaps=bool(state.bad))
            continue
        parts = _ended(portion) if is_repaired else portion.parts
        moved = _renumbered(as_matrix(parts), blocks, is_changed, old, new)
        portions.append(portion._replace(parts=tuple(Piece(*line) for line in moved.tolist())))
    kept = _renumbered(np.concatenate([as_matrix(pieces), rest.pieces]), blocks, is_changed, old, new)
    whole = scan.whole_work(scan.seed_of(current), scan.sizing(current.shard).part_bytes)
    added = scan.dealt(Work((), whole.pieces[~np.isin(whole.pieces[:, 0], blocks)]), current.shard)
    work = Work(portions, np.concatenate([kept, added.pieces]))
    work = work.shuffled(scan.seed_of(current)) if scan.shuffled else work
    return Position(position.number, (ScanState(bad=state.bad, work=work.to_state()), 0))


def _cut_at_faults(state: ScanState) -> ScanState:
    """A part whose bad row stopped the run ends there, also if that row is skipped or mended now."""
    faults = {(piece.block, piece.row, piece.identity): piece.first for piece in state.open}

    def cut(part: Piece) -> Piece:
        return part._replace(stop=faults.get((part.block, part.row, part.identity), part.stop))

    buffer = (
        held._replace(portion=held.portion._replace(parts=tuple(map(cut, held.portion.parts))))
        for held in state.buffer
    )
    return state._replace(buffer=tuple(buffer))


def _ended(portion: Portion) -> list[Piece]:
    """Its parts, each as far as it was read."""
    pairs = zip(portion.parts, portion.ends, strict=True)
    return [part._replace(stop=min(part.stop, end or part.stop)) for part, end in pairs]


def _unread_parts(portion: Portion, has_gaps: bool) -> Iterator[Piece]:
    """Only of rows in their stored order is it known which have been delivered."""
    passed = 0 if portion.seed or has_gaps or len(portion.parts) > 1 else portion.start
    return (part._replace(first=part.first + passed * part.step) for part in _ended(portion))


def _renumbered(pieces: Array, blocks: Array, is_changed: Array, old: Outline, new: Outline) -> Array:
    """Pieces in the new files. In a file that has changed, a row is found by counting."""
    pieces = pieces[blocks[pieces[:, 0]] >= 0]
    old_counts, new_counts = old.files.row_counts, new.files.row_counts
    for place in np.flatnonzero(is_changed[pieces[:, 0]]).tolist():
        piece = Piece(*pieces[place].tolist())._replace(offset=0)
        if old_counts is not None and new_counts is not None:
            rows = new_counts[blocks[piece.block]]
            stop = rows if piece.stop == old_counts[piece.block] else min(piece.stop, rows)
            piece = piece._replace(row=min(piece.row, stop), first=min(piece.first, stop), stop=stop)
        pieces[place] = piece
    pieces[:, 0] = blocks[pieces[:, 0]]
    return pieces
