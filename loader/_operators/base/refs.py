"""Row references: what a task is made of. One says which source rows go into one row of a node.

An int is a row of an indexed source. A node that is not named here has its input's references, which is why
take, skip and shuffle never load a row.
"""

from __future__ import annotations

import array
import functools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeGuard, cast

import numpy as np

from loader._core import columnar
from loader._core.checksums import chained
from loader._core.columnar import Column
from loader._core.columns import Row
from loader._core.dtypes import Array
from loader._core.errors import DatasetError, Origin


class LoadedRow(NamedTuple):
    """A reference that holds its row, because an iterable or an earlier stage has made it already.

    Attributes:
        row: None if a filter dropped it, or if a cache has it.
        checksum: That of the reference that it replaced, or of an iterable's row.
        identity: Under a cache, that of the reference that it replaced.
    """

    origin: Origin
    row: Row | None
    checksum: int
    identity: object = None


# Several times quicker than calling the class, whose `__new__` is written in Python.
_loaded_row = functools.partial(tuple.__new__, LoadedRow)


class Block:
    """A run of rows that exist already, stored by column. Iterating it gives a `LoadedRow` for each.

    Attributes:
        origins: Each row's origin.
        marks: Each row's checksum and identity, unless its origin is both.
        is_private: Whether nothing else will use its arrays, so that they may become a batch as they are.
        is_divisible: Whether its slices are private. It is small then, since each of them keeps it alive.
    """

    __slots__ = ("columns", "is_divisible", "is_private", "marks", "origins")

    def __init__(
        self,
        columns: list[Column],
        origins: Array | list[Origin],
        marks: list[tuple[int, object]] | None = None,
    ) -> None:
        self.columns, self.origins, self.marks = columns, origins, marks
        self.is_private = self.is_divisible = False

    @classmethod
    def of(cls, rows: Sequence[Row], refs: Sequence[RowRef], with_identities: bool) -> Block:
        """The block of `rows`, which were made from `refs`."""
        columns = [
            np.array(values) if type(values[0]) is int else columnar.joined(values)  # ints are lengths
            for values in zip(*rows, strict=True)
        ]
        kinds = set(map(type, refs))
        if kinds <= {int}:
            return cls(columns, np.array(refs, np.int64))
        if kinds == {LoadedRow} and not with_identities:
            loaded_origins, _, checksums, _ = zip(*cast(Sequence[LoadedRow], refs), strict=True)
            if loaded_origins == checksums:  # as for the rows of a corpus
                return cls(columns, np.array(checksums, np.int64))
        origins = list(map(origin_of, refs))
        marks = [(checksum_of_ref(ref), identity_of(ref) if with_identities else None) for ref in refs]
        return cls(columns, np.array(origins) if set(map(type, origins)) == {int} else origins, marks)

    @classmethod
    def joining(cls, blocks: Sequence[Block]) -> Block:
        """The rows of several blocks, one after another."""
        columns = list(map(columnar.concatenated, zip(*(block.columns for block in blocks), strict=True)))
        arrays = [block.origins for block in blocks if isinstance(block.origins, np.ndarray)]
        origins: Array | list[Origin]
        if len(arrays) == len(blocks):
            origins = np.concatenate(arrays)
        else:
            origins = [origin for block in blocks for origin in block.origin_list()]
        joined = cls(columns, origins)
        joined.is_private = True
        if any(block.marks is not None for block in blocks):
            joined.marks = [mark for block in blocks for mark in block.mark_list()]
        return joined

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, rows: slice) -> Block:
        columns = [column[rows] for column in self.columns]
        block = Block(columns, self.origins[rows], self.marks and self.marks[rows])
        block.is_private = block.is_divisible = self.is_divisible
        return block

    def __iter__(self) -> Iterator[LoadedRow]:
        fields = zip(self.origin_list(), self.rows(), *zip(*self.mark_list(), strict=True), strict=True)
        return map(_loaded_row, fields)

    def __reduce__(self) -> tuple[object, ...]:
        return Block, (self.columns, self.origins, self.marks)

    @property
    def nbytes(self) -> int:
        """The size of the rows' values."""
        return sum(map(columnar.weigh, self.columns))

    def rows(self) -> Iterator[Row]:
        """Yield each row, whose values are borrowed."""
        return map(list, zip(*map(columnar.values_of, self.columns), strict=True))

    def take(self, rows: Array) -> Block:
        """These rows, which keep no others alive."""
        origins, marks = self.origins, self.marks
        return Block(
            [columnar.taken(column, rows) for column in self.columns],
            origins[rows] if isinstance(origins, np.ndarray) else [origins[row] for row in rows.tolist()],
            marks and [marks[row] for row in rows.tolist()],
        )

    def put(self, places: Array, rows: Block) -> None:
        """Overwrite some rows, in a block that `take` has made."""
        self.columns = [
            columnar.put(old, places, new) for old, new in zip(self.columns, rows.columns, strict=True)
        ]
        if self.marks is not None or rows.marks is not None:
            self.marks = self.mark_list()
            for place, mark in zip(places.tolist(), rows.mark_list(), strict=True):
                self.marks[place] = mark
        if isinstance(self.origins, np.ndarray) and isinstance(rows.origins, np.ndarray):
            self.origins[places] = rows.origins
        else:
            self.origins = self.origin_list()
            for place, origin in zip(places.tolist(), rows.origin_list(), strict=True):
                self.origins[place] = origin

    def origin_list(self) -> list[Origin]:
        """Each row's origin."""
        return self.origins.tolist() if isinstance(self.origins, np.ndarray) else self.origins

    def mark_list(self) -> list[tuple[int, object]]:
        """Each row's checksum and identity."""
        return self.marks or [
            (origin if isinstance(origin, int) else 0, None) for origin in self.origin_list()
        ]


