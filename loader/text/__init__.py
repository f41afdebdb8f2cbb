"""Vocabularies, tokenizers and the operations on tokens of `mindspore.dataset.text`."""

from __future__ import annotations

import importlib
from typing import Any

from loader.text.conversion import ToNumber, to_bytes, to_str
from loader.text.tokenizers import PythonTokenizer, WhitespaceTokenizer, WordpieceTokenizer
from loader.text.tokens import AddToken, Lookup, Truncate
from loader.text.unbuilt import refuse
from loader.text.vocab import Vocab

__all__ = [
    "AddToken",
    "Lookup",
    "PythonTokenizer",
    "ToNumber",
    "Truncate",
    "Vocab",
    "WhitespaceTokenizer",
    "WordpieceTokenizer",
    "to_bytes",
    "to_str",
]

_ALIASES = ("transforms", "utils")


def __getattr__(name: str) -> Any:
    if name in _ALIASES:
        return importlib.import_module(f"{__name__}.{name}")
    raise refuse(__name__, name)
