"""What reacts to training takes effect as soon as under PyTorch. Other loaders work further ahead."""

import multiprocessing

import pytest
import torch
from torch.utils import data

from loader.torch import DataLoader
from tests.interop.torch_loader.support import Shards, Theirs, side_by_side
from tests.processes import Rows, eventually


class Curriculum(data.RandomSampler):
    level = 0

    def __iter__(self):
        return (self.level for _ in range(100))


@pytest.mark.parametrize("options", [{}, {"batch_size": None}, {"batch_size": 3, "prefetch_factor": 3}])
@pytest.mark.parametrize("workers", [1, 3])
def test_a_sampler_takes_effect_at_pytorchs_step(workers, options):
    def program(kind):
        sampler, levels = Curriculum(range(2)), []
        for batch in kind(range(2), sampler=sampler, num_workers=workers, **options):
            sampler.level = 1
            levels.append(batch)
        return levels

    side_by_side(program)


class Steered:
    def __init__(self, level):
        self.level = level

    def __call__(self, _):
        return int(getattr(self.level, "value", self.level))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("shared", ["value", "tensor"])
def test_a_dataset_that_is_steered_through_shared_memory_is_no_further_ahead(shared, streamed):
    level = multiprocessing.Value("i", 0) if shared == "value" else torch.zeros(()).share_memory_()
    rows = Shards([40, 40], Steered(level)) if streamed else Rows(80, Steered(level))
    batches = iter(DataLoader(rows, None, num_workers=2))
    assert [next(batches) for _ in range(20)] == [0] * 20
    if shared == "value":
        level.value = 1
    else:
        level.fill_(1)
    assert list(batches).count(0) <= 2 * Theirs(rows, num_workers=2).prefetch_factor


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"sampler": data.DistributedSampler(range(99), 1, 0)}]
)
def test_pytorchs_own_samplers_run_further_ahead(options, tmp_path):
    rows = Rows(99, lambda index: (tmp_path / str(index)).touch() or index)
    batches = iter(DataLoader(rows, num_workers=1, **options))
    taken = [next(batches) for _ in range(40)]
    assert eventually(lambda: len(list(tmp_path.iterdir())) > len(taken) + 2)
