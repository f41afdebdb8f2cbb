"""Turns the state of a user's dataset or sampler into JSON and back, so that no checkpoint is unpickled."""

from __future__ import annotations

import base64
import collections
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

_SCALARS = frozenset({type(None), bool, int, float, str})
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}


def encode(state: object) -> str:
    """Return `state` as text, or raise TypeError for a value that would not come back as it is."""
    return json.dumps(_tagged(state), separators=(",", ":"))


def decode(text: str) -> Any:
    """Return a new copy of what `encode` was given."""
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    """Every JSON object in the result has one key, which names a type."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is list:
        return value if _SCALARS.issuperset(map(type, value)) else [_tagged(item) for item in value]
    if kind in (dict, collections.OrderedDict):
        return {kind.__name__: [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: _tagged(list(value))}
    if kind is collections.deque:
        return {"deque": [_tagged(list(value)), value.maxlen]}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        file = io.BytesIO()
        np.save(file, value, allow_pickle=False)
        return {"array" if kind is np.ndarray else "scalar": _tagged(file.getvalue())}
    if kind is torch.Tensor:
        return {"tensor": _tagged(value.numpy())}
    raise TypeError(f"it holds a value of type {kind.__name__}")


def _untagged(tagged: Mapping[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    match tag:
        case "dict":
            return dict(content)
        case "OrderedDict":
            return collections.OrderedDict(content)
        case "deque":
            return collections.deque(*content)
        case "bytes":
            return base64.b64decode(content)
        case "array" | "scalar":
            array = np.load(io.BytesIO(content), allow_pickle=False)
            return array if tag == "array" else array[()]
        case "tensor":
            return torch.from_numpy(content)
    return _COLLECTIONS[tag](content)
