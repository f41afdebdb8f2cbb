"""Makes the rows again that the streams of a version 2 checkpoint owed. They are few, so it makes lists."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from loader._checkpoint.migrations.sources import indexed_state, windows_in
from loader._checkpoint.migrations.version_2 import Checkpoint, Old, replayed_an_iterable
from loader._core.dtypes import Array
from loader._operators.barrier import chunks
from loader._operators.barrier.node import Barrier, scan_under
from loader._operators.base.node import ENDLESS, Engine
from loader._operators.base.positions import BEGINNING, Pending, Position
from loader._operators.base.refs import BatchRef, ConcatRef, RowRef, ZipRef
from loader._operators.base.streams import as_block
from loader._operators.base.tasks import Task, Tasks
from loader._operators.batch.grouping import buckets_of
from loader._operators.batch.node import Batch
from loader._operators.batch.options import Buckets
from loader._operators.chain import Concat, Repeat
from loader._operators.indexed import dealt
from loader._operators.map_batches.node import Unbatch, block_in
from loader._operators.mix import Mix
from loader._operators.pack import sequences
from loader._operators.pack.node import Pack
from loader._operators.pack.sequences import PackSpec, Sequences
from loader._operators.sample.index_samplers import Shard
from loader._operators.sample.node import Sample
from loader._operators.scan.buffer import Held, ScanState
from loader._operators.scan.work import Work
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.shuffle.order import buffered
from loader._operators.zip import Zip


def owed_rows(old: Old, engine: Engine) -> list[RowRef]:
    """The pending rows of a stream, in the order of their numbers."""
    node, at = old.node, old.checkpoint
    if not len(at.pending):
        return []
    if node.positional is not None:
        return dealt(node.positional, indexed_state(old), old.current.shard).order(old.current)(at.pending)
    if scan_under(node) or node.is_replayed or replayed_an_iterable(node):
        pending = tuple(_read_again(old))
        with contextlib.closing(engine.open(node, old.current, Position(pending=pending))) as stream:
            return list(stream.take(len(at.pending)).rows)
    inputs = [owed_rows(below, engine) for below in old.inputs]
    if old.tails is not None or isinstance(node, Repeat):
        return _of_parts(old, inputs)
    match node:
        case Concat():
            named = (
                [ConcatRef(part, ref) for ref in rows] for part, rows in zip(old.parts, inputs, strict=True)
            )
            return [ref for rows in named for ref in rows]
        case Zip():
            return list(map(ZipRef, zip(*inputs, strict=True)))
        case Mix():
            turns = list(map(iter, inputs))
            return [next(turns[number]) for number in at.fields["inputs"]]
        case Barrier():
            return _of_barrier(old, inputs[0], engine)
        case ShuffleBuffer():
            length = min(at.number("length", ENDLESS), node.size + at.start)
            numbers = buffered(length, node.size, node.shuffle_seed(old.current))(at.pending)
            return _at(inputs[0], at.input().pending.searchsorted(numbers))
        case Batch():
            groups = groups_of(node, inputs[0])
            numbered = zip(at.pending.tolist(), groups, strict=False)
            return [BatchRef(old.current.epoch, number, _at(inputs[0], group)) for number, group in numbered]
        case Sample(sampler=Shard() as shard):
            rounds = (
                inputs[0][first : first + shard.num_shards]
                for first in range(0, len(inputs[0]), shard.num_shards)
            )
            return [rows[shard.first % len(rows)] for rows in rounds]
        case Unbatch():
            blocks = zip(map(block_in, inputs[0]), at.fields["firsts"], strict=True)
            rows = (
                _at(list(block), np.flatnonzero(np.isin(first + np.arange(len(block)), at.pending)))
                for block, first in blocks
            )
            return [row for part in rows for row in part]
        case Pack():
            return _packed(node.spec, node.method, at, inputs[0])
    return inputs[0]


def groups_of(node: Batch, rows: list[RowRef]) -> list[Array]:
    """The places of the rows of each batch that some rows make, in the order of those batches."""
    places = np.arange(len(rows))
    if isinstance(node.size, int):
        return np.split(places, places[node.size :: node.size])
    assert isinstance(node.size, Buckets)
    buckets, groups = buckets_of(rows, node.size), []
    for bucket, size in enumerate(node.size.sizes):
        own = places[buckets == bucket]
        for group in np.split(own, range(size, len(own), size)) if len(own) else ():
            groups.append((int(group[-1]) if len(group) == size else len(rows) + bucket, group))
    return [group for _, group in sorted(groups, key=lambda pair: pair[0])]


def _at(rows: list[RowRef], places: Array) -> list[RowRef]:
    return [rows[place] for place in places.tolist()]


def _of_parts(old: Old, inputs: list[list[RowRef]]) -> list[RowRef]:
    """A tail may have had earlier rows pending than those that the chain above it had reached."""
    at, rows = old.checkpoint, []
    edges = at.pending.searchsorted([*at.fields["firsts"], ENDLESS])
    for own, count in zip(inputs, np.diff(edges).tolist(), strict=False):
        rows += own[:count]
    return rows


def _read_again(old: Old) -> Iterator[Pending]:
    numbers = old.checkpoint.pending
    if (scan := scan_under(old.node)) is None or replayed_an_iterable(old.node):
        yield Pending(BEGINNING, tuple(numbers.tolist()))
        return
    for first, portion in windows_in(scan.corpus, old.checkpoint.fields):
        own = numbers[(numbers >= first) & (numbers < first + portion.stop - portion.start)]
        if len(own):
            state = ScanState(buffer=(Held(portion, 1),), work=Work.joining([]).to_state())
            yield Pending(Position(first, (state, 0)), tuple(own.tolist()), old.current)


def _of_barrier(old: Old, refs: list[RowRef], engine: Engine) -> list[RowRef]:
    at, numbers = old.checkpoint, old.checkpoint.input().pending
    workplace = engine.workplace(old.node.input)
    single = old.node.is_batched or bool(at.number("large"))

    def tasks() -> Tasks:
        done = 0
        for start, count in chunks.chunks_of(numbers, single):
            yield Task(workplace.subplan, 0, old.current.seed, [(start, count)], refs[done : done + count])
            done += count

    rows: dict[int, RowRef] = {}
    done = 0
    for task in workplace.finished(tasks()):
        if task.error is not None:
            raise task.error
        for made in task.made():
            own = numbers[done : done + made.total]
            rows.update(zip((own if made.kept is None else own[made.kept]).tolist(), made.block, strict=True))
            done += made.total
    if not rows.keys() >= set(at.fields["sources"]):
        engine.differs()
    return [rows[number] for number in at.fields["sources"] if number in rows]


def _packed(spec: PackSpec, method: str, at: Checkpoint, refs: list[RowRef]) -> list[RowRef]:
    held = Sequences.joining([Sequences.of(spec, as_block(refs), at.input().pending)])
    lines = at.array("lines").reshape(5, -1)
    if method == "split":
        _, firsts, skipped, _, _ = lines
        starts = held.offsets[held.numbers.searchsorted(firsts)] + skipped
        return list(sequences.packed(spec, held, sequences.split(held, starts, spec.size)))
    rows = []
    for first, end, start, stop, _ in lines.T.tolist():
        group = held.between(*held.numbers.searchsorted([start, stop]))
        block = sequences.packed(spec, group, sequences.best_fit(group, spec.size))
        rows += _at(list(block), np.flatnonzero(np.isin(np.arange(first, end), at.pending)))
    return rows