class BatchRef(NamedTuple):
    """The reference of batch `number` of an epoch: the references of its rows."""

    epoch: int
    number: int
    rows: Refs


class ZipRef(NamedTuple):
    """The reference of a zip's row: one reference from each input."""

    rows: tuple[RowRef, ...]


class ConcatRef(NamedTuple):
    """The reference of a concat's row: which input it comes from, and its reference there."""

    part: int
    row: RowRef


class BadRow(NamedTuple):
    """A row that failed, under an error mode that goes on."""

    error: DatasetError


RowRef = int | LoadedRow | BatchRef | ZipRef | ConcatRef
Refs = list[RowRef] | Block
"""A run of rows."""


def origin_of(ref: RowRef) -> Origin:
    """The source rows behind a reference. For a zip, those of its first input."""
    if isinstance(ref, int):
        return ref
    if isinstance(ref, LoadedRow):
        return ref.origin
    if isinstance(ref, BatchRef):
        if _are_indices(ref.rows):
            return list(ref.rows)
        origins: Iterable[Origin]
        origins = ref.rows.origin_list() if isinstance(ref.rows, Block) else map(origin_of, ref.rows)
        # The rows that `map_batches` made of one batch share that batch's list.
        origins = {
            id(rows) if isinstance(rows, list) else ~place: rows for place, rows in enumerate(origins)
        }.values()
        return [row for rows in origins for row in (rows if isinstance(rows, list) else [rows or 0])]
    return origin_of(ref.rows[0] if isinstance(ref, ZipRef) else ref.row)


def size_of(ref: RowRef | BadRow) -> int:
    """The bytes of the loaded rows in a reference."""
    if type(ref) is LoadedRow:
        return sum(map(columnar.weigh, ref.row or ()))
    if isinstance(ref, BatchRef | ZipRef):
        return size_of_refs(ref.rows)
    return size_of(ref.row) if isinstance(ref, ConcatRef) else 0


def size_of_refs(refs: Refs | Sequence[RowRef]) -> int:
    """The bytes of the loaded rows in a run."""
    if isinstance(refs, Block):
        return refs.nbytes
    return 0 if not refs or type(refs[0]) is int else sum(map(size_of, refs))


def length_of(ref: RowRef) -> int:
    """The length that a `Measure` node has appended to a loaded row."""
    assert isinstance(ref, LoadedRow) and ref.row is not None
    return int(ref.row[-1])


def identity_of(ref: RowRef) -> object:
    """What is the same in a row's references of every epoch and stage, and differs between rows."""
    if isinstance(ref, int):
        return ref
    if isinstance(ref, LoadedRow):
        return ref.origin if ref.identity is None else ref.identity
    if isinstance(ref, ConcatRef):
        return ref.part, identity_of(ref.row)
    return tuple(map(identity_of, ref.rows))


def checksum_of_ref(ref: RowRef) -> int:
    """A number that a replay must arrive at again. States hold it, so the recipe must never change."""
    if isinstance(ref, int):
        return ref
    if isinstance(ref, LoadedRow):
        return ref.checksum
    if isinstance(ref, ConcatRef):
        return chained(ref.part, checksum_of_ref(ref.row))
    return zlib.crc32(
        array.array("q", ref.rows if _are_indices(ref.rows) else map(checksum_of_ref, ref.rows))
    )


def _are_indices(refs: object) -> TypeGuard[list[int]]:
    return type(refs) is list and set(map(type, refs)) == {int}
