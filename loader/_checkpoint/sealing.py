"""The version and checksum by which a damaged or too new state is refused."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any

_MIXED = "Give torch.distributed.checkpoint the iterator itself, or it mixes the states of all ranks."


def sealed(fields: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Add the version and a checksum to strs, bools, ints from 0 and lists of such ints."""
    state = {"version": version, **fields}
    return {**state, "checksum": _checksum(state)}


def check_sealed(state: object, example: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `state` if it is intact, no newer than the sealed `example`, and has at least its fields."""
    if not isinstance(state, Mapping):
        raise TypeError(f"The state must be a dict from state_dict(), got {type(state).__name__}.")
    version, newest = state.get("version"), example["version"]
    if type(version) is int and version > newest:
        raise ValueError(
            f"The state has version {version}, which is newer than this release reads ({newest}). "
            "Upgrade batchloader."
        )
    for name, like in example.items():
        if name not in state:
            raise ValueError(f"The state is damaged: '{name}' is missing.")
        numbers = state[name] if isinstance(state[name], list) else [state[name]] * (type(like) is int)
        if type(state[name]) is not type(like) or not all(type(n) is int and n >= 0 for n in numbers):
            raise ValueError(f"The state is damaged: '{name}' is {state[name]!r:.80}.")
    if state["checksum"] != _checksum({name: state[name] for name in example if name != "checksum"}):
        raise ValueError(f"The state is damaged: its values do not match its checksum. {_MIXED}")
    return state


def _checksum(state: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(state, sort_keys=True).encode())
