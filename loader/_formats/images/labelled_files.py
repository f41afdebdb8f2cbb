"""A list of files and their labels that takes no Python object per file."""

from __future__ import annotations

import os
from array import array
from dataclasses import dataclass

from loader._core.dtypes import Array


class PackedPaths:
    """Paths in one buffer. Reading them counts no references, so forked workers keep sharing its pages."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._bounds = array("q", [0])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(bytes(self._data[self._bounds[index] : self._bounds[index + 1]]))

    def append(self, path: str) -> None:
        """Add a path at the end."""
        self._data += os.fsencode(path)
        self._bounds.append(len(self._data))


@dataclass(frozen=True)
class LabelledFiles:
    """Files with one or more int32 labels each."""

    root: str
    """The folder that relative paths start from."""
    paths: PackedPaths
    labels: Array
    bounds: Array | None
    """File i has `labels[bounds[i] : bounds[i + 1]]`. None if every file has one label."""
    classes: dict[str, int]

    def path(self, index: int) -> str:
        """Return a file's absolute path."""
        return os.path.join(self.root, self.paths[index])

    def label(self, index: int) -> Array:
        """Return a file's one label as a scalar, or its several as a vector."""
        if self.bounds is None:
            return self.labels[index, ...]
        return self.labels[self.bounds[index] : self.bounds[index + 1]].squeeze()
