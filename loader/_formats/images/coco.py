"""Reads a COCO annotation file."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loader._core import checks
from loader._core.errors import DataError
from loader._formats.images.annotated_images import AnnotatedImages, PackedTables, PackedTexts
from loader._formats.images.labelled_files import PackedPaths

LARGEST_FILE_BYTES = 2**32
_UINT32_MAX = 2**32 - 1
_LONGEST_RUN_BITS = 40

Entry = dict[str, Any]
"""An object of the JSON file, not checked yet."""

Rows = list[list[Any]]


class _Column(NamedTuple):
    """One output column. `read` gives the rows that one annotation adds to its image's table."""

    read: Callable[[Entry], Rows]
    dtype: type[np.generic]
    width: int | None


def _field(entry: Entry, key: str) -> Any:
    if key not in entry:
        raise ValueError(f'"{key}" is missing.')
    return entry[key]


def _numbers(name: str, value: object) -> list[float]:
    if not isinstance(value, list) or not set(map(type, value)) <= {int, float}:
        raise checks.wrong_type(name, value, "a list of numbers")
    return list(map(float, value))


def _count(key: str, default: int | None = None) -> _Column:
    def read(entry: Entry) -> Rows:
        value = _field(entry, key) if default is None else entry.get(key, default)
        # Exporters write true for 1, and areas with a fraction.
        number = int(value) if isinstance(value, bool) else checks.number(f'"{key}"', value, 0, _UINT32_MAX)
        return [[int(number)]]

    return _Column(read, np.uint32, 1)


def _box(entry: Entry) -> Rows:
    if len(box := _numbers('"bbox"', _field(entry, "bbox"))) != 4:
        raise ValueError(f'"bbox" must be [x, y, width, height], got {box!r:.80}.')
    return [box]


def _segmentation(entry: Entry) -> Rows:
    shape = _field(entry, "segmentation")
    if not isinstance(shape, dict):
        return [_numbers("A polygon", points) for points in checks.instance('"segmentation"', shape, list)]
    counts = _field(shape, "counts")
    return [_numbers('"counts"', run_lengths(counts) if isinstance(counts, str) else counts)]


def _needs_float64(tables: Iterable[Rows]) -> bool:
    """Whether float32 would round a run length, as it does in photographs of over 16 megapixels."""
    return any(max(row, default=0) > 2**24 for rows in tables for row in rows)


def run_lengths(text: str) -> list[int]:
    """Decode the compressed form of a mask's run lengths.

    A number is written in groups of 5 bits, lowest first, one to a character from "0". Bit 5 says that more
    follow, and the last group's top bit is the sign. From the fourth on, it is the change from two runs back.
    """
    runs: list[int] = []
    value = bits = 0
    for character in text:
        group = ord(character) - ord("0")
        if not 0 <= group < 64 or bits > _LONGEST_RUN_BITS:
            raise ValueError(f'"counts" is not a compressed mask: {text!r:.80}.')
        value |= (group & 31) << bits
        bits += 5
        if group < 32:
            value -= (group >= 16) << bits
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    if bits or min(runs, default=0) < 0:
        raise ValueError(f'"counts" is cut off or damaged: {text!r:.80}.')
    return runs


_DETECTION = {
    "bbox": _Column(_box, np.float32, 4),
    "category_id": _count("category_id"),
    "iscrowd": _count("iscrowd", 0),
}
TASKS = {
    "Detection": _DETECTION,
    "Stuff": {"segmentation": _Column(_segmentation, np.float32, None), "iscrowd": _count("iscrowd", 0)},
    "Panoptic": {**_DETECTION, "area": _count("area")},
    "Keypoint": {
        "keypoints": _Column(
            lambda entry: [_numbers('"keypoints"', _field(entry, "keypoints"))], np.float32, None
        ),
        "num_keypoints": _count("num_keypoints"),
    },
    "Captioning": {
        "captions": _Column(
            lambda entry: [[checks.instance('"caption"', _field(entry, "caption"), str)]], np.str_, 1
        )
    },
}


class Coco(NamedTuple):
    """A file's images, and for each category's name its id and, for "Panoptic", its `isthing`."""

    images: AnnotatedImages
    categories: dict[str, list[int]]


