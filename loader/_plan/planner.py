"""Decides what runs where.

Barriers divide a plan into subplans, and a subplan's work into tasks; neither depends on worker counts.
A task passes through its subplan's fused stages, each a group of stages fused in one place.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from loader._core.errors import Origin, pipeline_error
from loader._core.operation import reads_epoch
from loader._core.settings import Settings
from loader._operators.barrier.node import Barrier, inputs_in_subplan, walk_subplan
from loader._operators.base.node import Node, Stage, shards_of
from loader._operators.batch.node import Batch
from loader._operators.cache import Cached
from loader._operators.chain import Concat
from loader._operators.map import Map
from loader._operators.project import Project
from loader._operators.scan.node import Scan
from loader._operators.scan.origins import are_ambiguous, resolved
from loader._operators.source.node import Read
from loader._operators.take import Take
from loader._operators.zip import Zip
from loader._plan import rewrites
from loader._plan.lanes import can_have_lanes, in_lanes
from loader._plan.sharding import lanes_asked, never_empty

LOADED = -1
"""The fused stage of rows that exist before their subplan's tasks do: a stream's or a barrier's."""


@dataclass(frozen=True)
class Place:
    """Worker processes, or so many threads of the trainer process."""

    in_workers: bool
    threads: int = 1


WORKERS = Place(True)
TRAINER = Place(False)


@dataclass(frozen=True, eq=False)
class Subplan:
    """The nodes from `root` down to the next barriers."""

    number: int
    root: Node
    fused_stages: tuple[Place, ...]
    fused_stage_of: dict[Node, int]


