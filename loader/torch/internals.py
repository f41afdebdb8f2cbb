"""The private names of PyTorch that this package needs. No other module imports or looks up one.

`DataLoaderIterator` also uses what it inherits from `BaseIterator`, which `check_iterator` checks.
"""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
import torch

_LOADER, _UTILS = "torch.utils.data.dataloader", "torch.utils.data._utils"
_INHERITED = [
    *("_auto_collation", "_base_seed", "_collate_fn", "_dataset", "_drop_last", "_index_sampler"),
    *("_num_workers", "_num_yielded", "_persistent_workers", "_pin_memory", "_rank", "_reset"),
    *("_sampler_iter", "_shared_seed", "_world_size", "_pin_memory_device", "_IterableDataset_len_called"),
]


def _gone(name: str) -> ImportError:
    return ImportError(
        f"loader.torch needs {name}, which PyTorch {torch.__version__} does not have. Upgrade batchloader, "
        "or install a PyTorch release that docs/migrating-from-pytorch.md lists as tested."
    )


def _find(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise _gone(f"{module}.{name}") from error


BaseIterator = _find(_LOADER, "_BaseDataLoaderIter")
world_size_and_rank = _find(_LOADER, "_get_distributed_settings")
sharding_worker_init_fn = _find(_LOADER, "_sharding_worker_init_fn")
pin_memory = _find(f"{_UTILS}.pin_memory", "pin_memory")
numpy_seed = _find(f"{_UTILS}.worker", "_generate_state")
collate = _find(f"{_UTILS}.collate", "collate")
collate_functions = _find(f"{_UTILS}.collate", "default_collate_fn_map")
collate_tensors = _find(f"{_UTILS}.collate", "collate_tensor_fn")
collate_arrays = _find(f"{_UTILS}.collate", "collate_numpy_array_fn")
collate_ints = _find(f"{_UTILS}.collate", "collate_int_fn")
_WorkerInfo = _find(f"{_UTILS}.worker", "WorkerInfo")
_find(f"{_UTILS}.worker", "_worker_info")
if not hasattr(BaseIterator, "_next_data"):  # the hook that ours overrides
    raise _gone("_BaseDataLoaderIter._next_data")


def set_worker_info(**fields: object) -> None:
    """Decide what `torch.utils.data.get_worker_info()` returns in this process."""
    vars(importlib.import_module(f"{_UTILS}.worker"))["_worker_info"] = _WorkerInfo(**fields)


def reseed(generator: torch.Generator, seed: int) -> None:
    """Like `manual_seed`, but leave `initial_seed()` as it is. A CPU generator's state begins with that."""
    initial = generator.initial_seed()
    state = generator.manual_seed(seed).get_state()
    state.numpy()[:8].view(np.uint64)[0] = initial
    generator.set_state(state)
    if generator.initial_seed() != initial:
        raise _gone("the layout of a generator's state")


def index_sampler(loader: Any) -> Any:
    """What a loader draws each task's indices from."""
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def has_been_asked_its_length(loader: Any) -> bool:
    """Whether `len()` was called on a loader over an iterable dataset."""
    return loader._IterableDataset_len_called is not None


def check_iterator(iterator: object) -> None:
    """Raise if PyTorch's base class has not given a new iterator all that ours reads."""
    for name in _INHERITED:
        if not hasattr(iterator, name):
            raise _gone(f"_BaseDataLoaderIter.{name}")
