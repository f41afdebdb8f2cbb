"""What remains of an epoch at the positions of some ranks, and how it is dealt to another number of them.

Two things remain. The rows that no source has given yet are dealt anew. The rows that an old rank had read
and not delivered, such as those in its buckets, go to one new rank, which makes them as the old one did.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

from loader._operators.barrier.node import Barrier, scan_under
from loader._operators.base.node import ENDLESS, Node, RowWise, shards_of
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Pending, Position
from loader._operators.batch.node import Batch
from loader._operators.chain import Repeat
from loader._operators.indexed import Dealt
from loader._operators.iterable_scan import IterableScan
from loader._operators.map_batches.node import Unbatch
from loader._operators.mix import Mix
from loader._operators.mix.timetable import MixState
from loader._operators.pack.node import Pack
from loader._operators.scan.buffer import ScanState
from loader._operators.scan.node import Scan
from loader._operators.scan.work import Work
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.take import Take

_LANES_IN_A_GROUP = 16

InHand = dict[Node, list[Pending]]
"""Rows that are read and not delivered, by the node that gives them."""


class _NewLane(NamedTuple):
    """A corpus is dealt within `groups` of old and new lanes, so that a large job loads quickly."""

    lanes: int
    number: int
    groups: int


class Standing(NamedTuple):
    """Where one old rank stands in a node."""

    current: Pass
    position: Position

    def below(self, node: Node, number: int) -> Standing:
        """Where it stands in an input of `node`, which is no repeat."""
        position = self.position.input(number) if node.has_stream else self.position
        return Standing(node.pass_below(number, self.current, self.position), position)

    def in_repetition(self, number: int) -> Standing | None:
        """Where it stands in one pass of a repeat's input. None if it has finished that."""
        (latest,), inputs = self.position.state or (0,), self.position.inputs
        if number < latest:
            return None
        position = inputs[number - latest] if number - latest < len(inputs) else BEGINNING
        return Standing(self.current.repetition(number), position)

    @property
    def repetitions(self) -> range:
        """Those of a repeat in which it has a position."""
        (latest,) = self.position.state or (0,)
        return range(latest, latest + max(1, len(self.position.inputs)))


