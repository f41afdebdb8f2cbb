"""A PyTorch release that lacks a private name which the library needs gives an error that names it."""

import importlib
import pickle
import runpy

import pytest
import torch

from loader.torch import DataLoader, internals
from workers.shm import handover


def lacking(name):
    return rf"needs \S*{name}\S*, which PyTorch {torch.__version__[:3]}\S* does not have. Upgrade batchloader"


@pytest.mark.parametrize(
    "path",
    [
        "dataloader._BaseDataLoaderIter",
        "dataloader._get_distributed_settings",
        "_utils.pin_memory.pin_memory",
        "_utils.worker._worker_info",
        "_utils.collate.default_collate_fn_map",
    ],
)
def test_a_missing_name_fails_the_import(path, monkeypatch):
    module, _, name = f"torch.utils.data.{path}".rpartition(".")
    monkeypatch.delattr(importlib.import_module(module), name)
    with pytest.raises(ImportError, match=lacking(name)):
        runpy.run_path(internals.__file__)


def test_a_missing_hook_fails_the_import(monkeypatch):
    monkeypatch.delattr(internals.BaseIterator, "_next_data")
    with pytest.raises(ImportError, match=lacking("_next_data")):
        runpy.run_path(internals.__file__)


@pytest.mark.parametrize("name", ["_base_seed", "_pin_memory_device", "_IterableDataset_len_called"])
def test_a_missing_attribute_fails_the_first_loop(name, monkeypatch):
    set_up = internals.BaseIterator.__init__

    def without_it(iterator, loader):
        set_up(iterator, loader)
        delattr(iterator, name)

    monkeypatch.setattr(internals.BaseIterator, "__init__", without_it)
    with pytest.raises(ImportError, match=lacking(name)):
        iter(DataLoader(range(4), num_workers=1))


def test_a_missing_storage_attribute_fails_the_handover():
    _, (storage, *_) = torch.zeros(3).__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    del storage._untyped_storage
    with pytest.raises(RuntimeError, match=lacking("_untyped_storage")):
        handover.dumps(storage)


def test_a_missing_storage_argument_fails_the_handover(monkeypatch):
    pickled = handover.dumps(torch.zeros(3).share_memory_())
    monkeypatch.setattr(torch.TypedStorage, "__init__", lambda self, wrap_storage, dtype: None)
    with pytest.raises(RuntimeError, match=lacking("_internal")):
        pickle.loads(pickled)
