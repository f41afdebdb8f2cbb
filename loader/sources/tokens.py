"""`read_tokens`: a corpus that was tokenized ahead of time."""

from __future__ import annotations

import bisect
import itertools
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loader._core import checks
from loader._core.columns import Row
from loader._core.errors import DataError, library_error
from loader._core.files import FileNames, file_names
from loader._core.items import ITEM, Item
from loader._core.urls import is_url
from loader._formats.storage.locations import find_files
from loader._formats.token_files import TokenFile
from loader._operators.source.kinds import IndexedSource
from loader._operators.source.node import Read
from loader._plan import arguments
from loader.dataset import Dataset
from loader.dataset.calls import Call, suggests_names


class _TokenRows(IndexedSource):
    """The runs of `length` tokens in some files or, without a length, their documents."""

    columns = (ITEM,)

    def __init__(self, files: Sequence[TokenFile], length: int | None) -> None:
        self.files, self.length = files, length
        self._firsts = [0, *itertools.accumulate(map(self._rows_in, files))]
        if not self._firsts[-1]:
            raise DataError(f"No file has {f'{length:,} tokens' if length else 'a document'}.")

    def __len__(self) -> int:
        return self._firsts[-1]

    def read(self, index: int) -> Row:
        (file, row), length = self._find(index), self.length
        ids = file.tokens(row * length, (row + 1) * length) if length else file.document(row)
        return [Item({"ids": ids})]

    def place(self, index: int) -> tuple[str, int]:
        file, row = self._find(index)
        return file.name, row

    def describe(self, index: int) -> str:
        name, row = self.place(index)
        return f"{'window' if self.length else 'document'} {row} of {name}"

    def _find(self, index: int) -> tuple[TokenFile, int]:
        number = bisect.bisect_right(self._firsts, index) - 1
        return self.files[number], index - self._firsts[number]

    def _rows_in(self, file: TokenFile) -> int:
        if self.length:
            return file.count // self.length
        if file.documents is None:
            raise DataError(f"{file.name} marks no documents. Pass the length of the windows to cut it into.")
        return file.documents


@dataclass(frozen=True, eq=False)
class _ReadTokens(Read):
    source: _TokenRows

    @property
    def details(self) -> list[object]:
        checksums = np.array([file.checksum for file in self.source.files], "<u4")
        return [*super().details, "length", self.source.length, "files", zlib.crc32(checksums.data)]


@suggests_names
def read_tokens(files: FileNames, *, dtype: DTypeLike | None = None, length: int | None = None) -> Dataset:
    """A dataset of `{"ids": array}` from files of token ids. They are mapped, so `shuffle()` is perfect.

    It reads Megatron's `.bin` with its `.idx`, flat `.bin` files as nanoGPT and llm.c write them, and `.npy`.
    The ids come as int64.

    Args:
        files: A local path, a folder, a pattern, a range or a list. Megatron's prefix will do too.
        dtype: That of a flat file with no header, such as "uint16". Other files say their own.
        length: Each row is a run of so many tokens. They do not overlap, and the fewer that are left at
            the end of a file are not used. Without it, each row is one of Megatron's documents, or a row of a
            two-dimensional `.npy`.
    """
    length = checks.optional_integer("length", length, 1)
    kind: np.dtype[Any] | None = None if dtype is None else np.dtype(dtype)
    if kind is not None and kind.kind not in "iu":
        raise ValueError(f"dtype must be an integer type, such as 'uint16', got {kind}.")
    paths = _paths_of(files)
    try:
        rows = _TokenRows([TokenFile(path, kind) for path in paths], length)
    except DataError as error:
        raise library_error(error, "source(read_tokens)") from error
    build = partial(_ReadTokens, source=rows, name="read_tokens", request=arguments.request(None, True))
    shown = repr(paths[0]) if len(paths) == 1 else f"<{len(paths)} files>"
    return Dataset._of_items(build, Call(f"read_tokens({shown})"))


def _paths_of(files: FileNames) -> list[str]:
    """The files of tokens. An index stands for its `.bin`, unless that is named too."""
    names = file_names("files", files)
    if any(map(is_url, names)):
        raise ValueError("read_tokens maps its files into memory, so it takes no URL. Copy them to a disk.")
    names = [f"{name}.bin" if os.path.isfile(f"{name}.idx") else name for name in names]
    found = [location.name for location in find_files("files", names, suffixes=(".bin", ".npy"))]
    named = set(found)
    paths = [(path, path.removesuffix(".idx") + ".bin" if path.endswith(".idx") else path) for path in found]
    return [tokens for path, tokens in paths if path == tokens or tokens not in named]
