"""The streams that go by their inputs' row numbers alone: take, skip, zip, repeat and concat."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._engine.checkpoints import BEGINNING, Checkpoint, Wanted
from loader._engine.refs import ConcatRef, Refs, ZipRef
from loader._engine.streams.base import Stream


class SliceStream(Stream):
    """Up to `limit` rows, from row `first` of its input."""

    def __init__(self, start: Checkpoint, source: Stream, first: int, limit: int | None, logs: bool) -> None:
        super().__init__(start, source)
        self._first, self._logs = first, logs
        self._to_drop = 0 if start.wanted.start else first
        self._left = None if limit is None else max(0, limit - start.wanted.start) + len(start.wanted.pending)

    def _more(self, count: int) -> Refs:
        (source,) = self.inputs
        if self._left == 0:
            source.close()
            return []
        source.drop(self._to_drop, self._logs)
        self._to_drop = 0
        if self._left is None:
            return source.read(count)
        rows = source.read(min(count, self._left))[: self._left]
        self._left -= len(rows)
        return rows

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        shifted = Wanted(wanted.start + self._first, wanted.pending + self._first)
        return Checkpoint(wanted, {}, [self.inputs[0].checkpoint(shifted, forgets)])


class ZipStream(Stream):
    """A row of each input, for as long as all have one."""

    def __init__(self, start: Checkpoint, *inputs: Stream) -> None:
        super().__init__(start, *inputs)
        self._rows = map(ZipRef, zip(*inputs, strict=False))

    def _more(self, count: int) -> Refs:
        return list(itertools.islice(self._rows, 1))

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        return Checkpoint(wanted, {}, [stream.checkpoint(wanted, forgets) for stream in self.inputs])


class Parts(NamedTuple):
    """The streams that a chain is made of.

    Attributes:
        open: Opens a part by its number, at a checkpoint.
        total: How many there are. If None, they end with an empty one after `last_gap`.
        beginning: Where a part starts when the chain first reaches it.
        names_parts: Whether rows are wrapped in a `ConcatRef`.
    """

    open: Callable[[int, Checkpoint], Stream]
    total: int | None
    beginning: Callable[[int], Checkpoint] = lambda number: BEGINNING
    names_parts: bool = False
    last_gap: int = -1


class _Part(NamedTuple):
    number: int
    first_row: int
    stream: Stream
    end_row: int | None  # known if it had ended before a resume, or another has begun since


class ChainStream(Stream):
    """The rows of several streams, one after another."""

    def __init__(self, start: Checkpoint, parts: Parts, logs: bool) -> None:
        super().__init__(start)
        self._recipe, self._logs = parts, logs
        numbers, firsts, ends = (start.array(name).tolist() for name in ("parts", "firsts", "ends"))
        self._parts = {
            number: _Part(number, first, parts.open(number, below), end)
            for number, first, end, below in itertools.zip_longest(numbers, firsts, ends, start.inputs)
        }
        self._unread = list(self._parts.values())
        if not self._unread:
            self._begin(0)

    def close(self) -> None:
        super().close()
        for part in self._unread:
            part.stream.close()

    def _more(self, count: int) -> Refs:
        recipe = self._recipe
        while self._unread:
            part = self._unread[0]
            if rows := part.stream.read(count):
                return [ConcatRef(part.number, ref) for ref in rows] if recipe.names_parts else rows
            self._unread.pop(0).stream.close()
            if self._unread:
                continue
            end = self._next_number()
            if self._logs and end > part.first_row:
                self._parts[part.number] = part._replace(end_row=end)
            else:
                self._parts.pop(part.number, None)
            if recipe.total is not None or end > part.first_row or part.number <= recipe.last_gap:
                self._begin(part.number + 1)
        return []

    def _begin(self, number: int) -> None:
        if number != self._recipe.total:
            stream = self._recipe.open(number, self._recipe.beginning(number))
            self._parts[number] = part = _Part(number, self._next_number(), stream, None)
            self._unread.append(part)

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        needed: list[tuple[_Part, int, Checkpoint]] = []
        for part in self._parts.copy().values():
            if part.first_row >= wanted.start:
                break
            end = wanted.start if part.end_row is None else min(wanted.start, part.end_row)
            pending = wanted.pending[slice(*wanted.pending.searchsorted([part.first_row, end]))]
            if len(pending) or end == wanted.start:
                own = _among(
                    self._recipe.beginning(part.number).wanted, end - part.first_row, pending - part.first_row
                )
                needed.append((part, end, part.stream.checkpoint(own, forgets)))
            elif forgets:
                del self._parts[part.number]
        fields = {
            "parts": [part.number for part, _, _ in needed],
            "firsts": [part.first_row for part, _, _ in needed],
            "ends": [end for _, end, _ in needed[:-1]],
        }
        return Checkpoint(wanted, fields, [below for _, _, below in needed])


def _among(rows: Wanted, start: int, pending: Array) -> Wanted:
    """The rows at the places `pending`, and from the place `start` on, among `rows`."""
    unreached = rows.pending[start:]
    return Wanted(rows.start + max(0, start - len(rows.pending)), np.append(rows.numbers(pending), unreached))
