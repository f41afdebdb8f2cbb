"""Vectors of different lengths, stored end to end."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from loader._core.compiled import vector_loops
from loader._core.dtypes import Array


class Ragged:
    """Vectors of numbers of one type. Row `i` is `flat[offsets[i]:offsets[i + 1]]`."""

    __slots__ = ("flat", "offsets")

    def __init__(self, flat: Array, offsets: Array) -> None:
        self.flat, self.offsets = flat, offsets

    @classmethod
    def of_lengths(cls, flat: Array, lengths: Array) -> Self:
        """The rows that have these lengths, from the start of `flat`."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        lengths.cumsum(out=offsets[1:])
        return cls(flat, offsets)

    @classmethod
    def of(cls, column: Array | Ragged) -> Ragged:
        """The rows of a matrix, or a `Ragged` itself."""
        if isinstance(column, Ragged):
            return column
        return cls(column.reshape(-1), np.arange(len(column) + 1) * column.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> Self:
        start, stop, _ = rows.indices(len(self))
        return type(self)(self.flat, self.offsets[start : stop + 1])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.offsets - self.offsets[0])

    @property
    def lengths(self) -> Array:
        """The length of each row."""
        lengths: Array = self.offsets[1:] - self.offsets[:-1]
        return lengths

    @property
    def values(self) -> Array:
        """The rows' numbers, end to end."""
        return self.flat[self.offsets[0] : self.offsets[-1]]

    @property
    def nbytes(self) -> int:
        """The size of the rows' numbers."""
        return self.values.nbytes

    def take(self, rows: Array) -> Self:
        """A copy of these rows."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return self.of_lengths(gathered(self.flat, starts, lengths), lengths)


class Lists(Ragged):
    """A `Ragged` whose rows stand for Python lists of numbers. The width of its type means nothing."""

    __slots__ = ()

    @classmethod
    def of_ints(cls, rows: list[Any]) -> Lists | None:
        """These lists, if they hold only ints that fit 64 bits."""
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        flat = np.empty(lengths.sum(), np.int64)
        if vector_loops:
            return cls.of_lengths(flat, lengths) if vector_loops.copy_ints(rows, flat) else None
        numbers = list(itertools.chain.from_iterable(rows))
        if not set(map(type, numbers)) <= {int}:
            return None
        try:
            flat[:] = numbers
        except OverflowError:
            return None
        return cls.of_lengths(flat, lengths)


def gathered(flat: Array, starts: Array, lengths: Array) -> Array:
    """The runs of `flat` that have these starts and lengths, end to end in a new array."""
    return _gathered_from([np.ascontiguousarray(flat)], np.zeros(len(starts), np.int64), starts, lengths)


def gatherer(parts: Sequence[Ragged], spans: Sequence[slice]) -> Callable[[Array], Ragged]:
    """Return the `take` of these spans of like parts, as if they were joined. It copies each row once."""
    flats, kind = [np.ascontiguousarray(part.flat) for part in parts], type(parts[0])
    counts = [span.stop - span.start for span in spans]
    edges = np.concatenate(
        [part.offsets[at.start : at.stop + 1] for part, at in zip(parts, spans, strict=True)]
    )
    sources = np.arange(len(parts)).repeat(counts)

    def take(rows: Array) -> Ragged:
        own = sources[rows]
        starts = edges[rows + own]  # each part has one edge more than it has rows
        lengths = edges[rows + own + 1] - starts
        return kind.of_lengths(_gathered_from(flats, own, starts, lengths), lengths)

    return take


def _gathered_from(flats: list[Array], sources: Array, starts: Array, lengths: Array) -> Array:
    """Runs of several contiguous arrays of one type. `sources` says which each is in."""
    out = np.empty(lengths.sum(), flats[0].dtype)
    if vector_loops:
        size = np.int64(out.itemsize)
        vector_loops.copy_runs_from(flats, sources, size * starts, size * lengths, out.view(np.uint8))
    elif len(out):
        runs = zip(sources.tolist(), starts.tolist(), (starts + lengths).tolist(), strict=True)
        np.concatenate([flats[source][start:end] for source, start, end in runs], out=out)
    return out
