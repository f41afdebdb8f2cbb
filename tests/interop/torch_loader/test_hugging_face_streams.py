"""Streams of the package `datasets` resume and outlast a crash with every row once."""

import itertools

import datasets
import pytest
from torch.utils.data import IterableDataset

from loader.torch import DataLoader
from tests.interop.torch_loader.support import die
from tests.processes import first_time


def stream(start=0):
    return datasets.Dataset.from_dict({"n": range(start, start + 48)}).to_iterable_dataset(num_shards=4)


def shuffled():
    return stream().shuffle(seed=0, buffer_size=10)


class Wrapper(IterableDataset):
    def __init__(self, inner):
        self.parts = {"train": [inner]}

    def __iter__(self):
        yield from self.parts["train"][0]

    def state_dict(self):
        return {"inner": self.parts["train"][0].state_dict()}

    def load_state_dict(self, state):
        self.parts["train"][0].load_state_dict(state["inner"])


STREAMS = {
    "plain": stream,
    "filtered": lambda: stream().map(lambda row: row).filter(lambda row: row["n"] % 5),
    "in batches": lambda: stream().map(lambda rows: rows, batched=True, batch_size=7),
    "shuffled": lambda: shuffled().map(lambda row: row),
    "one of two shuffled": lambda: datasets.interleave_datasets([stream(100), shuffled()]),
    "wrapped": lambda: Wrapper(stream()),
    "wrapped and shuffled": lambda: Wrapper(shuffled()),
}


def numbers(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=["here", "workers"]
)
@pytest.mark.parametrize("name", STREAMS)
def test_two_resumes_give_the_rest_and_later_epochs_are_whole(name, options):
    def new():
        return DataLoader(STREAMS[name](), 2, **options)

    whole, loader, seen = numbers(new()), new(), []
    for count in (7, 3):
        seen += numbers(itertools.islice(loader, count))
        state, loader = loader.state_dict(), new()
        loader.load_state_dict(state)
    assert seen + numbers(loader) == whole == numbers(loader)


@pytest.mark.parametrize("dies_in", [0, 1])
@pytest.mark.parametrize("make", [stream, shuffled])
def test_a_crash_costs_no_row_in_any_epoch(make, dies_in, tmp_path):
    def die_once(row):
        if row["n"] == 40 and next(passes) == dies_in and first_time(tmp_path / "died"):
            die()
        return row

    passes = itertools.count()
    loader = DataLoader(make().map(die_once), 2, num_workers=2, persistent_workers=True, prefetch_factor=2)
    assert [sorted(numbers(loader)) for _ in range(3)] == [list(range(48))] * 3
    assert (tmp_path / "died").exists()


def test_a_state_from_the_start_of_a_loop_after_a_break_has_the_whole_epoch():
    first, second = (DataLoader(stream(), 2) for _ in range(2))
    next(iter(first)), iter(first)
    second.load_state_dict(first.state_dict())
    assert numbers(second) == list(range(48))


def test_replay_false_keeps_to_the_streams_own_state():
    first, second = (DataLoader(shuffled(), 2, replay=False) for _ in range(2))
    seen = numbers(itertools.islice(first, 7))
    second.load_state_dict(first.state_dict())
    assert sorted(seen + numbers(second)) != list(range(48)) == sorted(numbers(second))
