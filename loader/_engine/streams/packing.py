"""The streams of `pack`. A checkpoint names the input rows whose tokens are not all delivered."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError, DatasetError, library_error
from loader._engine import sequences
from loader._engine.checkpoints import NO_ROWS, Checkpoint, Log, Wanted
from loader._engine.refs import Block, Refs
from loader._engine.sequences import Sequences
from loader._engine.streams.base import Stream, as_block
from loader._plan.packing import Pack

_ROWS_ASKED_FOR = 64
_RUN_TOKENS = 1 << 18

# Best fit packs groups of about so many rows. These decide its result, so they must never change.
_GROUP_ROWS, _FEWEST_GROUP_ROWS, _GROUP_TOKENS = 128, 16, 1 << 21


class _PackStream(Stream):
    def __init__(
        self, start: Checkpoint, source: Stream, node: Pack, on_difference: Callable[[], None], logs: bool
    ) -> None:
        super().__init__(start, source)
        self._node, self._on_difference = node, on_difference
        self._log = Log(5, logs)
        self._log.add(*start.array("lines").reshape(5, -1))
        self._rows_read = 0
        self._bad_row: DatasetError | None = None
        self._blocks = self._all_blocks()

    def close(self) -> None:
        super().close()
        self._blocks = iter(())

    @abstractmethod
    def _all_blocks(self) -> Iterator[Block]: ...

    def _more(self, count: int) -> Refs:
        return next(filter(None, self._blocks), [])

    def _reread(self) -> Sequences | None:
        """The input rows that the checkpoint has pending."""
        count = len(self.inputs[0].start.wanted.pending)
        rows = self.inputs[0].take(count) if count else []
        if len(rows) < count:
            self._on_difference()
        return Sequences.joining([self._converted(as_block(rows))]) if rows else None

    def _filled(self, held: Sequences | None, tokens: int) -> Sequences | None:
        """`held` and as many more input rows as it takes to have `tokens`, unless the input ends."""
        parts = [] if held is None else [held]
        total = sum(part.total for part in parts)
        while total < tokens:
            if self._bad_row is not None:
                raise self._bad_row
            if not (rows := self.inputs[0].read(_ROWS_ASKED_FOR)):
                break
            parts.append(self._converted(as_block(rows)))
            total += parts[-1].total
        return held if not parts or parts[-1] is held else Sequences.joining(parts)

    def _converted(self, block: Block) -> Sequences:
        """A block's rows, up to the first that cannot be packed. That one's error waits for its turn."""
        numbers = self.inputs[0].start.wanted.numbers(self._rows_read + np.arange(len(block)))
        self._rows_read += len(block)
        try:
            return Sequences.of(self._node, block, numbers)
        except DataError:
            good = []
        for place, origin in enumerate(block.origin_list()):
            try:
                good.append(Sequences.of(self._node, block[place : place + 1], numbers[place : place + 1]))
            except DataError as error:
                self._bad_row = library_error(error, self._node.label, origin)
                if not good:
                    raise self._bad_row from error
                break
        return Sequences.joining(good)


class SplitStream(_PackStream):
    """All tokens end to end, cut into rows.

    A line of its log has a row's number, its first input row and the tokens of that before it, and its last
    input row and the tokens of that up to its own end, or 0 if that is all of them.
    """

    def _all_blocks(self) -> Iterator[Block]:
        size, held, used = self._node.size, self._reread(), self.start.number("used")
        if held is not None:
            _, firsts, skipped, _, _ = self.start.array("lines").reshape(5, -1)
            if len(firsts):
                starts = held.offsets[held.numbers.searchsorted(firsts)] + skipped
                yield sequences.packed(self._node, held, sequences.split(held, starts, size))
            count = len(held.numbers)
            held = held.between(count - 1, count) if used else None
        while (held := self._filled(held, used + size)) is not None and used < held.total:
            count = max(1, min(held.total - used, _RUN_TOKENS) // size)
            yield self._cut(held, used + size * np.arange(count))
            if (used := used + size * count) > held.total:
                return
            first = int(held.offsets.searchsorted(used, "right")) - 1
            held, used = held.between(first, len(held.numbers)), used - int(held.offsets[first])

    def _cut(self, held: Sequences, starts: Array) -> Block:
        offsets, ends = held.offsets, np.minimum(starts + self._node.size, held.total)
        firsts, lasts = offsets.searchsorted(starts, "right") - 1, offsets.searchsorted(ends) - 1
        used = np.where(ends < offsets[lasts + 1], ends - offsets[lasts], 0)
        numbers = self._numbers(len(starts))
        self._log.add(numbers, held.numbers[firsts], starts - offsets[firsts], held.numbers[lasts], used)
        return sequences.packed(self._node, held, sequences.split(held, starts, self._node.size))

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        (source,), lines = self.inputs, np.array(self._log.read())
        end, used = source.start.wanted.start, self.start.number("used")
        if wanted.start > self.start.wanted.start:
            *_, last, used = lines[:, lines[0].searchsorted(wanted.start - 1)].tolist()
            end = last + 1
        lines = lines[:, lines[0].searchsorted(wanted.pending)]
        pending = np.union1d(_ranges(lines[1], lines[3] + 1), np.array([end - 1]) if used else NO_ROWS)
        if forgets:
            self._log.keep(lambda columns: wanted.has(columns[0]) | (columns[0] == wanted.start - 1))
        below = source.checkpoint(Wanted(end, pending), forgets)
        return Checkpoint(wanted, {"lines": lines.ravel(), "used": [used]}, [below])


class BestFitStream(_PackStream):
    """Packs one group of input rows after another.

    A line of its log has a group's first and end in the output, the same in the input, and its tokens.
    """

    def _all_blocks(self) -> Iterator[Block]:
        node, held = self._node, self._reread()
        for first, _, start, stop, tokens in (
            self.start.array("lines").reshape(5, -1).T.tolist() if held else ()
        ):
            assert held is not None
            group = held.between(*held.numbers.searchsorted([start, stop]))
            if group.total != tokens:
                self._on_difference()
            block = sequences.packed(node, group, sequences.best_fit(group, node.size))
            yield block.take(np.flatnonzero(self.start.wanted.has(first + np.arange(len(block)))))
        tokens = node.size * min(_GROUP_ROWS, max(_FEWEST_GROUP_ROWS, _GROUP_TOKENS // node.size))
        held = None
        while (held := self._filled(held, tokens)) is not None and held.total:
            count = min(int(held.offsets.searchsorted(tokens)), len(held.numbers))
            group, held = held.between(0, count), held.between(count, len(held.numbers))
            block, first = (
                sequences.packed(node, group, sequences.best_fit(group, node.size)),
                self._next_number(),
            )
            self._log.add(
                [first], [first + len(block)], group.numbers[:1], group.numbers[-1:] + 1, [group.total]
            )
            yield block

    def _checkpoint(self, wanted: Wanted, forgets: bool) -> Checkpoint:
        (source,), lines = self.inputs, np.array(self._log.read())
        lines = lines[:, lines[0] < wanted.start]
        end = int(lines[3].max(initial=source.start.wanted.start))
        has_pending = np.diff(wanted.pending.searchsorted(lines[:2]), axis=0)[0] > 0
        lines = lines[:, has_pending | (lines[1] > wanted.start)]
        if forgets:
            self._log.keep(lambda columns: np.isin(columns[0], lines[0]) | (columns[1] >= wanted.start))
        below = source.checkpoint(Wanted(end, _ranges(lines[2], lines[3])), forgets)
        return Checkpoint(wanted, {"lines": lines.ravel()}, [below])


def _ranges(starts: Array, stops: Array) -> Array:
    """The numbers of several ranges, one after another."""
    counts = stops - starts
    numbers: Array = (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
    return numbers
