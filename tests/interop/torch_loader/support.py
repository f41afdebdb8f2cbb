"""Datasets, and the comparison of what two loaders give."""

import dataclasses
import os
import random
import signal
from collections.abc import Mapping

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from loader.torch import DataLoader

Theirs = torch.utils.data.DataLoader


class Shards(IterableDataset):
    """Worker `w` yields `make(100 * w + i)` for each `i` below `lengths[w]`."""

    def __init__(self, lengths, make=int):
        self.lengths, self.make = lengths, make

    def __iter__(self):
        worker = info.id if (info := get_worker_info()) else 0
        for row in range(self.lengths[worker]):
            yield self.make(100 * worker + row)


class SizedShards(Shards):
    def __len__(self):
        return sum(self.lengths)


def point(index):
    return index, torch.tensor([index / 24, 1.0]), torch.tensor([index / 12])


def with_draws(index):
    return index, random.random(), np.random.rand(), torch.rand(()).item()


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert ours.requires_grad == theirs.requires_grad
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(ours, Mapping):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        assert len(ours) == len(theirs)
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other)
    elif dataclasses.is_dataclass(ours):
        assert_same(vars(ours), vars(theirs))
    else:
        assert ours == theirs


def side_by_side(program):
    """Run `program(loader_class)` with both classes. The results and torch's generator must agree."""
    results = []
    for loader_class in (DataLoader, Theirs):
        torch.manual_seed(7)
        results.append((program(loader_class), torch.rand(1)))
    assert_same(*results)
    return results[0][0]


def outcomes(loader):
    """The batches and errors of one epoch, going on after each error."""
    iterator, seen = iter(loader), []
    while True:
        try:
            seen.append(next(iterator))
        except StopIteration:
            return seen
        except Exception as error:
            seen.append(error)
