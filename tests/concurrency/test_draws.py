"""Random numbers inside, before and after a concurrent function."""

import asyncio
import random
import time
from random import uniform

import numpy as np
import pytest

import loader as ds
from tests.concurrency.support import flat, numbers


def draw(x):
    flip = ds.transforms.RandomApply([np.negative], 0.5)
    return x + random.random() + uniform(0, 1) + np.random.rand() + flip(np.array(0.25))


def wait_and_draw(x):
    time.sleep(random.random() / 500)
    return draw(x)


async def await_and_draw(x):
    await asyncio.sleep(random.random() / 500)
    return draw(x)


def run(build, shape, concurrency, workers):
    ds.config.set_seed(7)
    return flat(shape(build(concurrency)).iterator(1, num_workers=workers))


SHAPES = [lambda data: data, lambda data: data.batch(16), lambda data: data.filter(lambda x: True).batch(5)]


@pytest.mark.parametrize("shape", SHAPES)
def test_later_draws_are_those_after_a_plain_function_that_draws_nothing(shape):
    def draw_in_vain(x):
        wait_and_draw(x)
        return x

    def build(concurrency):
        first = numbers(96).map(draw_in_vain if concurrency else abs, concurrency=concurrency)
        return first.map(wait_and_draw)

    expected = run(build, shape, None, 0)
    assert run(build, shape, 1, 2) == run(build, shape, 32, 2) == run(build, shape, 32, 0) == expected


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("function", [wait_and_draw, await_and_draw])
def test_no_draw_depends_on_the_concurrency_or_the_workers(shape, function):
    def build(concurrency):
        return numbers(96).map(draw).map(function, concurrency=concurrency).map(draw)

    assert run(build, shape, 2, 0) == run(build, shape, 48, 2)


def test_each_call_has_other_numbers():
    data = numbers(1, shuffle=False).repeat(40).map(lambda x: np.random.rand(), concurrency=8).batch(8)
    with data.iterator(2, num_workers=0) as batches:
        assert len({*flat(batches), *flat(batches)}) == 80


def test_the_trainers_generators_are_left_alone():
    random.seed(1)
    expected = [random.random() for _ in range(10)]
    random.seed(1)
    batches = numbers(80).map(wait_and_draw, concurrency=16).batch(8).iterator(1, num_workers=0)
    assert [random.random() for _ in batches] == expected
