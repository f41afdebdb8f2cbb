"""Generators that the user's code holds must draw anew for each row, whatever the number of workers."""

import dataclasses
import functools
import random

import numpy as np
import pytest

import loader as ds
from loader.testing import check_resume

MODULE_GENERATOR = np.random.default_rng(0)


class Noise:
    def __init__(self, generator):
        self.generator = generator

    def __call__(self, row):
        return float(self.generator.random())

    def __len__(self):
        return 60

    __getitem__ = __call__


@dataclasses.dataclass(slots=True)
class Slotted:
    generator: object

    def draw(self, row):
        return self.generator.random()


class NamesAGlobal:
    def __call__(self, row):
        return sum(MODULE_GENERATOR.random() for _ in range(1))


def closure():
    draw = random.Random(0).random
    return lambda row: draw()


FUNCTIONS = {
    "numpy": lambda: Noise(np.random.default_rng()),
    "philox": lambda: Noise(np.random.Generator(np.random.Philox(0))),
    "legacy numpy": lambda: Noise(np.random.RandomState(0)),
    "python": lambda: Noise(random.Random(0)),
    "closure": closure,
    "global": NamesAGlobal,
    "slots": lambda: Slotted(random.Random(0)).draw,
    "partial": lambda: functools.partial(Slotted.draw, Slotted(random.Random(0))),
    "inside an operation": lambda: ds.transforms.Compose([Noise(random.Random(0))]),
}


def draws(data, workers):
    with data.batch(10).iterator(2, num_workers=workers) as batches:
        return [draw for _ in range(2) for batch in batches for draw in batch.tolist()]


@pytest.mark.parametrize("make", FUNCTIONS.values(), ids=FUNCTIONS)
def test_draws_differ_between_rows_and_epochs_but_not_between_worker_counts(make):
    ds.config.set_seed(1)
    here, in_workers = (draws(ds.from_items(range(60)).map(make()), workers) for workers in (0, 2))
    assert here == in_workers and len(set(here)) == 120


def test_a_source_behind_a_filter_draws_alike_under_spawn():
    ds.config.set_seed(1)
    ds.config.set_multiprocessing_start_method("spawn")
    here, spawned = (draws(ds.from_items(Noise(random.Random())).filter(bool), n) for n in (0, 2))
    assert here == spawned and len(set(here)) == 120


def test_overlapping_calls_do_not_repeat():
    assert len(set(draws(ds.from_items(range(60)).map(Noise(random.Random(0)), concurrency=4), 2))) == 120


def test_generators_with_one_seed_stay_in_step_and_others_apart():
    image, mask, other = (Noise(np.random.default_rng(seed)) for seed in (0, 0, 1))
    rows = list(ds.from_items(range(20)).map(lambda row: (image(row), mask(row), other(row))))
    assert all(first == second != third for first, second, third in rows)


def test_a_run_without_workers_leaves_the_generator_as_it_was():
    generator = random.Random(0)
    draws(ds.from_items(range(20)).map(Noise(generator)), 0)
    assert generator.random() == random.Random(0).random()


def test_a_resume_draws_as_the_unbroken_run():
    def build():
        return ds.from_items(range(12)).map(Noise(np.random.default_rng())).batch(4)

    assert check_resume(build) == 8
