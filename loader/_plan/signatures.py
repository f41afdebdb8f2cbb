"""The fingerprint by which a stored state knows its pipeline.

It is taken of the pipeline as the user built it, before any rewrite, and shares no text with the labels that
`explain()` and errors show. Stored states hold it, so nothing here may change for a node that exists.
"""

from __future__ import annotations

import hashlib
import json
import zlib

import numpy as np

from loader._core.operation import Operation
from loader._core.settings import Settings
from loader._plan import nodes
from loader._plan.batching import Batch, Buckets, MapBatches, Measure, Unbatch
from loader._plan.caching import Cached
from loader._plan.index_samplers import Listed, Weighted
from loader._plan.mixing import Mix
from loader._plan.packing import Pack
from loader._plan.scan import Scan
from loader._plan.user_sampler import UserSampler


def fingerprint(root: nodes.Node, settings: Settings) -> str:
    """A hash of what decides a pipeline's rows."""
    facts: list[object] = [int(settings.error_samples_mode)]
    for node in root.walk():
        facts += [[_signature(node), len(node.inputs), node.columns], *_details(node)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _signature(node: nodes.Node) -> str:
    match node:
        case nodes.Read():
            return f"source({node.name})"
        case nodes.Sample():
            return f"sample({node.sampler.signature})"
        case nodes.Map():
            return f"map({', '.join(map(_of_function, node.steps))})"
        case nodes.Filter():
            return f"filter({_of_function(node.predicate)})"
        case nodes.Project():
            return f"project({', '.join(node.names)})"
        case nodes.Rename():
            return f"rename({', '.join(node.old)} to {', '.join(node.new)})"
        case nodes.Take():
            return f"take({node.count})"
        case nodes.Skip():
            return f"skip({node.count})"
        case nodes.Repeat():
            return f"repeat({node.count or ''})"
        case nodes.ShuffleBuffer():
            return f"shuffle({node.size})"
        case nodes.FixedOrder():
            return f"fixed order(seed {node.seed})"
        case Scan():
            return f"scan({node.name}, {node.keys}, {node.shuffled}, {node.share and node.share.signature})"
        case Mix():
            return f"mix({list(node.periods)}, {node.drains})"
        case Pack():
            return f"pack({node.size}, {list(node.names)}, {node.method})"
        case Measure():
            return f"length({_of_function(node.function) if node.function else node.names[0]})"
        case MapBatches():
            return f"map_batches({_of_function(node.function)}, {node.size})"
        case Batch():
            return _of_batch(node)
    return _PLAIN[type(node)]


_PLAIN = {nodes.Zip: "zip", nodes.Concat: "concat", Cached: "cache", Unbatch: "unbatch"}


def _of_batch(node: Batch) -> str:
    size = node.size
    if isinstance(size, Buckets):
        return f"bucket_batch_by_length({list(size.boundaries)}, {list(size.sizes)})"
    text = size.signature if isinstance(size, UserSampler) else _of_function(size) if callable(size) else size
    collator = node.collator and f", {node.collator.argument}={_of_function(node.collator.function)}"
    return f"{'padded_batch' if node.padding else 'batch'}({text}{collator or ''})"


def _of_function(function: object) -> str:
    if isinstance(function, Operation):
        return function.signature
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def _details(node: nodes.Node) -> list[object]:
    match node:
        case nodes.Read(indexed=True):
            return [node.length]
        case nodes.Shuffle(seed=int()):
            return ["seed", node.seed]
        case Batch(size=Buckets(row_sizes=np.ndarray() as sizes)):
            return [zlib.crc32(np.ascontiguousarray(sizes, "<i8").data)]
        case Batch():
            return [node.drop_remainder]
        case nodes.Sample(sampler=Listed() as sampler):
            return [sampler.limit, zlib.crc32(np.ascontiguousarray(sampler.indices, "<i8").data)]
        case nodes.Sample(sampler=Weighted() as sampler):
            return [sampler.limit, zlib.crc32(np.ascontiguousarray(sampler.weights, "<f8").data)]
        case nodes.Sample():
            return [node.sampler.limit]
    return []
