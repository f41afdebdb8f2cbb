"""The loaders whose orders, draws and states are pinned. They use public names only.

`python -m tests.interop.torch_loader.pins` records the cases that the files lack. They were made with commit
27bfcc4. Users' checkpoints rest on the same values, so a pin that fails is mended and never recorded again.
"""

import json
import lzma
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

import loader as ds
from loader.torch import DataLoader

BATCHES = Path(__file__).with_name("pins.json")
STATES = Path(__file__).with_name("pinned_states.json.xz")  # each holds kilobytes of generators
EPOCHS = 2

slow_start = 0.0
"""The seconds that row 0 takes, so that the batches of a recording with `in_order=False` overtake it."""


def draws(index):
    if index == 0:
        time.sleep(slow_start)
    return torch.tensor([index, random.randrange(100), np.random.randint(100), torch.randint(100, ())])


class Table(data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return draws(index)


class BulkTable(Table):
    def __getitems__(self, indices):
        return [draws(index) for index in reversed(indices)]


class Streams(data.IterableDataset):
    def __iter__(self):
        worker = info.id if (info := data.get_worker_info()) else 0
        return (draws(100 * worker + row) for row in range((5, 8)[worker]))


class OwnGenerators:
    def __init__(self):
        self.python, self.numpy = random.Random(1), np.random.default_rng(1)

    def __iter__(self):
        return ([self.python.randrange(10), int(self.numpy.integers(10))] for _ in range(4))


class GlobalShuffle:
    def __iter__(self):
        return iter(np.random.permutation(10)[:6].tolist())


def collate(rows):
    return torch.cat([*rows, draws(-1)])


def reseed(worker_id):
    np.random.seed(worker_id)


def generator():
    return torch.Generator().manual_seed(3)


def shuffled(**options):
    return DataLoader(Table(), 3, shuffle=True, generator=generator(), **options)


def streams(**options):
    return DataLoader(Streams(), 2, generator=generator(), **options)


@dataclass(frozen=True)
class Case:
    """`build(num_workers=n)` makes the loader, and `at` is the epoch and the batches done at the state.

    Without a `generator`, a state decides its own epoch alone, and the next is up to torch's global one.
    """

    build: Callable
    workers: int = 0
    at: tuple[int, int] = (1, 2)
    has_generator: bool = True
    options: tuple[str, ...] = ()

    def loader(self):
        chosen = {"persistent_workers": "persistent" in self.options, "in_order": self.in_order}
        return self.build(num_workers=self.workers, **chosen)

    @property
    def in_order(self):
        return "any order" not in self.options


def plain(dataset, *arguments, **given):
    return lambda **options: DataLoader(dataset, *arguments, **given, **options)


def distributed(**options):
    return DataLoader(Table(), 2, sampler=data.DistributedSampler(Table(), 2, 1, seed=4), **options)


def weighted(**options):
    sampler = data.WeightedRandomSampler(range(1, 11), 8, generator=generator())
    return DataLoader(Table(), 2, sampler=sampler, **options)


def own_generators(**options):
    return DataLoader(Table(), batch_sampler=OwnGenerators(), **options)


def datapipe(**options):
    pipe = IterableWrapper(range(12)).shuffle().sharding_filter()
    return DataLoader(pipe, 3, generator=generator(), **options)


PERSISTENT, ANY_ORDER = ("persistent",), ("any order",)
CASES = {
    "shuffled": Case(shuffled, at=(0, 1)),
    "shuffled, in workers": Case(shuffled, 2),
    "shuffled, between epochs": Case(shuffled, at=(0, 4)),
    "shuffled, persistent": Case(shuffled, 2, options=PERSISTENT),
    "shuffled, persistent, between epochs": Case(shuffled, 2, (0, 4), options=PERSISTENT),
    "shuffled by the global generator": Case(plain(Table(), 3, True, drop_last=True), has_generator=False),
    "in any order": Case(plain(Table(), 1, generator=generator()), 2, (0, 2), options=ANY_ORDER),
    "distributed": Case(distributed, has_generator=False),
    "weighted": Case(weighted, has_generator=False),
    "a sampler with generators": Case(own_generators, has_generator=False),
    "a sampler on NumPy's generator": Case(
        plain(Table(), None, sampler=GlobalShuffle()), has_generator=False
    ),
    "bulk reads and a collator": Case(plain(BulkTable(), 4, collate_fn=collate), has_generator=False),
    "streams": Case(streams, at=(0, 2)),
    "streams, in workers": Case(streams, 2, (0, 3)),
    "streams, one ended": Case(lambda **options: streams(worker_init_fn=reseed, **options), 2, (1, 6)),
    "streams, persistent": Case(streams, 2, (1, 3), options=PERSISTENT),
    "streams, in any order": Case(streams, 2, (0, 2), options=ANY_ORDER),
    "datapipe": Case(datapipe),
    "datapipe, in workers": Case(datapipe, 2, (1, 1)),
}


def seed_trainer(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def epoch_of(loader, epoch):
    if hasattr(loader.sampler, "set_epoch"):
        loader.sampler.set_epoch(epoch)
    return (batch.flatten().tolist() for batch in loader)


def unbroken(case):
    """The batches of each epoch, and the state at `case.at`."""
    seed_trainer(7)
    loader, epochs, state = case.loader(), [], None
    for epoch in range(EPOCHS):
        epochs.append([])
        for batch in epoch_of(loader, epoch):
            epochs[-1].append(batch)
            if (epoch, len(epochs[-1])) == case.at:
                state = loader.state_dict()
    return epochs, state


def following(case, epochs):
    """What a state must be followed by, out of the epochs of an unbroken run."""
    epoch, done = case.at
    return [batches for batches in (epochs[epoch][done:], *epochs[epoch + 1 :]) if batches]


def resumed(case, state):
    seed_trainer(8)
    loader = case.loader()
    loader.load_state_dict(state)
    end = EPOCHS if case.has_generator else state["epoch"] + 1
    return [list(epoch_of(loader, epoch)) for epoch in range(state["epoch"], end)]


def comparable(case, epochs):
    return epochs if case.in_order else list(map(sorted, epochs))


def dataset_draws():
    """What torch's generator gives the workers of a `Dataset`, in a source and then behind a filter."""
    ds.config.set_seed(11)
    rows = ds.GeneratorDataset(Table(), ["x"], num_parallel_workers=2).filter(lambda x: x[0] % 3).batch(2)
    return [x.flatten().tolist() for (x,) in rows.map(lambda x: x + int(torch.randint(1000, ())))]


def load():
    return json.loads(BATCHES.read_text()), json.loads(lzma.decompress(STATES.read_bytes()))


def main():
    global slow_start
    batches, states = load() if BATCHES.exists() else ({"dataset": dataset_draws()}, {})
    for name, case in CASES.items():
        if name not in batches:
            print(name)
            slow_start = 0.0 if case.in_order else 2.0
            batches[name], states[name] = unbroken(case)
            slow_start = 0.0
            wanted = following(case, batches[name])
            assert comparable(case, resumed(case, states[name])) == comparable(case, wanted)
    lines = (
        f"{json.dumps(name)}:{json.dumps(rows, separators=(',', ':'))}" for name, rows in batches.items()
    )
    BATCHES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    STATES.write_bytes(lzma.compress(json.dumps(states).encode()))


if __name__ == "__main__":
    main()
