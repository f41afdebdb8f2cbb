"""Lists a folder that holds one folder of images per class."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from loader._core.errors import DataError
from loader._formats.images.labelled_files import LabelledFiles, PackedPaths

# What file managers, archivers and file servers leave behind, besides names that start with a dot.
_LITTER = frozenset(
    {
        *("thumbs.db", "ehthumbs.db", "ehthumbs_vista.db", "desktop.ini", "$recycle.bin"),
        *("system volume information", "__macosx", "icon\r", "@eadir", "lost+found", "__pycache__"),
    }
)
_DOWNLOAD_MARK = ":zone.identifier"
_NOTES = (".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".yml", ".html", ".log", ".xmp", ".aae")
# Also as in "seg_train", "Training", "test_set" and "val2017".
_SPLIT = re.compile(
    r"(.*[-_ ])?(?P<split>train|val|test|dev|eval)(ing|id|idation|uation)?"
    r"[-_ ]?(\d+|set|data|dataset|images|split)?",
    re.IGNORECASE,
)


def list_class_folders(
    root: str, extensions: tuple[str, ...], class_indexing: Mapping[str, int]
) -> LabelledFiles:
    """List every class's files, with classes and files in the order of their names' bytes.

    `extensions` are in lower case, with the dot. Empty `extensions` or `class_indexing` select all.
    """
    # macOS stores "é" as two code points, where a keyboard types one.
    wanted = {_composed(name): label for name, label in class_indexing.items()}
    folders = []
    for entry in _entries(root):
        if wanted and _composed(entry.name) not in wanted:
            continue
        if entry.is_dir():
            folders.append(entry.name)
        elif _is_broken_link(entry):
            # Passing over what may be a class would shift the labels of all later ones.
            raise DataError(f"{entry.path} is a link to {os.readlink(entry)}, which does not exist.")
    # Some may be absent: a validation set often lacks a class of the training set.
    if wanted and not folders:
        raise DataError(f"class_indexing names {list(wanted)!r:.200}, but {root} has no such folder.")
    labels = [wanted.get(_composed(name), position) for position, name in enumerate(folders)]
    paths, ends = PackedPaths(), []
    for folder in folders:
        for path in _walk(root, folder, {os.path.realpath(root)}):
            name = path.lower()
            if name.endswith(extensions) if extensions else not name.endswith(_NOTES):
                paths.append(path)
        ends.append(len(paths))
    if not paths:
        raise DataError(_explain_no_files(root, folders, extensions))
    classes = dict(class_indexing) or dict(zip(folders, labels, strict=True))
    return LabelledFiles(
        root, paths, np.repeat(np.array(labels, np.int32), np.diff([0, *ends])), None, classes
    )


def split_folders(root: str, folders: Sequence[str]) -> list[str]:
    """Return the class folders that look like parts of a dataset, such as train and val, if any do."""
    matches = [match for name in folders if (match := _SPLIT.fullmatch(name))]
    names = [match.string for match in matches]
    # A train is also a vehicle, and a test may be a class, so one such name alone is no evidence.
    are_several = len({match["split"].lower() for match in matches}) > 1
    are_most = 2 * len(names) > len(folders)
    if are_several and are_most:
        return names
    if are_several or (are_most and len(folders) == 1):
        return [name for name in names if any(entry.is_dir() for entry in _entries(os.path.join(root, name)))]
    return []


def _walk(root: str, folder: str, ancestors: set[str]) -> Iterator[str]:
    """Yield the files at any depth, relative to `root`. Links back to an enclosing folder are left out."""
    real = os.path.realpath(os.path.join(root, folder))
    if real in ancestors:
        return
    for entry in _entries(real):
        path = folder + os.sep + entry.name
        if entry.is_file() or _is_broken_link(entry):
            yield path
        elif entry.is_dir():
            yield from _walk(root, path, ancestors | {real})


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not _is_litter(entry.name.lower())]
    return sorted(kept, key=lambda entry: os.fsencode(entry.name))


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER or name.endswith(_DOWNLOAD_MARK)


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _explain_no_files(root: str, folders: list[str], extensions: tuple[str, ...]) -> str:
    if not folders:
        return f"{root} holds no folders. Images must be in one folder per class, such as cat/1.jpg."
    if extensions:
        return f"No file in the class folders of {root} has one of the extensions {list(extensions)}."
    return f"The class folders of {root} hold no images. To read files such as .txt, name them in extensions."