def redealt(root: Node, old: Sequence[Standing | None], shard: tuple[int, int]) -> Position:
    """Where a new lane starts. `old` has each old lane, or None for one that has finished the epoch."""
    in_hand: InHand = defaultdict(list)
    for standing in filter(None, old[shard[1] :: shard[0]]):
        gather_in_hand(root, standing, in_hand)
    # In an endless job it does not matter that one group has a little more left than another.
    groups = max(1, min(len(old), shard[0]) // _LANES_IN_A_GROUP) if root.length == ENDLESS else 1
    return _start_of(root, old, in_hand, _NewLane(*shard, groups))


def gather_in_hand(node: Node, standing: Standing, found: InHand) -> None:
    """Add the rows that an old rank has in hand, at this node and below it."""
    current, position = standing
    bare = position._replace(pending=())
    spent, rest = (0, ()) if _is_source(node) else node.unfinished(bare)
    found[node] += (rows._replace(current=rows.current or current) for rows in (*position.pending, *rest))
    if _is_source(node):
        return
    if isinstance(node, Repeat):
        for number in standing.repetitions:
            gather_in_hand(node.input, cast(Standing, standing.in_repetition(number)), found)
        return
    for number, child in enumerate(node.inputs):
        below = Standing(current, bare).below(node, number)
        gather_in_hand(child, below._replace(position=below.position.without_pending(spent)), found)


def with_in_hand(node: Node, position: Position, in_hand: InHand) -> Position:
    """A position at which the rows in hand at `node` come first. They are taken out of `in_hand`."""
    return position._replace(pending=(*in_hand.pop(node, ()), *position.pending))


def obstacle(root: Node) -> str | None:
    """Why what remains of a plan that is not indexed cannot be dealt anew, if it cannot."""
    while isinstance(root, RowWise) or (isinstance(root, Barrier) and root.is_batched):
        root = root.input
    return _obstacle_below(root.input if isinstance(root, Take) else root, 0)


def _obstacle_below(node: Node, repeats: int) -> str | None:
    if isinstance(scan_under(node), IterableScan):
        return "it has a generator or another source that can only be read in order"
    if _is_source(node):
        return None if shards_of(node) else "one of the parts of its mix is not sharded"
    repeats += isinstance(node, Repeat)
    if node.is_replayed:
        return "it has a generator, a sampler of the user's or a callable batch size"
    passes = RowWise | Barrier | Repeat | ShuffleBuffer | Batch | Unbatch | Mix | Pack
    if not isinstance(node, passes) or repeats > 1:
        return f"it has {node.label} over rows that cannot be reached by index"
    return next(filter(None, (_obstacle_below(child, repeats) for child in node.inputs)), None)


def _is_source(node: Node) -> bool:
    return node.positional is not None or scan_under(node) is not None


def _start_of(node: Node, old: Sequence[Standing | None], in_hand: InHand, lane: _NewLane) -> Position:
    begun = [standing for standing in old if standing is not None]
    if len(begun) == len(old) and all(standing.position == BEGINNING for standing in begun):
        start = BEGINNING
    elif node.positional is not None:
        start = _in_indexed(old)
    elif scan := scan_under(node):
        start = _in_scan(scan, old, lane)
    elif isinstance(node, Repeat):
        first = min(standing.repetitions.start for standing in begun)
        numbers = range(first, max(standing.repetitions.stop for standing in begun))
        passes = ([standing and standing.in_repetition(number) for standing in old] for number in numbers)
        start = Position(0, (first,), tuple(_start_of(node.input, each, in_hand, lane) for each in passes))
    else:
        inputs = tuple(
            _start_of(child, [standing and standing.below(node, number) for standing in old], in_hand, lane)
            for number, child in enumerate(node.inputs)
        )
        # A take goes on counting steps.
        steps = max(standing.position.number for standing in begun) if isinstance(node, Take) else 0
        state = _in_mix(old, lane) if isinstance(node, Mix) else ()
        start = Position(steps, state, inputs) if node.has_stream else inputs[0]
    return with_in_hand(node, start, in_hand)


def _in_mix(old: Sequence[Standing | None], lane: _NewLane) -> MixState:
    """The job's schedule goes on, and each old lane's counts go to one new lane."""
    states = [MixState(*standing.position.state) for standing in filter(None, old)]
    own = states[lane.number :: lane.lanes]
    rows, tokens = (
        zip(*filter(None, (getattr(each, name) for each in own)), strict=True) for name in ("rows", "tokens")
    )
    return MixState(
        total=sum(state.total for state in states) // lane.lanes,
        rows=tuple(map(sum, rows)),
        tokens=tuple(map(sum, tokens)),
        orders=states[0].orders,
    )


def _in_indexed(old: Sequence[Standing | None]) -> Position:
    history = Dealt(*next(filter(None, old)).position.state).history
    starts = tuple(ENDLESS if standing is None else standing.position.number for standing in old)
    if not history and not any(starts):
        return BEGINNING
    return Position(0, Dealt((*history, (tuple(range(len(old))), starts))))


def _in_scan(node: Scan, old: Sequence[Standing | None], lane: _NewLane) -> Position:
    place, group = divmod(lane.number, lane.groups)
    whole, rests = functools.cache(node.whole_work), []
    for current, position in filter(None, old[group :: lane.groups]):
        state, used = ScanState.of(position.state)
        work = node.own_work(current, whole) if state.work is None else Work.of(state.work)
        rests.append(state.remaining(work, node.seed_of(current), used))
    own = node.dealt(Work.joining(rests), (len(range(group, lane.lanes, lane.groups)), place))
    return Position(0, (ScanState(work=own.to_state()), 0))
