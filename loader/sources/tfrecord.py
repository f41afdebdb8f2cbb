"""`TFRecordDataset`: rows from TFRecord files of `tf.train.Example` messages."""

from __future__ import annotations

import difflib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from loader._core import checks, settings
from loader._core.columnar import Column
from loader._core.columns import Row
from loader._core.errors import DataError
from loader._core.files import FileName, FileNames
from loader._core.operation import Specs
from loader._core.paths import faults_reported
from loader._core.ranks import check_shards
from loader._formats.records import example_columns, tfrecord
from loader._formats.records.example import find_features
from loader._formats.records.example_columns import Feature
from loader._formats.storage.locations import Location, find_dataset_files, for_random_access
from loader._formats.storage.options import Storage
from loader._operators.base.node import Node, Request
from loader._operators.map import Map
from loader._operators.shuffle.node import ShuffleBuffer
from loader._plan import arguments
from loader.cache import DatasetCache
from loader.samplers import Shuffle
from loader.schema import Schema
from loader.sources.base import SourceDataset
from loader.sources.record_files import Deal, FileRows, FileSampler, shuffle_mode
from loader.sources.tfrecord_shards import refuse_unequal_shards
from loader.sources.tfrecord_stream import ParseLocated, RecordStream, parse_located
from loader.transforms.parse_example import ParseExample

__all__ = ["TFRecordDataset"]

_SUFFIXES = (".tfrecord", ".tfrecords", ".tfrec")
_CACHED_SHUFFLE_ROWS = 10_000
_RECORDS_SEARCHED, _SIMILARITY = 10_000, 0.8
# Larger records gain nothing from being read together, and would leave the cache before their turn.
_LARGEST_MEAN_BYTES = 192 * 1024


