"""Fuses operations within a map after `rewrites.canonical`, where doing so moves no draw."""

from __future__ import annotations

import dataclasses

from loader._core.operation import Operation, Transform
from loader._plan.nodes import Map, Node


def fuse_late(root: Node) -> Node:
    """Join the neighbours that `Operation.fuse_late` pairs. They have their random streams already."""
    return root.rewritten(_with_fused_steps)


def _with_fused_steps(node: Node) -> Node:
    if not isinstance(node, Map):
        return node
    steps: list[Transform] = []
    for step in node.steps:
        first = steps[-1] if steps else None
        if isinstance(first, Operation) and isinstance(step, Operation) and (both := first.fuse_late(step)):
            steps[-1] = both
        else:
            steps.append(step)
    return dataclasses.replace(node, steps=tuple(steps))
