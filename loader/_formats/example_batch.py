"""Decodes many Examples at once, by stepping through the fields of all of them in array operations.

It follows only the encoding that protocol buffer libraries write, with features in any order. For
anything else, valid or not, it raises `Unusual`, and the caller parses one record at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from loader._core.dtypes import Array
from loader._formats.example import FIRST, KINDS, SECOND, Kind
from loader._formats.protobuf import WireError, decode_varint_runs, overlapping, tag

_MOST_FEATURES = 4096
_HEADER_BYTES = 4
_BYTES_TAG = tag(Kind.BYTES)


class Unusual(Exception):
    """The records need the general parser."""


def _expect(condition: Array) -> None:
    if np.count_nonzero(condition) < condition.size:
        raise Unusual


def _kind(key: int) -> Kind:
    if key not in KINDS:
        raise Unusual
    return KINDS[key]


@functools.cache
def _length_tables() -> tuple[Array, Array]:
    """By the two bytes after a tag: how far from the tag its value starts and ends, but for a third byte."""
    second, first = np.divmod(np.arange(2**16), 256)
    to_start = 2 + (first >> 7) + ((first & second) >> 7)
    return to_start, to_start + (first & 0x7F) + (first >> 7) * ((second & 0x7F) << 7)


class ExampleBatch:
    """The features called `names` in each of `records`. A column is a position in `names`.

    A feature that is absent or has no kind takes no bytes. A column of only such has None in `kinds`.
    """

    def __init__(self, records: Sequence[bytes], names: Sequence[bytes]) -> None:
        self.data = b"".join([*records, bytes(_HEADER_BYTES)])
        self._octets = np.frombuffer(self.data, np.uint8)
        self._pairs = overlapping(self.data, "<u2")[1:]
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        record_ends = sizes.cumsum()
        owners, starts, ends = self._entries(self._only_field(record_ends - sizes, record_ends), record_ends)
        name_starts, name_ends = self._field(starts, ends)
        value_starts = self._only_field(name_ends, ends, SECOND)
        wanted = np.full((len(names), len(records)), -1)
        for entries, columns in self._match(names, name_starts, name_ends - name_starts):
            # Entries are in the order of their records' bytes, so a name's last one wins, as it must.
            wanted[columns, owners[entries]] = entries
        self._ends = ends[wanted]
        self._starts = np.where(wanted >= 0, value_starts[wanted], self._ends)
        self._present = present = self._starts < self._ends
        if np.count_nonzero(present) == present.size:
            tags = self._octets.take(self._starts[:, :1])
            list_starts = self._only_field(self._starts, self._ends, tags)
            self.kinds: list[Kind | None] = [_kind(key) for (key,) in tags.tolist()]
        else:
            tags = self._octets.take(np.take_along_axis(self._starts, present.argmax(1)[:, None], 1))
            list_starts = self._starts.copy()
            list_starts[present] = self._only_field(
                self._starts[present], self._ends[present], np.broadcast_to(tags, present.shape)[present]
            )
            self.kinds = [
                _kind(key) if row.any() else None for (key,), row in zip(tags.tolist(), present, strict=True)
            ]
        # A list of numbers is empty, or holds one packed run.
        packed = (list_starts < self._ends) & (tags != _BYTES_TAG)
        list_starts[packed] = self._only_field(list_starts[packed], self._ends[packed])
        self._run_starts = list_starts

    def is_complete(self, column: int) -> bool:
        """Whether every record has a feature, with a kind."""
        return bool(np.count_nonzero(self._present[column]) == self._present.shape[1])

    def spans(self, column: int) -> list[tuple[int, int]]:
        """Return where a feature of each record lies in `data`."""
        return list(zip(self._starts[column].tolist(), self._ends[column].tolist(), strict=True))

    def numbers(self, column: int) -> tuple[Array, Array]:
        """Return the numbers of a feature in all records, and where each record's end."""
        starts, ends = self._run_starts[column], self._ends[column]
        sizes, data = ends - starts, self.data
        if (size := int(sizes[0])) and not np.count_nonzero(sizes != size):
            runs = overlapping(data, f"V{size}")[starts].tobytes()
        else:
            runs = b"".join([data[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)])
        if self.kinds[column] is Kind.FLOAT:
            _expect(sizes % 4 == 0)
            return np.frombuffer(runs, "<f4"), sizes.cumsum() // 4
        _expect((self._octets.take(ends - 1) < 0x80) | (sizes == 0))
        try:
            return decode_varint_runs(runs, sizes.cumsum())
        except WireError:
            raise Unusual from None

    def _field(self, positions: Array, limits: Array, key: int | Array = FIRST) -> tuple[Array, Array]:
        """Read a tag and a length of up to three bytes at each position. Return the values' bounds."""
        to_start, to_end = _length_tables()
        pairs = self._pairs[positions].astype(np.intp)
        starts, ends = positions + to_start.take(pairs), positions + to_end.take(pairs)
        if np.count_nonzero(long := pairs & 0x8080 == 0x8080):
            third_bytes = self._octets[positions[long] + 3].astype(np.int64)
            _expect(third_bytes < 0x80)
            ends[long] += third_bytes << 14
        _expect((self._octets.take(positions) == key) & (ends <= limits))
        return starts, ends

    def _only_field(self, positions: Array, limits: Array, key: int | Array = FIRST) -> Array:
        starts, ends = self._field(positions, limits, key)
        _expect(ends == limits)
        return starts

    def _entries(self, positions: Array, limits: Array) -> list[Array]:
        """Return the record, start and end of every map entry."""
        owners, steps = np.arange(len(positions)), []
        for _ in range(_MOST_FEATURES):
            starts, positions = self._field(positions, limits)
            steps.append((owners, starts, positions))
            more = positions < limits
            if not (left := np.count_nonzero(more)):
                return [np.concatenate(part) for part in zip(*steps, strict=True)]
            if left < len(more):
                owners, positions, limits = owners[more], positions[more], limits[more]
        raise Unusual

    def _match(self, names: Sequence[bytes], starts: Array, sizes: Array) -> list[tuple[Array, Array | int]]:
        """For each length of name, return the entries that are wanted and their columns."""
        by_size: dict[int, list[int]] = {}
        for column in sorted(range(len(names)), key=names.__getitem__):
            by_size.setdefault(len(names[column]), []).append(column)
        matches: list[tuple[Array, Array | int]] = []
        for size, columns in by_size.items():
            entries = (sizes == size).nonzero()[0]
            if not size:
                raise Unusual
            if not len(entries):
                continue
            found = overlapping(self.data, f"S{size}")[starts[entries]]
            if len(columns) == 1 and found.tobytes() == names[columns[0]] * len(entries):
                matches.append((entries, columns[0]))
                continue
            known = np.array([names[column] for column in columns], found.dtype)
            nearest = known[:-1].searchsorted(found)
            same = known[nearest] == found
            matches.append((entries[same], np.array(columns)[nearest[same]]))
        return matches
