"""Positions as short text: JSON, through zlib and base64."""

from __future__ import annotations

import base64
import itertools
import json
import zlib
from typing import Any

import numpy as np

from loader._core.randomness import Epoch
from loader._operators.base.passes import Pass
from loader._operators.base.positions import Pending, Position

_LARGEST_TEXT = 1 << 30


def packed(value: object) -> str:
    """A JSON value as short text."""
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()


def unpacked(text: str) -> Any:
    """Undo `packed`. Raises ValueError or `zlib.error` for any other text."""
    return json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST_TEXT))


def text_of(position: Position) -> str:
    """The stored form. The values of states are listed once each, since a position has many of them twice."""
    places: dict[str, int] = {}

    def listed(position: Position) -> list[Any]:
        state = [places.setdefault(json.dumps(value), len(places)) for value in position.state]
        pending = [
            [listed(rows.start), np.diff(rows.numbers, prepend=0).tolist(), rows.current]
            for rows in position.pending
        ]
        return [position.number, state, list(map(listed, position.inputs)), pending]

    tree = listed(position)
    return packed([tree, list(map(json.loads, places))])


def position_in(text: str) -> Position:
    """Undo `text_of`."""
    tree, listed = unpacked(text)
    values = _as_tuples(listed)

    def read(stored: list[Any]) -> Position:
        number, state, inputs, pending = stored
        rows = (
            Pending(read(start), tuple(itertools.accumulate(steps)), current and pass_in(current))
            for start, steps, current in pending
        )
        return Position(
            number, tuple(values[place] for place in state), tuple(map(read, inputs)), tuple(rows)
        )

    return read(tree)


def pass_in(stored: list[Any]) -> Pass:
    """A pass that has been through JSON."""
    current = Pass(*_as_tuples(stored))
    seed, epoch, *rest = current.seed
    return current._replace(seed=(seed, Epoch(epoch), *rest))


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if type(value) is list else value
