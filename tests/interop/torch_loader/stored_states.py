"""The loaders whose orders and stored states are kept. They use public names only.

`python -m tests.interop.torch_loader.stored_states` records, with the library that it imports, the cases that
the file of that library's state version lacks. Users' checkpoints rest on the same values, so a case that
fails is mended and never recorded again. Rows carry random draws, since a replay's checksum covers those, but
only their numbers are kept.
"""

import contextlib
import json
import lzma
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import datasets
import numpy as np
import torch
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

from loader.torch import DataLoader

FOLDER = Path(__file__).with_name("stored")
EPOCHS = 2

slow_start = 0.0
"""The seconds that row 0 takes, so that the batches of a recording with `in_order=False` overtake it."""

place = (1, 0)
"""The world size and the rank that this process stands for."""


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


class Laps:
    """It keeps its own state, and counts its own epochs."""

    lap = position = 0

    def __iter__(self):
        while self.position < 7:
            self.position += 1
            yield (3 * self.position + self.lap) % 7
        self.lap, self.position = self.lap + 1, 0

    def state_dict(self):
        return {"place": (self.lap, np.int64(self.position))}

    def load_state_dict(self, state):
        self.lap, self.position = state["place"]


class LapStreams(Laps, data.IterableDataset):
    def __iter__(self):
        worker = info.id if (info := data.get_worker_info()) else 0
        return (draws(100 * worker + row) for row in super().__iter__())


class ShiftedTable(Table):
    """Its state is a shift, which it takes on at its first row."""

    shift = 0

    def __getitem__(self, index):
        self.shift = self.shift or index + 1
        return draws(index + self.shift)

    def state_dict(self):
        return self.shift

    def load_state_dict(self, state):
        self.shift = state


def collate(rows):
    return torch.stack([*rows, draws(-1)])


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
    The state is taken by `saver` and loaded by `reader`, each a world size and a rank.
    """

    build: Callable
    workers: int = 0
    at: tuple[int, int] = (1, 2)
    has_generator: bool = True
    options: tuple[str, ...] = ()
    saver: tuple[int, int] = (1, 0)
    reader: tuple[int, int] = (1, 0)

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


def hugging_face(**options):
    stream = datasets.Dataset.from_dict({"n": range(14)}).to_iterable_dataset(num_shards=2)
    return DataLoader(stream, 2, collate_fn=lambda rows: torch.tensor([row["n"] for row in rows]), **options)


def by_rank(**options):
    sampler = data.DistributedSampler(Table(), *place, seed=4)
    return DataLoader(Table(), 2, sampler=sampler, generator=generator(), **options)


def seeded_by_rank(**options):
    return DataLoader(Table(), 2, True, generator=torch.Generator().manual_seed(place[1]), **options)


def shifted(**options):
    return DataLoader(ShiftedTable(), 3, sampler=range(2, 10), **options)


def laps(**options):
    return DataLoader(LapStreams(), 2, generator=generator(), **options)


def laps_sampler(**options):
    return DataLoader(Table(), 2, sampler=Laps(), generator=generator(), **options)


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
    "own state of a sampler": Case(laps_sampler, 2),
    "own state of a sampler, between epochs": Case(laps_sampler, at=(0, 4)),
    "own state of a table": Case(shifted, at=(0, 2)),
    "own state of a stream": Case(laps),
    "own state of streams, one not begun": Case(laps, 2, (0, 1)),
    "own state of streams, persistent": Case(laps, 2, (1, 3), options=PERSISTENT),
    "own state of Hugging Face's stream": Case(hugging_face, 2, (0, 3)),
    "rank 1 of 2": Case(by_rank, saver=(2, 1), reader=(2, 1)),
    "rank 0's state on rank 1": Case(by_rank, 2, (0, 1), saver=(2, 0), reader=(2, 1)),
    "rank 0's state on a rank seeded apart": Case(seeded_by_rank, 0, (0, 2), saver=(2, 0), reader=(2, 1)),
    "from 2 ranks to 3, between epochs": Case(by_rank, at=(0, 3), saver=(2, 0), reader=(3, 2)),
}


def seed_trainer(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def epoch_of(loader, epoch):
    if hasattr(loader.sampler, "set_epoch"):
        loader.sampler.set_epoch(epoch)
    return (numbers_in(batch, loader.batch_sampler is not None) for batch in loader)


def numbers_in(batch, is_batched):
    return (batch[..., 0] if batch.ndim > is_batched else batch).flatten().tolist()


@contextlib.contextmanager
def as_rank(new_place):
    with (
        mock.patch.dict(globals(), place=new_place),
        mock.patch.multiple(
            torch.distributed,
            is_initialized=lambda: new_place[0] > 1,
            get_world_size=lambda: new_place[0],
            get_rank=lambda: new_place[1],
        ),
    ):
        yield


def unbroken(case, rank):
    """The batches of each epoch on one rank, and its state at `case.at`."""
    seed_trainer(7)
    with as_rank(rank):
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
    with as_rank(case.reader):
        loader = case.loader()
        loader.load_state_dict(state)
        end = EPOCHS if case.has_generator else state["epoch"] + 1
        return [list(epoch_of(loader, epoch)) for epoch in range(state["epoch"], end)]


def comparable(case, epochs):
    return epochs if case.in_order else list(map(sorted, epochs))


def load_rows():
    return json.loads((FOLDER / "rows.json").read_text())


def load_states(version):
    path = FOLDER / f"version_{version}.json.xz"  # each state holds kilobytes of generators
    return json.loads(lzma.decompress(path.read_bytes())) if path.exists() else {}


def main():
    global slow_start
    version = DataLoader([]).state_dict()["version"]
    rows, states = load_rows(), load_states(version)
    for name, case in CASES.items():
        # Version 3 brought own states.
        if name in states or (version < 3 and name.startswith("own state")):
            continue
        print(name)
        slow_start = 0.0 if case.in_order else 2.0
        _, states[name] = unbroken(case, case.saver)
        slow_start = 0.0
        if name not in rows:
            rows[name], _ = unbroken(case, case.reader)
        assert comparable(case, resumed(case, states[name])) == comparable(case, following(case, rows[name]))
    lines = (f"{json.dumps(name)}:{json.dumps(each, separators=(',', ':'))}" for name, each in rows.items())
    (FOLDER / "rows.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (FOLDER / f"version_{version}.json.xz").write_bytes(lzma.compress(json.dumps(states).encode()))


if __name__ == "__main__":
    main()
