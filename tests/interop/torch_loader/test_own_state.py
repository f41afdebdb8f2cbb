"""Datasets and samplers that keep their own state, by torchdata's protocol."""

import collections
import io
import itertools
import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader import sampler as torchdatas

import loader as ds
from loader.torch import DataLoader, state_text
from tests.interop.torch_loader.support import assert_same, die, seeded, with_draws
from tests.processes import Rows, first_time

ROWS = Rows(10, with_draws)
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


class Counting:
    """It counts its own epochs, and at the end of one its state is that of the next."""

    def __init__(self, length=10, make=int):
        self.length, self.make, self.lap, self.position = length, make, 0, 0

    def __iter__(self):
        worker = info.id if (info := get_worker_info()) else 0
        order = np.random.default_rng(self.lap).permutation(self.length).tolist()
        while self.position < self.length:
            self.position += 1
            yield self.make(100 * worker + order[self.position - 1])
        self.lap, self.position = self.lap + 1, 0

    def state_dict(self):
        return {"place": (self.lap, np.int64(self.position))}

    def load_state_dict(self, state):
        self.lap, self.position = state["place"]


class CountingStream(Counting, IterableDataset):
    pass


class ShuffledByGlobals(IterableDataset):
    """It draws its order as it starts, and at the end of an epoch its state says that nothing is left."""

    position = start = 0

    def __iter__(self):
        self.position, self.start = self.start, 0
        for row in random.sample(range(6), 6)[self.position :]:
            self.position += 1
            yield row, np.random.rand()

    def state_dict(self):
        return self.position

    def load_state_dict(self, state):
        self.start = state


class ShuffledByGenerator(ShuffledByGlobals):
    def __init__(self):
        self.generator = random.Random(0)

    def __iter__(self):
        self.position, self.start = self.start, 0
        for index in self.generator.sample(range(6), 6)[self.position :]:
            self.position += 1
            yield index


class StatefulIterator:
    position = 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.position == 5:
            raise StopIteration
        self.position += 1
        return self.position + (100 * info.id if (info := get_worker_info()) else 0)

    def state_dict(self):
        return {"position": torch.tensor(self.position)}

    def load_state_dict(self, state):
        self.position = int(state["position"])


class WithStatefulIterator(IterableDataset):
    def __iter__(self):
        return StatefulIterator()


LOADERS = {
    "sampler": lambda **options: DataLoader(ROWS, 5, sampler=Counting(), **options),
    "sampler, short batch": lambda **options: DataLoader(ROWS, 4, sampler=Counting(), **options),
    "sampler with a generator": lambda **options: DataLoader(
        Rows(6, int), 2, sampler=ShuffledByGenerator(), **options
    ),
    "batch sampler": lambda **options: DataLoader(
        ROWS, batch_sampler=Counting(3, lambda i: [i, 9]), **options
    ),
    "torchdata's random": lambda **options: DataLoader(
        ROWS, 4, sampler=torchdatas.RandomSampler(ROWS, generator=seeded()), **options
    ),
    "torchdata's distributed": lambda **options: DataLoader(
        ROWS, 2, sampler=torchdatas.StatefulDistributedSampler(ROWS, 2, 1), **options
    ),
    "stream": lambda **options: DataLoader(CountingStream(4, with_draws), 2, **options),
    "stream, short batch": lambda **options: DataLoader(CountingStream(3, with_draws), 2, **options),
    "stream, global shuffle": lambda **options: DataLoader(ShuffledByGlobals(), 3, **options),
    "stream, unbatched": lambda **options: DataLoader(CountingStream(2, with_draws), None, **options),
    "iterator": lambda **options: DataLoader(WithStatefulIterator(), 3, **options),
}


def train(loader, first_epoch=0):
    """Yield each batch of three epochs and None after each epoch, with the state at that time."""
    for epoch in range(first_epoch, 3):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in itertools.chain(loader, [None]):
            yield batch, json.dumps(loader.state_dict())


