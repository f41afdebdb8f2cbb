"""Converts dataset states of versions 1 and 2.

Version 1 counted steps, and version 2 added checkpoints. A checkpoint becomes a position whose pending rows
`owed_rows` makes again. The position keeps the old text for that, until those rows are delivered.
"""

from __future__ import annotations

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from loader._checkpoint.migrations.fingerprints import check_fingerprint
from loader._checkpoint.migrations.owed_rows import groups_of, owed_rows
from loader._checkpoint.migrations.sources import indexed_state, unread_work
from loader._checkpoint.migrations.version_2 import Checkpoint, Old, part_of, read, replayed_an_iterable
from loader._checkpoint.remaining import InHand, Standing, gather_in_hand, with_in_hand
from loader._checkpoint.sealing import check_sealed
from loader._checkpoint.state import VERSION, Cursor, dump, reading_a_checkpoint
from loader._checkpoint.text import pass_in, unpacked
from loader._core.dtypes import Array
from loader._core.settings import ErrorSamplesMode
from loader._operators.barrier.node import Barrier, BarrierState, scan_under
from loader._operators.base.node import ENDLESS, Engine, Node
from loader._operators.base.positions import BEGINNING, Pending, Position
from loader._operators.base.refs import RowRef
from loader._operators.base.streams import GeneratedStream, Stream, Stretch, as_block
from loader._operators.batch.node import Batch
from loader._operators.batch.options import Buckets
from loader._operators.chain import Concat, Repeat
from loader._operators.indexed import Dealt
from loader._operators.map_batches.node import Unbatch
from loader._operators.mix import Mix
from loader._operators.mix.timetable import MixState
from loader._operators.pack.node import Pack
from loader._operators.pack.sequences import Sequences
from loader._operators.pack.streams import InGroup, InSequence
from loader._operators.sample.node import Sample
from loader._operators.scan.buffer import ScanState
from loader._operators.shuffle.node import ShuffleBuffer, held_rows
from loader._operators.take import Take
from loader._plan.planner import Plan

_MARK = "version 2"
_VERSION_1 = {
    "version": 1,
    "fingerprint": "",
    "num_shards": [],
    "seed": 0,
    "seeded": False,
    "epoch": 0,
    "epochs_done": 0,
    "position": 0,
    "sampler_passes": [],
    "first_shards": 0,
    "dealt": 0,
    "checksum": 0,
}
# Version 1 drew its orders whole at any size, so its epoch goes on in such orders.
_ADDED_IN_2 = {"whole_orders": True, "shard_ids": [], "checkpoint": "", "handover": ""}
_KEPT = ("seed", "seeded", "epoch", "epochs_done", "position", "sampler_passes", "whole_orders")


def is_earlier(stored: object) -> bool:
    """Whether it is a state of version 1 or 2."""
    return isinstance(stored, Mapping) and stored.get("version") in (1, 2)


def with_earlier_keys(states: list[Any]) -> dict[str, Any]:
    """Some states in a dict with the keys of version 2, for a caller that reads only keys which it knows."""
    return {**_VERSION_1, **_ADDED_IN_2, "version": VERSION, "checkpoint": json.dumps(states)}


def states_in(stored: object) -> Any:
    """Undo `with_earlier_keys`. Anything else is returned as it is."""
    if not (isinstance(stored, Mapping) and stored.get("version") == VERSION and "handover" in stored):
        return stored
    with reading_a_checkpoint():
        return json.loads(stored["checkpoint"])


