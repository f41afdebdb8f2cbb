"""Turns the nodes that operators build, which speak of columns, into nodes that work on items."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from loader._core.items import ITEM
from loader._operators.base.node import Node, Stage
from loader._operators.batch.measure import Measure
from loader._operators.batch.node import Batch
from loader._operators.filter import Filter
from loader._operators.item_steps import ItemStep, Keys, Merging, Picking, Renaming
from loader._operators.map import Map
from loader._operators.project import Project, Rename
from loader._operators.zip import Zip


def projected(inputs: tuple[Node, ...], names: Keys) -> Node:
    """Some of the columns, or of an item's keys."""
    return Map(inputs, (Picking(names),)) if inputs[0].has_items else Project(inputs, names)


def renamed(inputs: tuple[Node, ...], old: Keys, new: Keys) -> Node:
    """Columns, or an item's keys, under other names."""
    return Map(inputs, (Renaming(old, new),)) if inputs[0].has_items else Rename(inputs, old, new)


def zipped(inputs: tuple[Node, ...], build: Callable[[tuple[Node, ...]], Node]) -> Node:
    """The zip that `build` makes: of columns as they are, and of items merged into one."""
    if not inputs[0].has_items:
        return build(inputs)
    names = tuple(f"part {number}" for number in range(len(inputs)))
    parts = tuple(Rename((part,), (ITEM,), (name,)) for part, name in zip(inputs, names, strict=True))
    return Map((build(parts),), (Merging(),), names, (ITEM,))


def on_items(node: Node, inputs: Sequence[Node]) -> Node:
    """`node` as it works on items, down to its `inputs`, which do so already."""
    if node in inputs:
        return node
    return _converted(node.over(*(on_items(child, inputs) for child in node.inputs)))


def _converted(node: Node) -> Node:
    match node:
        case Map(steps=(ItemStep(),)):
            return node  # an earlier node, which `shuffle` or `shard` has reached through
        case Map() | Filter() | Measure():
            return _in_workers(node)
        case Batch() if node.user_code:
            return _in_workers(node)
        case Project():
            return Map(node.inputs, (Picking(node.names),))
        case Rename():
            return Map(node.inputs, (Renaming(node.old, node.new),))
        case Zip():
            names = tuple(f"part {number}" for number in range(len(node.inputs)))
            parts = (Rename((part,), (ITEM,), (name,)) for part, name in zip(node.inputs, names, strict=True))
            return Map((node.over(*parts),), (Merging(),), names, (ITEM,))
    return node


def _in_workers(stage: Stage) -> Node:
    if stage.request.processes is not None:
        return stage
    return dataclasses.replace(stage, request=dataclasses.replace(stage.request, processes=True))
