"""Moves a position from the pipeline that it was taken in to a changed one.

It follows both outlines down to the sources, which go on where they were. Rows that an operator had read and
not delivered stay pending if its input can still give them. Otherwise that input goes back to the first of
them, so none is lost.
"""

from __future__ import annotations

import functools

import numpy as np

from loader._checkpoint.changes import matched_inputs
from loader._checkpoint.migrations.dataset_states import is_migrated
from loader._checkpoint.moving_files import as_it_was_read, has_same_files, moved_scan
from loader._checkpoint.outline import Outline
from loader._operators.barrier.node import BarrierState
from loader._operators.base.passes import Pass
from loader._operators.base.positions import BEGINNING, Pending, Position
from loader._operators.mix.timetable import MixState

# These only count their input's rows, and these also hold some. Any of them can be added or removed.
_COUNTERS, _HOLDERS = ("batch", "take"), ("barrier", "groups", "pack", "unbatch", "buffer")


class Mover:
    """Moves positions from one outline to another. With `as_before`, one must give the rows that it gave."""

    def __init__(self, old: Outline, new: Outline) -> None:
        self._old, self._new = old, new
        self._has_same_mode = old.numbers["mode"] == new.numbers["mode"]
        self._matches = functools.cache(matched_inputs)
        self._gives_same_rows = functools.cache(self._compare)
        self._is_unchanged = functools.cache(self._is_equal)

    def moved(self, position: Position, current: Pass) -> Position:
        """That of one lane of the whole pipeline."""
        return self._moved(self._old, position, self._new, current, False)

    def _moved(self, old: Outline, at: Position, new: Outline, current: Pass, as_before: bool) -> Position:
        while old.kind == "rows":
            old = old.inputs[0]
        while new.kind == "rows":
            new, current = new.inputs[0], new.node.input_pass(0, current)
        if self._is_unchanged(old, new):
            return at
        pending: list[Pending] = []
        if at.pending and self._gives_same_rows(old, new):
            pending = [self._moved_rows(old, rows, new, current) for rows in at.pending]
            at = at._replace(pending=())
        elif at.pending and not _is_added(old, new):
            at = _lowered(old, at) or _rewound(old, at)
            return self._moved(old, at, new, current, as_before)
        frontier = self._frontier(old, at, new, current, as_before)
        return frontier._replace(pending=(*pending, *frontier.pending))

    def _moved_rows(self, old: Outline, rows: Pending, new: Outline, current: Pass) -> Pending:
        if is_migrated(rows.start):
            raise _too_early(old)
        start = self._moved(old, rows.start, new, rows.current or current, True)
        numbers = tuple(number + start.number - rows.start.number for number in rows.numbers)
        return Pending(start, numbers, rows.current or current)

    def _frontier(self, old: Outline, at: Position, new: Outline, current: Pass, as_before: bool) -> Position:
        if _is_added(old, new) and new.kind == "mix":
            return self._in_mix(old, at, new, current, as_before)
        if _is_added(old, new):
            below = self._moved(old, at, new.inputs[0], new.node.input_pass(0, current), as_before)
            return _collapsed(new, _fresh(new, below), current)
        if old.kind == new.kind == "scan":
            if any(old.numbers[name] != new.numbers[name] for name in ("is_sharded", "part")):
                raise _obstacle(old, new)
            if as_before:
                return as_it_was_read(old, at)
            return moved_scan(old, at, new, current, self._has_same_mode)
        if (old.is_indexed and new.is_indexed and has_same_order(old, new)) or (
            old.kind == new.kind == "other" and self._gives_same_rows(old, new) and _has_same_shape(old, new)
        ):
            return at
        if old.is_indexed:
            if (spelt_out := old.spelt_out(at, current)) is None:
                raise _obstacle(old, new)
            at = spelt_out
        if old.kind != new.kind and old.kind in (*_COUNTERS, *_HOLDERS):
            return self._moved(old.inputs[0], _unspent(old, at), new, current, as_before)
        if old.kind != new.kind or old.kind == "other":
            raise _obstacle(old, new)
        if old.kind == "mix":
            return self._in_mix(old, at, new, current, as_before)
        if old.kind in _HOLDERS and not self._gives_same_rows(old, new):
            return _fresh(
                new, self._moved(old.inputs[0], _unspent(old, at), new.inputs[0], current, as_before)
            )
        return _collapsed(new, at._replace(inputs=self._inputs(old, at, new, current, as_before)), current)

    def _inputs(
        self, old: Outline, at: Position, new: Outline, current: Pass, as_before: bool
    ) -> tuple[Position, ...]:
        positions = at.inputs or (BEGINNING,) * (len(old.inputs) if old.kind == "zip" else 1)
        (first,) = at.state if at.state and old.kind in ("repeat", "concat") else (0,)
        if len(new.inputs) < len(old.inputs) or (old.kind == "zip" and len(new.inputs) != len(old.inputs)):
            raise _obstacle(old, new)
        if old.kind == "repeat" and first >= (new.node.count or first + 1):
            raise _obstacle(old, new)
        moved = []
        for part, position in enumerate(positions, first):
            number = 0 if old.kind == "repeat" else part
            below = current.repetition(part) if old.kind == "repeat" else new.node.input_pass(part, current)
            moved.append(self._moved(old.inputs[number], position, new.inputs[number], below, as_before))
        return tuple(moved)

    def _in_mix(self, old: Outline, at: Position, new: Outline, current: Pass, as_before: bool) -> Position:
        """Each input keeps the number that seeds its orders, wherever it stands in the new mix."""
        matches = self._matches(old, new)
        if old.kind == "mix":
            inputs, state = old.inputs, MixState(*at.state)
        else:
            inputs, state, at = (old,), MixState(orders=(-1,)), Position(inputs=(at,))
        orders = state.orders or range(len(inputs))

        def placed(values: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(values[match] if values and match is not None else 0 for match in matches)

        state = state._replace(
            taken=placed(state.taken) if as_before or old.facts == new.facts else (),
            rows=placed(state.rows),
            tokens=placed(state.tokens),
            orders=tuple(max(orders) + 1 + n if m is None else orders[m] for n, m in enumerate(matches)),
        )
        if as_before:
            phases = state.phases or old.numbers["phases"]
            state = state._replace(phases=tuple((start, placed(periods)) for start, periods in phases))
        elif old.kind == "mix" and old.numbers["rules"][0] != new.node.by:
            state = state._replace(total=sum(state.tokens if new.node.by else state.rows))
        position = Position(at.number, state)
        moved = (
            BEGINNING
            if match is None
            else self._moved(
                inputs[match], at.input(match), below, new.node.pass_below(n, current, position), as_before
            )
            for n, (match, below) in enumerate(zip(matches, new.inputs, strict=True))
        )
        return position._replace(inputs=tuple(moved))

    def _is_equal(self, old: Outline, new: Outline) -> bool:
        same_size = len(old.inputs) == len(new.inputs)
        is_alike = (old.kind, old.facts, old.numbers) == (new.kind, new.facts, new.numbers) and same_size
        return self._has_same_mode and is_alike and all(map(self._is_unchanged, old.inputs, new.inputs))

    def _compare(self, old: Outline, new: Outline) -> bool:
        """Whether the new node can give the rows that the old one gave."""
        if old.kind == "barrier" or new.kind == "barrier":
            old, new = (each.inputs[0] if each.kind == "barrier" else each for each in (old, new))
            return self._gives_same_rows(old, new)
        if old.kind == new.kind == "scan":
            return has_same_files(old, new)
        if old.kind == new.kind == "mix":
            pairs = [
                (m, each)
                for m, each in zip(self._matches(old, new), new.inputs, strict=True)
                if m is not None
            ]
            has_all = [match for match, _ in pairs] == list(range(len(old.inputs)))
            has_all = has_all and old.numbers["rules"] == new.numbers["rules"]
            return has_all and all(self._gives_same_rows(old.inputs[match], each) for match, each in pairs)
        is_alike = old.facts == new.facts and len(old.inputs) == len(new.inputs)
        return is_alike and all(map(self._gives_same_rows, old.inputs, new.inputs))


def has_same_order(old: Outline, new: Outline) -> bool:
    """Whether two indexed nodes have the same references, whatever is done to their rows."""
    return _order_facts(old) == _order_facts(new)


def _order_facts(root: Outline) -> list[object]:
    # A split's fixed order has no position of its own, but its seed decides the rows.
    return [each.facts[:2] for each in root.walk() if each.kind != "rows" or each.name.startswith("fixed")]


def _has_same_shape(old: Outline, new: Outline) -> bool:
    before, now = (
        [(each.kind, each.facts[0], each.numbers.get("memory")) for each in root.walk()]
        for root in (old, new)
    )
    return before == now


def _is_added(old: Outline, new: Outline) -> bool:
    """Whether the new pipeline has a node here that the old one lacks."""
    if old.kind == new.kind or old.kind == "barrier":
        return False
    if new.kind == "mix":
        return old.kind not in (*_COUNTERS, *_HOLDERS) and old.chain()[-1].kind != "mix"
    is_absent = new.kind not in (each.kind for each in old.chain())
    return new.kind == "barrier" or (new.kind in (*_COUNTERS, *_HOLDERS) and is_absent)


def _fresh(new: Outline, below: Position) -> Position:
    """That of a node which begins at the next row of its input."""
    if new.kind == "barrier":
        return Position(below.number, BarrierState(below.number, below.number), (below,))
    return Position(inputs=(below,))


def _unspent(old: Outline, at: Position) -> Position:
    """Its input's position, without the rows that a barrier only runs again for their draws."""
    state = BarrierState(*at.state) if old.kind == "barrier" else BarrierState()
    return at.input().without_pending(state.reached - state.first)


def _lowered(old: Outline, at: Position) -> Position | None:
    """A barrier's position with its pending rows as those of its input, if it has dropped none of them."""
    if old.kind != "barrier":
        return None
    below, found = _unspent(old, at), []
    reached = BarrierState(*at.state).reached
    for start, numbers, current in at.pending:
        if current or BarrierState(*start.state).reached - start.number != reached - at.number:
            return None
        found += _unspent(old, start).rows_at(np.array(numbers) - start.number)
    return Position(
        at.number, BarrierState(reached, reached), (below._replace(pending=(*found, *below.pending)),)
    )


def _rewound(old: Outline, at: Position) -> Position:
    if any(rows.current for rows in at.pending):
        raise _too_early(old)
    return at.pending[0].start


def _too_early(old: Outline) -> ValueError:
    return ValueError(
        f"{old.name} still has rows from before an earlier change, which the new pipeline cannot make. "
        "Take some more steps with the old one first."
    )


def _collapsed(new: Outline, at: Position, current: Pass) -> Position:
    """An indexed node has only a number. A batch that has been begun comes again."""
    if not new.is_indexed:
        return at
    below, lengths = at.input(), [each.numbers["length"] for each in new.inputs]
    number, (part,) = first_needed(below), at.state or (0,)
    if new.kind == "batch" and below.state[1:2] != (False,):
        return Position(
            new.numbers["length"] if number == lengths[0] else number // new.numbers["size"], below.state
        )
    if below.state or new.kind not in ("take", "skip", "repeat", "concat", "zip"):
        raise ValueError(f"The state cannot go on in {new.name} before its epoch has ended.")
    before = {
        "take": -new.numbers.get("carries", 0) * current.laps,
        "skip": -min(number, new.numbers.get("count", 0)),
        "repeat": part * lengths[0],
        "concat": sum(lengths[:part]),
    }
    return Position(max(0, number + before.get(new.kind, 0)))


def first_needed(position: Position) -> int:
    """The number of the first row that an indexed node has yet to deliver."""
    return min([position.number, *(rows.numbers[0] for rows in position.pending)])


def _obstacle(old: Outline, new: Outline) -> ValueError:
    return ValueError(
        f"The state cannot go on in mid-epoch, even with strict=False: what is left of {old.name} does not "
        f"say what is left of {new.name}. Load a state from between two epochs, or start without one."
    )
