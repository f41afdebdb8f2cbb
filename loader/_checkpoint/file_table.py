"""`FileTable`: a corpus's files as a state knows them, so that it can tell which have changed."""

from __future__ import annotations

import posixpath
import zlib
from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._operators.scan.layout import Layout
from loader._operators.scan.node import Scan


class FileTable(NamedTuple):
    """A corpus's files as a state records them, in a few bytes each.

    Attributes:
        checksum: That of all files' contents, in their order. A file that was moved or copied keeps it.
        names: Each file's name as a CRC-32, XORed with that of the one before. Numbered names then repeat.
        contents: 16 bits of each file's checksum.
        blocks: How many blocks each file has.
    """

    checksum: int
    names: list[int]
    contents: list[int]
    blocks: list[int]
    sizes: list[int]
    row_counts: list[int] | None
    open_bytes: int
    user_code: bool

    @classmethod
    def of(cls, scan: Scan) -> FileTable:
        """That of the files as they are."""
        corpus, layout = scan.corpus, scan.layout
        checksums = np.array(corpus.checksums, "<u4")
        names = np.array(
            [zlib.crc32(posixpath.basename(name).encode(errors="replace")) for name in corpus.files]
        )
        block_files = getattr(corpus, "block_files", np.arange(len(layout.sizes)))
        return cls(
            zlib.crc32(checksums.data),
            (names ^ np.append(0, names[:-1])).tolist() if len(names) else [],
            ((checksums ^ checksums >> 16) & 0xFFFF).tolist(),
            np.bincount(block_files, minlength=len(names)).tolist(),
            layout.sizes.tolist(),
            None if layout.row_counts is None else layout.row_counts.tolist(),
            layout.open_bytes,
            layout.user_code,
        )

    @property
    def layout(self) -> Layout:
        """What decided the order of its pieces."""
        counts = None if self.row_counts is None else np.array(self.row_counts, np.int64)
        return Layout(np.array(self.sizes, np.int64), counts, self.open_bytes, self.user_code)

    def identities(self) -> list[tuple[int, int]]:
        """Each file's name and contents."""
        names = np.bitwise_xor.accumulate(np.array(self.names, np.int64))
        return list(zip(names.tolist(), self.contents, strict=True))

    def places_in(self, later: FileTable) -> list[int]:
        """Each file's number in a later table, or -1 if it is gone. Only its name need be the same."""
        if self.checksum == later.checksum and len(self.names) == len(later.names):
            return list(range(len(self.names)))
        own, others, places = self.identities(), dict(enumerate(later.identities())), [-1] * len(self.names)
        for compared in (slice(2), slice(1)):
            free: dict[Any, deque[int]] = defaultdict(deque)
            for number, identity in others.items():
                free[identity[compared]].append(number)
            for number, identity in enumerate(own):
                if places[number] < 0 and free[identity[compared]]:
                    places[number] = free[identity[compared]].popleft()
                    del others[places[number]]
        return places

    def blocks_in(self, later: FileTable) -> tuple[Array, Array]:
        """Each block's number in a later table, or -1, and whether its file has changed."""
        places = np.array(self.places_in(later), np.int64)
        files = np.arange(len(places)).repeat(self.blocks)
        within = np.arange(len(files)) - (np.cumsum(self.blocks) - self.blocks)[files]
        new_files, counts = places[files], np.array(later.blocks)
        blocks = (counts.cumsum() - counts)[new_files] + within
        is_changed = np.array(self.contents)[files] != np.array(later.contents)[new_files]
        return np.where((new_files < 0) | (within >= counts[new_files]), -1, blocks), is_changed
