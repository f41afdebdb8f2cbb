"""Row references: what a task is made of. One says which source rows go into one row of a node.

An int is a row of an indexed source. A node that is not named here has its input's references, which is why
take, skip and shuffle never load a row.
"""

from __future__ import annotations

import array
import zlib
from typing import NamedTuple

from loader.checksums import chained
from loader.columns import Row
from loader.errors import DatasetError, Origin


class LoadedRow(NamedTuple):
    """A row that exists already: a stream's, or one that an earlier stage has made.

    Attributes:
        row: None if a filter dropped it, or if a cache has it.
        checksum: That of the reference that it replaced, or of a stream's row.
        identity: Under a cache, that of the reference that it replaced.
    """

    origin: Origin
    row: Row | None
    checksum: int
    identity: object = None


class BatchRef(NamedTuple):
    """The rows of batch `number` of an epoch."""

    epoch: int
    number: int
    rows: list[RowRef]


class ZipRef(NamedTuple):
    """A row of each input of a zip."""

    rows: tuple[RowRef, ...]


class ConcatRef(NamedTuple):
    """A row of one part of a concat."""

    part: int
    row: RowRef


class BadRow(NamedTuple):
    """A row that failed, under an error mode that goes on."""

    error: DatasetError


RowRef = int | LoadedRow | BatchRef | ZipRef | ConcatRef


def origin_of(ref: RowRef) -> Origin:
    """The source rows behind a reference. For a zip, those of its first input."""
    if isinstance(ref, int):
        return ref
    if isinstance(ref, LoadedRow):
        return ref.origin
    if isinstance(ref, BatchRef):
        origins = map(origin_of, ref.rows)
        return [row for rows in origins for row in (rows if isinstance(rows, list) else [rows or 0])]
    return origin_of(ref.rows[0] if isinstance(ref, ZipRef) else ref.row)


def length_of(ref: RowRef) -> int:
    """The length that a `Measure` node has appended to a loaded row."""
    assert isinstance(ref, LoadedRow) and ref.row is not None
    length: int = ref.row[-1]
    return length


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
    return zlib.crc32(array.array("q", map(checksum_of_ref, ref.rows)))
