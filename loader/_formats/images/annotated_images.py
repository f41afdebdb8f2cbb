"""Image files with a small table of annotations each, held without a Python object per image."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader._core.dtypes import Array, ColumnSpec
from loader._core.strings import pack_strings
from loader._formats.images.labelled_files import PackedPaths

_PADDING = -1


class PackedTables:
    """One table of numbers for each image, all in one buffer."""

    def __init__(self, dtype: type[np.generic], width: int | None) -> None:
        """Without a `width`, each table is as wide as its longest row, and the others end in -1."""
        self.spec = ColumnSpec((None, width), np.dtype(dtype))
        self._width = width
        self._values: array[Any] = array(np.dtype(dtype).char)
        self._bounds = array("q", [0])
        self._shapes = array("q")

    def __getitem__(self, index: int) -> Array:
        values = np.array(self._values[self._bounds[index] : self._bounds[index + 1]], self.spec.dtype)
        return values.reshape(self._shapes[2 * index], self._shapes[2 * index + 1])

    def append(self, rows: Sequence[Sequence[float]]) -> None:
        """Add the next image's table."""
        width = self._width or max(map(len, rows), default=0)
        for row in rows:
            self._values.extend([*row, *[_PADDING] * (width - len(row))])
        self._bounds.append(len(self._values))
        self._shapes.extend((len(rows), width))


class PackedTexts:
    """One table of strings, one string wide, for each image."""

    spec = ColumnSpec((None, 1), np.dtype(str))

    def __init__(self) -> None:
        self._data = bytearray()
        self._ends = array("q", [0])
        self._bounds = array("q", [0])

    def __getitem__(self, index: int) -> Array:
        numbers = range(self._bounds[index], self._bounds[index + 1])
        encoded = (self._data[self._ends[number] : self._ends[number + 1]] for number in numbers)
        return pack_strings([text.decode(errors="surrogatepass") for text in encoded]).reshape(-1, 1)

    def append(self, rows: Sequence[Sequence[str]]) -> None:
        """Add the next image's table."""
        for (text,) in rows:
            self._data += text.encode(errors="surrogatepass")
            self._ends.append(len(self._data))
        self._bounds.append(len(self._ends) - 1)


@dataclass(frozen=True)
class AnnotatedImages:
    """The rows of a detection or segmentation dataset.

    Attributes:
        files: For each column of file contents, such as "image", the paths.
        tables: The other columns.
    """

    files: dict[str, PackedPaths]
    tables: dict[str, PackedTables | PackedTexts]
