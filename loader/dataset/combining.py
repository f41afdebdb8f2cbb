"""Checks that zips, concats and slices of datasets give the rows that their author means."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loader._operators.base.node import ENDLESS, Node, RowWise
from loader._operators.chain import Repeat
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.take import Skip
from loader._plan.composites import is_shuffle
from loader.dataset.pipeline import Pipeline


def zip_orders(parts: Sequence[Pipeline]) -> tuple[int, ...]:
    """A number for each part of a zip. Parts with the same number are shuffled alike.

    Sources that shuffle themselves stay paired, and so does one `shuffle()` that is used twice. Separate
    calls of it give random pairs.
    """
    nodes = [part._node() for part in parts]
    calls = [frozenset(filter(_has_configured_seed, _lineage(part))) for part in parts]
    for number, (part, node, own) in enumerate(zip(parts, nodes, calls, strict=True)):
        for other, other_node, others in zip(parts[:number], nodes, calls, strict=False):
            may_be_paired = node.length == other_node.length or None in (node.length, other_node.length)
            if may_be_paired and _sources(part).isdisjoint(_sources(other)):
                _check_paired((part, other), (node, other_node), own and others and own != others)
    if not parts[0]._has_items and all(_has_only_buffers(node) for node in nodes):
        return ()  # MindSpore's programs rely on buffers of one size staying paired
    kinds = list(dict.fromkeys([frozenset(), *calls]))
    first = next((kinds.index(each) for each in calls if each), 0)
    return tuple(0 if kinds.index(each) == first else kinds.index(each) for each in calls)


def _check_paired(parts: Sequence[Pipeline], nodes: Sequence[Node], are_shuffled_apart: object) -> None:
    by_default = [any(each._shuffles_by_default for each in _lineage(part)) for part in parts]
    is_in_order = [not any(map(is_shuffle, node.walk())) for node in nodes]
    if any(by_default) and any(is_in_order):
        raise ValueError(
            "zip would pair a source that shuffles by default with rows that are in order. Pass "
            "shuffle=False to the source and shuffle after the zip, or shuffle=True for random pairs."
        )
    are_equal = nodes[0].length == nodes[1].length and nodes[0].length not in (None, ENDLESS)
    if are_shuffled_apart and are_equal and (parts[0]._has_items or not all(map(_has_only_buffers, nodes))):
        raise ValueError(
            "zip has two equally long datasets that were shuffled separately, which may or may not be pairs. "
            "Shuffle after the zip to keep them paired, or give each shuffle() its own seed for random pairs."
        )


def _has_configured_seed(dataset: Pipeline) -> bool:
    return dataset._is_shuffle_call and dataset._own_seed is None


def _has_only_buffers(node: Node) -> bool:
    return any(isinstance(each, ShuffleBuffer) for each in node.walk()) or not any(
        map(is_shuffle, node.walk())
    )


def check_phases(parts: Sequence[Pipeline]) -> None:
    """Raise if several parts of a concat would each read an endless source from its beginning."""
    begun: set[object] = set()
    for part in parts:
        own = set(_endless_sources(part._node())) if part._repeats_for_ever else set()
        if begun & own:
            raise ValueError(
                "Two parts of this concat read the same endless source, so the later one would give the "
                "earlier one's rows again. To change weights in a run, use one mix() with a schedule. "
                "Otherwise skip() the rows of the earlier part."
            )
        begun |= own


def _endless_sources(node: Node) -> Iterator[int]:
    if isinstance(node, Repeat) and node.count is None:
        leaves = (each for each in node.walk() if not each.inputs)
        yield from (id(getattr(leaf, "corpus", None) or getattr(leaf, "source", leaf)) for leaf in leaves)
    elif not isinstance(node, Skip):
        for child in node.inputs:
            yield from _endless_sources(child)


def note_cut(dataset: Pipeline, side: str, count: int) -> None:
    """Hear of a `take` or a `skip`, and raise if the two divide rows that change places in each epoch."""
    lineage = list(_lineage(dataset))
    if not any(each._is_shuffle_call or each._shuffles_itself for each in lineage):
        return
    rows, source = dataset._node(), lineage[-1]
    if rows.length == ENDLESS:
        return  # its epochs go on
    order = repr([(node.signature, node.details) for node in rows.walk() if not isinstance(node, RowWise)])
    if ("skip" if side == "take" else "take", count, order) in source._cuts:
        raise ValueError(
            f"take({count}) and skip({count}) of shuffled rows would share rows, since each epoch has "
            "another order. Use split() to hold rows out, or take and skip before shuffling."
        )
    source._cuts |= {(side, count, order)}


def _lineage(dataset: Pipeline) -> Iterator[Pipeline]:
    yield dataset
    for below in dataset._inputs:
        yield from _lineage(below)


def _sources(dataset: Pipeline) -> set[Pipeline]:
    return {each for each in _lineage(dataset) if not each._inputs}
