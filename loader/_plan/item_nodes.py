"""Builds the operators whose nodes differ for items: project, rename and zip."""

from __future__ import annotations

from collections.abc import Callable

from loader._core.items import ITEM
from loader._operators.base.node import Node
from loader._operators.item_steps import Keys, Merging, Picking, Renaming
from loader._operators.map import Map
from loader._operators.project import Project, Rename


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
