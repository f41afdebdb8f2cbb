"""An iterable dataset that does not divide its rows among the workers."""

import pytest
import torch

import loader as ds
from loader.torch import DataLoader
from tests.interop.torch_loader.support import Shards, side_by_side


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("rows", [4, 50])
def test_it_is_refused_before_any_row_comes_twice(rows, in_order):
    seen = []
    with pytest.raises(ds.DatasetError, match=r"get the same rows .*get_worker_info"):
        for batch in DataLoader(Shards([rows] * 3, lambda n: n % 100), 2, num_workers=3, in_order=in_order):
            seen += batch.tolist()
    assert seen == list(range(len(seen)))


@pytest.mark.parametrize("make", [lambda n: 7, lambda n: n if n % 100 > 3 else n % 100])
def test_rows_that_are_all_alike_or_only_begin_alike_are_delivered(make):
    side_by_side(lambda kind: list(kind(Shards([9, 7], make), 2, num_workers=2)))


def test_a_dataset_class_reads_it_in_order_though_it_has_a_length():
    class Sized(torch.utils.data.IterableDataset):
        def __len__(self):
            return 3

        def __iter__(self):
            return iter(range(3))

    assert [int(n) for (n,) in ds.GeneratorDataset(Sized(), "n")] == [0, 1, 2]
