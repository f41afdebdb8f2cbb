"""`ImageFolderDataset` and `ManifestDataset`: one image file per row."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columns import Row
from loader._core.dtypes import Array, ColumnSpec
from loader._core.errors import SYNTAX_HEADLINE, pipeline_error
from loader._core.files import FileName
from loader._core.operation import Specs
from loader._core.paths import existing_file, existing_folder, faults_reported
from loader._formats.images.class_folders import list_class_folders, split_folders
from loader._formats.images.labelled_files import LabelledFiles
from loader._formats.images.manifest import USAGES, read_manifest
from loader._operators.base.node import Node
from loader._operators.map import Map
from loader._operators.source.kinds import IndexedSource
from loader.cache import DatasetCache
from loader.samplers import BuiltinSampler
from loader.sources.base import SourceDataset, choose_sampler
from loader.vision import Decode


class ImageFileSource(IndexedSource):
    """A source whose rows are a file's bytes and its label."""

    columns = ("image", "label")

    def __init__(self, files: LabelledFiles, decrypt: Callable[[str], bytes] | None = None) -> None:
        self.files = files
        self.user_code = decrypt is not None
        self._decrypt = decrypt

    def __len__(self) -> int:
        return len(self.files.paths)

    def specs(self) -> Specs:
        label_shape = () if self.files.bounds is None else None
        return ColumnSpec((None,), np.dtype(np.uint8)), ColumnSpec(label_shape, self.files.labels.dtype)

    def read(self, index: int) -> Row:
        return [read_image_file(self.files.path(index), self._decrypt), self.files.label(index)]

    def place(self, index: int) -> tuple[str, int]:
        return self.describe(index), 0

    def describe(self, index: int) -> str:
        return self.files.path(index)

    def classes(self, column: str) -> Array:
        if column != "label":
            return super().classes(column)
        files = self.files
        return files.labels if files.bounds is None else files.labels[files.bounds[:-1]]


class ImageFileDataset(SourceDataset):
    """The base of `ImageFolderDataset` and `ManifestDataset`."""

    def __init__(
        self, source: ImageFileSource, decode: bool, class_indexing: dict[str, int], **options: Any
    ) -> None:
        super().__init__(source, **options)
        self.decode = decode
        self._num_classes = len(source.files.classes)
        self._class_indexing = class_indexing or source.files.classes

    def num_classes(self) -> int:
        """The number of class names."""
        return self._num_classes

    def get_class_indexing(self) -> dict[str, int]:
        """Each class name's label."""
        return dict(self._class_indexing)

    def _rows(self) -> Node:
        # As a map, decoding can fuse with a crop that follows.
        rows = super()._rows()
        return Map((rows,), (Decode(),), ("image",)) if self.decode else rows


