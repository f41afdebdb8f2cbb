"""Picks rows by the indices that a sampler gives, which may be the user's."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from loader._core.errors import pipeline_error, user_error
from loader._operators.base.node import Engine, Node
from loader._operators.base.orders import Order
from loader._operators.base.passes import Pass
from loader._operators.base.streams import Stream
from loader._operators.sample.index_samplers import out_of_range
from loader._operators.sample.user_sampler import UserSampler
from workers.executor import TaskStatus


def by_position(node: Node, current: Pass, source: Stream) -> tuple[int, Order]:
    """The length and the order of a pass. Unless the node is indexed, that reads all of its stream."""
    if node.indexed:
        return node.length or 0, node.order(current)
    refs = list(source)
    return len(refs), lambda positions: [refs[position] for position in positions.tolist()]


def users_picks(node: Node, sampler: UserSampler, n: int, current: Pass, engine: Engine) -> Iterator[Any]:
    """What a sampler of the user's yields in one pass over `n` rows."""
    watch = engine.watching(TaskStatus(engine.stage_of(node)))
    items = sampler.one_pass(n, current.dry_run)
    while True:
        try:
            with watch:
                item = next(items)
        except StopIteration:
            return
        except Exception as error:
            raise user_error(error, node.label) from error
        yield item


def checked_index(index: Any, n: int) -> int:
    """What a sampler of the user's gave, as the number of one of `n` rows."""
    try:
        position = operator.index(index)
    except TypeError:
        raise pipeline_error(
            f"A sampler must yield ints, got {type(index).__name__} {index!r:.80}."
        ) from None
    if not 0 <= position < n:
        raise out_of_range(position, n)
    return position
