"""Warnings for programs that run, but most likely do not do what their author meant."""

from __future__ import annotations

from loader._execution.failures import logger
from loader._execution.stats import Meter
from loader._operators.base.node import Stage
from loader._operators.map import Map
from loader._plan.planner import TRAINER, Plan

_LEAST_WAIT_SECONDS = 5.0
_LEAST_WAIT_SHARE = 0.5


def could_use_workers(plan: Plan) -> bool:
    """Whether all stages run on one thread of the trainer, by default, on a machine with cores to spare."""
    stages = [node for node in plan.places if isinstance(node, Stage)]
    return (
        plan.settings.num_parallel_workers > 1
        and not plan.settings.debug_mode
        and all(place == TRAINER for place in plan.places.values())
        and all(stage.request.processes is not False for stage in stages)
        and any(stage.user_code or isinstance(stage, Map) for stage in stages)
    )


def warn_of_waiting(meter: Meter) -> bool:
    """Warn if the trainer has spent most of its time waiting for one thread. True if it did."""
    if meter.wait_seconds < max(_LEAST_WAIT_SECONDS, _LEAST_WAIT_SHARE * meter.seconds):
        return False
    logger.warning(
        "The loop has waited for data for %.0f of %.0f s, and every stage runs on one thread. Pass "
        "num_parallel_workers to the source or to the slow map. dataset.profile() shows which that is.",
        meter.wait_seconds,
        meter.seconds,
    )
    return True
