"""`Stream`, the base of every operator that runs in order."""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DatasetError
from loader._engine.checkpoints import Checkpoint, Wanted
from loader._engine.refs import Block, LoadedRow, Refs, RowRef, size_of_refs

_ROWS_DROPPED_AT_ONCE = 1 << 14


class Stream(ABC):
    """One pass over a node, which yields the rows that `start` wants, a run at a time.

    Rows are numbered from the beginning of the pass. A stream can give a checkpoint for any rows that it has
    yielded, from any thread, also once it is closed.
    """

    def __init__(self, start: Checkpoint, *inputs: Stream) -> None:
        self.start, self.inputs = start, list(inputs)
        self._made = 0
        self._run: Refs = []
        self._used = 0
        self._failure: DatasetError | None = None

    def __iter__(self) -> Iterator[RowRef]:
        while rows := self.read(1):
            yield from rows

    @property
    def rows_left(self) -> int | None:
        """How many rows are still to be read, if that is known."""
        return None

    @property
    def rows_at_hand(self) -> int:
        """How many rows can be taken without making any."""
        return max(0, len(self._run) - self._used)

    def read(self, count: int) -> Refs:
        """The rows at hand, or else about `count` new ones. There are none only at the end."""
        if self._used < len(self._run):
            rows, self._run = self._run[self._used :], []
            return rows
        return self._next_run(count)

    def take(self, count: int, partly: bool = False, most_bytes: int | None = None) -> Refs:
        """Exactly `count` rows, unless the stream ends or `most_bytes` is reached first.

        With `partly`, the rows before an error are returned, and the next call raises it.
        """
        parts: list[Refs] = []
        nbytes = 0
        while count and (most_bytes is None or nbytes < most_bytes):
            if self._used >= len(self._run):
                self._run = []
                try:
                    self._run, self._used = self._next_run(count), 0
                except DatasetError as error:
                    if not (partly and parts):
                        raise
                    self._failure = error
                if not self._run:
                    break
            is_whole = not self._used and count >= len(self._run)
            rows = self._run if is_whole else self._run[self._used : self._used + count]
            self._used += len(rows)
            count -= len(rows)
            nbytes += 0 if most_bytes is None else size_of_refs(rows)
            parts.append(rows)
        return joined(parts)

    def catch_up(self) -> None:
        """Replay what must be replayed, even if no row of it is wanted: the user's code may keep state."""
        for stream in self.inputs:
            stream.catch_up()

    def drop(self, count: int, forgets: bool) -> None:
        """Read past the first `count` rows of a pass. `forgets` keeps the logs short meanwhile."""
        done = since_forgetting = 0
        while done < count and (rows := len(self.take(min(count - done, _ROWS_DROPPED_AT_ONCE), True, 1))):
            done, since_forgetting = done + rows, since_forgetting + rows
            if forgets and since_forgetting >= _ROWS_DROPPED_AT_ONCE:
                since_forgetting = 0
                self.checkpoint(Wanted(done), forgets=True)

    def checkpoint(self, wanted: Wanted, forgets: bool = False) -> Checkpoint:
        """Where to start again for these rows. With `forgets`, no others will ever be asked about."""
        return self.start if wanted.equals(self.start.wanted) else self._checkpoint(wanted, forgets)

    def close(self) -> None:
        """Stop its work and free its rows."""
        self._run = []
        for stream in self.inputs:
            stream.close()

    @abstractmethod
    def _more(self, count: int) -> Refs:
        """Make the next run."""

    @abstractmethod
    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint: ...

    def _next_run(self, count: int) -> Refs:
        if self._failure is not None:
            raise self._failure
        rows = self._more(count)
        self._made += len(rows)
        return rows

    def _numbers(self, count: int) -> Array:
        """The numbers of the next rows that `_more` will return."""
        return self.start.wanted.numbers(np.arange(self._made, self._made + count))

    def _next_number(self) -> int:
        start, pending = self.start.wanted
        return int(pending[self._made]) if self._made < len(pending) else start + self._made - len(pending)


def close_unless_running(rows: Generator[object, None, None]) -> None:
    """Close a generator. One that another thread is still in ends when that lets go of it."""
    with contextlib.suppress(ValueError):
        rows.close()


def joined(parts: Sequence[Refs]) -> Refs:
    """The rows of several runs, one after another."""
    if len(parts) == 1:
        return parts[0]
    blocks = [part for part in parts if isinstance(part, Block)]
    if blocks and len(blocks) == len(parts):
        return Block.joining(blocks)
    return list(itertools.chain.from_iterable(parts))


def as_block(rows: Refs) -> Block:
    """A run of rows that exist already, as a block."""
    if isinstance(rows, Block):
        return rows
    loaded = [ref.row for ref in rows if isinstance(ref, LoadedRow) and ref.row is not None]
    return Block.of(loaded, rows, with_identities=True)


def picked(rows: Refs, places: Array) -> Refs:
    """The rows at these places of a run."""
    return rows.take(places) if isinstance(rows, Block) else [rows[place] for place in places.tolist()]