class ImageFolderDataset(ImageFileDataset):
    """The images in a folder that has one folder per class, in the columns "image" and "label" (int32).

    Classes are numbered in the order of their names' bytes, so `Zebra` comes before `ant`, and `10` before
    `2`. An empty folder is a class too. Files at any depth belong to their class, and links are followed.
    Files beside the class folders are no rows. Folders that look like splits, such as `train` and `val`, are
    an error unless `class_indexing` names them.

    MindSpore takes hidden files and notes for rows, and does not enter nested folders.

    Args:
        dataset_dir: The folder. Hidden files and system litter in it are neither rows nor classes.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: Whether each epoch has a new order. None means True, unless there is a `sampler`.
        sampler: A sampler or a list of indices, in place of `shuffle` and shards.
        extensions: The endings of the files to read, such as `[".jpg"]`, in any letter case.
            By default all files are read, except notes such as .txt and .json.
        class_indexing: The folders to read, and their labels. By default all, numbered in sorted order.
        decode: Whether "image" is an RGB array of shape (height, width, 3), or the file's bytes as uint8.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
        cache: A `DatasetCache` to keep the rows in.
        decrypt: A function that takes a file's path and returns the image's bytes.
    """

    def __init__(
        self,
        dataset_dir: FileName,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: BuiltinSampler | Iterable[int] | None = None,
        extensions: Sequence[str] | None = None,
        class_indexing: dict[str, int] | None = None,
        decode: bool | None = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        self.dataset_dir = existing_folder("dataset_dir", dataset_dir)
        sampler = choose_sampler(sampler, shuffle, num_samples, num_shards, shard_id)
        labels, decode = check_class_indexing(class_indexing), check_decode(decode)
        if decrypt is not None:
            checks.function("decrypt", decrypt)
        with faults_reported(self):
            files = list_class_folders(self.dataset_dir, _check_extensions(extensions), labels)
            if not labels:
                _refuse_splits(self.dataset_dir, list(files.classes))
        source = ImageFileSource(files, decrypt)
        super().__init__(
            source, decode, labels, sampler=sampler, num_parallel_workers=num_parallel_workers, cache=cache
        )


class ManifestDataset(ImageFileDataset):
    """The images that a JSON Lines file lists, in the columns "image" and "label" (int32).

    A line is like `{"source": "cat/1.jpg", "usage": "train", "annotation": [{"name": "cat"}]}`.
    An image with several names gets a vector of labels, and one with none is left out.

    Relative paths start at the working folder if the first image is found there, and otherwise at the
    manifest's folder. Lines whose usage is "test", "val", "valid" or "validation" are passed over. Unlike in
    MindSpore, a class has the same label in every usage: the names of the "train" lines are numbered first.
    `PKSampler` counts an image under its first label.

    Args:
        dataset_file: The manifest.
        usage: The lines to read: "train", "eval" or "inference".
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: Whether each epoch has a new order. None means True, unless there is a `sampler`.
        sampler: A sampler or a list of indices, in place of `shuffle` and shards.
        class_indexing: The names to keep, and their labels. By default all, numbered in sorted order.
        decode: Whether "image" is an RGB array of shape (height, width, 3), or the file's bytes as uint8.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
        cache: A `DatasetCache` to keep the rows in.
    """

    def __init__(
        self,
        dataset_file: FileName,
        usage: str | None = "train",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: BuiltinSampler | Iterable[int] | None = None,
        class_indexing: dict[str, int] | None = None,
        decode: bool | None = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        self.dataset_file = existing_file("dataset_file", dataset_file)
        sampler = choose_sampler(sampler, shuffle, num_samples, num_shards, shard_id)
        labels, decode = check_class_indexing(class_indexing), check_decode(decode)
        self.usage = "train" if usage is None else checks.instance("usage", usage, str)
        if self.usage not in USAGES:
            raise pipeline_error(f"usage must be one of {USAGES}, got {usage!r}.", headline=SYNTAX_HEADLINE)
        with faults_reported(self):
            source = ImageFileSource(read_manifest(self.dataset_file, self.usage, labels))
        super().__init__(
            source, decode, labels, sampler=sampler, num_parallel_workers=num_parallel_workers, cache=cache
        )


def _refuse_splits(root: str, classes: Sequence[str]) -> None:
    if splits := split_folders(root, classes):
        example = os.path.join(root, next((name for name in splits if "train" in name.lower()), splits[0]))
        raise ValueError(
            f"ImageFolderDataset would take the folders {splits} of {root} as classes, but they look like "
            f"splits of a dataset. Pass the folder that holds one folder per class, such as {example}. "
            "If they are classes, name them in class_indexing."
        )


def read_image_file(path: str, decrypt: Callable[[str], bytes] | None) -> Array:
    """Return a file's bytes, or those that `decrypt` gives for it."""
    if decrypt is None:
        with open(path, "rb", buffering=0) as file:
            return np.frombuffer(file.readall(), np.uint8)
    data = decrypt(path)
    if not isinstance(data, bytes | bytearray | memoryview):
        raise checks.wrong_type("The result of decrypt", data, "bytes")
    return np.frombuffer(data, np.uint8)


def check_decode(decode: object) -> bool:
    """Read `decode`, for which None means False."""
    return decode is not None and checks.boolean("decode", decode)


def _check_extensions(extensions: object) -> tuple[str, ...]:
    if not isinstance(extensions, list | tuple | set | None):
        raise checks.wrong_type("extensions", extensions, "a list of str")
    endings = [checks.instance("Each of extensions", ending, str) for ending in extensions or ()]
    return tuple("." + ending.lower().lstrip("*.") for ending in endings)


def check_class_indexing(class_indexing: object, lowest: int = -checks.INT32_MAX) -> dict[str, int]:
    """Read `class_indexing`, for which None means an empty dict."""
    given = {} if class_indexing is None else checks.instance("class_indexing", class_indexing, dict)
    return {
        checks.instance("Each key of class_indexing", name, str): checks.integer(
            f"class_indexing[{name!r}]", label, lowest, checks.INT32_MAX
        )
        for name, label in given.items()
    }
