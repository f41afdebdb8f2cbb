"""Checksums of rows and batches, by which a replay is compared with the run that it repeats.

States hold them, so the recipe must never change. They are the same in every process and under every version
of NumPy, and they cost little however large a value is: long values are sampled.
"""

from __future__ import annotations

import dataclasses
import itertools
import zlib
from collections.abc import Mapping

import numpy as np

from loader._core.dtypes import Array
from loader._core.items import Item

_MOST_ELEMENTS = 2048
_MOST_MEMBERS = 64
_DEEPEST = 6


def chained(checksum: int, number: int) -> int:
    """The checksum of a sequence, from that of its start and a number for its next item."""
    return zlib.crc32(number.to_bytes(8, "little"), checksum)


def checksum_of(value: object, start: int = 0, depth: int = 0) -> int:
    """The checksum of arrays, tensors, text and numbers, in any containers. Other objects all look alike."""
    if isinstance(value, np.ndarray | np.generic):
        return _of_array(np.asarray(value), start, depth)
    if isinstance(value, str | bytes):
        sample = value[:: 1 + len(value) // (16 * _MOST_ELEMENTS)]
        return zlib.crc32(sample.encode(errors="replace") if isinstance(sample, str) else sample, start)
    if isinstance(value, int | float):
        return zlib.crc32((hex(value) if isinstance(value, int) else value.hex()).encode(), start)
    if depth < _DEEPEST:
        for member in itertools.islice(_members(value), _MOST_MEMBERS):
            start = checksum_of(member, start, depth + 1)
    return start


def _members(value: object) -> list[object] | tuple[object, ...]:
    if type(value) is Item:
        return [value.value]
    if isinstance(value, list | tuple):
        return value[:: 1 + len(value) // _MOST_MEMBERS]
    if isinstance(value, Mapping):
        # By name, since a dict that was made from a set has another order in another process.
        return [value[key] for key in sorted(key for key in value if isinstance(key, str))] or [
            *value.values()
        ]
    if hasattr(value, "detach"):
        return _of_tensor(value)
    if hasattr(value, "getpixel"):
        width, height = getattr(value, "size", (0, 0))
        diagonal = [(width * n // 16, height * n // 16) for n in range(16 if width and height else 0)]
        return [width, height, *map(value.getpixel, diagonal)]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return ()


def _of_tensor(tensor: object) -> list[object]:
    try:
        flat = tensor.detach().reshape(-1)  # type: ignore[attr-defined]
        sample = flat[:: _stride(len(flat))].cpu()
        return [(sample.float() if sample.is_floating_point() else sample).numpy()]
    except (AttributeError, RuntimeError, TypeError):  # sparse, nested, quantized, or no tensor at all
        return []


def _of_array(array: Array, start: int, depth: int) -> int:
    if array.size > _MOST_ELEMENTS:
        array = array.flat[:: _stride(array.size)]
    if array.dtype.kind in "biufc":
        return zlib.crc32(array.tobytes(), start)
    return checksum_of(array.ravel().tolist(), start, depth + 1)


def _stride(size: int) -> int:
    """Odd, so that it does not keep to one column of a batch."""
    return size // _MOST_ELEMENTS | 1
