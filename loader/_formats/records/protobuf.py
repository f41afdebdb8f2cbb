"""The protocol buffer wire format: fields one at a time, and runs of varints as arrays."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError

VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)

_LONGEST_VARINT = 10
_DEEPEST_GROUP = 100
_TOO_LONG = f"a varint is longer than {_LONGEST_VARINT} bytes"


class WireError(DataError):
    """Bytes that are not a protocol buffer message."""


def tag(number: int, wire_type: int = DELIMITED) -> int:
    """Return the tag that starts a field."""
    return number << 3 | wire_type


def read_varint(data: bytes, position: int, end: int) -> tuple[int, int]:
    """Return the unsigned varint at `position`, and where it ends."""
    value = shift = 0
    while position < end:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & 0xFFFF_FFFF_FFFF_FFFF, position
        shift += 7
        if shift == 7 * _LONGEST_VARINT:
            raise WireError(_TOO_LONG)
    raise WireError("a varint is cut off")


def fields(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yield the tag of each field of a message, and where its value starts and ends. Groups are skipped."""
    groups: list[int] = []
    while position < end:
        key = data[position]
        start = position + 1
        if key > 0x7F:
            key, start = read_varint(data, position, end)
        if not 8 <= key < 2**32:
            raise WireError(f"a field has the number {key >> 3}")
        wire_type = key & 7
        if wire_type == DELIMITED:
            if start < end and (size := data[start]) < 0x80:
                start += 1
            else:
                size, start = read_varint(data, start, end)
            position = start + size
        elif wire_type == VARINT:
            position = read_varint(data, start, end)[1]
        elif wire_type in (FIXED32, FIXED64):
            position = start + (4 if wire_type == FIXED32 else 8)
        else:
            _track_group(groups, key)
            position = start
            continue
        if position > end:
            raise WireError(f"a field needs {position - start} bytes, but only {end - start} are left")
        if not groups:
            yield key, start, position
    if groups:
        raise WireError("a group is not closed")


def _track_group(groups: list[int], key: int) -> None:
    if key & 7 == START_GROUP:
        if len(groups) == _DEEPEST_GROUP:
            raise WireError(f"groups are nested more than {_DEEPEST_GROUP} deep")
        groups.append(key >> 3)
    elif key & 7 != END_GROUP:
        raise WireError(f"a field has the unknown wire type {key & 7}")
    elif not groups or groups.pop() != key >> 3:
        raise WireError("a group ends that was not started")


def decode_varints(data: bytes) -> Array:
    """Return a run of whole varints as int64."""
    octets = np.frombuffer(data, np.uint8)
    if data.isascii():
        return octets.astype(np.int64)
    ends = np.flatnonzero(octets < 0x80) + 1
    sizes = np.diff(ends, prepend=0)
    if sizes.max() > _LONGEST_VARINT:
        raise WireError(_TOO_LONG)
    starts = ends - sizes
    shifts = 7 * (np.arange(len(octets)) - starts.repeat(sizes))
    return np.bitwise_or.reduceat((octets & 0x7F).astype(np.int64) << shifts, starts)


def encode_varint(value: int) -> bytes:
    """Encode an unsigned int."""
    octets = bytearray()
    while value > 0x7F:
        octets.append(value & 0x7F | 0x80)
        value >>= 7
    octets.append(value)
    return bytes(octets)


def encode_varints(values: Array) -> bytes:
    """Encode a 1-d int64 array."""
    unsigned = values.view(np.uint64)
    if len(values) < 16:
        return b"".join(map(encode_varint, unsigned.tolist()))
    longest = len(encode_varint(int(unsigned.max())))
    groups = unsigned[:, None] >> np.arange(0, 7 * longest, 7, dtype=np.uint64)
    needed = groups != 0
    needed[:, 0] = True
    octets = groups.astype(np.uint8)
    octets[groups > 0x7F] |= 0x80
    return bytes(octets[needed].data)


def encode_field(number: int, value: bytes) -> bytes:
    """Encode a length-delimited field."""
    return encode_varint(tag(number)) + encode_varint(len(value)) + value
