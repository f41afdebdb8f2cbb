"""`StatefulDataLoader` beside torchdata's, and that one's stored states."""

import inspect
import io
import itertools
import json

import numpy as np
import pytest
import torch
import torchdata.stateful_dataloader as torchdata
from torch.utils import data
from torchdata.stateful_dataloader import sampler as torchdatas

from loader.torch import DataLoader, StatefulDataLoader
from tests.interop.torch_loader.support import Shards, assert_same, seeded
from tests.interop.torch_loader.test_hugging_face_streams import shuffled, stream
from tests.interop.torch_loader.test_own_state import Counting, CountingStream, WithStatefulIterator

Theirs = torchdata.StatefulDataLoader
ROWS = range(14)


class Noisy(data.Dataset):
    """Each worker's copy draws from a generator that is in its state."""

    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __len__(self):
        return 14

    def __getitem__(self, index):
        return self.generator.random()

    def state_dict(self):
        return self.generator.bit_generator.state

    def load_state_dict(self, state):
        self.generator.bit_generator.state = state


class Uneven(CountingStream):
    def __iter__(self):
        self.length = 3 if (info := data.get_worker_info()) and info.id == 0 else 11
        return super().__iter__()


ARGUMENTS = {
    "in order": lambda: {"dataset": ROWS},
    "shuffled": lambda: {"dataset": ROWS, "shuffle": True},
    "shuffled by a generator": lambda: {"dataset": ROWS, "shuffle": True, "generator": seeded()},
    "shuffled, unbatched": lambda: {"dataset": ROWS, "shuffle": True, "batch_size": None},
    "with replacement": lambda: {"dataset": ROWS, "sampler": torchdatas.RandomSampler(ROWS, True, 40)},
    "distributed": lambda: {"dataset": ROWS, "sampler": data.DistributedSampler(ROWS, 1, 0)},
    "their distributed": lambda: {
        "dataset": ROWS,
        "sampler": torchdatas.StatefulDistributedSampler(ROWS, 1, 0),
    },
    "a sampler's state": lambda: {"dataset": ROWS, "sampler": Counting(14)},
    "a batch sampler's state": lambda: {
        "dataset": ROWS,
        "batch_size": 1,
        "batch_sampler": Counting(7, lambda index: [index, 9]),
    },
    "a table's state": lambda: {"dataset": Noisy()},
    "uneven streams": lambda: {"dataset": Shards([11, 3])},
    "a stream's state": lambda: {"dataset": CountingStream()},
    "uneven streams' states": lambda: {"dataset": Uneven()},
    "an iterator's state": lambda: {"dataset": WithStatefulIterator(), "batch_size": None},
    "Hugging Face's": lambda: {"dataset": stream()},
    "Hugging Face's, shuffled": lambda: {"dataset": shuffled()},
}


def new(kind, name, **options):
    return kind(**{"batch_size": 2, **ARGUMENTS[name](), **options})


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def resumed(name, state, **options):
    loader = new(StatefulDataLoader, name, **options)
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "snapshot_every_n_steps": 3}], ids=str)
@pytest.mark.parametrize("name", ARGUMENTS)
def test_their_state_goes_on_with_the_rest_of_their_epoch(name, options):
    theirs = new(Theirs, name, **options)
    batches, states = zip(*[(batch, stored(theirs.state_dict())) for batch in theirs], strict=True)
    for done in (1, 3, len(batches) - 1):
        loader = resumed(name, states[done - 1], **options)
        assert_same(tuple(loader), batches[done:])
    # It can be stored again as ours, at once or a batch later.
    for more in (0, 1):
        loader = resumed(name, states[3], **options)
        if more:
            next(iter(loader))
        again = resumed(name, json.loads(json.dumps(loader.state_dict())), **options)
        assert_same(tuple(again), batches[4 + more :])


@pytest.mark.parametrize("name", ["shuffled", "a sampler's state", "a stream's state", "Hugging Face's"])
def test_their_state_from_after_a_loop_starts_their_next_epoch(name):
    theirs = new(Theirs, name)
    list(theirs)
    assert_same(list(resumed(name, stored(theirs.state_dict()))), list(theirs))


def state_of_theirs(**arguments):
    theirs = Theirs(**arguments)
    next(iter(theirs))
    return theirs.state_dict()


@pytest.mark.parametrize(
    ("arguments", "loader", "reason"),
    [
        (
            {"sampler": data.RandomSampler(ROWS)},
            StatefulDataLoader(ROWS, 1, True),
            "order that a RandomSampler",
        ),
        ({"shuffle": True}, DataLoader(ROWS, 1, True), "loader.torch.StatefulDataLoader"),
        ({"batch_size": 4}, StatefulDataLoader(ROWS, 2), "batch_size must stay"),
        ({}, StatefulDataLoader(Shards([4])), "iterable dataset"),
        (
            {"dataset": Shards([4])},
            StatefulDataLoader(Shards([4, 4]), num_workers=2),
            "num_workers must stay",
        ),
    ],
)
def test_a_state_that_cannot_be_carried_over_is_refused_as_theirs(arguments, loader, reason):
    with pytest.raises(ValueError, match=f"state of torchdata's.*{reason}"):
        loader.load_state_dict(state_of_theirs(**{"dataset": ROWS, **arguments}))


def test_their_state_in_an_unknown_form_is_refused_as_theirs():
    with pytest.raises(ValueError, match=r"state of torchdata's.*does not read"):
        StatefulDataLoader(ROWS).load_state_dict({"_snapshot": {"other": 1}})


def test_it_takes_their_arguments():
    ours, theirs = (inspect.signature(kind).parameters for kind in (StatefulDataLoader, Theirs))
    for name, parameter in theirs.items():
        assert (ours[name].kind, ours[name].default) == (parameter.kind, parameter.default)
    with pytest.raises(TypeError, match="snapshot_every_n_steps"):
        StatefulDataLoader(ROWS, snapshot_every_n_steps=0.5)


@pytest.mark.parametrize("name", ["in order", "a sampler's state", "a table's state"])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_a_program_that_counts_its_own_epochs_resumes_as_with_theirs(name, options):
    def program(kind, stop):
        first, second = (new(kind, name, **options) for _ in range(2))
        second.load_state_dict({})
        batches = list(itertools.islice(first, stop))
        second.load_state_dict(first.state_dict())
        return batches, list(second), list(second)

    for stop in (3, 7):
        assert_same(program(StatefulDataLoader, stop), program(Theirs, stop))


def test_later_epochs_of_a_shuffle_need_no_generator():
    first, second = (StatefulDataLoader(ROWS, 2, True, num_workers=1) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same([list(second), list(second)], [list(batches), list(first)])
