"""Checkpoints: which rows each stream of an epoch still owes. They hold row numbers, and no data."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loader._core.dtypes import Array

NO_ROWS: Array = np.empty(0, np.int64)

_LARGEST_TEXT = 1 << 30


class Wanted(NamedTuple):
    """Some of a stream's rows, by number: all from `start` on, and the earlier ones in `pending`, sorted."""

    start: int
    pending: Array = NO_ROWS

    def numbers(self, places: Array) -> Array:
        """The numbers of the wanted rows at these places among them."""
        numbers: Array = places + (self.start - len(self.pending))
        if len(self.pending):
            early = places < len(self.pending)
            numbers[early] = self.pending[places[early]]
        return numbers

    def has(self, numbers: Array) -> Array:
        """Which of these rows are wanted."""
        found: Array = numbers >= self.start
        return found | np.isin(numbers, self.pending) if len(self.pending) else found

    def equals(self, other: Wanted) -> bool:
        """Whether both mean the same rows."""
        return self.start == other.start and np.array_equal(self.pending, other.pending)


class Checkpoint(NamedTuple):
    """What a stream needs to yield its `wanted` rows again: lists of numbers, and its inputs' checkpoints."""

    wanted: Wanted
    fields: Mapping[str, Sequence[int] | Array] = {}
    inputs: Sequence[Checkpoint] = ()

    def input(self, number: int = 0) -> Checkpoint:
        """That of one input."""
        return self.inputs[number] if self.inputs else BEGINNING

    def number(self, name: str, default: int = 0) -> int:
        """A field that holds one number."""
        return int(self.fields[name][0]) if name in self.fields else default

    def array(self, name: str) -> Array:
        """A field, which is empty if it is not there."""
        return np.asarray(self.fields.get(name, ()), np.int64)

    def walk(self) -> Iterator[Checkpoint]:
        """Yield this and all below it."""
        yield self
        for below in self.inputs:
            yield from below.walk()

    def to_json(self) -> list[Any]:
        """Plain lists, with each number as its distance from the last, which compresses well."""
        fields = {name: _steps(values) for name, values in sorted(self.fields.items())}
        inputs = [below.to_json() for below in self.inputs]
        return [self.wanted.start, _steps(self.wanted.pending), fields, inputs]

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> Checkpoint:
        """Undo `to_json`."""
        start, pending, fields, inputs = stored
        return cls(
            Wanted(start, np.cumsum(pending, dtype=np.int64)),
            {name: np.cumsum(values, dtype=np.int64) for name, values in fields.items()},
            list(map(cls.from_json, inputs)),
        )


BEGINNING = Checkpoint(Wanted(0))


def _steps(numbers: Sequence[int] | Array) -> list[int]:
    steps: list[int] = np.diff(np.asarray(numbers, np.int64), prepend=0).tolist()
    return steps


def packed(value: object) -> str:
    """A JSON value as short text."""
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()


def unpacked(text: str) -> Any:
    """Undo `packed`. Raises ValueError or `zlib.error` for any other text."""
    return json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST_TEXT))


class Log:
    """A table of numbers, by which a stream that has run ahead can still tell where its consumer stands.

    One thread may add lines while another reads or drops them. A log that is not `kept` stays empty.
    """

    def __init__(self, width: int, kept: bool) -> None:
        self.kept = kept
        self._parts: list[Sequence[Sequence[int] | Array]] = [[NO_ROWS] * width]

    def add(self, *columns: Sequence[int] | Array) -> None:
        """Append one line or more."""
        if self.kept:
            self._parts.append(columns)

    def read(self) -> list[Array]:
        """The columns."""
        return _joined(self._parts.copy())

    def keep(self, chosen: Callable[[list[Array]], Array]) -> None:
        """Drop all lines but those that `chosen(columns)` marks."""
        parts = self._parts.copy()
        columns = _joined(parts)
        marks = chosen(columns)
        self._parts[: len(parts)] = [[column[marks] for column in columns]]


def _joined(parts: Sequence[Sequence[Sequence[int] | Array]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
