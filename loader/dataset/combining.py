"""Checks that zips, concats, slices and filters of datasets give the rows that their author means."""

from __future__ import annotations

import functools
import itertools
import types
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loader._core import holdings
from loader._operators.base.node import ENDLESS, Node, RowWise
from loader._operators.chain import Repeat
from loader._operators.shuffle.node import ShuffleBuffer
from loader._operators.take import Skip
from loader._plan.composites import is_shuffle
from loader.dataset.pipeline import Pipeline

_shuffled_cuts: weakref.WeakKeyDictionary[Pipeline, tuple[str, int, str]] = weakref.WeakKeyDictionary()


def zip_orders(parts: Sequence[Pipeline]) -> tuple[int, ...]:
    """A number for each part of a zip. Parts with the same number are shuffled alike.

    Sources that shuffle themselves stay paired, and so does one `shuffle()` that is used twice. Separate
    calls of it give random pairs.
    """
    sides = [_Side.of(part) for part in parts]
    for first, second in itertools.combinations(sides, 2):
        if first.sources.isdisjoint(second.sources):
            _check_paired(first, second, parts[0]._is_for_mindspore)
    if all(side.stays_paired for side in sides):
        return ()
    first_calls = next((side.calls for side in sides if side.calls), frozenset())
    kinds = list(dict.fromkeys([first_calls, *(side.calls for side in sides)]))
    return tuple(kinds.index(side.calls) if side.calls else 0 for side in sides)


class _Side(NamedTuple):
    """One part of a zip.

    Attributes:
        calls: The calls of `shuffle` in it that have no seed of their own.
        stays_paired: Whether they are buffers over columns, which MindSpore's programs expect to stay paired.
    """

    length: int | None
    sources: set[Pipeline]
    calls: frozenset[Pipeline]
    stays_paired: bool
    shuffles_by_default: bool
    is_in_order: bool

    @classmethod
    def of(cls, part: Pipeline) -> _Side:
        node, lineage = part._node(), list(_lineage(part))
        calls = frozenset(each for each in lineage if each._is_shuffle_call and each._own_seed is None)
        has_buffer = any(isinstance(each, ShuffleBuffer) for each in node.walk())
        return cls(
            node.length,
            {each for each in lineage if not each._inputs},
            calls,
            not calls or (has_buffer and not part._has_items),
            any(each._shuffles_by_default for each in lineage),
            not any(map(is_shuffle, node.walk())),
        )


def _check_paired(first: _Side, second: _Side, is_for_mindspore: bool) -> None:
    lengths = {first.length, second.length}
    differ = len(lengths) == 2 and None not in lengths
    by_default = first.shuffles_by_default or second.shuffles_by_default
    # MindSpore's programs zip unrelated sources of different lengths for random pairs.
    if by_default and (not is_for_mindspore if differ else first.is_in_order or second.is_in_order):
        raise ValueError(
            "zip would pair a source that shuffles by default with rows in another order, or another number "
            "of them. Pass shuffle=False to it and shuffle after the zip, or shuffle=True for random pairs."
        )
    are_apart = first.calls and second.calls and not (first.stays_paired and second.stays_paired)
    if are_apart and len(lengths) == 1 and not lengths & {None, ENDLESS}:
        raise ValueError(
            "zip has two equally long datasets that were shuffled separately, which may or may not be pairs. "
            "Shuffle after the zip to keep them paired, or give each shuffle() its own seed for random pairs."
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


def note_cut(cut: Pipeline, side: str, count: int) -> None:
    """Hear of a `take` or a `skip`, and raise if two of them divide rows that change places in each epoch."""
    _, *lineage = _lineage(cut)
    if not any(each._is_shuffle_call or each._shuffles_itself for each in lineage):
        return
    rows, source = lineage[0]._node(), lineage[-1]
    if rows.length == ENDLESS:
        return  # its epochs go on
    order = repr([(node.signature, node.details) for node in rows.walk() if not isinstance(node, RowWise)])
    # Another dataset that only looks the same is taken for the other half if it is cut at the same row.
    alike = (each for each in list(_shuffled_cuts.values()) if each[1] == count)
    for other_side, other_count, other_order in (*source._cuts, *alike):
        counts = {side: count, other_side: other_count}
        if other_order == order and len(counts) == 2 and counts["take"] <= counts["skip"]:
            raise ValueError(
                f"take({counts['take']}) and skip({counts['skip']}) of shuffled rows would share rows, since "
                "each epoch has another order. Use split() to hold rows out, or peek() to look at some."
            )
    source._cuts |= {(side, count, order)}
    _shuffled_cuts[cut] = side, count, order


def check_forgets(predicate: object) -> None:
    """Raise for the usual way to drop duplicates, which would keep some of them in workers."""
    # Only it and what it names directly count: further away, any program adds to some empty set.
    named = [each for each in holdings.held_by(predicate) if callable(each) and not isinstance(each, type)]
    if any(map(_adds_to_an_empty_set, [predicate, *named])):
        raise ValueError(
            "The predicate seems to remember rows in a set, of which each worker would have its own. Pass "
            "python_multiprocessing=False and num_parallel_workers=1 for one set, or True if it does no harm."
        )


def _adds_to_an_empty_set(callee: object) -> bool:
    held: list[object] = []
    if isinstance(callee, functools.partial):
        held += [*callee.args, *callee.keywords.values()]
        callee = callee.func
    function = getattr(callee, "__func__", callee)
    if not isinstance(function, types.FunctionType):
        function = type(callee).__call__
    if not isinstance(function, types.FunctionType) or "add" not in holdings.names_in(function):
        return False
    held += [*holdings.held_by(function), *holdings.held_by(getattr(callee, "__self__", callee))]
    held += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return any(type(each) is set and not each for each in held)


def _lineage(dataset: Pipeline) -> Iterator[Pipeline]:
    yield dataset
    for below in dataset._inputs:
        yield from _lineage(below)
