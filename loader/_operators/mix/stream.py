"""The stream of a mix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loader._core import columnar
from loader._core.dtypes import Array
from loader._core.errors import DataError, DatasetError, library_error
from loader._core.ragged import Ragged
from loader._core.table import Table
from loader._operators.base.positions import Position
from loader._operators.base.refs import Block
from loader._operators.base.streams import Stream, Stretch, as_block
from loader._operators.item_steps import values_at
from loader._operators.mix.timetable import MixState, Phase, Turn

_LONGEST_STRETCH, _LARGEST_AMOUNT = 1 << 14, 1 << 17
# Each stretch costs a step for each input, so it takes about so many rows of each, if they are small.
_ROWS_PER_INPUT = 32
_STRETCH_BYTES = 2 << 20


class MixRules(NamedTuple):
    """The settings of a mix that its stream needs.

    Attributes:
        phases: With each start as one lane counts it.
        column: The one whose lengths are tokens, and `place` where it is if the rows are no items.
        by_tokens: Whether an amount is tokens, and not rows.
        names_inputs: Whether each row's identity says which input it is from, as a cache needs.
    """

    label: str
    phases: Sequence[Phase]
    drains: bool
    column: str | None
    place: int | None
    by_tokens: bool
    names_inputs: bool

    def tokens_in(self, block: Block) -> Array:
        """Those of each row. Unless the weights count them, a row without the column has none."""
        try:
            return _lengths(block, self.column, self.place) if self.column else np.zeros(len(block), np.int64)
        except (DataError, TypeError) as error:
            if self.by_tokens:
                advice = f"by={self.column!r} needs a sequence there in every row. Tokenize before the mix."
                raise library_error(DataError(f"{error} {advice}"), self.label) from error
            return np.zeros(len(block), np.int64)


class _Input:
    """One input, with the rows that have been read from it and are not due yet."""

    def __init__(self, source: Stream, rules: MixRules) -> None:
        self._source, self._rules = source, rules
        self.held, self.tokens = source.take(0), np.zeros(0, np.int64)
        self.error: DatasetError | None = None
        self.row_amount = 0.0 if rules.by_tokens else 1.0  # the mean, once a row has been seen

    @property
    def amounts(self) -> Array:
        """What each held row counts for."""
        return np.maximum(1, self.tokens) if self._rules.by_tokens else np.ones(len(self.held), np.int64)

    @property
    def amount_at_hand(self) -> int:
        """About how much it can give without making a row."""
        rows = min(len(self.held) + self._source.rows_at_hand, _LONGEST_STRETCH)
        return min(int(rows * self.row_amount), _LARGEST_AMOUNT)

    def fill(self, amount: int) -> int:
        """Hold at least this amount, unless the input ends or fails first. Return what it holds."""
        while (held := int(self.amounts.sum())) < amount and self.error is None:
            try:
                count = math.ceil((amount - held) / self.row_amount) if self.row_amount else 1
                if not (more := self._source.take(count, partly=True)):
                    break
                block = as_block(more.rows)
                self.tokens = np.append(self.tokens, self._rules.tokens_in(block))
            except DatasetError as error:
                self.error = error
                break
            self.held = Stretch.joining([*filter(None, [self.held]), Stretch(block, more.at)])
            self.row_amount = float(self.amounts.mean())
        return held

    def pop(self, count: int) -> None:
        """Let go of the first rows."""
        self.held, self.tokens = self.held.between(count, len(self.held)), self.tokens[count:]
        if not self.held:
            self.held = self._source.take(0)  # frees the rows


class MixStream(Stream):
    """The stream that gives each input's rows when they are due. An input's error comes in its turn."""

    def __init__(self, start: Position, inputs: Sequence[Stream], rules: MixRules) -> None:
        super().__init__(start, *inputs)
        state, zeros = MixState(*start.state), (0,) * len(inputs)
        self._rules, self._parts = rules, [_Input(source, rules) for source in inputs]
        self._state = state._replace(
            taken=state.taken or zeros, rows=state.rows or zeros, tokens=state.tokens or zeros
        )
        self._ended: set[int] = set()
        self._is_over, self._fewest_rows = False, 1

    def close(self) -> None:
        super().close()
        self._parts, self._is_over = [], True

    def _more(self, count: int) -> Stretch | None:
        while not self._is_over:
            phase = self._phase()
            live = [n for n, period in enumerate(phase.periods) if period and n not in self._ended]
            if not live:
                break
            horizon, filled = self._filled(phase, live)
            if stretch := self._interleaved(phase, horizon, filled):
                return stretch
        if self._failure is not None:
            raise self._failure
        return None

    def _phase(self) -> Phase:
        """The one that the next row is in. New weights count from nothing."""
        phases, state = self._rules.phases, self._state
        number = sum(phase.start <= state.total for phase in phases) - 1
        if number != state.phase:
            self._state = state._replace(taken=(0,) * len(state.taken), phase=number)
        return phases[number]

    def _filled(self, phase: Phase, live: list[int]) -> tuple[Turn, list[int]]:
        """Read the rows that are due before some turn. Return that turn, and the inputs that have them."""
        taken, parts = self._state.taken, self._parts
        dry = min(phase.turn(n, taken[n] + parts[n].amount_at_hand) for n in live)
        soonest, _ = min(phase.turn(n, taken[n]) for n in live)
        time_per_row = 2 / sum(1 / (phase.periods[n] * max(parts[n].row_amount, 1)) for n in live)
        longest = 2 * _LARGEST_AMOUNT * min(phase.periods[n] for n in live)
        horizon = max(dry, (soonest + 1 + min(int((self._fewest_rows - 1) * time_per_row), longest), 0))
        due, filled = phase.amounts_before(horizon), []
        for number in sorted(live, key=lambda number: phase.turn(number, taken[number])):
            if due[number] <= taken[number]:
                break
            filled.append(number)
            part = parts[number]
            if (reached := taken[number] + part.fill(due[number] - taken[number])) >= due[number]:
                continue
            if part.error is None and self._rules.drains:
                self._ended.update([] if part.held else [number])
            elif part.held or len(filled) > 1:  # the rows before its next turn come first
                horizon = phase.turn(number, reached)
                due = phase.amounts_before(horizon)
            else:
                self._is_over, self._failure = True, part.error
                return horizon, []
        return horizon, sorted(filled)

    def _interleaved(self, phase: Phase, horizon: Turn, filled: list[int]) -> Stretch | None:
        state, due = self._state, phase.amounts_before(horizon)
        times, givers, amounts, tokens, blocks = [], [], [], [], []
        for number in filled:
            part, own = self._parts[number], self._parts[number].amounts
            starts = own.cumsum() - own
            if count := int(starts.searchsorted(due[number] - state.taken[number])):
                first, _ = phase.turn(number, state.taken[number])
                times.append(first - horizon[0] + starts[:count] * (2 * phase.periods[number]))
                givers.append(np.full(count, number))
                amounts.append(own[:count])
                tokens.append(part.tokens[:count])
                blocks.append(self._block_of(number, as_block(part.held.rows)[:count]))
        if not blocks:
            return None
        order = np.concatenate(times).argsort(kind="stable")
        for later in self._rules.phases[state.phase + 1 :][:1]:
            totals = state.total + np.concatenate(amounts)[order].cumsum()
            order = order[: totals.searchsorted(later.start) + 1]
        given = _Given(*(np.concatenate(each)[order] for each in (givers, amounts, tokens)))
        first_row, marks = self.made, [part.held.at for part in self._parts]

        def at(count: int) -> Position:
            after = given.state_after(state, count)
            used = np.subtract(after.rows, state.rows).tolist()
            return Position(
                first_row + count, after, tuple(mark(n) for mark, n in zip(marks, used, strict=True))
            )

        self._state = given.state_after(state, len(order))
        for number in filled:
            self._parts[number].pop(self._state.rows[number] - state.rows[number])
        rows = blocks[0][: len(order)] if len(blocks) == 1 else Block.joining(blocks).take(order)
        fitting = _STRETCH_BYTES // (rows[:_ROWS_PER_INPUT].nbytes // min(len(rows), _ROWS_PER_INPUT) + 1)
        self._fewest_rows = max(1, min(4 * self._fewest_rows, _ROWS_PER_INPUT * len(marks), fitting))
        return Stretch(rows, at)

    def _block_of(self, number: int, block: Block) -> Block:
        if not self._rules.names_inputs:
            return block
        marks = zip(block.origin_list(), block.mark_list(), strict=True)
        named: list[tuple[int, object]] = [
            (checksum, (number, origin, identity)) for origin, (checksum, identity) in marks
        ]
        return Block(block.columns, block.origins, named)


class _Given(NamedTuple):
    """For each row of a stretch: its input, what it counts for, and its tokens."""

    givers: Array
    amounts: Array
    tokens: Array

    def state_after(self, before: MixState, count: int) -> MixState:
        def added(sums: tuple[int, ...], values: Array | None) -> tuple[int, ...]:
            more = np.bincount(self.givers[:count], None if values is None else values[:count], len(sums))
            return tuple(np.add(sums, more.astype(np.int64)).tolist())

        return before._replace(
            taken=added(before.taken, self.amounts),
            total=before.total + int(self.amounts[:count].sum()),
            rows=added(before.rows, None),
            tokens=added(before.tokens, self.tokens),
        )


def _lengths(block: Block, key: str, place: int | None) -> Array:
    column = block.columns[place or 0]
    if place is not None:
        field = column
    elif isinstance(column, Table) and key in column.fields:
        field = column.fields[key]
    else:
        field = [values_at(getattr(row, "value", None), (key,))[0] for row in columnar.values_of(column)]
    if isinstance(field, Ragged):
        return field.lengths
    return np.fromiter(map(len, columnar.values_of(field)), np.int64, len(block))
