"""The arithmetic of `pack`: sequences end to end, the segments that are cut from them, and finished rows."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loader._core import columnar
from loader._core.casts import constant_for
from loader._core.columns import copy_item, to_column
from loader._core.compiled import vector_loops
from loader._core.dtypes import Array
from loader._core.errors import DataError, Origin
from loader._core.items import fields_by_name
from loader._core.model_inputs import LABELS, POSITIONS, SEGMENT_IDS
from loader._core.ragged import Ragged, gathered
from loader._core.table import Field, Table, field_values
from loader._operators.base.refs import Block
from loader._operators.item_steps import values_at
from loader._operators.pack.origins import by_row, origins_and_marks

ADDED_NAMES = (SEGMENT_IDS, POSITIONS)


class PackSpec(NamedTuple):
    """The settings of a `pack`.

    Attributes:
        pad_values: One for each of `names`.
        positions: Those of the columns `names`, and empty if the rows are items.
        carried: The keys whose values are listed, one for each segment.
        needs_labels: Whether a row's labels would be those of a chat, and must not be left behind.
        keeps_identities: Whether a row's identity must be made of those of its sequences.
    """

    label: str
    size: int
    names: tuple[str, ...]
    pad_values: tuple[float, ...]
    positions: tuple[int, ...]
    overlong: str
    carried: tuple[str, ...]
    needs_labels: bool
    keeps_identities: bool = False

    @property
    def has_items(self) -> bool:
        """Whether `names` are keys of items."""
        return not self.positions


class Sequences(NamedTuple):
    """Input rows of a pack. Row `i` is `offsets[i]` to `offsets[i + 1]` of each array in `tokens`.

    `origins` and each list in `carried` have a value for each row. Identities are carried last, if at all.
    """

    tokens: list[Array]
    offsets: Array
    numbers: Array
    origins: list[Origin]
    carried: list[list[Any]]

    @classmethod
    def of(cls, spec: PackSpec, block: Block, numbers: Array) -> Sequences:
        """The packed columns of a block. Raises `DataError` unless a row's are equally long vectors."""
        fields = _fields(spec, block)
        columns = list(map(_vectors, spec.names, fields))
        for name, column in zip(spec.names[1:], columns[1:], strict=True):
            if not np.array_equal(column.lengths, columns[0].lengths):
                raise DataError(f"A row's '{spec.names[0]}' and '{name}' must be equally long to be packed.")
        if spec.overlong != "split" and (columns[0].lengths > spec.size).any():
            columns = [_shortened(spec, column) for column in columns]
        carried = [copy_item(field_values(field)) for field in fields[len(spec.names) :]]
        if spec.keeps_identities:
            marks = zip(block.origin_list(), block.mark_list(), strict=True)
            carried.append([origin if identity is None else identity for origin, (_, identity) in marks])
        offsets = columns[0].offsets - columns[0].offsets[0]
        return cls(
            [column.values for column in columns], offsets, numbers, list(block.origin_list()), carried
        )

    @classmethod
    def joining(cls, parts: Sequence[Sequences]) -> Sequences:
        """Several, one after another, with their ints as int64."""
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(
            list(map(_widened, zip(*(part.tokens for part in parts), strict=True))),
            np.append(0, lengths.cumsum()),
            np.concatenate([part.numbers for part in parts]),
            _chained(part.origins for part in parts),
            list(map(_chained, zip(*(part.carried for part in parts), strict=True))),
        )

    @property
    def total(self) -> int:
        """How many tokens there are."""
        return int(self.offsets[-1])

    def between(self, start: int, stop: int) -> Sequences:
        """Some of the rows, without a copy."""
        offsets = self.offsets[start : stop + 1]
        tokens = [column[offsets[0] : offsets[-1]] for column in self.tokens]
        rows = slice(start, stop)
        carried = [values[rows] for values in self.carried]
        return Sequences(tokens, offsets - offsets[0], self.numbers[rows], self.origins[rows], carried)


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
    members = Ragged(segments.sequences, edges)
    if spec.has_items:
        carried = (by_row(members, values) for values in sequences.carried[: len(spec.carried)])
        fields = [*matrices, *map(copy_item, carried)]
        matrices = [Table(dict(zip((*spec.names, *ADDED_NAMES, *spec.carried), fields, strict=True)))]
    identities = sequences.carried[-1] if spec.keeps_identities else None
    block = Block(matrices, *origins_and_marks(members, sequences.origins, identities))
    block.is_private = block.is_divisible = True
    return block


def _chained(lists: Iterable[list[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))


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


def _fields(spec: PackSpec, block: Block) -> list[Any]:
    """The columns that are packed, and then those that are carried."""
    if not spec.has_items:
        return [block.columns[position] for position in spec.positions]
    keys, table = (*spec.names, *spec.carried), block.columns[0]
    fields: list[Field]
    if isinstance(table, Table) and all(key in table.fields for key in keys):
        fields, has_labels = [table.fields[key] for key in keys], LABELS in table.fields
    else:
        values = [item.value for item in columnar.values_of(table)]
        fields = list(map(list, zip(*(values_at(value, keys) for value in values), strict=True)))
        has_labels = any(LABELS in (fields_by_name(value) or ()) for value in values)
    if has_labels and spec.needs_labels:
        raise DataError(
            f"The row has '{LABELS}', without which a model would learn every token. Pack them too, as in "
            f"pack({spec.size}, {[*spec.names, LABELS]}), or leave them out with project() first."
        )
    return fields


def _shortened(spec: PackSpec, column: Ragged) -> Ragged:
    """Without the tokens that `overlong` leaves out. A dropped sequence stays, empty, to keep its number."""
    lengths = column.lengths
    if spec.overlong == "error":
        raise DataError(
            f"The sequence has {lengths.max():,} tokens, and a row has room for {spec.size:,}. "
            "Choose a greater length, or overlong='split', 'truncate' or 'drop'."
        )
    lengths[lengths > spec.size] = spec.size if spec.overlong == "truncate" else 0
    return Ragged.of_lengths(gathered(column.flat, column.offsets[:-1], lengths), lengths)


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
