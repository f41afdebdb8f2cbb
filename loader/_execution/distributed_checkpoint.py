"""The state that `torch.distributed.checkpoint` gets from an iterator.

It takes every value that is no tensor for one that all ranks share, stores a single rank's, and loads only
the keys that it is shown. So it gets the states of all ranks as one value, under keys that never change.
"""

from __future__ import annotations

import sys
import traceback
from typing import Any

from loader._checkpoint.migrations.dataset_states import with_earlier_keys
from loader._core import ranks
from loader._execution.team import Team

_PACKAGE = "torch.distributed.checkpoint"


def for_caller(state: dict[str, Any], team: Team | None) -> dict[str, Any]:
    """A state as it is, unless that package is asking for it."""
    if _PACKAGE not in sys.modules:
        return state
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    callers = {frame.f_globals.get("__name__"): frame for frame in frames}  # each module's outermost
    if f"{_PACKAGE}.state_dict_loader" in callers:
        return with_earlier_keys([])
    if (saver := callers.get(f"{_PACKAGE}.state_dict_saver")) is None:
        return state
    states = [state]
    if (world := ranks.world_group()) is not None and not saver.f_locals.get("no_dist"):
        group = (team and team.group) or saver.f_locals.get("process_group") or world
        states *= group.size()
        sys.modules["torch.distributed"].all_gather_object(states, state, group)
    if not state["num_shards"]:
        return with_earlier_keys(states)
    # The ranks of one copy of the model have the same shard.
    return with_earlier_keys(list({tuple(each["shard_ids"]): each for each in states}.values()))
