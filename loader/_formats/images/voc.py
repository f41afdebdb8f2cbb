"""Reads a dataset in the layout of Pascal VOC."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from loader._core.errors import DataError
from loader._formats.images.annotated_images import AnnotatedImages, PackedTables
from loader._formats.images.labelled_files import PackedPaths
from loader._formats.text.lines import TextFile

LIST_FOLDERS = {"Segmentation": "Segmentation", "Detection": "Main"}
"""For each task, its folder under ImageSets."""

LARGEST_XML_BYTES = 2**26
_FLAGS = {"": 0, "0": 0, "1": 1, "false": 0, "true": 1, "unspecified": 0}


class VocObject(NamedTuple):
    """One object of an image. `box` is x, y, width and height."""

    name: str
    box: list[float]
    difficult: int
    truncated: int


def read_names(path: str) -> list[str]:
    """Return the names of the images in one of the lists under ImageSets."""
    lines = TextFile(path, "utf-8", "Save the file as UTF-8.").lines()
    if not (names := [line.strip() for *_, line in lines if not line.isspace()]):
        raise DataError(f"{path} lists no images.")
    return names


def read_segmentation(root: str, names: list[str]) -> AnnotatedImages:
    """List each image with its mask."""
    files = {
        "image": _files(root, "JPEGImages", names, ".jpg", ".jpeg", ".png"),
        "target": _files(root, "SegmentationClass", names, ".png"),
    }
    return AnnotatedImages(files, {})


def read_detection(
    root: str, names: list[str], class_indexing: Mapping[str, int]
) -> tuple[AnnotatedImages, dict[str, int]]:
    """Read the images' objects and number their classes. Leave out an image that has only other classes."""
    paths = _files(root, "Annotations", names, ".xml")
    found = [read_objects(paths[number]) for number in range(len(names))]
    all_classes = sorted({item.name for objects in found for item in objects})
    classes = dict(class_indexing) or {name: label for label, name in enumerate(all_classes)}
    boxes = PackedTables(np.float32, 4)
    labels, difficult, truncated = (PackedTables(np.uint32, 1) for _ in range(3))
    kept = []
    for name, objects in zip(names, found, strict=True):
        wanted = [item for item in objects if item.name in classes]
        if wanted or not objects:
            kept.append(name)
            boxes.append([item.box for item in wanted])
            labels.append([[classes[item.name]] for item in wanted])
            difficult.append([[item.difficult] for item in wanted])
            truncated.append([[item.truncated] for item in wanted])
    if class_indexing and not classes.keys() & set(all_classes):
        raise DataError(f"No object has a class of class_indexing. The classes are {all_classes!r:.400}.")
    images = AnnotatedImages(
        {"image": _files(root, "JPEGImages", kept, ".jpg", ".jpeg", ".png")},
        {"bbox": boxes, "label": labels, "difficult": difficult, "truncate": truncated},
    )
    return images, classes


def read_objects(path: str) -> list[VocObject]:
    """Return the objects of one XML file, without their parts."""
    if os.path.getsize(path) > LARGEST_XML_BYTES:
        raise DataError(f"{path} is larger than the limit of {LARGEST_XML_BYTES >> 20} MiB.")
    try:
        annotation = ElementTree.parse(path).getroot()
        if annotation.tag != "annotation":
            raise ValueError(f"Its root is <{annotation.tag}>, not <annotation>.")
        return list(map(_object, annotation.findall("object")))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DataError(f"{path} is not a valid VOC annotation: {error}") from error


def _object(element: ElementTree.Element) -> VocObject:
    corners = [float(_text(element, f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")]
    left, top, right, bottom = corners
    if not (all(map(math.isfinite, corners)) and left <= right and top <= bottom):
        raise ValueError(f"A <bndbox> needs xmin <= xmax and ymin <= ymax, got {corners}.")
    box = [left, top, right - left, bottom - top]
    return VocObject(_text(element, "name"), box, _flag(element, "difficult"), _flag(element, "truncated"))


def _text(element: ElementTree.Element, tag: str) -> str:
    if not (text := element.findtext(tag, "").strip()):
        raise ValueError(f"An <object> has no <{tag}>.")
    return text


def _flag(element: ElementTree.Element, tag: str) -> int:
    if (text := element.findtext(tag, "").strip().lower()) not in _FLAGS:
        raise ValueError(f"<{tag}> must be 0 or 1, got {text!r:.80}.")
    return _FLAGS[text]


def _files(root: str, folder: str, names: list[str], *endings: str) -> PackedPaths:
    """Each name's file: with the first of `endings` that exists in any letter case, or else the first."""
    folder = os.path.join(root, folder)
    present = {
        (stem, ending.lower()): stem + ending for stem, ending in map(os.path.splitext, os.listdir(folder))
    }
    paths = PackedPaths()
    for name in names:
        matches = (present[name, ending] for ending in endings if (name, ending) in present)
        paths.append(os.path.join(folder, next(matches, name + endings[0])))
    return paths
