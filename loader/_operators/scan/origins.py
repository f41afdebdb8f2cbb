"""The origin of a corpus's row: one int that holds its scan, its block and its number there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loader._core.dtypes import Array
from loader._core.errors import Origin
from loader._formats.corpus import Corpus
from loader._operators.base.node import Node
from loader._operators.source.node import Read
from loader._operators.zip import Zip

_MARK = 1 << 62
_ROW_BITS, _BLOCK_BITS, _SCAN_BITS = 28, 24, 10

MOST_BLOCKS = 1 << _BLOCK_BITS


def origins_of(scan: int, block: int, rows: Array) -> Array:
    """Those of some rows of a block. `scan` counts the plan's scans."""
    first = _MARK | (scan % (1 << _SCAN_BITS) << _BLOCK_BITS | block) << _ROW_BITS
    origins: Array = first + (rows & (1 << _ROW_BITS) - 1)
    return origins


def places_of(origins: Array) -> tuple[Array, Array]:
    """The block of each origin, and its row there."""
    return origins >> _ROW_BITS & MOST_BLOCKS - 1, origins & (1 << _ROW_BITS) - 1


class CorpusRow(NamedTuple):
    """The origin of a corpus's row, taken apart into its numbers."""

    scan: int
    block: int
    row: int


def in_corpus(origin: int) -> CorpusRow | None:
    """None for the origin of a row that is not a corpus's."""
    if origin < _MARK:
        return None
    rest, row = divmod(origin - _MARK, 1 << _ROW_BITS)
    return CorpusRow(*divmod(rest, MOST_BLOCKS), row)


def are_ambiguous(nodes: Sequence[Node]) -> bool:
    """Whether a plan's origins leave a row's sources open. Only a corpus's name theirs, and a zip has one."""
    return sum(not node.inputs for node in nodes) > 1 and any(isinstance(node, Read | Zip) for node in nodes)


def resolved(corpora: Sequence[Corpus], origin: Origin) -> tuple[Origin, str]:
    """An origin as users know it. For a corpus that is its index, where that is known, and its place."""
    rows = origin if isinstance(origin, list) else [origin or 0]
    if (first := next(filter(None, map(in_corpus, rows)), None)) is None:
        return origin, ""
    scan, block, row = first
    corpus = corpora[scan]
    place = corpus.describe(block, row)
    if isinstance(origin, list):
        return None, f"{place} and the other rows of its batch"
    if corpus.row_counts is None:
        return None if block else row, place
    return row + int(corpus.row_counts[:block].sum()), place
