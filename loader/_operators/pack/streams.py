"""The streams of `pack`. The input rows whose tokens are not all delivered are pending in their positions."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from loader._core.dtypes import Array
from loader._core.errors import DataError, DatasetError, library_error
from loader._operators.base.pending import Trail
from loader._operators.base.positions import Locate, Position
from loader._operators.base.streams import GeneratedStream, Stream, Stretch, as_block
from loader._operators.pack import sequences
from loader._operators.pack.sequences import PackSpec, Sequences

_ROWS_ASKED_FOR = 64


_STRETCH_TOKENS = 1 << 18


# Best fit packs groups of about so many rows. These decide its result, so they must never change.
_GROUP_ROWS, _FEWEST_GROUP_ROWS, _GROUP_TOKENS = 128, 16, 1 << 21


class InSequence(NamedTuple):
    """The state of a `SplitStream` that has cut a sequence. If that `is_last`, it reads no further one."""

    used: int
    left: int
    is_last: bool = False


class InGroup(NamedTuple):
    """The state of a `BestFitStream` that has delivered `used` of the `rows` that some `sequences` fill."""

    used: int
    rows: int
    sequences: int


class _PackStream(GeneratedStream):
    def __init__(
        self, start: Position, source: Stream, trail: Trail, spec: PackSpec, differs: Callable[[], None]
    ) -> None:
        super().__init__(start, source)
        self._trail, self._spec, self._differs = trail, spec, differs
        self._bad_row: DatasetError | None = None

    def _filled(self, held: Sequences | None, tokens: int) -> Sequences | None:
        """`held` and as many more input rows as it takes to have `tokens`, unless the input ends."""
        parts = [] if held is None else [held]
        total = sum(part.total for part in parts)
        self._trail.prune(lambda: np.arange(0) if held is None else held.numbers)
        while total < tokens:
            if self._bad_row is not None:
                raise self._bad_row
            if not (stretch := self.inputs[0].read(_ROWS_ASKED_FOR)):
                break
            parts.append(self._converted(stretch))
            total += parts[-1].total
        return held if not parts or parts[-1] is held else Sequences.joining(parts)

    def _converted(self, stretch: Stretch) -> Sequences:
        """Input rows, up to the first that cannot be packed. That one's error waits for its turn."""
        block, numbers = as_block(stretch.rows), self._trail.length + np.arange(len(stretch))
        self._trail.add(len(stretch), stretch.at)
        try:
            return Sequences.of(self._spec, block, numbers)
        except DataError:
            good = []
        for place, origin in enumerate(block.origin_list()):
            try:
                good.append(Sequences.of(self._spec, block[place : place + 1], numbers[place : place + 1]))
            except DataError as error:
                self._bad_row = library_error(error, self._spec.label, origin)
                if not good:
                    raise self._bad_row from error
                break
        return Sequences.joining(good)


class SplitStream(_PackStream):
    """The stream of `pack(method="split")`: all tokens end to end, cut into rows."""

    def _generate(self) -> Generator[Stretch, None, None]:
        size, held = self._spec.size, None
        used, left, is_last = self.start.state or InSequence(0, 0)
        if used and (cut := self.inputs[0].take(1)):
            held = Sequences.joining([self._converted(cut)])
            if held.total != used + left:
                self._differs()
        while (held := held if is_last else self._filled(held, used + size)) and used < held.total:
            count = max(1, min(held.total - used, _STRETCH_TOKENS) // size)
            segments = sequences.split(held, used + size * np.arange(count), size)
            yield Stretch(sequences.packed(self._spec, held, segments), self._locator(held, used, is_last))
            if (used := used + size * count) > held.total:
                return
            first = int(held.offsets.searchsorted(used, "right")) - 1
            held, used = held.between(first, len(held.numbers)), used - int(held.offsets[first])

    def _locator(self, held: Sequences, used: int, is_last: bool) -> Locate:
        first, size, locate = self.made, self._spec.size, self._trail.locator()
        offsets, numbers = held.offsets, held.numbers

        def at(count: int) -> Position:
            end = min(used + count * size, int(offsets[-1]))
            last = int(offsets.searchsorted(end)) - 1
            left, reached = int(offsets[last + 1]) - end, int(numbers[last]) + 1
            state = InSequence(end - int(offsets[last]), left, is_last) if left else ()
            return Position(
                first + count, state, (locate(np.arange(reached - bool(left), reached), reached),)
            )

        return at


class BestFitStream(_PackStream):
    """The stream of `pack(method="best_fit")`, which packs one group of input rows after another."""

    def _generate(self) -> Generator[Stretch, None, None]:
        spec, held = self._spec, None
        resumed = InGroup(*self.start.state) if self.start.state else None
        tokens = spec.size * min(_GROUP_ROWS, max(_FEWEST_GROUP_ROWS, _GROUP_TOKENS // spec.size))
        while (held := self._filled(held, tokens)) is not None and held.total:
            count = min(int(held.offsets.searchsorted(tokens)), len(held.numbers))
            group, held = held.between(0, count), held.between(count, len(held.numbers))
            block = sequences.packed(spec, group, sequences.best_fit(group, spec.size))
            state = InGroup(resumed.used if resumed else 0, len(block), count)
            if resumed not in (None, state):
                self._differs()
            yield Stretch(block[state.used :], self._locator(state, group.numbers))
            resumed = None

    def _locator(self, state: InGroup, numbers: Array) -> Locate:
        first, locate, reached = self.made, self._trail.locator(), int(numbers[-1]) + 1

        def at(count: int) -> Position:
            if state.used + count == state.rows:
                return Position(first + count, inputs=(locate(numbers[:0], reached),))
            return Position(
                first + count, state._replace(used=state.used + count), (locate(numbers, reached),)
            )

        return at
