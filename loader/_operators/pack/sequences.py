"""The arithmetic of `pack`: sequences end to end, the segments that are cut from them, and finished rows."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loader._core import columnar
from loader._core.casts import constant_for
from loader._core.columns import to_column
from loader._core.compiled import vector_loops
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.ragged import Ragged, gathered
from loader._core.table import Table, field_values
from loader._operators.base.refs import Block
from loader._operators.item_steps import values_at

ADDED_NAMES = ("segment_ids", "positions")


class PackSpec(NamedTuple):
    """What is packed. `positions` are those of the columns `names`, and empty if the rows are items."""

    label: str
    size: int
    names: tuple[str, ...]
    pad_values: tuple[float, ...]
    positions: tuple[int, ...]

    @property
    def has_items(self) -> bool:
        """Whether `names` are keys of items."""
        return not self.positions


class Sequences(NamedTuple):
    """Input rows of a pack. Row `i` is `offsets[i]` to `offsets[i + 1]` of each array in `tokens`."""

    tokens: list[Array]
    offsets: Array
    numbers: Array
    origins: Array

    @classmethod
    def of(cls, spec: PackSpec, block: Block, numbers: Array) -> Sequences:
        """The packed columns of a block. Raises `DataError` unless a row's are equally long vectors."""
        columns = _packed_columns(spec, block)
        for name, column in zip(spec.names[1:], columns[1:], strict=True):
            if not np.array_equal(column.lengths, columns[0].lengths):
                raise DataError(f"A row's '{spec.names[0]}' and '{name}' must be equally long to be packed.")
        origins = block.origins
        if isinstance(origins, list):
            origins = np.array([(each[0] if isinstance(each, list) else each) or 0 for each in origins])
        offsets = columns[0].offsets - columns[0].offsets[0]
        return cls([column.values for column in columns], offsets, numbers, origins)

    @classmethod
    def joining(cls, parts: Sequence[Sequences]) -> Sequences:
        """Several, one after another, with their ints as int64."""
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(
            list(map(_widened, zip(*(part.tokens for part in parts), strict=True))),
            np.append(0, lengths.cumsum()),
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.origins for part in parts]),
        )

    @property
    def total(self) -> int:
        """How many tokens there are."""
        return int(self.offsets[-1])

    def between(self, start: int, stop: int) -> Sequences:
        """Some of the rows, without a copy."""
        offsets = self.offsets[start : stop + 1]
        tokens = [column[offsets[0] : offsets[-1]] for column in self.tokens]
        return Sequences(tokens, offsets - offsets[0], self.numbers[start:stop], self.origins[start:stop])


class Segments(NamedTuple):
    """Runs of tokens, none empty, in the order in which they fill output rows. `rows` count from 0."""

    rows: Array
    sequences: Array
    starts: Array
    lengths: Array


def split(sequences: Sequences, starts: Array, size: int) -> Segments:
    """The segments of the rows that begin at the tokens `starts`."""
    offsets, ends = sequences.offsets, np.minimum(starts + size, sequences.total)
    firsts = offsets.searchsorted(starts, "right") - 1
    counts = offsets.searchsorted(ends) - firsts
    rows = np.arange(len(starts)).repeat(counts)
    members = (firsts - counts.cumsum() + counts)[rows] + np.arange(len(rows))
    begins = np.maximum(offsets[members], starts[rows])
    lengths = np.minimum(offsets[members + 1], ends[rows]) - begins
    segments = Segments(rows, members, begins, lengths)
    return segments if lengths.all() else Segments(*(field[lengths > 0] for field in segments))


