"""Looks into a dataset or a sampler for what decides how it may be run."""

from __future__ import annotations

import sys
import types
from typing import Any

import torch

from loader._core.holdings import names_in, reachable
from loader.sources.carried_state import may_carry_state
from loader.torch import generators

_LARGEST_SHARED_SETTING = 1024  # in elements: a larger shared tensor is taken for the data itself
_NAMES_OF_A_WORKER = {"get_worker_info", "initial_seed", "getpid", "current_process"}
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
    for each in reachable(parts, leaves=_hugging_face_class()):  # its shared epoch is read once
        if type(each).__module__.startswith("multiprocessing."):
            return True
        is_plain = type(each) is torch.Tensor and each.is_cpu and each.layout is torch.strided
        if is_plain and each.numel() <= _LARGEST_SHARED_SETTING and each.is_shared():
            return True
    return False


def copies_may_differ(*parts: object) -> bool:
    """Whether it may matter whose copy of them makes a batch: they keep a state, or ask where they run."""
    functions = (each for each in reachable(parts) if type(each) is types.FunctionType)
    return may_carry_state(parts) or any(
        _NAMES_OF_A_WORKER.intersection(names_in(each)) for each in functions
    )


def is_hugging_face_stream(dataset: object) -> bool:
    """Whether it is an `IterableDataset` of the package `datasets`."""
    return issubclass(type(dataset), _hugging_face_class())


def hugging_face_streams(dataset: object) -> list[Any]:
    """Those that a dataset is, or holds."""
    kinds = _hugging_face_class()
    return list(filter(is_hugging_face_stream, reachable(dataset, leaves=kinds))) if kinds else []


def state_loses_rows(dataset: object) -> bool:
    """Whether it reads a Hugging Face stream that would not go on exactly from its own state."""
    if not (streams := hugging_face_streams(dataset)):
        return False
    release = tuple(map(int, sys.modules["datasets"].__version__.split(".")[:2]))
    # The state leaves out the rows that wait in this buffer.
    buffer = getattr(sys.modules["datasets.iterable_dataset"], "BufferShuffledExamplesIterable", None)
    if release < _FIRST_EXACT_DATASETS or buffer is None:
        return True
    return any(issubclass(type(each), buffer) for stream in streams for each in reachable(stream))


def _hugging_face_class() -> tuple[type, ...]:
    module = sys.modules.get("datasets.iterable_dataset")
    return () if module is None else (module.IterableDataset,)
