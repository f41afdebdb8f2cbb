"""The common ways to seed a loader. Where PyTorch's draws repeat ours do, and where they differ ours do."""

import itertools
import os
import random
import time

import lightning
import numpy as np
import pytest
import torch
from lightning.fabric.utilities.seed import pl_worker_init_function
from torch.utils.data import get_worker_info

from loader.torch import DataLoader
from tests.interop.torch_loader.support import (
    Shards,
    Theirs,
    assert_same,
    die,
    seeded,
    side_by_side,
    with_draws,
)
from tests.processes import Rows, first_time

DRAWS = {
    "random": lambda: random.random(),
    "numpy": lambda: np.random.rand(),
    "torch": lambda: torch.rand((), dtype=torch.float64).item(),
}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # `seed_everything` writes to it


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def torch_alone(rank):
    torch.manual_seed(0)


def torch_by_rank(rank):
    torch.manual_seed(rank)


def all_but_torch_by_rank(rank):
    seed_all(rank), torch.manual_seed(0)


def numpy_alone(rank):
    np.random.seed(rank)


def one_generator(rank):
    seed_all(rank)
    return {"generator": seeded()}


def pytorchs_recipe(rank):
    def seed_worker(_):
        seed = torch.initial_seed() % 2**32
        np.random.seed(seed), random.seed(seed)

    return {"worker_init_fn": seed_worker, "generator": seeded(rank)}


def by_rank_and_worker(rank):
    torch.manual_seed(0)
    return {"worker_init_fn": lambda worker: np.random.seed(100 * rank + worker)}


def by_chance(rank):
    seed_all(0)
    return {"worker_init_fn": lambda _: (np.random.seed(), random.seed())}


def lightnings(rank):
    lightning.seed_everything(0, workers=True, verbose=False)
    return {"worker_init_fn": lambda worker: pl_worker_init_function(worker, rank)}


def run(kind, idiom, rank, streamed, options):
    """For each generator, the draws of two epochs."""
    random.seed(), np.random.seed(), torch.seed()
    make = lambda _: {name: draw() for name, draw in DRAWS.items()}  # noqa: E731
    rows = Shards([6, 6], make) if streamed else Rows(12, make)
    loader = kind(rows, 2, **options, **idiom(rank) or {})
    epochs = [list(loader) for _ in range(2)]
    return {
        name: [torch.cat([batch[name] for batch in epoch]).tolist() for epoch in epochs] for name in DRAWS
    }


def facts(kind, idiom, streamed, options):
    first, again, other = (run(kind, idiom, rank, streamed, options) for rank in (0, 0, 1))
    found = set()
    for name in DRAWS:
        (one, two), others = first[name], other[name][0]
        holds = {
            "runs repeat": first[name] == again[name],
            "runs differ": not set(one) & set(again[name][0]),
            "epochs repeat": one == two,
            "epochs differ": not set(one) & set(two),
            "ranks differ": not set(one) & set(others),
            "ranks agree": one == others,
            "rows differ": len(set(one)) == len(one),
        }
        found |= {(name, fact) for fact, is_true in holds.items() if is_true}
    return found


IN_TRAINER = [torch_alone, torch_by_rank, all_but_torch_by_rank, numpy_alone, one_generator]
IN_WORKERS = [pytorchs_recipe, by_rank_and_worker, by_chance, lightnings]
PERSISTENT = {"num_workers": 2, "persistent_workers": True}


@pytest.mark.parametrize("streamed", [False, True], ids=["map-style", "iterable"])
@pytest.mark.parametrize(
    ("idiom", "options"),
    [
        *((idiom, {}) for idiom in IN_TRAINER),
        *((idiom, {"num_workers": 2}) for idiom in (torch_by_rank, *IN_WORKERS)),
        *((idiom, PERSISTENT) for idiom in (by_rank_and_worker, lightnings)),
    ],
)
def test_an_idiom_repeats_and_differs_as_in_pytorch(idiom, options, streamed):
    assert facts(DataLoader, idiom, streamed, options) == facts(Theirs, idiom, streamed, options)


@pytest.mark.parametrize("options", [{"concurrency": 4}, {"in_order": False}])
def test_worker_init_fn_counts_where_any_worker_may_make_a_batch(options):
    def draws(rank, **options):
        rows = Rows(16, lambda index: (index, np.random.rand()))
        batches = DataLoader(rows, None, num_workers=2, **by_rank_and_worker(rank), **options)
        return {draw for _, draw in batches}

    assert draws(0, **options) == draws(0, **options) and len(draws(0, **options) | draws(1, **options)) == 32


@pytest.mark.parametrize(
    "rows", [Rows(6, with_draws), Shards([6], with_draws)], ids=["map-style", "iterable"]
)
def test_without_workers_a_reseeded_generator_repeats_its_epoch(rows):
    def numpys_draws():
        np.random.seed(3)
        return [row[2] for row in loader]

    loader = DataLoader(rows, None)
    assert numpys_draws() == numpys_draws() != [row[2] for row in loader]


@pytest.mark.parametrize("rows", [range(6), Shards([6])], ids=["map-style", "iterable"])
def test_a_dataset_without_draws_leaves_the_trainers_generators_as_pytorch_does(rows):
    def program(kind):
        seed_all(0)
        loader = kind(rows, 2)
        return [(batch, with_draws(0)) for _ in range(2) for batch in loader]

    side_by_side(program)


class OwnGenerator(Rows):
    """It makes its generator when it is built, in `worker_init_fn` or at its first row."""

    def __init__(self, generator=None):
        self.length, self.generator = 24, generator

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(os.urandom(1)[0] / 200_000)
        self.generator = self.generator or np.random.default_rng(torch.initial_seed())
        return self.generator.random(), get_worker_info().id, torch.initial_seed()


def make_generator(_):
    info = get_worker_info()
    info.dataset.generator = np.random.default_rng(info.seed + 1)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("made", ["when built", "in worker_init_fn", "at the first row"])
def test_a_datasets_own_generator_draws_pytorchs_very_numbers(made, persistent):
    def program(kind):
        rows = OwnGenerator(np.random.default_rng(0) if made == "when built" else None)
        init = make_generator if made == "in worker_init_fn" else None
        loader = kind(rows, 2, True, num_workers=3, worker_init_fn=init, persistent_workers=persistent)
        return list(loader), list(loader)

    side_by_side(program)


def test_a_persistent_workers_own_generator_repeats_after_a_break():
    def second_epoch(pause):
        options = {"worker_init_fn": make_generator, "generator": seeded(), **PERSISTENT}
        loader = DataLoader(OwnGenerator(), None, **options)
        next(iter(loader))
        time.sleep(pause)
        return list(loader)

    assert second_epoch(0) == second_epoch(0.2)


def test_draws_seeded_in_worker_init_fn_outlast_a_crash_a_resume_and_another_worker_count(tmp_path):
    def new(workers, crashes=False):
        def make(index):
            if crashes and index == 5 and first_time(tmp_path / "died"):
                die()
            return with_draws(index)

        return DataLoader(Rows(24, make), 2, num_workers=workers, **by_rank_and_worker(1))

    whole, first = list(new(1)), new(2, crashes=True)
    head, second = list(itertools.islice(first, 5)), new(3)
    second.load_state_dict(first.state_dict())
    assert_same(head + list(second), whole)
    assert (tmp_path / "died").exists()
