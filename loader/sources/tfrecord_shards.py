"""Checks that dealing whole TFRecord files gives the shards equal lengths."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from loader._core.errors import DataError
from loader._formats.records import tfrecord
from loader._formats.storage.locations import Location

# To count more would make each trainer read all of the data.
_MOST_BYTES_COUNTED = 64 * 2**20
_MOST_RECORDS_COUNTED = 100_000


def refuse_unequal_shards(
    paths: Sequence[Location], num_shards: int, compression: str, limit: int | None
) -> None:
    """Raise unless the shards are equally long. Each has `limit` rows at most."""
    dealt = [paths[shard::num_shards] for shard in range(num_shards)]
    if (counts := _count_if_few(dealt, compression)) is not None:
        fewest, most = min(counts), min(max(counts), limit or max(counts))
        finding = f"differ in length: one has {fewest:,} rows and another {most:,}" if fewest < most else ""
    else:
        are_alike = len({sum(path.size for path in own) for own in dealt}) == 1
        finding = "" if are_alike or limit else "may differ in length, and cannot be counted quickly"
    if finding:
        raise DataError(
            f"Whole files are dealt to the {num_shards} shards, which {finding}. Trainers that step together "
            "would hang when the shortest ends. Pass shard_equal_rows=True to deal rows, or a num_samples "
            "that every shard reaches, or shard_equal_rows=False if the lengths need not be equal."
        )


def _count_if_few(dealt: list[Sequence[Location]], compression: str) -> list[int] | None:
    paths = list(itertools.chain(*dealt))
    if any(path.remote for path in paths) or sum(path.size for path in paths) > _MOST_BYTES_COUNTED:
        return None
    counts: list[int] = []
    for own in dealt:
        records = (
            record for path in own for record in tfrecord.stream_records(path.file(), compression, False)
        )
        counts.append(sum(1 for _ in itertools.islice(records, _MOST_RECORDS_COUNTED + 1 - sum(counts))))
        if sum(counts) > _MOST_RECORDS_COUNTED:
            return None
    return counts
