import io
import itertools
import json
import random
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

from loader.torch import DataLoader
from tests.interop.torch_loader.support import Shards, SizedShards, assert_same, seeded, with_draws
from tests.processes import Rows

ROWS = Rows(8, with_draws)


class OwnGenerators:
    def __init__(self):
        self.python, self.numpy = random.Random(1), np.random.default_rng(1)
        self.legacy = np.random.RandomState(1)

    def __iter__(self):
        for _ in range(3):
            yield [self.python.randrange(8), int(self.numpy.integers(8)), self.legacy.randint(8)]


class GlobalShuffle:
    def __iter__(self):
        return iter(np.random.permutation(random.sample(range(8), 3)).tolist())


LOADERS = {
    "shuffle": lambda **options: DataLoader(ROWS, 3, True, **options),
    "generator": lambda **options: DataLoader(ROWS, 4, True, generator=seeded(), **options),
    "distributed": lambda **options: DataLoader(
        ROWS, 2, sampler=data.DistributedSampler(ROWS, 2, 1), **options
    ),
    "own generators": lambda **options: DataLoader(ROWS, batch_sampler=OwnGenerators(), **options),
    "global shuffle": lambda **options: DataLoader(ROWS, None, sampler=GlobalShuffle(), **options),
    "streams": lambda **options: DataLoader(Shards([5, 2], with_draws), 2, generator=seeded(), **options),
    "datapipe": lambda **options: DataLoader(
        IterableWrapper(range(6)).shuffle().sharding_filter(), 3, **options
    ),
}


def train(loader, first_epoch=0):
    """Yield each batch of two epochs, with a checkpoint that was taken after it."""
    for epoch in range(first_epoch, 2):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            with_draws(0)
            generators = random.getstate(), np.random.get_state(), torch.get_rng_state()
            yield batch, (json.dumps(loader.state_dict()), generators)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("name", LOADERS)
def test_resume_after_every_batch(name, options, caplog, recwarn):
    batches, checkpoints = zip(*train(LOADERS[name](**options)), strict=True)
    for done, (stored, (python, numpy, torchs)) in enumerate(checkpoints, 1):
        loader, state = LOADERS[name](**options), json.loads(stored)
        random.setstate(python), np.random.set_state(numpy), torch.set_rng_state(torchs)
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        assert_same([batch for batch, _ in train(loader, state["epoch"])], list(batches[done:]))
    heard = [str(warning.message) for warning in recwarn if warning.category is RuntimeWarning]
    assert not caplog.text and not [text for text in heard if "JAX" not in text]  # it warns of every fork


def resumed(loader, state):
    loader.load_state_dict(state)
    return loader


