"""The fingerprint by which states of versions 1 and 2 know their pipeline and its files."""

from __future__ import annotations

import base64
import hashlib
import json
import zlib

import numpy as np

from loader._core.dtypes import Array
from loader._core.settings import ErrorSamplesMode
from loader._formats.corpus import Corpus
from loader._operators.base.node import Node
from loader._operators.sample.index_samplers import Scattered
from loader._operators.scan.node import Scan

# With more files than this, neighbours share a checksum, so that the state stays small.
_MOST_CHECKSUMS = 1024


def check_fingerprint(pipeline: Node, mode: ErrorSamplesMode, stored: str) -> None:
    """Raise ValueError unless a fingerprint is that of this pipeline and its files."""
    fingerprint, *checksums = stored.split(" ")
    facts: list[object] = [int(mode)]
    for node in pipeline.walk():
        facts += [[node.signature, len(node.inputs), node.columns], *node.details]
    is_same = fingerprint == hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
    if not is_same and any(map(_is_split_by_identity, pipeline.walk())):
        raise ValueError(
            "The state is of an earlier release, whose split() held out other rows of a corpus or a long "
            "stream. To go on with the same parts, write shuffle(10_000).split(sizes, randomize=False)."
        )
    if not is_same:
        raise ValueError(
            "The state is from another pipeline: its fingerprint differs, so the stages, their arguments, "
            "the columns, the source's length or the error mode have changed. A state of an earlier release "
            "cannot say which. Load it into the pipeline as it was, and save it again."
        )
    _check_files(pipeline, checksums)


def _is_split_by_identity(node: Node) -> bool:
    return isinstance(getattr(node, "part", None) or getattr(node, "sampler", None), Scattered)


def _check_files(root: Node, stored: list[str]) -> None:
    for corpus, text in zip(_corpora(root), stored, strict=True):
        if text == _summary(corpus):
            continue
        count, _, checksums = text.partition(",")
        files, size = corpus.files, _group_size(corpus)
        if count != str(len(files)):
            raise ValueError(
                f"The state was saved with {count} files, and now there are {len(files)}, from {files[0]} to "
                f"{files[-1]}. Give the same files to resume."
            )
        differs = np.frombuffer(base64.b64decode(checksums), "<u4") != _checksums(corpus)
        group = files[int(differs.argmax()) * size :][:size]
        named = group[0] if len(group) == 1 else f"One of the files from {group[0]} to {group[-1]}"
        raise ValueError(f"{named} has changed since the state was saved. Give the same files to resume.")


def _corpora(root: Node) -> list[Corpus]:
    return [node.corpus for node in root.walk() if isinstance(node, Scan)]


def _group_size(corpus: Corpus) -> int:
    return max(1, -(-len(corpus.files) // _MOST_CHECKSUMS))


def _checksums(corpus: Corpus) -> Array:
    size = _group_size(corpus)
    checksums = np.array(corpus.checksums, "<u4")
    return np.array(
        [zlib.crc32(checksums[at : at + size].data) for at in range(0, len(checksums), size)], "<u4"
    )


def _summary(corpus: Corpus) -> str:
    return f"{len(corpus.files)},{base64.b64encode(_checksums(corpus).tobytes()).decode()}"