class TFRecordDataset(SourceDataset):
    """The rows of TFRecord files, with a column for each feature, as `transforms.ParseExample` makes it.

    Uncompressed files are indexed at first use, with 8 bytes for each record, so they shuffle perfectly and
    resume at once. Compressed files can only be read in order, and are replayed to resume. Eight of them at a
    time feed a shuffle buffer of up to 65,536 records or 256 MiB. A record may take 1 GiB. Give uncompressed
    files at URLs a `cache_dir`, since past 256 MiB each row is a request.

    Unlike in MindSpore, checksums are verified, floats are never read as integers, and a feature of variable
    length that a record lacks is an empty list.

    Args:
        dataset_files: A path, a URL, a glob pattern or a list of them. The files are read in order of name.
        schema: A `Schema` or its JSON file. Without one, the first record gives the columns.
        columns_list: The features to read, in order. The default is all.
        num_samples: The most rows that this shard reads in an epoch. The default is the schema's "numRows".
        num_parallel_workers: The number of processes that read and parse.
        shuffle: True, GLOBAL and ADAPTIVE shuffle all rows, and PARTIAL each million; for compressed files
            they all shuffle the files, and the rows through a buffer. FILES shuffles only the order of the
            files, and INFILE only the rows within each.
        num_shards: The number of shards, to which the files are dealt in turn.
        shard_id: This shard's number.
        shard_equal_rows: True deals rows and not files, wrapping round so that all shards are equally long.
            False allows shards of different lengths, which by default are an error.
        cache: A `DatasetCache` for the rows.
        compression_type: "GZIP" or "ZLIB", if the files are compressed.
        verify_checksums: Whether to check each record's data. Its length is always checked.
        storage_options: For URLs, the arguments of fsspec's file system, such as credentials.
        cache_dir: A local folder that keeps what is fetched from URLs.
        cache_limit: The most bytes in `cache_dir`. By default there is no limit.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        schema: Schema | str | os.PathLike[str] | None = None,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool | None = None,
        cache: DatasetCache | None = None,
        compression_type: str | None = None,
        *,
        verify_checksums: bool = True,
        storage_options: Mapping[str, object] | None = None,
        cache_dir: FileName | None = None,
        cache_limit: int | None = None,
    ) -> None:
        if compression_type not in (None, *tfrecord.COMPRESSION_TYPES):
            raise ValueError(f"compression_type must be '', 'GZIP' or 'ZLIB', got {compression_type!r}.")
        verify = checks.boolean("verify_checksums", verify_checksums)
        mode, shards = shuffle_mode(shuffle), check_shards(num_shards, shard_id)
        by_row = shard_equal_rows is not None and checks.boolean("shard_equal_rows", shard_equal_rows)
        by_row = by_row and shards is not None
        parser = ParseExample(schema, None if columns_list == [] else columns_list)
        limit = checks.optional_integer("num_samples", num_samples) or (
            schema and Schema.get_num_rows(schema)
        )
        found = find_dataset_files(dataset_files, Storage(storage_options, cache_dir, cache_limit), _SUFFIXES)
        self.dataset_files = [location.name for location in found]
        self._files = _Files(found, None if by_row else shards, compression_type or "", verify, parser)
        self._mode, self._limit = mode, limit or None
        self._must_compare_shards = shard_equal_rows is None
        self._workers = arguments.request(num_parallel_workers, None, None).workers
        if compression_type:
            stream = RecordStream(
                self._files.own, compression_type, verify, mode, limit or None, shards, by_row, self._workers
            )
            super().__init__(stream, None, num_parallel_workers, True, cache=cache)
        else:
            rows = _IndexedRecords(self._files)
            # In a shuffled order strides are as good as runs, and can be dealt anew when a run is resumed.
            deal: Deal = "files" if not by_row else "strides" if mode is Shuffle.GLOBAL else "runs"
            sampler = FileSampler(rows, mode, limit or None, shards, deal)
            super().__init__(rows, sampler=sampler, num_parallel_workers=num_parallel_workers, cache=cache)

    def _rows(self) -> Node:
        records, files = super()._rows(), self._files
        if self._must_compare_shards and files.shards and 1 < files.shards[0] <= len(files.paths):
            with faults_reported(self):
                refuse_unequal_shards(files.paths, files.shards[0], files.compression, self._limit)
            self._must_compare_shards = False
        if not files.compression:
            return records
        with faults_reported(self):
            features = files.features
        if self._cache is not None and self._mode in (Shuffle.GLOBAL, Shuffle.PARTIAL):
            # A cache reads a stream in one fixed order, so each epoch needs a shuffle above it.
            records = ShuffleBuffer((records,), _CACHED_SHUFFLE_ROWS)
        return Map(
            (records,),
            (ParseLocated(features),),
            output_columns=tuple(feature.name for feature in features),
            request=Request(self._workers or settings.current.num_parallel_workers),
        )


@dataclass
class _Files:
    """A dataset's files. With `shards`, they are dealt in turn, and only this shard's are read."""

    paths: list[Location]
    shards: tuple[int, int] | None
    compression: str
    verify: bool
    parser: ParseExample

    @property
    def own(self) -> list[Location]:
        num_shards, shard_id = self.shards or (1, 0)
        return self.paths[shard_id::num_shards]

    @cached_property
    def features(self) -> list[Feature]:
        """What to parse. The first record of all decides, so that all shards agree."""
        if self.shards and len(self.paths) < self.shards[0]:
            raise DataError(
                f"Each of the {self.shards[0]} shards needs a file of its own, but there are only "
                f"{len(self.paths)}. Pass shard_equal_rows=True to deal rows instead."
            )
        for path in self.paths:
            for first in self._records([path]):
                try:
                    features = self.parser.features_for(first, self._records(self.paths))
                    _refuse_misspelt([feature.name for feature in features], first, self._records(self.paths))
                except DataError as error:
                    raise tfrecord.record_error(path.name, 0, error) from None
                return features
        raise DataError(f"There are no records in {', '.join(path.name for path in self.paths):.500}.")

    def _records(self, paths: list[Location]) -> Iterator[bytes]:
        for path in paths:
            yield from tfrecord.stream_records(path.file(), self.compression, self.verify)


def _refuse_misspelt(names: list[str], first: bytes, records: Iterator[bytes]) -> None:
    """Raise for a name that no record has, if they have a similar one. It would be read as empty lists."""
    found = [name.decode(errors="replace") for name in find_features(first)]
    unread = {name.lower(): name for name in found if name not in names}
    suspects = {
        name: unread[similar[0]]
        for name in names
        if name not in found and (similar := difflib.get_close_matches(name.lower(), unread, 1, _SIMILARITY))
    }
    for record in itertools.islice(records, _RECORDS_SEARCHED if suspects else 0):
        present = find_features(record)
        suspects = {name: meant for name, meant in suspects.items() if name.encode() not in present}
        if not suspects:
            return
    for name, meant in suspects.items():
        raise DataError(
            f"Feature '{name}' is in none of the first {_RECORDS_SEARCHED:,} records, which have '{meant}'. "
            f"Correct the schema or, if both names are right, read '{meant}' too."
        )


class _IndexedRecords(FileRows):
    """A source over uncompressed files, whose records are found through an index of offsets."""

    def __init__(self, files: _Files) -> None:
        self._files, self._paths = files, [path.name for path in files.own]

    @cached_property
    def _indexes(self) -> list[tfrecord.Index]:
        return list(map(tfrecord.index_file, for_random_access(self._files.own)))

    @cached_property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(feature.name for feature in self._files.features)

    def specs(self) -> Specs:
        return tuple(feature.spec for feature in self._files.features)

    def count_rows(self) -> list[int]:
        return [index.num_records for index in self._indexes]

    def read(self, index: int) -> Row:
        file, number = self.find(index)
        record = tfrecord.read_record(self._indexes[file], number, self._files.verify)
        return parse_located(record, self._files.features, self._paths[file], number)

    def read_many(self, indices: Sequence[int], as_batch: bool) -> list[Column] | None:
        if not example_columns.IS_COMPILED or self._mean_bytes > _LARGEST_MEAN_BYTES:
            return None
        files = self._files
        return example_columns.parse_frames(self._blocks(indices), len(indices), files.features, files.verify)

    def place(self, index: int) -> tuple[str, int]:
        file, number = self.find(index)
        return self._paths[file], number

    def describe(self, index: int) -> str:
        file, number = self.find(index)
        return tfrecord.locate(self._paths[file], number)

    @cached_property
    def _mean_bytes(self) -> int:
        return sum(index.version.size for index in self._indexes) // len(self)

    def _blocks(self, indices: Sequence[int]) -> list[bytes]:
        """The records as they stand in their files: in one block, if they follow each other."""
        first, count = indices[0], len(indices)
        if indices[-1] == first + count - 1 and list(indices) == list(range(first, first + count)):
            file, number = self.find(first)
            index = self._indexes[file]
            offsets = index.offsets[number : number + count + 1]
            if len(offsets) > count and offsets[-1] - offsets[0] <= tfrecord.LARGEST_RECORD_BYTES:
                return [tfrecord.read_run(index, number, number + count)]
        return self.by_file(indices, lambda file, numbers: tfrecord.read_frames(self._indexes[file], numbers))
