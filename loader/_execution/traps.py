"""Warnings for programs that run, but most likely do not do what their author meant."""

from __future__ import annotations

from loader._execution.failures import logger
from loader._execution.stats import Meter
from loader._operators.base.node import Node, Stage
from loader._operators.map import Map
from loader._operators.sample import index_samplers
from loader._operators.sample.node import Sample
from loader._operators.scan.node import Scan
from loader._operators.shuffle.node import ShuffleBuffer
from loader._plan.planner import TRAINER, Plan

_LEAST_WAIT_SECONDS = 5.0
_LEAST_WAIT_SHARE = 0.5


class RepeatedShuffle:
    """Notices a sharded dataset that gets a new iterator for each epoch, and so the same order each time."""

    def __init__(self) -> None:
        self._finished: set[tuple[int | None, int]] = set()
        self._has_warned = False

    def note_epoch(self, plan: Plan, seed: int | None, epoch: int) -> None:
        """Hear that an iterator has been through the whole of the first epoch that it began by itself."""
        if (
            (seed, epoch) in self._finished
            and not self._has_warned
            and any(map(_is_shuffled_shard, plan.nodes))
        ):
            self._has_warned = True
            logger.warning(
                "This sharded dataset gave the same rows in the same order twice, because each new iterator "
                "starts at epoch %d. Call dataset.set_epoch(epoch) before making one, or loop over one "
                "iterator or over the dataset itself. If the order does not matter, use shuffle=False.",
                epoch,
            )
        self._finished.add((seed, epoch))


def warn_of_uneven_steps(plan: Plan) -> None:
    """Warn if ranks that were meant to take equally many steps may not."""
    shares = [node.share for node in plan.nodes if isinstance(node, Scan) and node.share]
    if plan.root.length is None and any(share.num_shards > 1 and share.even for share in shares):
        logger.warning(
            "The number of steps in this sharded pipeline is not known beforehand, so ranks may take "
            "different numbers, and distributed training would then hang. Use repeat() and take(steps), or "
            "pass even=None to shard() if the steps need not be equal."
        )


def _is_shuffled_shard(node: Node) -> bool:
    if isinstance(node, Scan):
        return bool(node.shuffled and node.share and node.share.num_shards > 1)
    if isinstance(node, Sample) and isinstance(node.sampler, index_samplers.Share):
        return any(map(_shuffles, node.walk()))
    return (
        isinstance(node, Sample) and isinstance(node.sampler, index_samplers.Shard) and node.sampler.shuffle
    )


def _shuffles(node: Node) -> bool:
    is_sampled = isinstance(node, Sample) and isinstance(node.sampler, index_samplers.Shuffled)
    return is_sampled or isinstance(node, ShuffleBuffer)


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
