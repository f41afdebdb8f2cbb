"""Which layout a pipeline's errors have."""

from __future__ import annotations

from loader._core.errors import DatasetError, shortened
from loader._plan.planner import Plan


def worded_for(plan: Plan, error: DatasetError) -> DatasetError:
    """An error as the users of a plan see it. That of a pipeline of columns stays in MindSpore's layout."""
    if error._is_short or not any(node.has_items for node in plan.nodes):
        return error
    origin, place = plan.resolved(error.index if error.indices is None else error.indices)
    short = shortened(error, origin, place)
    if origin is None:  # a corpus's row may have a place and no index
        short.index = short.indices = None
    if isinstance(short.__cause__, DatasetError):
        short.__cause__ = worded_for(plan, short.__cause__)
    return short
