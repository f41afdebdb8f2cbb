"""Tensors that spawned workers share with the trainer."""

import os
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import IterableDataset

import loader as ds
from loader.torch import DataLoader
from tests.interop.torch_loader.support import assert_same, die
from tests.processes import Rows, first_time, run_script
from workers.shm import handover


def handed_over(value):
    pickled = handover.dumps(value)
    assert len(pickled) < 2000
    return pickle.loads(pickled)


class Tagged(torch.Tensor):
    pass


VIEWS = {
    "whole": lambda tensor: tensor,
    "strided": lambda tensor: tensor[3:, 1::2].T,
    "one value": lambda tensor: tensor[7, 7],
    "bfloat16": lambda tensor: tensor.view(torch.bfloat16),
    "uint16": lambda tensor: tensor.view(torch.uint16),
    "parameter": torch.nn.Parameter,
    "subclass": lambda tensor: tensor.as_subclass(Tagged),
    "array": lambda tensor: tensor.numpy()[5:],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_of_a_shared_tensor_stay_shared(view):
    tensor = torch.zeros(100, 100).share_memory_()
    found = handed_over(view(tensor))
    tensor.copy_(torch.arange(10_000).reshape(100, 100))
    assert_same(found, view(tensor))
    assert isinstance(found, np.ndarray) or found.is_shared()


def test_tensors_of_one_storage_get_one_storage():
    tensor = torch.zeros(10).share_memory_()
    first, second = handed_over([tensor[:5], tensor[5:]])
    assert first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def test_other_tensors_are_copied_and_left_as_they_are():
    tensors = [torch.arange(4), torch.empty(0).share_memory_(), torch.eye(3).to_sparse()]
    found = pickle.loads(handover.dumps([*tensors, torch.empty(3, device="meta")]))
    assert_same(found[:3], tensors)
    assert not tensors[0].is_shared() and not found[0].is_shared()


def test_tensors_on_mapped_files_are_mapped_again(tmp_path):
    values = torch.arange(10_000)
    torch.save({"a": -values, "b": values}, tmp_path / "saved.pt")
    values.numpy().tofile(raw := tmp_path / "raw")
    with warnings.catch_warnings(action="ignore"):
        read_only = torch.from_numpy(np.memmap(raw, np.int64, "r"))
    tensors = [
        torch.load(tmp_path / "saved.pt", mmap=True)["b"],
        read_only,
        *(torch.from_file(str(raw), shared, 10_000, dtype=torch.int64) for shared in (True, False)),
    ]
    addresses = [tensor.data_ptr() for tensor in tensors]
    pickled = handover.dumps(tensors)
    assert [tensor.data_ptr() for tensor in tensors] == addresses
    for name in os.listdir(tmp_path):
        os.unlink(tmp_path / name)
    with warnings.catch_warnings(action="error"):
        assert_same(pickle.loads(pickled), [values] * 4)
    assert len(pickled) < 3000


def test_the_file_system_strategy(tmp_path):
    # In a script, since the strategy starts a process that lasts until the program ends.
    script = """
        import pickle, torch
        from workers.shm import handover

        torch.multiprocessing.set_sharing_strategy("file_system")
        tensor = torch.zeros(3).share_memory_()
        pickled = handover.dumps(tensor)
        for value in range(3):
            tensor[0] = value
            found = pickle.loads(pickled).share_memory_()
            tensor[1] = value + 1
            print(found.int().tolist())
            del found
    """
    assert run_script(tmp_path, script).splitlines() == ["[0, 1, 0]", "[1, 2, 0]", "[2, 3, 0]"]


class Epochs(IterableDataset):
    """Keeps its epoch as Hugging Face's datasets do, which share the tensor again when they are unpickled."""

    def __init__(self):
        self.epoch = torch.tensor(0).share_memory_()

    def __setstate__(self, state):
        self.epoch = state["epoch"].share_memory_()

    def __iter__(self):
        yield int(self.epoch)


def test_persistent_spawned_workers_see_the_epoch():
    dataset = Epochs()
    loader = DataLoader(
        dataset, None, num_workers=1, persistent_workers=True, multiprocessing_context="spawn"
    )
    for epoch in range(3):
        dataset.epoch.fill_(epoch)
        assert list(loader) == [epoch]


def test_a_replacement_shares_the_tensor_and_maps_the_array(tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(4))
    array, seen, killed = (
        np.load(tmp_path / "rows.npy", "r"),
        torch.zeros(4).share_memory_(),
        tmp_path / "killed",
    )
    (tmp_path / "rows.npy").unlink()

    def read(index):
        if index == 2 and first_time(killed):
            die()
        seen[index] = 1
        return int(array[index]), array.filename is not None

    loader = DataLoader(Rows(4, read), None, num_workers=1, multiprocessing_context="spawn")
    assert list(loader) == [[index, True] for index in range(4)]
    assert seen.tolist() == [1] * 4 and killed.exists()


def test_a_datasets_spawned_workers_write_to_a_shared_tensor():
    seen = torch.zeros(6).share_memory_()
    ds.config.set_multiprocessing_start_method("spawn")
    data = ds.GeneratorDataset(range(6), "x").map(
        lambda x: seen[int(x)].add_(1), num_parallel_workers=1, python_multiprocessing=True
    )
    assert len(list(data)) == 6 and seen.tolist() == [1] * 6
