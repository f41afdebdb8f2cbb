"""Looks into a dataset or a sampler for what decides how it may be run."""

from __future__ import annotations

import itertools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from loader.torch import generators

_LEAVES = (str, bytes, int, float, type(None), np.ndarray, np.generic, type, types.ModuleType)
_MOST_OBJECTS, _MOST_MEMBERS = 4096, 256
_LARGEST_SHARED_SETTING = 1024  # in elements: a larger shared tensor is taken for the data itself
_FIRST_EXACT_DATASETS = (5, 2)  # earlier releases lose or repeat rows without any shuffle

# The classes whose `__iter__` settles an epoch's order, or passes on that of the sampler inside.
_SETTLED = {
    "builtins": {"range", "tuple"},
    "torch": {
        *("BatchSampler", "DistributedSampler", "RandomSampler", "SequentialSampler"),
        *("SubsetRandomSampler", "WeightedRandomSampler"),
    },
    "torchdata": {"BatchSampler", "RandomSampler", "StatefulDistributedSampler"},
    "accelerate": {"BatchSamplerShard", "SeedableRandomSampler"},
}


def may_react(sampler: object) -> bool:
    """Whether what the training loop does to a sampler could change the rest of its epoch."""
    for each in generators.nested(sampler):
        kind = next((kind for kind in type(each).__mro__ if "__iter__" in vars(kind)), type(each))
        if kind.__name__ not in _SETTLED.get(kind.__module__.partition(".")[0], ()):
            return True
    return False


def shares_settings(*parts: object) -> bool:
    """Whether one of them holds a value by which the training loop can steer the workers."""
    for each in _members(parts, leaves=_hugging_face_class()):  # its shared epoch is read once
        if type(each).__module__.startswith("multiprocessing."):
            return True
        is_plain = type(each) is torch.Tensor and each.is_cpu and each.layout is torch.strided
        if is_plain and each.numel() <= _LARGEST_SHARED_SETTING and each.is_shared():
            return True
    return False


def has_generators(*parts: object) -> bool:
    """Whether one of them holds a random generator."""
    return any(issubclass(type(each), generators.GENERATOR_TYPES) for each in _members(parts))


def is_hugging_face_stream(dataset: object) -> bool:
    """Whether it is an `IterableDataset` of the package `datasets`."""
    return issubclass(type(dataset), _hugging_face_class())


def hugging_face_streams(dataset: object) -> list[Any]:
    """Those that a dataset is, or holds."""
    kinds = _hugging_face_class()
    return list(filter(is_hugging_face_stream, _members(dataset, leaves=kinds))) if kinds else []


def state_loses_rows(dataset: object) -> bool:
    """Whether it reads a Hugging Face stream that would not go on exactly from its own state."""
    if not (streams := hugging_face_streams(dataset)):
        return False
    release = tuple(map(int, sys.modules["datasets"].__version__.split(".")[:2]))
    # The state leaves out the rows that wait in this buffer.
    buffer = getattr(sys.modules["datasets.iterable_dataset"], "BufferShuffledExamplesIterable", None)
    if release < _FIRST_EXACT_DATASETS or buffer is None:
        return True
    return any(issubclass(type(each), buffer) for stream in streams for each in _members(stream))


def _hugging_face_class() -> tuple[type, ...]:
    module = sys.modules.get("datasets.iterable_dataset")
    return () if module is None else (module.IterableDataset,)


def _members(root: object, leaves: tuple[type, ...] = ()) -> Iterator[Any]:
    """Yield an object and those that it holds, the nearest first. None of their code runs."""
    waiting, seen = deque([root]), {id(root)}
    while waiting:
        yield (each := waiting.popleft())
        if issubclass(type(each), leaves):
            continue
        for member in _held_by(each):
            if not issubclass(type(member), _LEAVES) and id(member) not in seen and len(seen) < _MOST_OBJECTS:
                seen.add(id(member))
                waiting.append(member)


def _held_by(holder: Any) -> Iterable[object]:
    if type(holder) in (list, tuple):
        return list(holder[:_MOST_MEMBERS])
    if type(holder) is types.MethodType:
        return [holder.__self__]
    try:
        members = holder if issubclass(type(holder), dict) else object.__getattribute__(holder, "__dict__")
        return list(itertools.islice(dict.values(members), _MOST_MEMBERS))
    except (AttributeError, TypeError):
        return ()
