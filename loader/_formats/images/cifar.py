"""Reads the binary versions of CIFAR-10 and CIFAR-100."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._formats.storage.file_version import FileVersion

LARGEST_BYTES = 8 * 2**30

_SIDE = 32
_CHANNELS = 3


def read_cifar(paths: Sequence[str], num_labels: int) -> tuple[Array, Array]:
    """Return the images of all files, as NHWC, and their labels, `num_labels` to a row."""
    record = np.dtype([("labels", np.uint8, (num_labels,)), ("planes", np.uint8, (_CHANNELS, _SIDE, _SIDE))])
    versions = list(map(FileVersion, paths))
    counts = [_count_records(version.path, version.size, record.itemsize) for version in versions]
    images = np.empty((sum(counts), _SIDE, _SIDE, _CHANNELS), np.uint8)
    labels = np.empty((sum(counts), num_labels), np.uint8)
    start = 0
    for version, count in zip(versions, counts, strict=True):
        records = np.fromfile(version.path, record)
        version.check()
        labels[start : start + count] = records["labels"]
        # Plane by plane is several times faster than one transposed copy, whose inner loop is 3 long.
        for channel in range(_CHANNELS):
            images[start : start + count, ..., channel] = records["planes"][:, channel]
        start += count
    return images, labels


def _count_records(path: str, size: int, record_size: int) -> int:
    if size > LARGEST_BYTES:
        raise DataError(f"{path} is larger than the limit of {LARGEST_BYTES >> 30} GiB.")
    if size == 0 or size % record_size:
        raise DataError(
            f"{path} is cut off or of another format: "
            f"it has {size} bytes, where it should have one or more records of {record_size}."
        )
    return size // record_size