def best_fit(sequences: Sequences, size: int) -> Segments:
    """Put each sequence, the longest first, in the fullest row that has room. Only longer ones are cut."""
    offsets = sequences.offsets
    counts = -(-np.diff(offsets) // size)
    members = np.arange(len(counts)).repeat(counts)
    starts = offsets[members] + size * (np.arange(len(members)) - (counts.cumsum() - counts)[members])
    lengths = np.minimum(offsets[members + 1] - starts, size)
    longest_first = (-lengths).argsort(kind="stable")
    rooms: list[tuple[int, int]] = []  # the room in each row that has any, and the row's first segment
    leaders = np.empty(len(lengths), np.int64)
    for segment, length in zip(longest_first.tolist(), lengths[longest_first].tolist(), strict=True):
        place = bisect.bisect_left(rooms, (length, 0))
        room, leader = rooms.pop(place) if place < len(rooms) else (size, segment)
        leaders[segment] = leader
        if room > length:
            bisect.insort(rooms, (room - length, leader))
    rows = np.unique(leaders, return_inverse=True)[1]
    order = rows.argsort(kind="stable")
    return Segments(rows[order], members[order], starts[order], lengths[order])


def packed(spec: PackSpec, sequences: Sequences, segments: Segments) -> Block:
    """The output rows."""
    rows, _, starts, lengths = segments
    shape = int(rows[-1]) + 1, spec.size
    edges = rows.searchsorted(np.arange(shape[0] + 1))
    ids, total = np.arange(1, len(rows) + 1) - edges[rows], int(lengths.sum())
    is_one_run = np.array_equal(starts[1:], (starts + lengths)[:-1])
    columns = [
        tokens[starts[0] : starts[0] + total] if is_one_run else gathered(tokens, starts, lengths)
        for tokens in sequences.tokens
    ]
    if has_padding := total < shape[0] * shape[1]:
        padding = spec.size - np.add.reduceat(lengths, edges[:-1])
        lengths, ids = np.insert(lengths, edges[1:], padding), np.insert(ids, edges[1:], 0)
    segment_ids, positions = _numbered(lengths, ids)
    for number, tokens in enumerate(columns) if has_padding else ():
        subject = f"The pad value of '{spec.names[number]}' is"
        columns[number] = np.full(len(positions), constant_for(tokens, spec.pad_values[number], subject))
        columns[number][segment_ids > 0] = tokens
    matrices: list[Any] = [column.reshape(shape) for column in (*columns, segment_ids, positions)]
    if spec.has_items:
        matrices = [Table(dict(zip((*spec.names, *ADDED_NAMES), matrices, strict=True)))]
    block = Block(matrices, sequences.origins[segments.sequences[edges[:-1]]])
    block.is_private = block.is_divisible = True
    return block


def _numbered(lengths: Array, ids: Array) -> tuple[Array, Array]:
    """Each token's segment id and its position in its segment."""
    total = int(lengths.sum())
    if vector_loops:
        segment_ids, positions = np.empty(total, np.int32), np.empty(total, np.int32)
        vector_loops.number_segments(lengths, ids, segment_ids, positions)
        return segment_ids, positions
    segment_ids = ids.astype(np.int32).repeat(lengths)
    positions = (np.arange(total) - (lengths.cumsum() - lengths).repeat(lengths)).astype(np.int32)
    return segment_ids, np.where(segment_ids, positions, np.int32(0))


def _packed_columns(spec: PackSpec, block: Block) -> list[Ragged]:
    columns: Sequence[Any]
    if not spec.has_items:
        columns = [block.columns[position] for position in spec.positions]
    elif isinstance(table := block.columns[0], Table) and all(name in table.fields for name in spec.names):
        columns = [table.fields[name] for name in spec.names]
    else:
        rows = [values_at(item.value, spec.names) for item in columnar.values_of(block.columns[0])]
        columns = list(map(list, zip(*rows, strict=True)))
    return list(map(_vectors, spec.names, columns))


def _vectors(name: str, column: Any) -> Ragged:
    if isinstance(column, Ragged) or (isinstance(column, np.ndarray) and column.ndim == 2):
        return Ragged.of(column)
    vectors = [_vector(name, value) for value in field_values(column)]
    return Ragged.of_lengths(_widened(vectors), np.fromiter(map(len, vectors), np.int64, len(vectors)))


def _vector(name: str, value: Any) -> Array:
    try:
        vector = to_column(value)
    except (TypeError, ValueError):
        vector = None
    if not isinstance(vector, np.ndarray) or vector.ndim != 1 or vector.dtype.kind not in "biuf":
        raise DataError(f"To be packed, '{name}' must be a list or a vector of numbers, got {value!r:.80}.")
    return vector


def _widened(vectors: Sequence[Array]) -> Array:
    """Vectors end to end. Ints of any width become int64, and empty vectors have no say in the type."""
    if not (filled := [vector for vector in vectors if len(vector)]):
        return np.empty(0, np.int64)
    are_ints = all(vector.dtype.kind in "iu" for vector in filled)
    return np.concatenate(filled, dtype=np.int64 if are_ints else None)
