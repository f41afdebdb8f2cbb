"""The protocol buffer wire format: fields one at a time, and runs of varints as arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError

VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)

_LONGEST_VARINT = 10
_DEEPEST_GROUP = 100
# Below this many bytes a loop beats the fixed cost of the array operations.
_FEW_BYTES = 96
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


def overlapping(data: bytes, dtype: Any) -> Array:
    """View `data` so that item i starts at byte i."""
    return np.ndarray((len(data) - np.dtype(dtype).itemsize + 1,), dtype, data, strides=(1,))


def decode_varints(data: bytes) -> Array:
    """Return a run of whole varints as int64."""
    if len(data) >= _FEW_BYTES or data.isascii():
        return decode_varint_runs(data, np.array([len(data)]))[0].astype(np.int64)
    values, position = [], 0
    while position < len(data):
        value, position = read_varint(data, position, len(data))
        values.append(value)
    return np.array(values, np.uint64).view(np.int64)


def decode_varint_runs(data: bytes, ends: Array) -> tuple[Array, Array]:
    """Decode runs of whole varints that end at the byte offsets `ends`.

    Returns all values, in an unsigned type that holds them, and the runs' ends counted in values.
    """
    octets = np.frombuffer(data, np.uint8)
    if data.isascii():
        return octets, ends
    last_bytes = (octets < 0x80).nonzero()[0]
    starts = np.empty_like(last_bytes)
    starts[0] = 0
    np.add(last_bytes[:-1], 1, out=starts[1:])
    padded = data + bytes(_LONGEST_VARINT)
    # `take` first copies the view into aligned words, and is still twice as fast as indexing it.
    values, unfinished = _decode_words(overlapping(padded, "<u4").take(starts))
    if unfinished.any():
        values, unfinished = _decode_words(overlapping(padded, "<u8").take(starts))
        # What needs more than 56 bits, as every negative number does, has one or two bytes more.
        tails, too_long = _decode_words(overlapping(padded, "<u2")[starts[unfinished] + 8])
        if too_long.any():
            raise WireError(_TOO_LONG)
        values[unfinished] |= tails.astype(np.uint64) << np.uint64(56)
    return values, last_bytes.searchsorted(ends)


def _decode_words(words: Array) -> tuple[Array, Array]:
    """Decode, in place, the varint that starts each word. Also say which go on past their word."""
    word, every_byte = words.dtype.type, 256**words.itemsize // 255
    stops = ~words
    stops &= word(0x80 * every_byte)
    unfinished = stops == 0
    # x ^ (x - 1) keeps the bits up to the lowest one that is set: here, those of the first varint.
    stops ^= stops - word(1)
    words &= stops
    words &= word(0x7F * every_byte)
    # Close the gaps between the 7-bit groups: first within pairs of bytes, then of pairs, and so on.
    lane = 1
    while lane < words.itemsize:
        upper_lanes = int.from_bytes((bytes(lane) + b"\xff" * lane) * (words.itemsize // lane // 2), "little")
        upper = np.bitwise_and(words, word(upper_lanes), out=stops)
        words ^= upper
        upper >>= word(lane)
        words |= upper
        lane *= 2
    return words, unfinished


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
