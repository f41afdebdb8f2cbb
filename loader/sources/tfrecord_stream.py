"""Compressed TFRecord files, which can only be read in order. One worker inflates them, and all parse."""

from __future__ import annotations

import itertools
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from loader._core import settings
from loader._core.columns import Row
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import DataError
from loader._core.operation import Operation, Specs
from loader._formats.corpus import Corpus
from loader._formats.records import example_columns, tfrecord
from loader._formats.records.example_columns import Feature
from loader._formats.storage.data_file import DataFile
from loader._formats.storage.locations import Location
from loader._operators.source.kinds import IterableSource
from loader.samplers import Shuffle
from loader.sources.shards import IterableCorpus

_BUFFER_RECORDS = 65_536
_BUFFER_BYTES = 256 * 2**20
_FILES_AT_ONCE = 8

Located = dict[str, Any]
"""A record's "bytes", with its "path" and "number" for errors."""


class RecordStream(IterableSource):
    """A source of `Located` records. With `equal_rows`, a shard is a run of the rows of all `files`."""

    columns = ("record",)

    def __init__(
        self,
        files: Sequence[Location],
        compression: str,
        verify: bool,
        mode: Shuffle,
        limit: int | None,
        shards: tuple[int, int] | None,
        equal_rows: bool,
        workers: int | None,
    ) -> None:
        self.shards, self._workers = shards, workers
        self._files, self._compression, self._verify = files, compression, verify
        self._mode, self._limit, self._equal_rows = mode, limit, equal_rows

    def as_corpus(self) -> Corpus | None:
        return IterableCorpus(self) if (self._workers or settings.current.num_parallel_workers) > 1 else None

    def length(self) -> int | None:
        return min(self._share, self._limit or self._share) if self._equal_rows else None

    def rows(self, rng: np.random.Generator, is_last: bool) -> Iterator[Row]:
        order = list(range(len(self._files)))
        if self._mode not in (Shuffle.FALSE, Shuffle.INFILE):
            rng.shuffle(order)
        stretches = self._run(order) if self._equal_rows else [(file, 0, None) for file in order]
        # Only row counts outlast an epoch, so without them a file may be replaced between epochs.
        versions = (
            self._counted_versions if self._equal_rows else [location.file() for location in self._files]
        )
        parts = (self._records(versions[file], start, stop) for file, start, stop in stretches)
        records: Iterable[Located]
        if self._mode in (Shuffle.FALSE, Shuffle.FILES):
            records = itertools.chain.from_iterable(parts)
        elif self._mode is Shuffle.INFILE:
            records = itertools.chain.from_iterable(_shuffled(part, rng) for part in parts)
        else:
            records = _shuffled(_interleaved(parts), rng)
        return ([record] for record in itertools.islice(records, self._limit))

    @cached_property
    def _counted_versions(self) -> list[DataFile]:
        return [location.file() for location in self._files]

    @cached_property
    def _counts(self) -> list[int]:
        return [
            sum(1 for _ in tfrecord.stream_records(version, self._compression, False))
            for version in self._counted_versions
        ]

    @property
    def _share(self) -> int:
        assert self.shards is not None
        return -(-sum(self._counts) // self.shards[0])

    def _run(self, order: list[int]) -> Iterator[tuple[int, int, int | None]]:
        """Yield the file, start and stop of each stretch of this shard's run, which wraps round."""
        assert self.shards is not None
        start, left = self.shards[1] * self._share, self._share
        for file in itertools.cycle(order):
            if not left:
                return
            stop = min(self._counts[file], start + left)
            if start < stop:
                yield file, start, stop
                left -= stop - start
            start = max(start - self._counts[file], 0)

    def _records(self, version: DataFile, start: int, stop: int | None) -> Iterator[Located]:
        records = enumerate(tfrecord.stream_records(version, self._compression, self._verify))
        for number, record in itertools.islice(records, start, stop):
            yield {"bytes": record, "path": version.name, "number": number}


def _interleaved(parts: Iterator[Iterator[Located]]) -> Iterator[Located]:
    active = deque(itertools.islice(parts, _FILES_AT_ONCE))
    while active:
        part = active.popleft()
        if record := next(part, None):
            active.append(part)
            yield record
        else:
            active.extend(itertools.islice(parts, 1))


def _shuffled(records: Iterable[Located], rng: np.random.Generator) -> Iterator[Located]:
    """Draw from a buffer that is bounded in bytes too, since a record may be a line or a video."""
    buffer: list[Located] = []
    held = 0
    # One draw from this costs a tenth of one from NumPy.
    draw = random.Random(int(rng.integers(2**63)))
    for record in records:
        buffer.append(record)
        held += len(record["bytes"])
        while len(buffer) > _BUFFER_RECORDS or held > _BUFFER_BYTES:
            chosen = int(draw.random() * len(buffer))
            buffer[chosen], buffer[-1] = buffer[-1], buffer[chosen]
            held -= len(buffer[-1]["bytes"])
            yield buffer.pop()
    draw.shuffle(buffer)
    while buffer:
        yield buffer.pop()


def parse_located(record: bytes, features: Sequence[Feature], path: str, number: int) -> list[Array]:
    """Parse a record, and name its file and number in any error."""
    try:
        return example_columns.parse_record(record, features)
    except DataError as error:
        raise tfrecord.record_error(path, number, error) from None


class ParseLocated(Operation):
    """`ParseExample` for the rows of a `RecordStream`."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features

    @property
    def signature(self) -> str:
        return "ParseExample"

    def apply(self, *columns: Located) -> tuple[Array, ...]:
        (record,) = columns
        return tuple(parse_located(record["bytes"], self._features, record["path"], record["number"]))

    def apply_batch(self, *columns: list[Located]) -> tuple[Array, ...]:
        """Return what stacking the result of each row would give."""
        return tuple(
            example_columns.parse_stacked([record["bytes"] for record in columns[0]], self._features)
        )

    def infer(self, *specs: ColumnSpec) -> Specs:
        return tuple(feature.spec for feature in self._features)