def read_coco(path: str, folder: str, task: str, with_ids: bool = False) -> Coco:
    """Read every image that the file lists, in its order, with the annotations of `task`."""
    if os.path.getsize(path) > LARGEST_FILE_BYTES:
        raise DataError(f"{path} is larger than the limit of {LARGEST_FILE_BYTES >> 30} GiB.")
    reader = _Reader(task, with_ids)
    try:
        return reader.read(checks.instance("The content", json.loads(Path(path).read_bytes()), dict), folder)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise DataError(f"{path}{reader.place()} cannot be read for the task {task!r}: {error}") from error


class _Reader:
    """Walks the file's lists, and remembers which entry it is at for an error."""

    def __init__(self, task: str, with_ids: bool) -> None:
        self._with_ids = with_ids
        self._task, self._columns = task, TASKS[task]
        self._at: tuple[str, int] | None = None

    def place(self) -> str:
        return "" if self._at is None else ", {}[{}],".format(*self._at)

    def read(self, content: Entry, folder: str) -> Coco:
        paths, image_ids = PackedPaths(), {}
        for image in self._entries(content, "images"):
            if (image_id := _field(image, "id")) in image_ids:
                raise ValueError(f'Another image has the "id" {image_id!r} too.')
            image_ids[image_id] = len(paths)
            paths.append(
                os.path.join(folder, checks.instance('"file_name"', _field(image, "file_name"), str))
            )
        if not paths:
            raise ValueError('It lists no "images".')
        categories = self._categories(content) if "category_id" in self._columns else []
        rows = self._rows(content, image_ids, {numbers[0] for _, numbers in categories})
        if "segmentation" in rows and _needs_float64(rows["segmentation"].values()):
            self._columns = self._columns | {"segmentation": _Column(_segmentation, np.float64, None)}
        tables: dict[str, PackedTables | PackedTexts] = {}
        for name, column in self._columns.items():
            tables[name] = (
                PackedTexts() if column.dtype is np.str_ else PackedTables(column.dtype, column.width)
            )
            for number in range(len(paths)):
                tables[name].append(rows[name].pop(number, []))
        if self._with_ids:
            are_numbers = all(type(each) is int for each in image_ids)
            ids = tables["image_id"] = PackedTables(np.int64, 1) if are_numbers else PackedTexts()
            for image_id in image_ids:
                ids.append([[image_id if are_numbers else str(image_id)]])  # type: ignore[list-item]
        return Coco(AnnotatedImages({"image": paths}, tables), dict(categories))

    def _entries(self, content: Entry, key: str) -> Iterator[Entry]:
        for position, entry in enumerate(checks.instance(f'"{key}"', content.get(key, []), list)):
            self._at = key, position
            yield checks.instance("The entry", entry, dict)
        self._at = None

    def _categories(self, content: Entry) -> list[tuple[str, list[int]]]:
        fields = [_count("id"), _count("isthing")] if self._task == "Panoptic" else [_count("id")]
        return [
            (
                checks.instance('"name"', _field(entry, "name"), str),
                [field.read(entry)[0][0] for field in fields],
            )
            for entry in self._entries(content, "categories")
        ]

    def _rows(
        self, content: Entry, image_ids: dict[object, int], category_ids: set[int]
    ) -> dict[str, dict[int, Rows]]:
        """For each column, the rows of each image's table."""
        rows: dict[str, dict[int, Rows]] = {name: collections.defaultdict(list) for name in self._columns}
        for annotation in self._entries(content, "annotations"):
            if (number := image_ids.get(_field(annotation, "image_id"))) is None:
                raise ValueError(f'No image has the "id" {annotation["image_id"]!r}.')
            parts = _field(annotation, "segments_info") if self._task == "Panoptic" else [annotation]
            for part in checks.instance('"segments_info"', parts, list):
                checks.instance("A segment", part, dict)
                for name, column in self._columns.items():
                    rows[name][number] += column.read(part)
                if "category_id" in rows and part["category_id"] not in category_ids:
                    raise ValueError(f'No category has the "id" {part["category_id"]!r}.')
        return rows
