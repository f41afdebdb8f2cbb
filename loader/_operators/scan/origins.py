"""The origin of a corpus's row: one int that holds its scan, its block and its number there."""

from __future__ import annotations

from collections.abc import Sequence

from loader._core.dtypes import Array
from loader._core.errors import Origin
from loader._formats.corpus import Corpus

_MARK = 1 << 62
_ROW_BITS, _BLOCK_BITS, _SCAN_BITS = 28, 24, 10

MOST_BLOCKS = 1 << _BLOCK_BITS


def origins_of(scan: int, block: int, rows: Array) -> Array:
    """Those of some rows of a block. `scan` counts the plan's scans."""
    first = _MARK | (scan % (1 << _SCAN_BITS) << _BLOCK_BITS | block) << _ROW_BITS
    origins: Array = first + (rows & (1 << _ROW_BITS) - 1)
    return origins


def resolved(corpora: Sequence[Corpus], origin: Origin) -> tuple[Origin, str]:
    """An origin as users know it. For a corpus that is its index, where that is known, and its place."""
    rows = origin if isinstance(origin, list) else [origin or 0]
    if not (marked := [row for row in rows if row >= _MARK]):
        return origin, ""
    rest, row = divmod(marked[0] - _MARK, 1 << _ROW_BITS)
    scan, block = divmod(rest, MOST_BLOCKS)
    corpus = corpora[scan]
    place = corpus.describe(block, row)
    if isinstance(origin, list):
        return None, f"{place} and the other rows of its batch"
    if corpus.row_counts is None:
        return None if block else row, place
    return row + int(corpus.row_counts[:block].sum()), place
