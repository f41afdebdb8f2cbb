"""`Stream`, the part of an operator that runs in order, in the trainer process."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence

from loader._core.dtypes import Array
from loader._core.errors import DatasetError
from loader._operators.base.positions import Locate, Position
from loader._operators.base.refs import Block, LoadedRow, Refs, RowRef, size_of_refs

_ROWS_DROPPED_AT_ONCE = 1 << 14


class Stretch:
    """Neighbouring rows of a stream, which carry their positions: `at(k)` is the one after `k` of them."""

    __slots__ = ("at", "rows")

    def __init__(self, rows: Refs, at: Locate) -> None:
        self.rows, self.at = rows, at

    def __len__(self) -> int:
        return len(self.rows)

    def between(self, start: int, stop: int) -> Stretch:
        """Some of its rows."""
        if not start and stop >= len(self.rows):
            return self
        at = self.at
        return Stretch(self.rows[start:stop], lambda count: at(start + count))

    @classmethod
    def joining(cls, parts: Sequence[Stretch]) -> Stretch:
        """One stretch or more, one after another."""
        if len(parts) == 1:
            return parts[0]
        firsts = [0, *itertools.accumulate(map(len, parts))]
        locates = [part.at for part in parts]

        def at(count: int) -> Position:
            number = max(0, bisect.bisect_left(firsts, count) - 1)
            return locates[number](count - firsts[number])

        return cls(joined([part.rows for part in parts]), at)


class Stream(ABC):
    """The row references of one pass over a node, from the position `start` on. It runs only when asked.

    Attributes:
        made: The number in the pass of the next row that `_more` returns.
    """

    def __init__(self, start: Position, *inputs: Stream) -> None:
        self.start, self.inputs = start, list(inputs)
        self.made = start.number
        self._latest = Stretch([], lambda count: start)
        self._used = 0
        self._end: Callable[[], Position] = lambda: start
        self._failure: DatasetError | None = None

    def __iter__(self) -> Iterator[RowRef]:
        while stretch := self.read(1):
            yield from stretch.rows

    @property
    def number(self) -> int:
        """The number in the pass of the next row that will be read."""
        return self.made - self.rows_at_hand

    @property
    def rows_left(self) -> int | None:
        """How many rows are still to be read, if that is known."""
        return None

    @property
    def rows_at_hand(self) -> int:
        """How many rows can be taken without making any."""
        return max(0, len(self._latest.rows) - self._used)

    def mark(self) -> Callable[[], Position]:
        """Return a function that gives the position after the rows that have been read by now."""
        return functools.partial(self._latest.at, self._used)

    def read(self, count: int, most: int | None = None) -> Stretch:
        """The rows at hand, or else about `count` new ones, up to `most`. There are none only at the end."""
        if not self.rows_at_hand:
            self._advance(count)
        return self._hand_out(most or self.rows_at_hand)

    def take(self, count: int, partly: bool = False, most_bytes: int | None = None) -> Stretch:
        """Exactly `count` rows, unless the stream ends or `most_bytes` is reached first.

        With `partly`, the rows before an error are returned, and the next call raises it.
        """
        parts: list[Stretch] = []
        nbytes = 0
        while count and (most_bytes is None or nbytes < most_bytes):
            try:
                if not (self.rows_at_hand or self._advance(count)):
                    break
            except DatasetError as error:
                if not (partly and parts):
                    raise
                self._failure = error
                break
            parts.append(self._hand_out(count))
            count -= len(parts[-1])
            nbytes += 0 if most_bytes is None else size_of_refs(parts[-1].rows)
        return Stretch.joining(parts) if parts else self._hand_out(0)

    def drop(self, count: int) -> None:
        """Read past so many rows."""
        while count and (rows := len(self.take(min(count, _ROWS_DROPPED_AT_ONCE), True, 1))):
            count -= rows

    def catch_up(self) -> None:
        """Replay what must be replayed, even if no row of it is wanted: the user's code may keep state."""
        for stream in self.inputs:
            stream.catch_up()

    def close(self) -> None:
        """Stop its work and free its rows."""
        self._latest = Stretch([], self._latest.at)
        for stream in self.inputs:
            stream.close()

    @abstractmethod
    def _more(self, count: int) -> Stretch | None:
        """Make one row or more, or None at the end. The position before the first is not asked of it."""

    def _advance(self, count: int) -> bool:
        if self._failure is not None:
            raise self._failure
        if (made := self._more(count)) is None:
            return False
        before, after = self._end, made.at
        self._latest = Stretch(made.rows, lambda count: after(count) if count else before())
        self._used, self._end = 0, functools.partial(after, len(made))
        self.made += len(made)
        return True

    def _hand_out(self, count: int) -> Stretch:
        stretch = self._latest.between(self._used, self._used + count)
        self._used += len(stretch)
        if not self.rows_at_hand:
            self._latest = Stretch([], self._latest.at)  # frees the rows
        return stretch


class GeneratedStream(Stream):
    """A stream that is written as a generator of stretches, which may be empty."""

    def __init__(self, start: Position, *inputs: Stream) -> None:
        super().__init__(start, *inputs)
        self._stretches = self._generate()

    def close(self) -> None:
        close_unless_running(self._stretches)
        super().close()

    @abstractmethod
    def _generate(self) -> Generator[Stretch, None, None]: ...

    def _more(self, count: int) -> Stretch | None:
        return next(filter(None, self._stretches), None)


def close_unless_running(rows: Generator[object, None, None]) -> None:
    """Close a generator. One that another thread is still in ends when that lets go of it."""
    with contextlib.suppress(ValueError):
        rows.close()


def joined(parts: Sequence[Refs]) -> Refs:
    """The rows of several stretches, one after another."""
    if len(parts) == 1:
        return parts[0]
    blocks = [part for part in parts if isinstance(part, Block)]
    if blocks and len(blocks) == len(parts):
        return Block.joining(blocks)
    return list(itertools.chain.from_iterable(parts))


def as_block(rows: Refs) -> Block:
    """Rows that exist already, as a block."""
    if isinstance(rows, Block):
        return rows
    loaded = [ref.row for ref in rows if isinstance(ref, LoadedRow) and ref.row is not None]
    return Block.of(loaded, rows, with_identities=True)


def picked(rows: Refs, places: Array) -> Refs:
    """The rows at these places."""
    return rows.take(places) if isinstance(rows, Block) else [rows[place] for place in places.tolist()]