def test_resuming_twice_with_other_worker_counts_reads_no_row_again():
    loader = DataLoader(Rows(40, with_draws), 2, True, num_workers=3)
    iterator = iter(loader)
    head = list(itertools.islice(iterator, 5))
    state, rest = loader.state_dict(), list(iterator)
    read = []
    second = resumed(DataLoader(Rows(40, lambda i: read.append(i) or with_draws(i)), 2, True), state)
    assert_same(list(itertools.islice(second, 4)), rest[:4])
    assert len(read) == 8 and not set(read) & {int(i) for batch in head for i in batch[0]}
    assert_same(
        list(resumed(DataLoader(Rows(40, with_draws), 2, True, num_workers=1), second.state_dict())), rest[4:]
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_a_state_from_before_the_first_batch(workers):
    loader = DataLoader(ROWS, 3, True, num_workers=workers)
    iterator = iter(loader)
    state = loader.state_dict()
    assert_same(list(resumed(DataLoader(ROWS, 3, True, num_workers=workers), state)), list(iterator))
    fresh = DataLoader(ROWS, 3, True, generator=seeded(1))
    assert_same(
        list(resumed(DataLoader(ROWS, 3, True, generator=seeded(2)), fresh.state_dict())), list(fresh)
    )


@pytest.mark.parametrize("rows", [range(4), SizedShards([4])])
@pytest.mark.parametrize("workers", [0, 1])
def test_after_the_last_batch_the_state_is_at_the_next_epoch(rows, workers):
    loader = DataLoader(rows, 2, num_workers=workers)
    iterator, places = iter(loader), []
    for _ in range(len(loader)):
        next(iterator)
        places.append((loader.state_dict()["epoch"], loader.state_dict()["batches"]))
    assert places == [(0, 1), (1, 0)]
    assert len(list(resumed(DataLoader(rows, 2, num_workers=workers), loader.state_dict()))) == 2


def test_a_stream_that_is_longer_than_it_says_loses_nothing():
    loader = DataLoader(SizedShards([3, 3]), 2, num_workers=2)
    iterator = iter(loader)
    for _ in range(len(loader)):
        next(iterator)
    state = loader.state_dict()
    assert [batch.tolist() for batch in (*iterator, *resumed(loader, state))] == [[102], [102]]


@pytest.mark.parametrize("streamed", [False, True])
def test_batches_consumed_out_of_order_are_not_repeated(streamed, tmp_path):
    def make(row):
        while row == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return row

    rows = Shards([5, 5], make) if streamed else Rows(10, make)
    loader = DataLoader(rows, None, num_workers=2, in_order=False)
    head = list(itertools.islice(loader, 3))
    (tmp_path / "go").touch()
    rest = list(resumed(DataLoader(rows, None, num_workers=2, in_order=False), loader.state_dict()))
    assert len(head + rest) == len(set(head + rest)) == 10


def test_a_long_replay_is_no_timeout():
    rows = Shards([30], lambda row: time.sleep(0.04) or row)
    loader = DataLoader(rows, None, num_workers=1, timeout=0.8)
    assert len(list(itertools.islice(loader, 28))) == 28
    assert list(resumed(loader, loader.state_dict())) == [28, 29]


def state_in_mid_epoch(loader):
    next(iter(loader))
    return loader.state_dict()


def test_the_state_survives_torch_load_with_weights_only():
    state, file = state_in_mid_epoch(DataLoader(ROWS, 2, True)), io.BytesIO()
    torch.save(state, file)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == state


def test_a_sampler_that_cannot_be_replayed_is_reported():
    class Unseeded:
        def __iter__(self):
            return (random.SystemRandom().getrandbits(60) for _ in range(4))

    loader = DataLoader(Rows(4, int), sampler=Unseeded())
    with pytest.raises(RuntimeError, match="sampler gave other rows in a replay"):
        next(iter(resumed(loader, state_in_mid_epoch(loader))))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_that_cannot_be_replayed_is_refused(workers):
    def make(row):
        return {"image": torch.zeros(3, 64, 64), "key": str(random.SystemRandom().random() * (row % 100 > 3))}

    loader = DataLoader(Shards([40, 40], make), 2, num_workers=workers)
    assert len(list(itertools.islice(loader, 12))) == 12
    with pytest.raises(RuntimeError, match="gave other rows in a replay"):
        next(iter(resumed(loader, loader.state_dict())))


@pytest.mark.parametrize(
    ("saver", "other", "fact"),
    [
        (DataLoader(ROWS, 2), DataLoader(ROWS, 4), "batch_size=4"),
        (DataLoader(ROWS, 2), DataLoader(range(9), 2), "rows=9"),
        (DataLoader(ROWS, 2), DataLoader(ROWS, 2, True), "RandomSampler"),
        (DataLoader(Shards([4, 4])), DataLoader(Shards([4, 4]), num_workers=2), "streams=2"),
    ],
)
def test_another_loader_takes_a_state_only_between_epochs(saver, other, fact):
    with pytest.raises(ValueError, match=fact):
        other.load_state_dict(state_in_mid_epoch(saver))
    list(saver)
    assert len(list(resumed(other, saver.state_dict()))) == len(list(other))


STATE = state_in_mid_epoch(DataLoader(ROWS, 2, True))
VALUES = st.none() | st.integers() | st.text() | st.lists(st.integers()) | st.floats() | st.binary()


@given(st.sampled_from(sorted(STATE)), VALUES, st.booleans())
def test_a_damaged_state_is_refused(name, value, missing):
    damaged = {key: item for key, item in {**STATE, name: value}.items() if not (missing and key == name)}
    if damaged != STATE:
        with pytest.raises(ValueError, match=r"damaged|newer"):
            DataLoader(ROWS, 2, True).load_state_dict(damaged)
