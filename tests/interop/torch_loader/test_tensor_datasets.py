"""A `TensorDataset` is read a batch at a time, and must still give what PyTorch gives."""

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset, random_split
from torch.utils.data._utils.collate import default_collate_fn_map

from loader.torch import DataLoader, tensors
from tests.interop.torch_loader.support import outcomes, seeded, side_by_side


def digits():
    images = torch.rand(20, 3, 40, 40, generator=seeded()).to(memory_format=torch.channels_last)
    others = (torch.arange(20).to(kind) for kind in (torch.int64, torch.bool, torch.bfloat16))
    return TensorDataset(images, torch.arange(20) * 1j, torch.arange(40).view(2, 20).T, *others)


class Doubled(TensorDataset):
    def __getitem__(self, index):
        return 2 * self.tensors[0][index]


DATASETS = {
    "whole": digits,
    "split": lambda: random_split(random_split(digits(), [15, 5], seeded())[0], [11, 4], seeded())[0],
    "subset by an array": lambda: Subset(digits(), np.array([7, 7, 3, 19, 0])),
    "subset by a tensor": lambda: Subset(digits(), torch.tensor([7, 3, 19])),
    "from the end": lambda: Subset(digits(), [-1, 2, -20, 5]),
    "a type with few operations": lambda: TensorDataset(torch.arange(9).to(torch.uint16)),
    "empty rows": lambda: TensorDataset(torch.zeros(5, 0)),
    "subclass": lambda: Doubled(torch.arange(9)),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", DATASETS)
def test_batches_are_pytorchs(name, workers):
    batches = side_by_side(lambda kind: list(kind(DATASETS[name](), 4, shuffle=True, num_workers=workers)))
    assert all(column.is_contiguous() for batch in batches for column in batch)


def test_a_split_is_sliced():
    (batch,) = tensors.sliced(Subset(TensorDataset(10 * torch.arange(9)), range(1, 9, 2)), [3, 0])
    assert batch.tolist() == [70, 10]
    assert len(tensors.sliced(digits(), [3, 0])) == 6


def test_a_batch_is_no_view_of_the_dataset():
    dataset = TensorDataset(torch.zeros(4, 2))
    for (batch,) in DataLoader(dataset, 2):
        batch += 1
    assert not dataset.tensors[0].any()


def test_gradients_reach_the_dataset():
    weights = torch.ones(4, requires_grad=True)
    sum(batch.sum() for (batch,) in DataLoader(TensorDataset(weights), 3)).backward()
    assert weights.grad.tolist() == [1] * 4


def test_a_collate_function_that_the_program_registered_is_used(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, lambda rows, collate_fn_map: len(rows))
    assert list(DataLoader(TensorDataset(torch.arange(5)), 3)) == [[3], [2]]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_index_past_the_end_is_named(workers):
    loader = DataLoader(TensorDataset(torch.arange(4)), 2, sampler=[0, 9, 2, 3], num_workers=workers)
    error, (batch,) = outcomes(loader)
    assert isinstance(error, IndexError) and error.index == 9
    assert batch.tolist() == [2, 3]
