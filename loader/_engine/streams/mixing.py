"""The stream of `mix`, which interleaves whole blocks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loader._core.dtypes import Array
from loader._engine.checkpoints import Checkpoint, Log, Wanted
from loader._engine.refs import Block, Refs
from loader._engine.streams.base import Stream, as_block
from loader._plan.mixing import Mix

_ROWS_ASKED_FOR = 64
_LONGEST_RUN = 1 << 14


class MixStream(Stream):
    """Rows as they fall due. An input is read only when its turn has come, so its errors come in order.

    With `names_inputs`, each row's identity says which input it is from, as a cache needs.
    """

    def __init__(
        self,
        start: Checkpoint,
        inputs: Sequence[Stream],
        node: Mix,
        drains: bool,
        names_inputs: bool,
        logs: bool,
    ) -> None:
        super().__init__(start, *inputs)
        self._node, self._drains, self._names_inputs = node, drains, names_inputs
        self._taken = [source.start.wanted.start for source in inputs]
        self._live = set(range(len(inputs)))
        self._held: dict[int, Block] = {}
        self._log = Log(3, logs)  # each row's number, its input, and its number there
        for number, source in enumerate(inputs):
            rows = source.start.wanted.pending
            self._log.add(
                start.wanted.pending[start.array("inputs") == number], np.full(len(rows), number), rows
            )

    def close(self) -> None:
        super().close()
        self._held, self._live = {}, set()

    def _more(self, count: int) -> Refs:
        if self._made < len(self.start.wanted.pending):
            return self._pending_rows()
        node, held = self._node, self._held
        while self._live:
            # The first turn for which no row is at hand.
            turn = min(
                node.turn(n, self._taken[n] + min(len(held.get(n, ())), _LONGEST_RUN)) for n in self._live
            )
            due = node.rows_before(turn)
            if counts := {n: due[n] - self._taken[n] for n in sorted(self._live) if due[n] > self._taken[n]}:
                return self._interleaved(counts, turn[0])
            number = turn[1]
            if rows := self.inputs[number].read(_ROWS_ASKED_FOR):
                held[number] = self._block_of(number, rows)
            else:
                self._live = self._live - {number} if self._drains else set()
        return []

    def _interleaved(self, counts: dict[int, int], horizon: int) -> Block:
        node, blocks, times, rows = self._node, [], [], []
        for number, count in counts.items():
            block, first, steps = self._held[number], self._taken[number], np.arange(count)
            blocks.append(block[:count])
            times.append(node.turn(number, first)[0] - horizon + steps * (2 * node.periods[number]))
            rows.append(first + steps)
            self._held[number], self._taken[number] = block[count:], first + count
        order = np.concatenate(times).argsort(kind="stable")
        inputs = np.repeat(list(counts), list(counts.values()))
        self._log.add(self._numbers(len(order)), inputs[order], np.concatenate(rows)[order])
        return blocks[0] if len(blocks) == 1 else Block.joining(blocks).take(order)

    def _pending_rows(self) -> Block:
        inputs = self.start.array("inputs")
        blocks = [
            self._block_of(number, self.inputs[number].take(count))
            for number, count in enumerate(np.bincount(inputs).tolist())
            if count
        ]
        return Block.joining(blocks).take(inputs.argsort(kind="stable").argsort())

    def _block_of(self, number: int, rows: Refs) -> Block:
        block = as_block(rows)
        if not self._names_inputs:
            return block
        marks = zip(block.origin_list(), block.mark_list(), strict=True)
        named: list[tuple[int, object]] = [
            (checksum, (number, origin, identity)) for origin, (checksum, identity) in marks
        ]
        return Block(block.columns, block.origins, named)

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        numbers, inputs, rows = self._log.read()
        is_pending, is_past = np.isin(numbers, wanted.pending), numbers < wanted.start
        below, ends = [], np.empty(len(self.inputs), np.int64)
        for number, source in enumerate(self.inputs):
            own = inputs == number
            ends[number] = rows[own & is_past].max(initial=source.start.wanted.start - 1) + 1
            below.append(source.checkpoint(Wanted(int(ends[number]), rows[own & is_pending]), forgets))
        if forgets:
            self._log.keep(lambda columns: wanted.has(columns[0]) | (columns[2] == ends[columns[1]] - 1))
        in_order: Array = inputs[is_pending][numbers[is_pending].argsort()]
        return Checkpoint(wanted, {"inputs": in_order}, below)
