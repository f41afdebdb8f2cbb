"""`Corpus`: files that are read a block at a time, each block in parts of bounded size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from loader._core.columnar import Column
from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._core.items import Item
from loader._core.table import Table

PART_BYTES = 2 << 20
"""About how large a part's rows are, unless another size is asked for."""


class Position(NamedTuple):
    """A place in a block of a corpus, at which reading can begin.

    Attributes:
        row: How many rows lie before it, bad ones included.
        offset: The format's own way to get there quickly, such as a byte offset. 0 if there is none.
    """

    row: int = 0
    offset: int = 0


class Part(NamedTuple):
    """The rows of a block from number `first` up to `end`.

    Attributes:
        rows: The good ones, as a column of items.
        bad: The number of each other row, in order, with its fault. Damage that ends a block is one bad row.
        nbytes: About the size of `rows`, decoded. It depends on the data alone.
        is_last: Whether the block ends here. Any other part that has no rows is passed over.
    """

    first: int
    end: Position
    rows: Column
    bad: Sequence[tuple[int, BaseException]]
    nbytes: int
    is_last: bool


def faulty_block(fault: Exception, start: Position) -> list[Part]:
    """The parts of a file that cannot be read at all, which counts as one bad row."""
    return [] if start.row else [Part(0, Position(1), [], [(0, DataError(*fault.args))], 0, True)]


def column_of(rows: list[dict[str, Any]]) -> Column:
    """The most compact column of some dicts."""
    return Table.of(rows) or list(map(Item, rows))


class Corpus(ABC):
    """The base of every corpus: rows in numbered blocks. It holds nothing open, so it can be pickled.

    Attributes:
        files: The name of each file, fit to be shown.
        checksums: For each file, 32 bits that change with its contents and not when it is copied.
        block_files: The number of each block's file, in the corpora that read files.
        row_counts: The rows of each block. None if only reading can tell.
        sizes: An estimate of each block's decoded bytes. It depends on the files alone.
        open_bytes: What an open read may hold, if that is more than a decoder's usual buffers.
        most_open: How many reads a worker keeps open. The one that was used longest ago is closed.
        faults: What is already known to be wrong. Each is also a block that consists of one bad row.
        user_code: Whether reading runs a function of the user's.
        is_remote: Whether reading waits for a server, so that `prefetch` is worth calling.
    """

    files: Sequence[str]
    checksums: Sequence[int]
    block_files: Array
    row_counts: Array | None = None
    sizes: Array
    faults: Sequence[Exception] = ()
    open_bytes = 0
    most_open = 256
    user_code = False
    is_remote = False

    @abstractmethod
    def read(self, block: int, start: Position, part_bytes: int = PART_BYTES) -> Generator[Part, None, None]:
        """Yield a part that holds row `start.row`, and all after it.

        Each takes about `part_bytes`, or is one row. Reading from the `end` of a part gives the parts that
        going on would give, and an offset of 0 is always valid.

        Bad data gives bad rows. What is no fault of the data, such as a changed file or a server that stays
        down, is raised.
        """

    @abstractmethod
    def describe(self, block: int, row: int) -> str:
        """Say where a row is, as in "line 7 of a.jsonl"."""

    def place(self, block: int, row: int) -> tuple[str | None, int]:
        """A row's file, if it has one, and its number there."""
        file = int(self.block_files[block])
        earlier = range(int(self.block_files.searchsorted(file)), block)
        return self.files[file], row + sum(map(self.rows_in, earlier))

    def rows_in(self, block: int) -> int:
        """How many rows a block has. Override it if a file has several blocks, and no `row_counts`."""
        assert self.row_counts is not None
        return int(self.row_counts[block])

    def prefetch(self, block: int, start: Position) -> None:  # noqa: B027
        """Begin to fetch what this process will soon `read`. It never waits, and changes no result."""

    def for_pass(self, seed: object) -> Corpus:
        """The corpus as one pass reads it. `seed` decides whatever that draws."""
        return self
