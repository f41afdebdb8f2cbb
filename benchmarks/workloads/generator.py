"""A generator and a `collate_fn`. One worker reads it here, and under PyTorch each reads its share."""

import itertools

import numpy as np

from benchmarks.contenders.bare_loop import run_bare
from benchmarks.model import Contender, Workload

ROWS, BATCH_SIZE = 16384, 64
IDS = list(range(256))


def rows(first=0, step=1):
    for number in range(first, ROWS, step):
        yield {"ids": IDS[: 50 + number * 7 % 200], "label": number % 10}


def padded(batch):
    ids = np.zeros((len(batch), max(len(row["ids"]) for row in batch)), np.int64)
    for line, row in zip(ids, batch, strict=True):
        line[: len(row["ids"])] = row["ids"]
    return ids, np.array([row["label"] for row in batch])


def with_loader(job):
    import loader as ds

    with (
        ds.from_items(rows).batch(BATCH_SIZE, collate_fn=padded).iterator(num_workers=job.workers) as batches
    ):
        yield from itertools.repeat(batches)


def epochs_of(loader_class, job):
    from torch.utils.data import IterableDataset, get_worker_info

    class Rows(IterableDataset):
        def __iter__(self):
            return rows(get_worker_info().id, job.workers)

    options = {"num_workers": job.workers, "collate_fn": padded, "persistent_workers": True}
    yield from itertools.repeat(loader_class(Rows(), BATCH_SIZE, **options))


def with_torch_loader(job):
    from loader.torch import DataLoader

    yield from epochs_of(DataLoader, job)


def with_pytorch(job):
    from torch.utils.data import DataLoader

    yield from epochs_of(DataLoader, job)


def padding_alone(job):
    def step(first):
        return len(padded(list(itertools.islice(rows(first), BATCH_SIZE)))[1])

    return run_bare(lambda: step, range(0, ROWS, BATCH_SIZE), job)


WORKLOADS = [
    Workload(
        "generator",
        "A generator of token lists, padded by a `collate_fn`",
        rows=ROWS,
        contenders=[
            Contender("batchloader", with_loader, "ours", imports=("loader",)),
            Contender("loader.torch", with_torch_loader, "ours", imports=("loader.torch",)),
            Contender("PyTorch", with_pytorch, imports=("torch",)),
            Contender("bare loop", padding_alone, "bare"),
        ],
        position=5,
    )
]
