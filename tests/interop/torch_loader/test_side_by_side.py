import collections
import dataclasses
import importlib
import inspect
import itertools
import pickle
import random
import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data
from torch.utils.data import default_collate, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map
from torch.utils.data.datapipes.iter import IterableWrapper

from loader.torch import DataLoader, adopt
from tests.interop.torch_loader.support import (
    Shards,
    Theirs,
    assert_same,
    outcomes,
    seeded,
    side_by_side,
    with_draws,
)
from tests.processes import Rows
from tests.test_public_api import signature

Pair = collections.namedtuple("Pair", "left right")

LEAVES = [
    lambda i: i,
    lambda i: i / 3,
    lambda i: i % 2 == 0,
    lambda i: f"row {i}",
    lambda i: b"\0" * i,
    lambda i: np.float32(i),
    lambda i: np.array(i, np.int16),
    lambda i: np.full((2, 3), i, np.uint8),
    lambda i: np.arange(i, i + 9000, dtype=np.float32).reshape(90, 100).T,
    lambda i: np.zeros((0, 2)),
    lambda i: np.full(3, i % 2, bool),
    lambda i: torch.tensor(i),
    lambda i: torch.full((150, 120), i, dtype=torch.bfloat16),
    lambda i: torch.full((3,), i + 1j),
    lambda i: torch.arange(i, i + 12).view(3, 4)[:, ::2],
]


def containers(makers):
    def of(build):
        return st.lists(makers, min_size=2, max_size=3).map(lambda fs: lambda i: build([f(i) for f in fs]))

    named = [lambda items, kind=kind: kind(zip("zab", items)) for kind in (dict, collections.OrderedDict)]  # noqa: B905
    return st.one_of(map(of, [list, tuple, lambda items: Pair(*items[:2]), *named]))


ROWS = st.recursive(st.sampled_from(LEAVES), containers, max_leaves=5)


@st.composite
def arguments(draw):
    workers = draw(st.sampled_from([2, 0, 1, 3]))
    batch_size = draw(st.sampled_from([3, None, 1, 4]))
    return {
        "num_workers": workers,
        "batch_size": batch_size,
        "drop_last": batch_size is not None and draw(st.booleans()),
        "persistent_workers": workers > 0 and draw(st.booleans()),
        "prefetch_factor": draw(st.sampled_from([None, 1, 3])) if workers else None,
    }


def epochs(loader, count=2):
    return [list(loader) for _ in range(count)]


@settings(max_examples=25)
@given(ROWS, st.integers(1, 13), arguments(), st.booleans(), st.booleans())
def test_generated_map_style_datasets(make, length, options, shuffle, own_generator):
    def program(loader_class):
        generator = seeded() if own_generator else None
        loader = loader_class(Rows(length, make), shuffle=shuffle, generator=generator, **options)
        return len(loader), epochs(loader)

    side_by_side(program)


@settings(max_examples=15)
@given(ROWS, st.lists(st.integers(0, 9), min_size=3, max_size=3), arguments())
def test_generated_iterable_datasets(make, lengths, options):
    side_by_side(lambda loader_class: epochs(loader_class(Shards(lengths, make), **options)))


def test_what_is_public_beyond_pytorch():
    assert importlib.import_module("loader.torch").__all__ == [
        "DataLoader",
        "PipelineLoader",
        "StatefulDataLoader",
        "TrainerMixin",
        "adopt",
    ]
    assert signature(DataLoader.__init__).endswith(
        ", in_order=True, executor=None, replay=None, concurrency=None, retries=0)"
    )
    assert signature(adopt) == "(prepared, *, executor=None, replay=None)"
    added = {
        name: signature(value)
        for name, value in vars(DataLoader).items()
        if name[0] != "_" and callable(value)
    }
    assert added == {"state_dict": "(self)", "load_state_dict": "(self, state)"}


def test_signature_and_attributes():
    ours, theirs = (inspect.signature(kind.__init__).parameters for kind in (DataLoader, Theirs))
    assert [(p.name, p.kind, p.default) for p in ours.values()][:-4] == [
        (p.name, p.kind, p.default) for p in theirs.values()
    ]
    rows = list(range(9))
    loader, model = DataLoader[int](rows, 2, num_workers=2), Theirs(rows, 2, num_workers=2)
    assert isinstance(loader, Theirs)
    for name, value in vars(model).items():
        assert getattr(loader, name) == value or type(getattr(loader, name)) is type(value) is not int
    assert len(iter(loader)) == 5
    assert_same(list(pickle.loads(pickle.dumps(loader))), list(model))


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": -1},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"shuffle": True, "sampler": [0]},
        {"timeout": 1},
    ],
)
def test_bad_arguments_raise_the_same_type(options):
    with pytest.raises((ValueError, AssertionError)) as theirs:
        list(Theirs([1, 2], **options))
    with pytest.raises(theirs.type):
        list(DataLoader([1, 2], **options))


