"""`CocoDataset` and `VOCDataset`: images with boxes, masks, keypoints or captions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from loader._core import checks
from loader._core.columns import Row
from loader._core.dtypes import ColumnSpec
from loader._core.files import FileName
from loader._core.operation import Specs
from loader._core.paths import existing_file, existing_folder, faults_reported
from loader._formats.images import coco, voc
from loader._formats.images.annotated_images import AnnotatedImages
from loader._operators.base.node import Node
from loader._operators.map import Map
from loader._operators.source.kinds import IndexedSource
from loader.cache import DatasetCache
from loader.samplers import BuiltinSampler, PKSampler
from loader.sources.base import SourceDataset, choose_sampler
from loader.sources.image_files import check_class_indexing, check_decode, read_image_file
from loader.vision import Decode

_NAME_COLUMN = "_meta-filename"


class _AnnotatedSource(IndexedSource):
    """A source whose rows are the bytes of an image's files, its tables, and perhaps its name."""

    def __init__(
        self, images: AnnotatedImages, with_names: bool, decrypt: Callable[[str], bytes] | None
    ) -> None:
        self.images = images
        self.columns = (*images.files, *images.tables, *[_NAME_COLUMN] * with_names)
        self.user_code = decrypt is not None
        self._with_names, self._decrypt = with_names, decrypt

    def __len__(self) -> int:
        return len(self.images.files["image"])

    def specs(self) -> Specs:
        files = [ColumnSpec((None,), np.dtype(np.uint8))] * len(self.images.files)
        names = [ColumnSpec((), np.dtype(str))] * self._with_names
        return (*files, *(table.spec for table in self.images.tables.values()), *names)

    def read(self, index: int) -> Row:
        row = [read_image_file(paths[index], self._decrypt) for paths in self.images.files.values()]
        row += [table[index] for table in self.images.tables.values()]
        if self._with_names:
            row.append(np.array(os.path.splitext(os.path.basename(self.describe(index)))[0]))
        return row

    def place(self, index: int) -> tuple[str, int]:
        return self.describe(index), 0

    def describe(self, index: int) -> str:
        return self.images.files["image"][index]


class _AnnotatedDataset(SourceDataset):
    """The base of `CocoDataset` and `VOCDataset`."""

    _mask_columns: tuple[str, ...] = ("target",)

    def __init__(
        self,
        images: AnnotatedImages,
        decode: bool | None,
        extra_metadata: bool,
        decrypt: Callable[[str], bytes] | None,
        sampler: BuiltinSampler,
        **options: Any,
    ) -> None:
        if isinstance(sampler, PKSampler):
            raise ValueError(
                f"{type(self).__name__} does not support PKSampler: an image has several classes."
            )
        if decrypt is not None:
            checks.function("decrypt", decrypt)
        source = _AnnotatedSource(images, checks.boolean("extra_metadata", extra_metadata), decrypt)
        super().__init__(source, sampler, **options)
        self.decode = check_decode(decode)
        self._file_columns = tuple(images.files)

    def _rows(self) -> Node:
        rows = super()._rows()
        for column in self._file_columns if self.decode else ():
            decode = Decode(kinds="mask" if column in self._mask_columns else None)
            rows = Map((rows,), (decode,), (column,))
        return rows


