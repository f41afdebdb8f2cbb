"""Where in a plan a cache does its work."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterable
from typing import Any

from loader._core.operation import Operation
from loader._operators.barrier.node import Barrier, scan_under
from loader._operators.base.node import Node, Stage
from loader._operators.batch.node import Batch
from loader._operators.cache import Cached
from loader._operators.cache_hashing import CachedStream, KnownByValue
from loader._operators.chain import Concat
from loader._operators.filter import Filter
from loader._operators.map import Map
from loader._operators.mix import Mix
from loader._operators.pack.node import Pack
from loader._operators.project import Project
from loader._operators.source.node import Read
from loader._operators.zip import Zip

Branch = tuple[int, ...]
"""Which input was taken at each zip and concat on the way down from the user's `cache()`."""


def first_random_operation(root: Node) -> Operation | None:
    """Find a built-in operation in a plan that draws random numbers."""

    def search(steps: Iterable[Callable[..., Any]]) -> Operation | None:
        for step in steps:
            if isinstance(step, Operation) and (
                found := search(step.members) or (step if step.random else None)
            ):
                return found
        return None

    return search(step for node in root.walk() if isinstance(node, Map) for step in node.steps)


def sink_caches(root: Node) -> Node:
    """Move each cache down to the stages that make rows.

    Whatever only orders, counts or stacks rows then stays outside, so each epoch still shuffles anew.
    """

    def change(cache: Node) -> Node:
        if not isinstance(cache, Cached):
            return cache

        def sink(node: Node, branch: Branch) -> Node:
            if isinstance(node, Cached):
                return node
            if isinstance(node, Read | Map | Filter | Project) or (
                isinstance(node, Batch) and node.user_code
            ):
                namespace = (*cache.namespace, _stage_name(node, branch))
                own = dataclasses.replace(cache, inputs=(under_cache(node, branch),), namespace=namespace)
                return own.over(_by_value(own.input, own))
            return _on_inputs(sink, node, branch)

        def under_cache(node: Node, branch: Branch) -> Node:
            if isinstance(node, Barrier):
                return sink(node, branch)  # its rows are made before any key above it is known
            return _on_inputs(under_cache, node, branch)

        return sink(cache.input, ())

    return root.rewritten(change)


def _on_inputs(change: Callable[[Node, Branch], Node], node: Node, branch: Branch) -> Node:
    if isinstance(node, Zip | Concat | Mix):
        return node.over(*(change(child, (*branch, number)) for number, child in enumerate(node.inputs)))
    return node.over(*(change(child, branch) for child in node.inputs))


def _stage_name(node: Node, branch: Branch) -> str:
    """A name for a stage's rows that means the same rows in every plan of one pipeline.

    It is made of the user's stages up to this one. Barriers, samplers, repeats and the like are left out:
    they change no row, and come and go with the error mode, `use_sampler` and the getters. Fused maps have
    other labels than the same maps apart, which is right, as they may round differently.
    """
    stages = [
        (member.label, len(member.inputs))
        for member in node.walk()
        if isinstance(member, Stage | Project | Zip | Concat)
    ]
    return hashlib.blake2b(repr((branch, stages)).encode(), digest_size=16).hexdigest()


def _by_value(node: Node, cache: Cached | None) -> Node:
    """Have rows known by their values wherever their place may hold another row next time.

    `cache` is the one whose rows are one for one those of `node`, if any.
    """
    if isinstance(node, Read) and not node.indexed:
        return CachedStream((node,), cache)
    if isinstance(node, Pack) or ((scan := scan_under(node)) and scan.corpus.user_code):
        return KnownByValue((node,))
    if isinstance(node, Cached | CachedStream | KnownByValue):
        return node
    cache = None if isinstance(node, Batch | Zip | Concat | Mix | Barrier) else cache
    return node.over(*(_by_value(child, cache) for child in node.inputs))