def upgraded(stored: Mapping[str, Any], pipeline: Node, outline: str, plan: Plan, engine: Engine) -> object:
    """An earlier state in the present version. Raises ValueError if it is from another pipeline."""
    if stored["version"] == 1:
        old = {**check_sealed(stored, _VERSION_1), **_ADDED_IN_2}
    else:
        old = dict(check_sealed(stored, {**_VERSION_1, **_ADDED_IN_2, "version": 2}))
    check_fingerprint(pipeline, plan.settings.error_samples_mode, old["fingerprint"])
    cursor = Cursor(**{name: old[name] for name in _KEPT}, earlier_orders=True, first_epoch=old["epoch"])
    cursor.lanes = max(old["num_shards"], default=1)
    if old["first_shards"]:
        ranks = old["first_shards"]
        history = (tuple(range(ranks)), (0,) * ranks), ((0,), (old["dealt"],))
        cursor.generation, cursor.start = 1, Position(state=Dealt(history, is_whole_plan=True))
    elif (old["checkpoint"] or old["handover"]) and not _is_replayed(plan):
        is_one_shard = len(old["num_shards"]) == len(old["shard_ids"]) == 1
        shard = (old["num_shards"][0], old["shard_ids"][0]) if is_one_shard else None
        with reading_a_checkpoint():
            frontiers, _, steps = unpacked(old["handover"]) if old["handover"] else ([], [], 0)
            cursor.generation = len(frontiers)
            current = cursor.pass_over(plan.root, shard)
            source = _MARK, json.dumps(current), old["checkpoint"], old["handover"]
            cursor.start = _Converter(plan, engine, source, steps).position()
    return dump(cursor, outline, old["num_shards"], old["shard_ids"])


def is_migrated(start: Position) -> bool:
    """Whether a position stands for the rows that a stream of an earlier version owed."""
    return bool(start.state) and start.state[0] == _MARK


def migrated_rows(plan: Plan, start: Position, engine: Engine) -> Stream:
    """The stream of such rows."""
    *source, number = start.state
    return _Owed(start, lambda: owed_rows(list(_read(plan, source).walk())[number], engine))


class _Owed(GeneratedStream):
    def __init__(self, start: Position, rows: Callable[[], list[RowRef]]) -> None:
        super().__init__(start)
        self._rows = rows

    def _generate(self) -> Generator[Stretch, None, None]:
        start = self.start
        yield Stretch(self._rows(), lambda count: start)


def _read(plan: Plan, source: Sequence[str]) -> Old:
    _, current, checkpoint, handover = source
    return read(
        plan.root,
        pass_in(json.loads(current)),
        plan.settings.error_samples_mode is ErrorSamplesMode.REPLACE,
        checkpoint,
        handover,
    )


def _is_replayed(plan: Plan) -> bool:
    """Whether to count steps instead: that runs the user's generator once, and gives the same rows."""
    has_replay = plan.root.has_replay or any(map(replayed_an_iterable, plan.nodes))
    return has_replay and not any(scan.shuffled for scan in plan.scans)