class CocoDataset(_AnnotatedDataset):
    """The images that a COCO annotation file lists, each with the annotations of one task.

    After "image", each column has a row for each annotation, so none for an image without any.

    `bbox` is float32 `x, y, width, height`, and other numbers are uint32 of shape (n, 1). `segmentation` has
    a row for each polygon or each mask's run lengths, padded with -1. The file may have up to 4 GiB. Unlike
    in MindSpore, an image without annotations is a row, and compressed run lengths are decoded.

    Args:
        dataset_dir: The folder of the images.
        annotation_file: The JSON file.
        task: "Detection" gives bbox, category_id and iscrowd, and "Panoptic" also area. "Stuff" gives
            segmentation and iscrowd, "Keypoint" keypoints and num_keypoints, and "Captioning" captions.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: Whether each epoch has a new order. None means True, unless there is a `sampler`.
        decode: Whether "image" is an RGB array of shape (height, width, 3), or the file's bytes as uint8.
        sampler: A sampler or a list of indices, in place of `shuffle` and shards.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
        cache: A `DatasetCache` to keep the rows in.
        extra_metadata: Add the column "_meta-filename": the image's name, without its ending.
        decrypt: A function that takes a file's path and returns the image's bytes.
        image_id: Add the column "image_id", of shape (1, 1), which COCO's evaluation needs.
    """

    def __init__(
        self,
        dataset_dir: FileName,
        annotation_file: FileName,
        task: str = "Detection",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool | None = False,
        sampler: BuiltinSampler | Iterable[int] | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
        *,
        image_id: bool = False,
    ) -> None:
        with_ids = checks.boolean("image_id", image_id)
        self.dataset_dir = existing_folder("dataset_dir", dataset_dir)
        self.annotation_file = existing_file("annotation_file", annotation_file)
        self.task = _check_task(task, coco.TASKS)
        sampler = choose_sampler(sampler, shuffle, num_samples, num_shards, shard_id)
        with faults_reported(self):
            images, self._categories = coco.read_coco(self.annotation_file, self.dataset_dir, task, with_ids)
        super().__init__(
            images,
            decode,
            extra_metadata,
            decrypt,
            sampler,
            num_parallel_workers=num_parallel_workers,
            cache=cache,
        )

    def get_class_indexing(self) -> dict[str, list[int]]:
        """Each category's `[id]` for "Detection", or `[id, isthing]` for "Panoptic"."""
        if self.task not in ("Detection", "Panoptic"):
            raise NotImplementedError(
                f"The task {self.task!r} has no classes. 'Detection' and 'Panoptic' do."
            )
        return {name: list(numbers) for name, numbers in self._categories.items()}


class VOCDataset(_AnnotatedDataset):
    """The images of a dataset in the layout of Pascal VOC, each with its mask or its objects.

    `bbox` is `x, y, width, height`. Classes are numbered among the listed images, so pass the training set's
    `get_class_indexing()` to the others. Unlike in MindSpore, an image without objects is a row, and a box
    without area is given as it is.

    Args:
        dataset_dir: The folder that holds JPEGImages and ImageSets, with SegmentationClass or Annotations.
        task: "Segmentation" gives the columns image and target. "Detection" gives image, and then bbox,
            label, difficult and truncate with a row for each object.
        usage: The name of the list to read, in ImageSets/Segmentation or ImageSets/Main, without ".txt".
        class_indexing: For "Detection", the classes to keep and their labels. An image that has only other
            classes is left out. By default all, numbered in sorted order.
        num_samples: The most rows to give, per shard.
        num_parallel_workers: The number of processes that read rows.
        shuffle: Whether each epoch has a new order. None means True, unless there is a `sampler`.
        decode: Whether "image" is an RGB array and "target" one of class numbers, or both are bytes.
        sampler: A sampler or a list of indices, in place of `shuffle` and shards.
        num_shards: The number of equal parts to divide the rows into.
        shard_id: The part to give.
        cache: A `DatasetCache` to keep the rows in.
        extra_metadata: Add the column "_meta-filename": the image's name, without its ending.
        decrypt: A function that takes the path of an image or a mask, and returns its bytes.
    """

    def __init__(
        self,
        dataset_dir: FileName,
        task: str = "Segmentation",
        usage: str = "train",
        class_indexing: dict[str, int] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool | None = False,
        sampler: BuiltinSampler | Iterable[int] | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        root = self.dataset_dir = existing_folder("dataset_dir", dataset_dir)
        self.task, self.usage = _check_task(task, voc.LIST_FOLDERS), checks.instance("usage", usage, str)
        if task == "Segmentation" and class_indexing is not None:
            raise ValueError("class_indexing is only for the task 'Detection'.")
        self._classes = check_class_indexing(class_indexing, lowest=0)
        listing = existing_file(
            "usage", os.path.join(root, "ImageSets", voc.LIST_FOLDERS[task], f"{usage}.txt")
        )
        sampler = choose_sampler(sampler, shuffle, num_samples, num_shards, shard_id)
        with faults_reported(self):
            if task == "Segmentation":
                images = voc.read_segmentation(root, voc.read_names(listing))
            else:
                images, self._classes = voc.read_detection(root, voc.read_names(listing), self._classes)
        super().__init__(
            images,
            decode,
            extra_metadata,
            decrypt,
            sampler,
            num_parallel_workers=num_parallel_workers,
            cache=cache,
        )

    def get_class_indexing(self) -> dict[str, int]:
        """Each class name's label, for "Detection"."""
        if self.task != "Detection":
            raise NotImplementedError(f"The task {self.task!r} has no class names. 'Detection' does.")
        return dict(self._classes)


def _check_task(task: object, tasks: Iterable[str]) -> str:
    if (name := checks.instance("task", task, str)) not in tasks:
        raise ValueError(f"task must be one of {list(tasks)}, got {name!r:.80}.")
    return name
