"""`Opener`: builds the tree of streams for one pass over a node."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

from loader._engine import chunks, orders
from loader._engine.checkpoints import BEGINNING, Checkpoint
from loader._engine.corpora.shares import short_seed
from loader._engine.dispatch import Dispatcher
from loader._engine.epochs import EpochContext, Handover
from loader._engine.recovery import Recovery
from loader._engine.streams import counting, grouping, handover
from loader._engine.streams.barrier import BarrierStream, Producer
from loader._engine.streams.base import Stream
from loader._engine.streams.fetching import Fetcher
from loader._engine.streams.mixing import MixStream
from loader._engine.streams.packing import BestFitStream, SplitStream
from loader._engine.streams.replays import Replays, is_replayed
from loader._engine.streams.scanning import ScanStream, ScanTools
from loader._engine.streams.shuffling import ShuffleStream
from loader._engine.streams.sources import IndexedStream, ReplayedStream
from loader._engine.timing import TaskTimes
from loader._execution import failures
from loader._execution.runner import Runner
from loader._plan import nodes
from loader._plan.batching import Batch, Buckets, Unbatch, is_batched
from loader._plan.caching import Cached
from loader._plan.index_samplers import Shard, Share, Span
from loader._plan.mixing import Mix
from loader._plan.packing import Pack
from loader._plan.planner import Plan, walk_subplan
from loader._plan.scan import Scan

_REPLAY_CURE = (
    "A generator, a sampler or a filter in it must do the same each time an epoch is run: seed it, or give "
    "the source __getitem__ and __len__ and let the loader shuffle."
)


class Opener:
    """Opens a plan's nodes. Opening runs nothing."""

    def __init__(
        self,
        plan: Plan,
        runner: Runner,
        dispatcher: Dispatcher,
        recovery: Recovery,
        on_times: Callable[[TaskTimes], None] | None,
    ) -> None:
        self._plan, self._runner, self._dispatcher, self._recovery = plan, runner, dispatcher, recovery
        self._scans: dict[Scan, ScanStream] = {}  # the latest of each
        self._replays = Replays(plan, runner.watchdog, on_times)
        self._on_difference = functools.partial(
            failures.replay_differs, plan.settings, "The pipeline", _REPLAY_CURE
        )
        self._positional: dict[nodes.Node, nodes.Node | None] = {}
        self._producers = {
            subplan.root: Producer(
                subplan.number,
                functools.partial(dispatcher.finished, subplan),
                chunks.Pace(max(1, plan.pool_size)) if _can_join_chunks(subplan.root) else None,
                is_batched(subplan.root),
                recovery,
                self._on_difference,
            )
            for subplan in plan.subplans.values()
        }

    @property
    def held_bytes(self) -> int:
        """The size of the windows of corpora that are being yielded."""
        return sum(stream.held_bytes for stream in self._scans.copy().values())

    def open(self, node: nodes.Node, current: EpochContext, start: Checkpoint, logs: bool) -> Stream:
        """The stream of a pass from `start` on. Only with `logs` can it give checkpoints."""
        if current.handover is not None:
            return self._handed_over(node, current, current.handover, start, logs)
        if node not in self._positional:
            self._positional[node] = orders.positional(node)
        if (positional := self._positional[node]) is not None:
            positions = handover.positions_of(positional, node.draw_id, current)
            fields = {"source": [node.draw_id], "repetition": [current.latest_repetition]}
            return IndexedStream(start, positions, fields)
        if is_replayed(node):
            return ReplayedStream(
                start, self._replays.refs(node, current, self._anew), self._on_difference, logs
            )
        return self._over_inputs(node, current, start, logs)

    def _anew(self, node: nodes.Node, current: EpochContext, over_inputs: bool) -> Stream:
        return (self._over_inputs if over_inputs else self.open)(node, current, BEGINNING, False)

    def _over_inputs(self, node: nodes.Node, current: EpochContext, start: Checkpoint, logs: bool) -> Stream:
        def source() -> Stream:
            return self.open(node.input, current, start.input(), logs)

        def branch(number: int, at: Checkpoint) -> Stream:
            return self.open(node.inputs[number], current.branch(number), at, logs)

        def repetition(number: int, at: Checkpoint) -> Stream:
            return self.open(node.input, current.repetition(number), at, logs)

        match node:
            case nodes.Barrier(inputs=(Scan() as scan,)):
                return self._scanned(scan, current, start, logs)
            case nodes.Barrier():
                return BarrierStream(start, source(), self._producers[node.input], current, logs)
            case nodes.Take():
                return counting.SliceStream(start, source(), 0, node.count, logs)
            case nodes.Skip():
                return counting.SliceStream(start, source(), node.count, None, logs)
            case nodes.Sample(sampler=Span() as span):
                return counting.SliceStream(start, source(), span.start, span.limit, logs)
            case nodes.Sample(sampler=Shard() as shard):
                rows = self.open(node.input, current, start.input().input(), logs)
                even = shard.even if isinstance(shard, Share) else None
                share = grouping.ShareStream(start.input(), rows, shard.num_shards, shard.first, even)
                return counting.SliceStream(start, share, 0, shard.limit, logs)
            case nodes.Repeat():
                last_gap = -1 if current.dealing is None else current.dealing.last_repetition
                return counting.ChainStream(
                    start, counting.Parts(repetition, node.count, last_gap=last_gap), logs
                )
            case nodes.Concat():
                return counting.ChainStream(
                    start, counting.Parts(branch, len(node.inputs), names_parts=True), logs
                )
            case nodes.Zip():
                return counting.ZipStream(
                    start, *(branch(n, start.input(n)) for n in range(len(node.inputs)))
                )
            case nodes.ShuffleBuffer():
                return ShuffleStream(start, source(), node.size, orders.shuffle_seed(node, current))
            case nodes.FixedOrder():
                return self.open(node.input, current.fixed(node.seed), start, logs)
            case Batch(size=int() as size):
                return grouping.BatchStream(start, source(), size, node.drop_remainder, current.epoch)
            case Batch(size=Buckets() as buckets):
                return grouping.BucketStream(
                    start, source(), buckets, node.drop_remainder, current.epoch, logs
                )
            case Unbatch():
                return grouping.UnbatchStream(start, source(), self._on_difference, logs)
            case Mix():
                parts = [
                    self.open(part, current.mixed(n), start.input(n), logs)
                    for n, part in enumerate(node.inputs)
                ]
                has_cache = any(isinstance(member, Cached) for member in self._plan.nodes)
                return MixStream(start, parts, node, node.drains or current.is_tail, has_cache, logs)
            case Pack():
                kind = SplitStream if node.method == "split" else BestFitStream
                return kind(start, source(), node, self._on_difference, logs)
            case _:
                return self.open(node.input, current, start, logs)

    def _scanned(self, node: Scan, current: EpochContext, start: Checkpoint, logs: bool) -> Stream:
        # A tail goes on with its old shard's seed, which decides what a user's shards draw.
        seed = start.number("seed") or short_seed(orders.shuffle_seed(node, current))
        fetcher = Fetcher(node.corpus, seed, self._plan.subplans[node], self._dispatcher, self._runner.pool)
        stream = ScanStream(
            start, node, current, seed, ScanTools(fetcher, self._recovery, self._on_difference), logs
        )
        self._scans[node] = stream
        return stream

    def _handed_over(
        self, node: nodes.Node, current: EpochContext, handed: Handover, start: Checkpoint, logs: bool
    ) -> Stream:
        """The rest of an epoch that began on another number of shards."""
        if isinstance(node, nodes.Take):
            source = self.open(node.input, current, start.input(), logs)
            return counting.SliceStream(start, source, 0, max(0, node.count - handed.steps), logs)
        if handover.goes_on_below(node, self._plan):
            return self._over_inputs(node, current, start, logs)
        parts = [*handed.tails, None]

        def part(number: int, at: Checkpoint) -> Stream:
            context = handover.context_of(parts[number], handed, current, self._plan)
            return self.open(node, dataclasses.replace(context, handover=None), at, logs)

        def beginning(number: int) -> Checkpoint:
            return BEGINNING if (tail := parts[number]) is None else tail.checkpoint

        return counting.ChainStream(start, counting.Parts(part, len(parts), beginning), logs)


def _can_join_chunks(root: nodes.Node) -> bool:
    """Not if the user's code makes each reference, nor where a concat's error takes a whole task with it.

    Nor with a concurrent stage, whose tasks overlap, and whose time says nothing of their size.
    """
    return not any(
        isinstance(node, nodes.Concat)
        or is_replayed(node)
        or (isinstance(node, nodes.Stage) and node.concurrency)
        for node in walk_subplan(root)
    )