@pytest.mark.filterwarnings("error:The state_dict")
@pytest.mark.parametrize("options", WORKERS, ids=["no workers", "workers", "persistent"])
@pytest.mark.parametrize("name", LOADERS)
def test_resume_after_every_batch(name, options):
    batches, states = zip(*train(LOADERS[name](generator=seeded(), **options)), strict=True)
    for done, stored in list(enumerate(states, 1))[: 2 * len(states) // 3]:
        loader, state = LOADERS[name](generator=seeded(), **options), json.loads(stored)
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        rest = [batch for batch, _ in train(loader, state["epoch"]) if batch is not None]
        assert_same(rest, [batch for batch in batches[done:] if batch is not None])


def state_after(loader, count):
    assert len(list(itertools.islice(loader, count))) == count
    return loader.state_dict()


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_only_replay_goes_over_the_epoch_again(streamed, replay):
    made = []

    def new():
        source = (CountingStream if streamed else Counting)(10, lambda row: made.append(row) or row)
        return DataLoader(*((source, 2) if streamed else (range(10), 2, None, source)), replay=replay)

    state, loader = state_after(new(), 3), new()
    made.clear()
    loader.load_state_dict(state)
    assert len(list(loader)) == 2 and len(made) == (10 if replay else 4)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_batches_after_a_resume_are_torchdatas(workers):
    def rest(kind):
        first, second = (kind(CountingStream(), 2, num_workers=workers) for _ in range(2))
        second.load_state_dict(state_after(first, 3))
        return list(second)

    assert_same(rest(DataLoader), rest(StatefulDataLoader))


def test_a_new_worker_goes_on_from_the_state(tmp_path):
    def make(row):
        with open(tmp_path / "read", "a") as file:
            print(row, file=file)
        if next(made) == 300 and first_time(tmp_path / "died"):
            die()
        return with_draws(row)

    def epoch():
        return list(DataLoader(CountingStream(400, make), 2, num_workers=1, generator=seeded()))

    made = itertools.count()
    crashed, reads = epoch(), len((tmp_path / "read").read_text().split())
    assert (tmp_path / "died").exists() and 400 < reads < 500
    assert_same(crashed, epoch())


def test_a_row_that_always_crashes_is_an_error_after_the_batches_before_it():
    order = np.random.default_rng(0).permutation(100).tolist()
    loader = DataLoader(CountingStream(100, lambda row: die() if row == order[71] else row), 2, num_workers=1)
    seen = []
    with pytest.raises(ds.DatasetError) as caught:
        for batch in loader:
            seen += batch.tolist()
    assert seen == order[:70] and caught.value.index == 71


def test_a_persistent_worker_that_is_replaced_knows_its_epoch(tmp_path):
    def make(row):
        if next(made) == 10 and first_time(tmp_path / "died"):
            die()
        return row

    def epochs():
        loader = DataLoader(CountingStream(10, make), 2, num_workers=1, persistent_workers=True)
        return [list(loader) for _ in range(3)]

    made = itertools.count()
    assert_same(epochs(), epochs())
    assert (tmp_path / "died").exists()


class Onward(IterableDataset):
    """Its loops go on from each other, in an order that it draws when it is made."""

    def __init__(self, draws=False):
        self.position, self.seed, self.draws = 0, random.SystemRandom().getrandbits(32), draws

    def __iter__(self):
        worker = info.id if (info := get_worker_info()) else 0
        while self.position < 8:
            self.position += 1
            yield self.seed, worker, self.position, self.draws and random.random()

    def state_dict(self):
        return self.position, self.seed

    def load_state_dict(self, state):
        self.position, self.seed = state


@pytest.mark.parametrize("taken", [0, 1, 2])
@pytest.mark.parametrize("draws", [False, True])
@pytest.mark.parametrize("workers", [0, 3])
def test_a_state_from_the_first_batches_has_the_datasets_own(workers, draws, taken):
    loader = DataLoader(Onward(draws), None, num_workers=workers)
    if not workers:
        next(iter(loader))  # the next loop goes on from here
    batches = iter(loader)
    assert len(list(itertools.islice(batches, taken))) == taken
    state, rest = loader.state_dict(), list(batches)
    for again in (DataLoader(Onward(draws), None, num_workers=workers), loader):
        again.load_state_dict(state)
        assert list(again) == rest


def test_a_state_that_changes_between_iter_and_the_first_batch_is_left_alone():
    batches = iter(DataLoader(rows := Onward(), None))
    rows.seed = 5  # as Lightning calls `set_epoch`
    assert next(batches)[0] == 5


def test_a_map_style_datasets_state_is_that_of_the_trainers_copy():
    class Curriculum(Counting):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return self.lap

    first, second = (DataLoader(Curriculum(), 2, num_workers=1) for _ in range(2))
    first.dataset.lap = 7
    second.load_state_dict(state_after(first, 1))
    assert [batch.tolist() for batch in second] == [[7, 7]]


@pytest.mark.parametrize("state_dict", [lambda self: {"file": object()}, lambda self, needs_this: {}])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_state_that_cannot_be_stored_is_reported_and_replayed(streamed, state_dict):
    def new():
        source = type("Odd", (CountingStream,), {"state_dict": state_dict})()
        return DataLoader(*((source, 2) if streamed else (range(10), 2, None, source)))

    with pytest.warns(RuntimeWarning, match=r"state_dict\(\) of Odd cannot be stored"):
        whole, loader = list(new()), new()
        loader.load_state_dict(state_after(new(), 3))
        assert_same(list(loader), whole[3:])


def test_the_state_survives_torch_load_with_weights_only():
    state, file = state_after(DataLoader(CountingStream(), 2), 2), io.BytesIO()
    torch.save(state, file)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == state


KEYS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    KEYS | st.sets(st.integers(), max_size=1) | st.integers(-9, 9).map(np.int8),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.lists(inner).map(lambda items: collections.deque(items, 50))
        | st.dictionaries(KEYS, inner)
        | st.dictionaries(KEYS, inner).map(collections.OrderedDict)
    ),
    max_leaves=10,
)


@given(VALUES)
def test_plain_data_comes_back_as_it_was(value):
    assert repr(state_text.decode(state_text.encode(value))) == repr(value)


def test_generators_states_come_back_as_they_were():
    states = [random.getstate(), np.random.get_state(), np.random.default_rng().bit_generator.state]
    states.append(torch.get_rng_state())
    assert_same(state_text.decode(state_text.encode(states)), states)
