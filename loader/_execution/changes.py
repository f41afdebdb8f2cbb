"""Notices that the trainer has changed an object of which the workers hold a copy."""

from __future__ import annotations

import itertools
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from loader._core import holdings

_SAMPLED = 256
_PLAIN = (str, bytes, int, float, type(None), np.generic)


def snapshot(objects: Iterable[object]) -> int:
    """A number that changes with the settings of these objects. Of long lists and arrays it has a sample."""
    return hash(tuple(_marks(list(objects))))


def _marks(root: object) -> Iterator[object]:
    for holder in holdings.reachable(root, (PurePath,)):
        if type(holder) in (list, tuple):
            members = [len(holder), *holder[:: 1 + len(holder) // _SAMPLED]]
        elif type(holder) in (dict, set):
            values = holder.values() if type(holder) is dict else holder
            members = [len(holder), *itertools.islice(values, _SAMPLED)]
        elif issubclass(type(holder), PurePath):
            members = [str(holder)]  # Its attributes are caches, which any use fills.
        else:
            members = list(holdings.held_by(holder))
        yield from map(_mark, members)


def _mark(value: Any) -> object:
    if issubclass(type(value), _PLAIN):
        return repr(value) if isinstance(value, float | np.generic) else hash(value)  # NaN has no one hash
    if type(value) is np.ndarray:
        return value.shape, zlib.crc32(value.flat[:: 1 + value.size // _SAMPLED].tobytes())
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None):
        return id(value), 0 if value.is_inference() else value._version  # which counts changes in place
    return id(value) if type(value) is types.FunctionType else type(value)
