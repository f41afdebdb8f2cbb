"""Reads a manifest: one JSON object per line, each with a file, its usage and its labels."""

from __future__ import annotations

import json
import os
from array import array
from collections.abc import Mapping

import numpy as np

from loader._core import checks
from loader._core.errors import DataError
from loader._formats.images.labelled_files import LabelledFiles, PackedPaths
from loader._formats.text.lines import TextFile

USAGES = ("train", "eval", "inference")

# Lines for other tools are passed over. Any other word is refused, since a slip would lose a row.
_KNOWN_USAGES = (*USAGES, "test", "val", "valid", "validation")
_EXAMPLE = '{"source": "cat/1.jpg", "usage": "train", "annotation": [{"name": "cat"}]}'


def read_manifest(path: str, usage: str, class_indexing: Mapping[str, int]) -> LabelledFiles:
    """List the files of one usage that have a label, in `class_indexing` if that is not empty."""
    paths, labels, bounds = PackedPaths(), array("i"), array("q", [0])
    seen: dict[str, int] = {}
    usages: set[str] = set()
    trained: set[str] = set()
    others: set[str] = set()
    for number, _, _, line in TextFile(path, "utf-8", "Save the file as UTF-8.").lines():
        if line.isspace():
            continue
        try:
            entry = checks.instance("The line", json.loads(line), dict)
            entry_usage = _text(entry, "usage").strip().lower()
            if entry_usage not in _KNOWN_USAGES:
                raise ValueError(f'"usage" must be one of {_KNOWN_USAGES}, got {entry_usage!r:.80}.')
            usages.add(entry_usage)
            (trained if entry_usage == "train" else others).update(_names_in(entry))
            if entry_usage != usage:
                continue
            annotations = checks.instance('"annotation"', entry.get("annotation"), list)
            names = [_text(checks.instance("An annotation", item, dict), "name") for item in annotations]
            if names := [name for name in names if not class_indexing or name in class_indexing]:
                paths.append(_text(entry, "source"))
                labels.extend(seen.setdefault(name, len(seen)) for name in names)
                bounds.append(len(labels))
        except (TypeError, ValueError, RecursionError) as error:
            cause = (
                f"Invalid JSON at column {error.colno}." if isinstance(error, json.JSONDecodeError) else error
            )
            raise DataError(f"{path}, line {number}: {cause} Each line must be like {_EXAMPLE}") from error
    if usage not in usages:
        raise DataError(f"{path} has no line with the usage {usage!r}. It has {sorted(usages)}.")
    if not paths:
        where = " that is in class_indexing" if class_indexing else ""
        raise DataError(f"In {path}, no line with the usage {usage!r} has a label{where}.")
    # A label means the same in every usage: the classes of "train" come first, and then all others.
    numbers = class_indexing or {name: n for n, name in enumerate(sorted(trained) + sorted(others - trained))}
    classes = {name: numbers[name] for name in sorted(trained | seen.keys()) if name in numbers}
    return LabelledFiles(
        _root(path, paths[0]),
        paths,
        np.array([classes[name] for name in seen], np.int32)[np.asarray(labels)],
        None if len(labels) == len(paths) else np.asarray(bounds),
        classes,
    )


def _names_in(entry: dict[str, object]) -> list[str]:
    """The class names of a line, which need not be well formed unless its usage is read."""
    annotations = entry.get("annotation")
    items = annotations if isinstance(annotations, list) else []
    return [item["name"] for item in items if isinstance(item, dict) and isinstance(item.get("name"), str)]


def _text(entry: dict[str, object], key: str) -> str:
    if entry.get(key, "") == "":
        raise ValueError(f'"{key}" is missing or empty.')
    return checks.instance(f'"{key}"', entry[key], str)


def _root(manifest: str, first_source: str) -> str:
    """Relative paths start at the working folder, as in MindSpore, if the first file is there."""
    return os.getcwd() if os.path.exists(first_source) else os.path.dirname(manifest)
