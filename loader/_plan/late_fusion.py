"""Fuses operations within a map after `rewrites.canonical`, where doing so moves no draw."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from loader._core.operation import Operation, Transform
from loader._plan.nodes import Map, Node


def fuse_late(root: Node) -> Node:
    """Join the neighbours that `Operation.fuse_late` pairs. They have their random streams already."""
    return root.rewritten(_with_fused_steps)


def _with_fused_steps(node: Node) -> Node:
    return dataclasses.replace(node, steps=fused_late(node.steps)) if isinstance(node, Map) else node


def fused_late(steps: Iterable[Transform]) -> tuple[Transform, ...]:
    """The steps of one map, joined in that way."""
    done: list[Transform] = []
    for step in steps:
        first = done[-1] if done else None
        if isinstance(first, Operation) and isinstance(step, Operation) and (both := first.fuse_late(step)):
            done[-1] = both
        else:
            done.append(step)
    return tuple(done)