def test_a_prefetch_factor_of_zero_is_refused():
    with pytest.raises(AssertionError, match="prefetch_factor"):
        iter(DataLoader([1], num_workers=1, prefetch_factor=0))


class CountsItsPasses:
    """Does its work in `__iter__` itself, which PyTorch calls twice when it starts workers."""

    passes = 0

    def __iter__(self):
        self.passes += 1
        return iter((torch.randperm(10)[: self.passes + 2]).tolist())


SAMPLERS = {
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(1, 11), 25), "batch_size": 4},
    "replacement": lambda: {"sampler": data.RandomSampler(range(10), True, 70, seeded()), "batch_size": 8},
    "subset": lambda: {"sampler": data.SubsetRandomSampler([1, 5, 7])},
    "uneven batches": lambda: {"batch_sampler": [[3], (1, 2, 9), np.array([4, 4]), torch.tensor([0, 8])]},
    "batches as keys": lambda: {"sampler": data.BatchSampler(range(10), 4, False), "batch_size": None},
    "eager": lambda: {"sampler": CountsItsPasses(), "batch_size": None},
    "empty": lambda: {"sampler": []},
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers(name, workers):
    rows = data.TensorDataset(torch.arange(30.0).view(10, 3), torch.arange(10))
    side_by_side(lambda loader_class: epochs(loader_class(rows, num_workers=workers, **SAMPLERS[name]())))


def test_keys_of_any_kind_and_an_endless_sampler():
    def program(loader_class):
        rows = {"a": 1, ("b", 2): 2}
        loader = loader_class(rows, 3, sampler=itertools.cycle(rows), num_workers=2)
        return list(itertools.islice(loader, 50))

    side_by_side(program)


@pytest.mark.parametrize("taken", [1, 5, 6, 7, 10])
@pytest.mark.parametrize("length", [20, 19])
def test_the_epoch_after_a_break(length, taken):
    def program(loader_class):
        loader = loader_class(
            range(length), 2, True, num_workers=2, generator=seeded(), persistent_workers=True
        )
        return list(itertools.islice(loader, taken)), list(loader)

    side_by_side(program)


@pytest.mark.parametrize("workers", [0, 2])
def test_getitems(workers):
    class InBulk(Rows):
        def __getitems__(self, indices):
            return [(index, len(indices)) for index in indices]

    rows = data.Subset(InBulk(9, None), [8, 2, 3, 4, 0])
    side_by_side(lambda loader_class: list(loader_class(rows, 2, num_workers=workers)))


@dataclasses.dataclass
class Collated:
    values: object
    note: str = "kept"


class Tagged(torch.Tensor):
    pass


def test_custom_collate_results():
    def collate(rows):
        images = torch.arange(24000.0).view(2, 3, 40, 100) + rows[0]
        stacked = default_collate([images, -images])
        return Collated(
            {
                "channels_last": images.contiguous(memory_format=torch.channels_last),
                "views": [stacked, stacked[0], stacked.transpose(0, 1), stacked.view(torch.int32), stacked],
                "expanded": torch.tensor(rows).expand(4, -1),
                "sparse": torch.eye(3).to_sparse(),
                "leaf": torch.ones(2, requires_grad=True),
                "subclass": torch.ones(2).as_subclass(Tagged),
                "empty": torch.empty(0, 3),
                "array": np.array(rows),
                "others": [None, {1, 2}, np.array(["text"]), range(3)],
            }
        )

    batches = side_by_side(lambda kind: list(kind(range(5), 2, num_workers=2, collate_fn=collate)))
    assert batches[0].values["channels_last"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "rows",
    [
        [np.ones(2, np.float64), np.ones(2, np.int32)],
        [np.ones(2, np.float32), torch.ones(2)],
        [np.ones(2, np.int32), np.ones(2, np.float32)],
        [np.ones(2), np.ones(1), np.ones(3)],
        [np.ones((2, 2)), np.ones((2, 1))],
        [np.ones(2), np.array(1.0)],
        [np.array(["a"]), np.array(["b"])],
        [torch.ones(2), torch.ones(3)],
        [torch.ones(2, requires_grad=True)] * 2,
        [torch.ones(2).as_subclass(Tagged)] * 2,
        [1, 2.5],
        [1, 2**63],
        [None, None],
        [[1], [1, 2]],
    ],
)
def test_rows_that_differ_collate_or_fail_alike(rows):
    def program(loader_class):
        (outcome,) = outcomes(loader_class(rows, len(rows), num_workers=1))
        kinds = [isinstance(outcome, kind) for kind in (TypeError, ValueError, OverflowError)]
        return kinds if isinstance(outcome, Exception) else outcome

    side_by_side(program)


