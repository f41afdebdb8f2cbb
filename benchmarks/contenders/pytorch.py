"""PyTorch's DataLoader, with persistent workers."""

import functools
import itertools

from benchmarks.model import Contender, grid


def as_tensors(recipe, rows):
    import torch

    return [[torch.from_numpy(column) for column in batch] for batch in recipe.batches(rows)]


def stacked_by_torch(rows):
    from torch.utils.data import default_collate

    return [default_collate(rows)]


def epochs_of(loader_class, job, collate, prefetch):
    """Run the recipe on any class with the arguments of PyTorch's DataLoader.

    `collate` says how batches are made and sent: `"default"` stacks them in shared memory, `"tensors"`
    moves the recipe's batches there, and `"arrays"` sends those through a pipe, which suits small ones.
    """
    recipe = job.recipe
    if collate == "arrays":
        collate_fn = recipe.batches
    elif collate == "tensors" or not recipe.only_stacks:
        collate_fn = functools.partial(as_tensors, recipe)
    else:
        collate_fn = stacked_by_torch
    data = loader_class(
        recipe,
        batch_size=recipe.task_size,
        shuffle=True,
        num_workers=job.workers,
        collate_fn=collate_fn,
        prefetch_factor=prefetch,
        persistent_workers=True,
    )
    while True:
        yield itertools.chain.from_iterable(data)


def epochs(job, **settings):
    from torch.utils.data import DataLoader

    yield from epochs_of(DataLoader, job, **settings)


SETTINGS = grid(collate=["default", "tensors", "arrays"], prefetch=[2, 8])
CONTENDERS = [Contender("PyTorch", epochs, settings=SETTINGS, imports=("torch",))]
