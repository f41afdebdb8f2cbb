"""Collates tensors straight into pooled shared memory, and sends them as views of it."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from loader._core.compiled import row_loops
from loader._core.dtypes import Array
from loader.torch import internals
from workers.shm import packing
from workers.shm.arena import empty_result

# NumPy lacks some of torch's types, such as bfloat16, so every tensor travels as a type of the same width.
_CARRIERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}


def install() -> None:
    """Put the stacking functions below into this worker's `default_collate`, for all its callers."""
    internals.collate_functions.update(_functions())


def quickest(collate_fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`collate_fn` or, for PyTorch's default, its like with those functions, which needs no `install`."""
    return _default_collate if collate_fn is torch.utils.data.default_collate else collate_fn


def sliced(dataset: Any, indices: Any) -> list[torch.Tensor] | None:
    """What `default_collate` makes of a `TensorDataset`'s rows, in one step for each tensor.

    None for any other dataset, and for indices that PyTorch must read, or refuse, one by one.
    """
    try:
        while type(dataset) is Subset and type(dataset.indices) in (list, range, np.ndarray):
            dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
        if type(dataset) is not TensorDataset or not _can_be_sliced(dataset.tensors):
            return None
        if not set(map(type, indices)) <= {int, np.int64}:
            return None
        index = torch.from_numpy(np.array(indices))
        return [
            torch.index_select(tensor, 0, index, out=_pooled((len(index), *tensor.shape[1:]), tensor.dtype))
            for tensor in dataset.tensors
        ]
    except (IndexError, RuntimeError, TypeError, ValueError):
        return None


def _can_be_sliced(tensors: Sequence[torch.Tensor]) -> bool:
    is_stacked = _functions().get(torch.Tensor) is _stack_tensors
    return is_stacked and all(
        type(tensor) is torch.Tensor and _is_plain(tensor) and not tensor.requires_grad for tensor in tensors
    )


def _pooled(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor | None:
    """In a worker, an empty tensor in the memory that its batches travel in."""
    if not torch.utils.data.get_worker_info():
        return None
    return torch.from_numpy(empty_result(shape, np.dtype(_CARRIERS[dtype.itemsize]))).view(dtype)


def _default_collate(rows: Any) -> Any:
    return internals.collate(rows, collate_fn_map=_functions())


def _functions() -> dict[Any, Any]:
    """PyTorch's table by type, in which a program may have put functions of its own."""
    ours = {
        internals.collate_tensors: _stack_tensors,
        internals.collate_arrays: _stack_arrays,
        internals.collate_ints: _stack_ints,
    }
    return {kind: ours.get(function, function) for kind, function in internals.collate_functions.items()}


def _is_plain(tensor: torch.Tensor) -> bool:
    return bool(
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and tensor.numel()
    )


def _stack_tensors(rows: Sequence[torch.Tensor], *, collate_fn_map: Any = None) -> torch.Tensor:
    first = rows[0]
    if not torch.utils.data.get_worker_info() or type(first) is not torch.Tensor or not _is_plain(first):
        return internals.collate_tensors(rows, collate_fn_map=collate_fn_map)
    return torch.stack(rows, out=_pooled((len(rows), *first.shape), first.dtype))


def _stack_arrays(rows: Sequence[Array], *, collate_fn_map: Any = None) -> torch.Tensor:
    """Stack rows that are all alike without making a tensor of each. Leave the rest, and errors, to torch."""
    if collate_fn_map and collate_fn_map.get(torch.Tensor) is _stack_tensors:
        batch = row_loops.stack_alike(rows, empty_result, sys.maxsize) if row_loops else None
        batch = _concatenated(rows) if batch is None else batch
        if batch is not None:
            with contextlib.suppress(TypeError, ValueError):  # a type that torch lacks
                return torch.from_numpy(batch)
    return internals.collate_arrays(rows, collate_fn_map=collate_fn_map)


def _concatenated(rows: Sequence[Array]) -> Array | None:
    first = rows[0]
    if first.size and first.ndim and first.dtype.kind in "biufc" and set(map(type, rows)) == {np.ndarray}:
        with contextlib.suppress(TypeError, ValueError):
            if len(set(map(len, rows))) == 1:
                batch = empty_result((len(rows), *first.shape), first.dtype)
                np.concatenate(rows, out=batch.reshape(-1, *first.shape[1:]), casting="no")
                return batch
    return None


def _stack_ints(rows: Sequence[int], *, collate_fn_map: Any = None) -> torch.Tensor:
    """Stack ints through NumPy, since `torch.tensor` takes several times as long over a list."""
    if set(map(type, rows)) == {int} and (batch := np.array(rows)).dtype == np.int64:
        return torch.from_numpy(batch)
    return internals.collate_ints(rows, collate_fn_map=collate_fn_map)


def _reduce(tensor: torch.Tensor) -> Any:
    if tensor.requires_grad or not _is_plain(tensor):
        return tensor.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    tensor = tensor.resolve_conj().resolve_neg()
    order = None
    if not tensor.is_contiguous():
        # Sent in the order of its memory, so that a layout such as channels_last is kept.
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        tensor = tensor.permute(order)
    array = tensor.view(getattr(torch, _CARRIERS[tensor.itemsize])).numpy()
    return _rebuild, (array, tensor.dtype, order)


def _rebuild(array: Array, dtype: torch.dtype, order: list[int] | None) -> torch.Tensor:
    tensor = torch.from_numpy(array).view(dtype)
    return tensor if order is None else tensor.movedim(list(range(len(order))), order)


packing.reducers[torch.Tensor] = _reduce
