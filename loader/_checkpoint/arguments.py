"""The arguments of a user's function that decide what it makes of a row, as far as they can be seen."""

from __future__ import annotations

import functools
import json
import os
import zlib
from collections.abc import Iterator
from typing import Any

from loader._core import holdings
from loader._operators.base.node import Node
from loader._operators.source.node import Read

_LONGEST = 60


def arguments_of(node: Node) -> list[str]:
    """The plain values that `functools.partial` has bound for a node's functions, and their tokenizers."""
    is_source = isinstance(node, Read) or not node.inputs
    return [] if is_source else list(dict.fromkeys(_described(list(node.users_objects))))


def _described(functions: list[object]) -> Iterator[str]:
    for function in functions:
        if isinstance(function, functools.partial):
            given = [*(("", value) for value in function.args), *sorted(function.keywords.items())]
            yield from (
                f"{name}={value!r:.{_LONGEST}}".lstrip("=") for name, value in given if _is_plain(value)
            )
    for each in holdings.reachable(functions):
        if not isinstance(each, type) and callable(getattr(type(each), "get_vocab", None)):
            yield _vocabulary(each)
            return


def _is_plain(value: object) -> bool:
    if type(value) in (tuple, list) and isinstance(value, tuple | list):
        return len(value) <= _LONGEST and all(map(_is_plain, value))
    if type(value) is str:
        return os.sep not in value  # files may have moved
    return value is None or type(value) in (bool, int, float)


def _vocabulary(tokenizer: Any) -> str:
    vocabulary = tokenizer.get_vocab()
    checksum = zlib.crc32(json.dumps(sorted(vocabulary.items()), default=repr).encode())
    return f"a tokenizer of {len(vocabulary)} tokens with the checksum {checksum:08x}"
