"""Gathers the rows of one round from the parts in a scan's buffer, a few at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loader._core import columnar, table
from loader._core.dtypes import Array
from loader._core.ragged import Ragged, gatherer
from loader._core.table import Table
from loader._operators.base.refs import Block

Take = Callable[[Array], Any]


def round_of(blocks: Sequence[Block], spans: Sequence[slice]) -> Callable[[Array], Block]:
    """Return `take(places)`, which gives rows of these spans of some blocks, counted as if they were joined.

    Vectors of numbers are copied only when they are taken, so that no step waits for a whole round.
    """
    origins = np.concatenate([block.origins[span] for block, span in zip(blocks, spans, strict=True)])
    take = _taker([block.columns[0] for block in blocks], spans, columnar.concatenated)
    return lambda places: Block([take(places)], origins[places])


def _taker(parts: Sequence[Any], spans: Sequence[slice], join: Callable[[list[Any]], Any]) -> Take:
    first, are_alike = parts[0], len(set(map(type, parts))) == 1
    if are_alike and isinstance(first, Table) and len({tuple(part.fields) for part in parts}) == 1:
        takers = {
            key: _taker([part.fields[key] for part in parts], spans, table.concatenated)
            for key in first.fields
        }
        return lambda places: Table({key: take(places) for key, take in takers.items()})
    if are_alike and isinstance(first, Ragged) and len({part.flat.dtype for part in parts}) == 1:
        return gatherer(parts, spans)
    return functools.partial(table.taken, join([part[span] for part, span in zip(parts, spans, strict=True)]))
