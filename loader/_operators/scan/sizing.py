"""How a pipeline's memory for corpora is spent. These numbers decide the order of a shuffled corpus.

A shuffle spends it on width: small parts from many blocks, which leave it a little at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._formats.corpus import PART_BYTES, Corpus

MEMORY_BYTES = 256 << 20
"""The decoded rows that all shuffled corpora of a pipeline hold together."""

MOST_PARTS = 256
MOST_ROUNDS = 32

_LEAST_BYTES = 256 << 10
_SMALLEST_PART_BYTES = 128 << 10  # Parquet is several times slower to read in smaller ones
_SMALLEST_SLICE_BYTES = 32 << 10
_BYTES_PER_OPEN_BLOCK = 2 << 20
_BYTES_AHEAD_PER_WORKER = 16 << 20

# A resume passes over half of each open block. So of large blocks fewer are open, but no fewer than this.
_OPEN_BYTES, _FEWEST_LARGE_BLOCKS = 4 << 30, 64

# To enter a block in its middle, the rows before are decoded again. So only very large ones are.
_FEWEST_ENTRIES, _MOST_ENTRIES_IN_A_BLOCK = 32, 16


class Sizing(NamedTuple):
    """The sizes by which one corpus is read: of its buffer, of its parts, and of its set of open blocks.

    Attributes:
        buffer_bytes: The size of the parts that it holds, of which there are `most_parts` at most.
        width: How many blocks are open, and give a part each in turn.
        rounds: In about how many rounds a part gives its rows.
        bytes_ahead: How much each worker reads ahead. It changes no row.
        stays_small: Whether the buffer stays as it starts. A resume would have to tokenize a full one again.
    """

    buffer_bytes: int
    part_bytes: int
    most_parts: int
    width: int
    rounds: int
    bytes_ahead: int
    stays_small: bool = False

    @classmethod
    def of(cls, corpus: Corpus, share: float, is_shuffled: bool, is_tokenized: bool) -> Sizing:
        """For a corpus that may use this `share` of the memory."""
        budget = max(_LEAST_BYTES, int(share * MEMORY_BYTES))
        ahead = int(share * _BYTES_AHEAD_PER_WORKER)
        if not is_shuffled:
            return cls(budget, min(PART_BYTES, budget // 4), 1, 1, 1, ahead)
        part_bytes = max(_SMALLEST_PART_BYTES, budget // MOST_PARTS)
        usual_block = int(corpus.sizes.sum()) // max(1, len(corpus.sizes))
        width = min(
            budget // max(_BYTES_PER_OPEN_BLOCK, corpus.open_bytes),
            max(_FEWEST_LARGE_BLOCKS, _OPEN_BYTES // (usual_block + 1)),
        )
        rounds = min(MOST_ROUNDS, part_bytes // _SMALLEST_SLICE_BYTES)
        return cls(budget, part_bytes, MOST_PARTS, max(1, width), rounds, ahead, is_tokenized)

    def bytes_in(self, number: int) -> int:
        """How full the buffer is in a round. It starts a quarter full, so that a pass begins soon."""
        growth = 0 if self.stays_small else number * self.buffer_bytes // self.rounds
        return min(self.buffer_bytes, self.buffer_bytes // 4 + growth)

    def rows_between_entries(self, sizes: Array, row_counts: Array) -> Array:
        """For each block, how far apart the places are at which a shuffle enters it."""
        entries = min(self.width, _FEWEST_ENTRIES)
        apart = max(int(sizes.sum()) // entries, self.buffer_bytes // 4)
        counts = np.clip(sizes // apart, 1, _MOST_ENTRIES_IN_A_BLOCK)
        rows: Array = np.maximum(1, row_counts // counts)
        return rows
