"""`ShardCorpus`: the user's shards and their reading function, as a corpus with a block for each."""

from __future__ import annotations

import copy
import os
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np

from loader._core import columnar, settings
from loader._core.checksums import checksum_of
from loader._core.columns import copy_item
from loader._core.items import Item
from loader._core.operation import name_of
from loader._core.randomness import seed_globals
from loader._core.weights import weigh_item
from loader._execution import failures
from loader._formats.corpus import PART_BYTES, Corpus, Part, Position

# Where parts end decides orders and draws, so this must never change.
_PART_ROWS = 256


class ShardCorpus(Corpus):
    """A position's offset is a checksum of the rows before it, by which a second reading is compared."""

    user_code = True
    open_bytes = 16 << 20  # a guess: the user's function may load a whole shard

    def __init__(self, shards: list[Any], read: Callable[[Any], Iterable[Any]]) -> None:
        if not shards:
            raise ValueError("shards must not be empty.")
        self.shards, self.function = shards, read
        self.files = [f"shard {number}{_name_of(shard)}" for number, shard in enumerate(shards)]
        self.checksums = [zlib.crc32(os.path.basename(name).encode(errors="replace")) for name in self.files]
        self.sizes = np.full(len(shards), PART_BYTES)
        self._seed: object = None

    def for_pass(self, seed: object) -> Corpus:
        seeded = copy.copy(self)
        seeded._seed = seed
        return seeded

    def describe(self, block: int, row: int) -> str:
        return f"row {row} of {self.files[block]}"

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        values, end, is_last = self._values(block), Position(), False
        while not is_last:
            seed_globals(self._seed, block, end.row)  # other shards have drawn since the last part
            rows, nbytes, fault, is_last = _next_rows(values, part_bytes)
            first, bad = end.row, [] if fault is None else [(end.row + len(rows), fault)]
            checksum = checksum_of([rows[:1], rows[len(rows) // 2 :][:1], rows[-1:]], end.offset)
            end = Position(first + len(rows) + len(bad), checksum)
            if start.row and first < start.row and (is_last or end.row >= start.row) and end != start:
                what = f"{name_of(self.function)}, reading {self.files[block]},"
                failures.replay_differs(settings.current, what, "It must give the same rows each time.")
            is_wanted = end.row > start.row
            yield Part(first, end, columnar.joined(rows) if is_wanted else [], bad, nbytes, is_last)

    def _values(self, block: int) -> Generator[Any, None, None]:
        yield from self.function(copy_item(self.shards[block]))


def _next_rows(values: Iterator[Any], part_bytes: int) -> tuple[list[Item], int, BaseException | None, bool]:
    """The rows of one part, their size, what was raised after them, and whether they are the last."""
    rows, nbytes = [], 0
    try:
        for value in values:
            rows.append(Item(copy_item(value)))
            nbytes += weigh_item(value)
            if len(rows) == _PART_ROWS or nbytes >= part_bytes:
                return rows, nbytes, None, False
    except (Exception, SystemExit) as error:
        return rows, nbytes, error, True
    return rows, nbytes, None, True


def _name_of(shard: object) -> str:
    """A path or a number. A URL's query and user may hold secrets, and other objects have no stable text."""
    if not isinstance(shard, str | int | os.PathLike):
        return ""
    return f" ({str(shard).partition('?')[0].rpartition('@')[2]:.200})"
