"""What the programs train on. Each row has an `id` and random tokens, and notes that it was read."""

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

import loader as ds
from loader.torch import DataLoader, StatefulDataLoader
from tests.processes import Rows

ROWS, BATCH = 24, 4


def row(index):
    with open("reads", "a") as reads:
        print(index, file=reads)
    tokens = np.random.randint(16, size=4)
    return {"id": int(index), "input_ids": tokens, "labels": tokens}


class Stream(IterableDataset):
    """It has no length, is shuffled by its epoch, and keeps its own position."""

    epoch = position = start = 0

    def __init__(self, rank=0, ranks=1):
        self.ids = range(rank, ROWS, ranks)

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        info = get_worker_info()
        ids = np.random.default_rng(self.epoch).permutation(self.ids)
        self.position, self.start = self.start, 0
        for index in (ids[info.id :: info.num_workers] if info else ids)[self.position :]:
            self.position += 1
            yield row(index)

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.start = state["position"]


def collate_packed(rows):
    tokens = torch.tensor(np.stack([row["input_ids"] for row in rows]))
    return {"id": tokens[:, 0], "input_ids": tokens, "labels": tokens}


def pipeline(kind, rank=0, ranks=1):
    ds.config.set_seed(3)
    if kind == "packed":
        items = ds.from_items(Rows(ROWS, row)).shuffle().shard(ranks, rank).repeat()
        items = items.map(lambda item: {"input_ids": item["input_ids"][: 2 + item["id"] % 3]})
        return items.pack(4, "input_ids").batch(BATCH, collate_fn=collate_packed)
    source = Rows(ROWS, lambda index: tuple(row(index).values()))
    rows = ds.GeneratorDataset(source, ["id", "input_ids", "labels"], num_shards=ranks, shard_id=rank)
    if kind == "filtered":
        rows = rows.filter(lambda index: index >= 0, "id")
    return (rows.repeat() if kind == "endless" else rows).batch(BATCH)


def make_loader(kind, rank=0, ranks=1, workers=2, **options):
    """`rank` and `ranks` are for data that no trainer divides."""
    if kind in ("pipeline", "filtered", "endless", "packed"):
        return pipeline(kind, rank, ranks).to_torch(num_workers=workers)
    options |= {"num_workers": workers, "generator": torch.Generator().manual_seed(5)}
    if kind == "stream":
        return DataLoader(Stream(rank, ranks), BATCH, **options)
    loader_class = StatefulDataLoader if kind == "torchdata's" else DataLoader
    return loader_class(Rows(ROWS, row), BATCH, shuffle=True, **options)