class _Converter:
    """Turns the streams of a checkpoint into a position. `steps` were taken on earlier numbers of ranks."""

    def __init__(self, plan: Plan, engine: Engine, source: tuple[str, ...], steps: int) -> None:
        self._engine, self._source, self._steps = engine, source, steps
        self._root = _read(plan, source)
        self._numbers = {id(old): number for number, old in enumerate(self._root.walk())}

    def position(self) -> Position:
        """That of the whole plan."""
        return self._of(self._root, np.arange(0))

    def _of(self, old: Old, owed: Array) -> Position:
        """The position of a stream whose consumer still needs the rows `owed`."""
        position = self._past_tails(old) if old.tails is not None else self._next(old)
        if not len(owed):
            return position
        places = tuple(old.checkpoint.pending.searchsorted(owed).tolist())
        rows = Pending(Position(state=(*self._source, self._numbers[id(old)])), places, old.current)
        return position._replace(pending=(rows, *position.pending))

    def _past_tails(self, old: Old) -> Position:
        """The tails' rows go to the operators that held them."""
        *begun, own = old.inputs
        counts = np.diff(old.checkpoint.pending.searchsorted([*old.checkpoint.array("firsts"), ENDLESS]))
        in_hand: InHand = defaultdict(list)
        for tail, reached in itertools.zip_longest(
            [*begun, *(old.tails or ())], counts[: len(begun)], fillvalue=0
        ):
            assert isinstance(tail, Old)
            position = self._of(tail, tail.checkpoint.pending[reached:])
            gather_in_hand(tail.node, Standing(tail.current, position), in_hand)
        return _given(own.node, self._of(own, np.arange(0)), in_hand)

    def _next(self, old: Old) -> Position:
        """The position after the last row that a stream had given."""
        node, at = old.node, old.checkpoint
        if node.positional is not None:
            dealt = indexed_state(old)
            return Position(at.start, dealt if dealt.history else ())
        if replayed_an_iterable(node):
            with contextlib.closing(self._engine.open(node, old.current, BEGINNING)) as stream:
                stream.drop(at.start)
                return stream.mark()()
        if node.is_replayed:
            return Position(at.start, (at.number("checksum"),) if at.start else ())
        if scan := scan_under(node):
            if not (at.start or old.history):
                return BEGINNING
            *_, bad = at.fields.get("begun", [0])
            return Position(at.start, (ScanState(bad=bad, work=unread_work(scan, old).to_state()), 0))
        if isinstance(node, Repeat | Concat):
            return self._of_chain(old)
        state, held = self._held_by(old)
        inputs = tuple(self._of(below, held) for below in old.inputs)
        if isinstance(node, Sample) and node.shard:
            inputs = (Position(at.input().start, inputs=inputs),)
        steps = self._steps if isinstance(node, Take) else 0
        return Position(at.start + steps, state, inputs)

    def _of_chain(self, old: Old) -> Position:
        """After a change of ranks, every repetition that an old rank had begun has a start of its own."""
        reached = (
            at[0] for ranks in old.history for rank in ranks for at in rank.values() if at[0] != ENDLESS
        )
        later = (
            part_of(old.node, old.current, part, Checkpoint(), old.history)
            for part in range(old.parts[-1] + 1, max(reached, default=0) + 1)
        )
        inputs = (self._of(part, np.arange(0)) for part in (old.inputs[-1], *later))
        return Position(old.checkpoint.start, (old.parts[-1],), tuple(inputs))

    def _held_by(self, old: Old) -> tuple[tuple[Any, ...], Array]:
        """An operator's state, and the rows of its input that it holds."""
        node, at, below = old.node, old.checkpoint, old.checkpoint.input()
        nothing: tuple[tuple[Any, ...], Array] = (), np.arange(0)
        match node:
            case Mix():
                rows = tuple(at.input(number).start for number in range(len(node.inputs)))
                return MixState(taken=rows, total=sum(rows), rows=rows), nothing[1]
            case Barrier():
                # The chunks before its next row are run again, as far back as none is missing.
                is_last_run = below.start - below.pending == np.arange(len(below.pending), 0, -1)
                again = below.pending[is_last_run] if at.number("owed") or not node.is_batched else nothing[1]
                reached = below.start - bool(at.number("owed"))
                state = BarrierState(
                    reached, below.start - len(again), bool(at.number("large")), at.number("bad")
                )
                return state, again
            case ShuffleBuffer() if at.start:
                length = at.number("length") or None
                held = held_rows(at.start, node.size, node.shuffle_seed(old.current), length)
                return (length,) if length else (), np.sort(held)
            case Batch(size=Buckets()) if len(at.pending):
                groups = groups_of(node, owed_rows(old.inputs[0], self._engine))
                return (), np.delete(below.pending, np.concatenate(groups[: len(at.pending)]))
            case Batch(size=Buckets()):
                return (), below.pending
            case Unbatch() if at.start:
                used, length = at.start - at.fields["firsts"][-1], at.fields["counts"][-1]
                return ((used, length), below.pending[-1:]) if used < length else nothing
            case Pack(method="split") if used := at.number("used"):
                (cut,) = owed_rows(old.inputs[0], self._engine)[-1:]
                length = Sequences.of(node.spec, as_block([cut]), below.pending[-1:]).total
                return InSequence(used, length - used), below.pending[-1:]
            case Pack(method="best_fit") if at.fields.get("lines"):
                first, end, start, stop, _ = at.array("lines").reshape(5, -1)[:, -1].tolist()
                if end > at.start:
                    return InGroup(at.start - first, end - first, stop - start), np.arange(start, stop)
        return nothing


def _given(node: Node, position: Position, in_hand: InHand) -> Position:
    """A position at which the rows in hand come first, at each node from this one down."""
    if node.positional is None and not scan_under(node):
        if not node.has_stream:
            position = _given(node.input, position, in_hand)
        else:
            inputs = list(position.inputs or (BEGINNING,) * len(node.inputs))
            for number, child in enumerate(node.inputs):
                inputs[number] = _given(child, inputs[number], in_hand)
            position = position._replace(inputs=tuple(inputs))
    return with_in_hand(node, position, in_hand)
