"""Files of token ids, mapped into memory: Megatron's `.bin` and `.idx`, flat `.bin` files, and `.npy`."""

from __future__ import annotations

import os
import struct
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError
from loader._formats.storage.data_file import HEAD_BYTES, LocalFile
from loader._formats.storage.identify import wrong_format

_INDEX_MAGIC = b"MMIDIDX\0\0"
_INDEX_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type, sequences, document bounds
_INDEX_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}  # 6 and 7 are floats

# llm.c and modded-nanogpt begin a flat file with 256 int32: one of these, a version, and the count of tokens.
_HEADER_TYPES = {20240520: "<u2", 20240801: "<u4"}
_HEADER_BYTES = 1024

_LARGEST_ID = 1 << 24
_SAMPLED_IDS = 4096

# Each mapping holds a descriptor, so a process keeps only the latest.
_MOST_MAPPED = 128
_mapped: WeakKeyDictionary[LocalFile, Array] = WeakKeyDictionary()


class TokenFile:
    """One file's tokens, end to end. It holds nothing open, so it can be forked and pickled.

    Attributes:
        name: The path of the tokens.
        count: How many tokens it has.
        documents: How many documents or rows the file itself marks. None if it is flat.
        checksum: 32 bits that change with its contents and not when it is copied.
    """

    count: int
    _dtype: np.dtype[Any]

    def __init__(self, path: str, dtype: np.dtype[Any] | None) -> None:
        self._file = LocalFile(path)
        self.name, sample = path, self._file.sample()
        self.checksum = sample.checksum
        self.documents: int | None = None
        self._index: LocalFile | None = None
        self._start = 0
        index = os.path.splitext(path)[0] + ".idx"
        if sample.head.startswith(np.lib.format.MAGIC_PREFIX):
            self._read_npy_header()
        elif os.path.exists(index):
            self._read_index_header(LocalFile(index))
        else:
            self._read_flat_header(sample.head, dtype)
        if dtype is not None and dtype != self._dtype:
            raise DataError(f"{path} holds {self._dtype}, and dtype is {dtype}. Leave dtype out.")

    def tokens(self, start: int, stop: int) -> Array:
        """A copy of some tokens, as int64."""
        size = self._dtype.itemsize
        data = _bytes_of(self._file)[self._start + start * size : self._start + stop * size]
        return data.view(self._dtype).astype(np.int64)

    def document(self, number: int) -> Array:
        """The tokens of one of its `documents`."""
        assert self.documents is not None
        if self._index is None:
            width = self.count // self.documents
            return self.tokens(number * width, (number + 1) * width)
        sizes, pointers, bounds = self._index_arrays()
        first, end = bounds[number : number + 2].tolist() if len(bounds) else (number, number + 1)
        if first == end:
            return np.empty(0, np.int64)
        if 0 <= first < end <= len(sizes):
            start = int(pointers[first]) // self._dtype.itemsize
            if 0 <= start <= (stop := start + int(sizes[first:end].sum())) <= self.count:
                return self.tokens(start, stop)
        raise DataError(f"{self._index.name} is damaged: document {number} is not inside {self.name}.")

    def _read_npy_header(self) -> None:
        try:
            array = np.load(self.name, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError, SyntaxError, TypeError) as error:
            raise DataError(f"{self.name} is cut off, or is no array of numbers: {error}") from None
        if array.dtype.kind not in "iu" or array.ndim not in (1, 2) or not array.flags.c_contiguous:
            order = "" if array.flags.c_contiguous else " in Fortran order"
            raise DataError(
                f"{self.name} must be a vector or a matrix of ints, got {array.dtype} {array.shape}{order}."
            )
        self._dtype, self._start, self.count = array.dtype, array.offset, array.size
        self.documents = len(array) if array.ndim == 2 else None

    def _read_index_header(self, index: LocalFile) -> None:
        head = index.sample().head.ljust(HEAD_BYTES, b"\xff")
        magic, version, code, self._sequences, self._bounds = _INDEX_HEADER.unpack_from(head)
        if magic != _INDEX_MAGIC or version != 1 or code not in _INDEX_TYPES:
            raise DataError(f"{index.name} is not Megatron's index of token ids, in its mmap form.")
        if index.size < _INDEX_HEADER.size + 12 * self._sequences + 8 * self._bounds:
            raise DataError(f"{index.name} is cut off.")
        self._index, self._dtype = index, np.dtype(_INDEX_TYPES[code])
        self.checksum ^= index.sample().checksum
        sizes, pointers, bounds = self._index_arrays()
        nbytes = int(pointers[-1]) + int(sizes[-1]) * self._dtype.itemsize if len(sizes) else 0
        if nbytes != self._file.size:
            raise DataError(f"{self.name} has {self._file.size:,} bytes, and its index says {nbytes:,}.")
        if not len(bounds) or bounds[0] or bounds[-1] != len(sizes):
            self._bounds = 0  # some writers mark no documents, and each sequence is one then
        self.count = nbytes // self._dtype.itemsize
        self.documents = self._bounds - 1 if self._bounds else self._sequences

    def _index_arrays(self) -> tuple[Array, Array, Array]:
        """Each sequence's length, each one's place in bytes, and the first sequence of each document."""
        assert self._index is not None
        data, count = _bytes_of(self._index), self._sequences
        return (
            np.frombuffer(data, "<i4", count, _INDEX_HEADER.size),
            np.frombuffer(data, "<i8", count, _INDEX_HEADER.size + 4 * count),
            np.frombuffer(data, "<i8", self._bounds, _INDEX_HEADER.size + 12 * count),
        )

    def _read_flat_header(self, head: bytes, dtype: np.dtype[Any] | None) -> None:
        magic, _, count = struct.unpack_from("<3i", head.ljust(HEAD_BYTES, b"\0"))
        if magic in _HEADER_TYPES:
            self._dtype, self._start, self.count = np.dtype(_HEADER_TYPES[magic]), _HEADER_BYTES, count
            if self._file.size != _HEADER_BYTES + count * self._dtype.itemsize:
                raise DataError(f"{self.name} does not have the {count:,} tokens that its header gives it.")
            return
        if fault := wrong_format(self.name, head, "zeros", "json", "arrow"):  # ids may begin as those do
            raise fault
        if dtype is None:
            raise DataError(
                f"{self.name} has no .idx beside it and no header, so it does not say how wide its ids are. "
                "Pass dtype='uint16', as nanoGPT writes, or 'uint32' for a vocabulary of more than 65,536."
            )
        self._dtype = dtype
        self.count, spare = divmod(self._file.size, dtype.itemsize)
        if spare:
            raise DataError(f"{self.name} has {self._file.size:,} bytes, so it is cut off or not of {dtype}.")
        self._check_width(self.tokens(0, min(self.count, _SAMPLED_IDS)))

    def _check_width(self, ids: Array) -> None:
        """Ids that are read too wide are huge. Read too narrow, every second one is almost always 0 or 1."""
        is_too_wide = len(ids) and not 0 <= ids.min() <= ids.max() < _LARGEST_ID
        is_too_narrow = len(ids) >= 64 and ids[1::2].max() < 16 and ids[::2].max() >= 64
        if is_too_wide or is_too_narrow:
            raise DataError(
                f"{self.name} does not hold ids of {self._dtype}: it would begin {ids[:6].tolist()}. "
                f"Pass a {'narrower' if is_too_wide else 'wider'} dtype."
            )


def _bytes_of(file: LocalFile) -> Array:
    file.check()  # reading a mapping of a file that was cut would kill the process
    if (data := _mapped.pop(file, None)) is None:
        data = np.asarray(np.memmap(file.name, np.uint8, "r")) if file.size else np.empty(0, np.uint8)
    _mapped[file] = data
    if len(_mapped) > _MOST_MAPPED:
        del _mapped[next(iter(_mapped))]
    return data
