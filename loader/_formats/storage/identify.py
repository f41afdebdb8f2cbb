"""Tells by its first bytes that a file is not what a reader expects, and what to do about that."""

from __future__ import annotations

import re

from loader._core.errors import DataError

_KINDS = {
    "lfs": (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the data. Run `git lfs pull` in its repository",
    ),
    "parquet": (rb"PAR1[\x00-\x1f]", "a Parquet file. Use read_parquet"),
    "arrow": (rb"ARROW1\x00\x00|\xff{4}.{3}\x00", "an Arrow file. Use read_arrow"),
    "zip": (rb"PK\x03\x04", "a zip archive. Unpack it or, if it is a spreadsheet, save it as CSV"),
    "lz4": (rb"\x04\x22\x4d\x18", "compressed with LZ4. Unpack it, or use gzip, zstd, bzip2 or xz"),
    "zeros": (rb"\x00{256}", "zeros at its start, as a download that has not finished leaves it"),
    "html": (rb"(?i)\s*<(!doctype html|html)", "a web page, such as a server's error message"),
    "json": (rb'(\xef\xbb\xbf)?\s*(\[\s*\{|\[\s*\n|\{\s*\n\s*")', "one JSON document. Use read_json"),
}

ZEROS = bytes(256)
"""In text, this is room that a downloader has reserved and not filled."""

TEXT = ("html", "json")
"""The kinds that are also plain text."""


def is_web_page(head: bytes) -> bool:
    """Whether a file starts as HTML does."""
    return bool(re.match(_KINDS["html"][0], head))


def wrong_format(name: str, head: bytes, *accepted: str) -> DataError | None:
    """Return the fault of a file that starts as a known kind does, unless that kind is accepted."""
    for kind, (start, what) in _KINDS.items():
        if kind not in accepted and re.match(start, head, re.DOTALL):
            return DataError(f"{name}: It is {what}.")
    return None