class Plan:
    """A pipeline as it will run. Creating one checks the columns and the samplers.

    Attributes:
        lanes: The job's lanes: those of `shard()`, or else those that it is given, if the ranks divide them.
            Otherwise there is one for each rank.
    """

    def __init__(self, root: Node, settings: Settings, lanes: int = 0) -> None:
        for node in root.walk():
            _ = node.columns, node.length
        self.settings = settings
        self.root = rewrites.rewritten(root, settings.error_samples_mode)
        _refuse_stuck_schedules(self.root)
        ranks, asked = max(shards_of(root), default=(1, 0))[0], lanes_asked(root)
        counts = (asked, lanes) if can_have_lanes(self.root) else ()
        self.lanes = next((count for count in counts if count and not count % ranks), ranks)
        if self.lanes != ranks:
            self.root = in_lanes(self.root, self.lanes)
        self.root = never_empty(self.root)
        self.nodes = list(self.root.walk())
        self.numbers = {node: number for number, node in enumerate(self.nodes)}
        self.scans = [node for node in self.nodes if isinstance(node, Scan)]
        self.keeps_identities = are_ambiguous(self.nodes) or any(
            isinstance(node, Cached) for node in self.nodes
        )
        self.places: dict[Node, Place] = {}
        self._place(self.root)
        self._draw_into_workers(self.root, False)
        roots = [*(node.input for node in self.nodes if isinstance(node, Barrier)), self.root]
        self.subplans = {node: self._subplan(number, node) for number, node in enumerate(roots)}

    @cached_property
    def pool_size(self) -> int:
        """The number of worker processes, which may be none."""
        stages = [node for node, place in self.places.items() if place.in_workers and isinstance(node, Stage)]
        asked = [
            node.request.workers or 0 for node in stages if self.settings.pool_size or not _only_follows(node)
        ]
        if not asked:
            return 0
        asked += [count for node in stages if (count := node.request.workers or 0) > 1]
        if self.settings.pool_size is not None:
            return self.settings.pool_size
        return max(asked) or self.settings.num_parallel_workers

    def resolved(self, origin: Origin) -> tuple[Origin, str]:
        """An origin as users know it, and its place if it is in a corpus."""
        return resolved([scan.corpus for scan in self.scans], origin)

    def _place(self, node: Node) -> tuple[Place, bool]:
        """Place a tree. Return where its rows end up, and whether its last work was done in workers."""
        below = [self._place(child) for child in node.inputs]
        after_workers = any(in_workers for _, in_workers in below)
        neighbour = max((place for place, _ in below), key=_strength, default=TRAINER)
        if isinstance(node, Barrier):
            return TRAINER, after_workers
        if isinstance(node, Stage):
            neighbour = self._choose(node, neighbour, after_workers)
            if node.user_code or neighbour.in_workers:
                after_workers = neighbour.in_workers
        if _does_work(node):
            self.places[node] = neighbour
        return neighbour, after_workers

    def _choose(self, stage: Stage, neighbour: Place, after_workers: bool) -> Place:
        workers, processes = stage.request.workers, stage.request.processes
        works_on_items = stage.inputs and stage.input.has_items and stage.user_code
        if processes is None and (works_on_items or (isinstance(stage, Map) and stage.takes_keys)):
            processes = True  # under either library's defaults
        threads = Place(False, workers or self.settings.num_parallel_workers)
        if self.settings.pool_size is not None and processes is not False:
            workers, processes, threads = 2, True, Place(False, 2)  # whatever can run in workers does
        is_users = stage.user_code and self.settings.prefers_workers  # only workers seed what it draws
        if stage.concurrency and (isinstance(stage, Map) or stage.indexed):
            stays = processes is False or (isinstance(stage, Read) and workers == 1 and not is_users)
            return TRAINER if stays else WORKERS  # its calls have threads of their own
        if isinstance(stage, Read):
            if not stage.indexed:
                return TRAINER
            if processes is False:
                return threads
            return WORKERS if threads.threads > 1 or is_users else TRAINER
        if isinstance(stage, Batch) and not stage.user_code:
            return neighbour  # stacking costs less than moving the rows would
        if processes is False:
            if stage.user_code or (not neighbour.in_workers and (workers or 1) > 1):
                return threads
            return neighbour
        if processes or is_users or (workers or 1) > 1:
            return WORKERS
        if after_workers and (stage.user_code or isinstance(stage, Map)):
            return WORKERS
        return TRAINER if stage.user_code else neighbour

    def _draw_into_workers(self, node: Node, consumer_in_workers: bool) -> None:
        """Move built-in work into the workers that consume it, so that its rows need not travel."""
        if node in self.places:
            if consumer_in_workers and self.places[node] == TRAINER and self._can_move(node):
                self.places[node] = WORKERS
            consumer_in_workers = self.places[node].in_workers
        for child in node.inputs:
            self._draw_into_workers(child, consumer_in_workers and not isinstance(node, Barrier))

    def _can_move(self, node: Node) -> bool:
        if isinstance(node, Map):
            return not node.user_code
        return not any(member.user_code or not _is_made_by_index(member) for member in node.walk())

    def _subplan(self, number: int, root: Node) -> Subplan:
        # Stages in the trainer go first wherever a source of the user's could be among them. So the workers'
        # stages stay fused, and draw alike, whether that source has one worker or more.
        sources = [node for node in walk_subplan(root) if isinstance(node, Read) and node in self.places]
        if any(node.user_code or self.places[node] == TRAINER for node in sources):
            subplan = self._fused(number, root, [TRAINER])
            if 0 in subplan.fused_stage_of.values():
                return subplan
        return self._fused(number, root, [])

    def _fused(self, number: int, root: Node, fused_stages: list[Place]) -> Subplan:
        fused_stage_of: dict[Node, int] = {}
        for node in walk_subplan(root):
            fused = max((fused_stage_of[child] for child in inputs_in_subplan(node)), default=LOADED)
            if node in self.places:
                place = self.places[node]
                if place not in fused_stages[max(fused, 0) :]:
                    fused_stages.append(place)
                fused = fused_stages.index(place, max(fused, 0))
            fused_stage_of[node] = fused
        return Subplan(number, root, tuple(fused_stages), fused_stage_of)


def _refuse_stuck_schedules(root: Node) -> None:
    """Below a `take` that carries on, a barrier has one pass for all epochs, which is that of the first."""
    takes = (node for node in root.walk() if isinstance(node, Take) and node.carries_on)
    barriers = (node for take in takes for node in take.walk() if isinstance(node, Barrier))
    for node in (node for barrier in barriers for node in barrier.walk()):
        if isinstance(node, Map) and reads_epoch(node.steps):
            raise pipeline_error(
                "ByEpoch cannot tell the epoch here: this endless dataset makes its rows before take() "
                "divides them into epochs. Move this map, and the steps after it, behind the take().",
                node.label,
            )


def _does_work(node: Node) -> bool:
    return (
        node.indexed if isinstance(node, Read) else isinstance(node, Stage | Project | Zip | Concat | Cached)
    )


def _is_made_by_index(node: Node) -> bool:
    return not isinstance(node, Barrier) and not (isinstance(node, Read) and not node.indexed)


def _only_follows(stage: Stage) -> bool:
    """Whether a stage in the workers has no say in their number: a source moved there, or a plain batch."""
    if isinstance(stage, Read):
        return stage.request.workers == 1 and not stage.user_code
    return isinstance(stage, Batch) and not stage.user_code


def _strength(place: Place) -> tuple[bool, int]:
    return place.in_workers, place.threads
