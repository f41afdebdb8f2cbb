"""Warns when dealing whole TFRecord files gives the shards unequal lengths.

Counting every shard's records would make each trainer read all of the data. Only small sets are counted
whole. In a large one, the shards' sizes in bytes say whether there is reason to look. Files at URLs are
judged by their sizes alone.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Callable, Sequence

from loader._core.errors import DataError
from loader._formats.records import tfrecord
from loader._formats.storage.locations import Location

logger = logging.getLogger("loader")

_MOST_BYTES_COUNTED = 64 * 2**20
_MOST_RECORDS_COUNTED = 100_000
_RATIO_WORTH_COUNTING = 1.01
_RATIO_TAKEN_AS_UNEQUAL = 1.1


def warn_of_unequal_shards(
    paths: Sequence[Location],
    shards: tuple[int, int],
    compression: str,
    limit: int | None,
    own_rows: Callable[[], int],
) -> None:
    """Log a warning if the shards differ in length.

    `limit` caps each shard's rows. `own_rows` counts this shard's, and is called for plain files only.
    """
    num_shards, shard_id = shards
    if not 1 < num_shards <= len(paths):
        return
    dealt = [paths[shard::num_shards] for shard in range(num_shards)]
    # A bad file is reported by the shard that reads it.
    with contextlib.suppress(DataError, OSError):
        if finding := _find_difference(dealt, shard_id, compression, limit, own_rows):
            logger.warning(
                "TFRecordDataset deals whole files to its %d shards, which %s. Trainers that step together "
                "will hang when the shortest shard ends. Pass shard_equal_rows=True, or a num_samples that "
                "every shard reaches.",
                num_shards,
                finding,
            )


def _find_difference(
    dealt: list[Sequence[Location]],
    shard_id: int,
    compression: str,
    limit: int | None,
    own_rows: Callable[[], int],
) -> str | None:
    sizes = [sum(path.size for path in paths) for paths in dealt]
    is_remote = any(path.remote for paths in dealt for path in paths)
    is_small = sum(sizes) <= _MOST_BYTES_COUNTED and not is_remote
    counts = _count_if_few(dealt, compression) if is_small else None
    if counts is None and (compression or is_remote):
        if limit or max(sizes) <= _RATIO_TAKEN_AS_UNEQUAL * min(sizes):
            return None
        return f"probably differ in length: they hold from {min(sizes):,} to {max(sizes):,} bytes"
    if counts is None:
        if max(sizes) <= _RATIO_WORTH_COUNTING * min(sizes):
            return None
        least_alike = max(range(len(dealt)), key=lambda shard: abs(sizes[shard] - sizes[shard_id]))
        counts = [
            own_rows(),
            sum(tfrecord.index_file(path.file()).num_records for path in dealt[least_alike]),
        ]
    fewest, most = min(counts), min(max(counts), limit or max(counts))
    return f"differ in length: one has {fewest:,} rows and another {most:,}" if fewest < most else None


def _count_if_few(dealt: list[Sequence[Location]], compression: str) -> list[int] | None:
    counts: list[int] = []
    for paths in dealt:
        records = itertools.chain.from_iterable(
            tfrecord.stream_records(path.file(), compression, False) for path in paths
        )
        counts.append(sum(1 for _ in itertools.islice(records, _MOST_RECORDS_COUNTED + 1 - sum(counts))))
        if sum(counts) > _MOST_RECORDS_COUNTED:
            return None
    return counts