def test_a_changed_collate_map_is_obeyed(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, lambda rows, collate_fn_map: torch.cat(rows))
    side_by_side(lambda loader_class: list(loader_class([np.ones(2), np.ones(2)], 2, num_workers=1)))


def test_worker_info_init_fn_and_a_streams_draws():
    def init(worker_id):
        get_worker_info().dataset.tag = (worker_id, torch.initial_seed(), random.random())

    def make(row):
        info = get_worker_info()
        return info.id, info.num_workers, info.seed, info.dataset.tag, with_draws(row)

    rows = Shards([3, 5], make)
    side_by_side(lambda kind: epochs(kind(rows, 2, num_workers=2, worker_init_fn=init)))
    assert get_worker_info() is None
    assert list(DataLoader(Rows(1, lambda _: get_worker_info() is None))) == [True]


def test_map_style_workers_know_who_they_are():
    def make(_):
        info = get_worker_info()
        return info.id, info.num_workers, info.seed - info.id, info.dataset.tag

    def init(worker_id):
        get_worker_info().dataset.tag = worker_id

    def program(loader_class):
        rows = loader_class(Rows(8, make), None, num_workers=2, worker_init_fn=init)
        return sorted(set(map(tuple, rows)))

    assert len(side_by_side(program)) == 2


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_that_is_its_own_iterator(workers):
    class Counter(data.IterableDataset):
        def __iter__(self):
            self.left = 5
            return self

        def __next__(self):
            self.left -= 1
            if self.left < 0:
                raise StopIteration
            return self.left + (100 * info.id if (info := data.get_worker_info()) else 0)

    side_by_side(lambda loader_class: epochs(loader_class(Counter(), 2, num_workers=workers)))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_datapipes(options):
    def program(loader_class):
        return epochs(loader_class(IterableWrapper(range(12)).shuffle().sharding_filter(), 2, **options))

    side_by_side(program)


@pytest.mark.parametrize("persistent", [False, True])
def test_only_new_workers_see_a_changed_dataset(persistent):
    def program(loader_class):
        rows = [1, 2, 3]
        loader = loader_class(rows, num_workers=1, persistent_workers=persistent)
        first = list(loader)
        rows[0] = 9
        return first, list(loader), iter(loader) is iter(loader)

    side_by_side(program)


@pytest.mark.parametrize("in_order", [True, False])
def test_persistent_streams_start_over_after_a_break(in_order):
    loader = DataLoader(Shards([40, 30]), None, num_workers=2, persistent_workers=True, in_order=in_order)
    next(iter(loader))
    assert sorted(loader) == [*range(40), *range(100, 130)]


@pytest.mark.parametrize("streamed", [False, True])
def test_in_order_false_does_not_wait_for_a_slow_batch(streamed, tmp_path):
    def make(row):
        while row == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return row

    rows = Shards([4, 4], make) if streamed else Rows(8, make)
    iterator = iter(DataLoader(rows, None, num_workers=2, in_order=False))
    early = [next(iterator) for _ in range(3)]
    (tmp_path / "go").touch()
    assert 0 not in early
    assert sorted(early + list(iterator)) == ([0, 1, 2, 3, 100, 101, 102, 103] if streamed else [*range(8)])


def test_spawn_takes_lambdas():
    rows = Rows(6, lambda i: (torch.full((9000,), i), get_worker_info().num_workers))
    ours = DataLoader(rows, 4, num_workers=1, multiprocessing_context="spawn")
    assert_same(list(ours), list(Theirs(rows, 4, num_workers=1)))


def test_the_warning_about_a_streams_length():
    class Misreported(Shards):
        def __len__(self):
            return 3

    loader = DataLoader(Misreported([3, 3]), num_workers=2)
    assert len(loader) == 3
    with pytest.warns(UserWarning, match="was reported to be 3"):
        assert len(list(loader)) == 6
