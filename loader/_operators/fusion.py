"""Joins neighbouring built-in operations into ones that do the same with less work."""

from __future__ import annotations

from collections.abc import Iterable

from loader._core.operation import Operation, Transform


def flattened(steps: Iterable[Transform]) -> Iterable[Transform]:
    """The steps, with those of plain containers in their place."""
    for step in steps:
        members = step.flatten() if isinstance(step, Operation) else (step,)
        yield from members if len(members) == 1 and members[0] is step else flattened(members)


def fused(steps: Iterable[Transform]) -> tuple[Transform, ...]:
    """The steps, with neighbours joined wherever `Operation.fuse` pairs them."""
    done: list[Transform] = []
    for step in steps:
        while done and (both := fusion_of(done[-1], step)):
            done.pop()
            step = both
        done.append(step)
    return tuple(done)


def fusion_of(first: Transform, second: Transform) -> Operation | None:
    """One operation that does both, if there is one."""
    return first.fuse(second) if isinstance(first, Operation) and isinstance(second, Operation) else None
