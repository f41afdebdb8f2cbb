"""Corpora whose blocks are Python iterators: the user's shards, and an iterable that a worker reads."""

from __future__ import annotations

import contextlib
import copy
import os
import time
import zlib
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np

from loader._core import columnar, generators, settings, worker_info
from loader._core.checksums import checksum_of
from loader._core.columns import copy_item, copy_nested
from loader._core.items import Item
from loader._core.operation import name_of
from loader._core.randomness import Draws, HeldGenerators, seed_globals
from loader._core.weights import weigh
from loader._execution import failures
from loader._formats.corpus import PART_BYTES, Corpus, Part, Position
from loader._operators.source.kinds import IterableSource

# Stored states hold the ends of parts, so this must never change.
_PART_ROWS = 256
_BEAT_SECONDS = 0.02

Values = Generator[Any, None, None]


class _IteratedCorpus(Corpus):
    """A block is reopened by iterating it again. A position's offset is a checksum of the rows before it."""

    def __init__(self, reader: object) -> None:
        """`reader` is the user's object that makes the rows."""
        self._reader = reader
        self._seed: Any = None
        self._held: HeldGenerators | None = None

    def for_pass(self, seed: object) -> Corpus:
        if self._held is None:
            self._held = HeldGenerators(self._reader)
        seeded = copy.copy(self)
        seeded._seed = seed
        return seeded

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        """Each block has random numbers of its own, which are set aside while other code runs."""
        assert self._held is not None
        seed = self._seed, block, 0
        seed_globals(*seed)
        self._held.seed(*seed)
        draws = Draws(seed, int)
        with contextlib.closing(self._parts(block, start, part_bytes)) as parts:
            while part := draws.run(next, parts, None):
                states = generators.capture(self._held)
                yield part
                generators.restore(self._held, states)

    @abstractmethod
    def _values(self, block: int) -> Values:
        """Yield the column of each row of a block, which the user's code may go on to refill."""

    def _part_rows(self, first: int) -> int:
        return _PART_ROWS

    def _parts(self, block: int, start: Position, part_bytes: int) -> Generator[Part, None, None]:
        values, end, is_last = self._values(block), Position(), False
        while not is_last:
            first, count = end.row, self._part_rows(end.row)
            rows, nbytes, bad = [], 0, []
            beat = time.monotonic() + _BEAT_SECONDS
            try:
                for value in values:
                    rows.append(copy_nested(value))
                    nbytes += weigh(value)
                    if len(rows) == count or nbytes >= part_bytes:
                        break
                    if time.monotonic() > beat:  # a part without rows starts the task timeout again
                        yield Part(first, end, [], [], 0, False)
                        beat = time.monotonic() + _BEAT_SECONDS
                else:
                    is_last = True
            except (Exception, SystemExit) as error:
                bad, is_last = [(first + len(rows), error)], True
            checksum = checksum_of([rows[:1], rows[len(rows) // 2 :][:1], rows[-1:]], end.offset)
            end = Position(first + len(rows) + len(bad), checksum)
            if first < start.row and (is_last or end.row >= start.row) and end != start:
                what = f"{name_of(self._reader)}, up to {self.describe(block, start.row - 1)},"
                failures.replay_differs(settings.current, what, "It must give the same rows each time.")
            is_wanted = end.row > start.row
            yield Part(first, end, columnar.joined(rows) if is_wanted else [], bad, nbytes, is_last)


class ShardCorpus(_IteratedCorpus):
    """The rows that `read(shard)` yields, with a block for each shard."""

    user_code = True
    open_bytes = 16 << 20  # a guess: the user's function may load a whole shard

    def __init__(self, shards: list[Any], read: Callable[[Any], Iterable[Any]]) -> None:
        if not shards:
            raise ValueError("shards must not be empty.")
        super().__init__(read)
        self.shards, self.function = shards, read
        self.files = [f"shard {number}{_name_of(shard)}" for number, shard in enumerate(shards)]
        self.checksums = [zlib.crc32(os.path.basename(name).encode(errors="replace")) for name in self.files]
        self.sizes = np.full(len(shards), PART_BYTES)

    def describe(self, block: int, row: int) -> str:
        return f"row {row} of {self.files[block]}"

    def place(self, block: int, row: int) -> tuple[str, int]:
        shard = self.shards[block]
        return str(shard) if isinstance(shard, str | os.PathLike) else self.files[block], row

    def _values(self, block: int) -> Values:
        yield from map(Item, self.function(copy_item(self.shards[block])))


class IterableCorpus(_IteratedCorpus):
    """One pass over an iterable of one column, as one block."""

    files, checksums = ("the stream",), (0,)
    sizes = np.array([2 * PART_BYTES])  # more than a part, so that one worker keeps it open
    most_open = 1  # an endless stream is never read to its end, where it would be closed

    def __init__(self, source: IterableSource) -> None:
        super().__init__(getattr(source, "data", source))
        self._source, self.user_code = source, source.user_code

    def describe(self, block: int, row: int) -> str:
        return f"row {row} of the stream"

    def place(self, block: int, row: int) -> tuple[None, int]:
        return None, row

    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        # Code that divides its rows by `get_worker_info` would lose those of the other workers.
        with contextlib.closing(super().read(block, start, part_bytes)) as parts:
            while part := worker_info.as_only_worker(next, parts, None):
                yield part

    def _values(self, block: int) -> Values:
        for (value,) in self._source.rows(np.random.default_rng(self._seed), is_last=False):
            yield value

    def _part_rows(self, first: int) -> int:
        return min(_PART_ROWS, first or 1)  # the first batch of a slow stream need not wait for a whole part


def _name_of(shard: object) -> str:
    """A path or a number. A URL's query and user may hold secrets, and other objects have no stable text."""
    if not isinstance(shard, str | int | os.PathLike):
        return ""
    return f" ({str(shard).partition('?')[0].rpartition('@')[2]:.200})"
