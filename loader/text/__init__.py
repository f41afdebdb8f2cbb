"""MindSpore's vocabularies and simple tokenizers. For a pretrained model's tokenizer, use `Dataset.tokenize`.

These differences from `mindspore.dataset.text` are deliberate:

- `Dataset.build_vocab` returns the vocabulary.
- `Vocab.from_file` drops the CR of CRLF, and blank lines at the end.
- `WordpieceTokenizer` gives an unknown word one pair of offsets, and `PythonTokenizer` never cuts a token
  short.
- `ToNumber` refuses text such as "12abc", and `Lookup` refuses a wrong `unknown_token` when it is made.
"""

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
