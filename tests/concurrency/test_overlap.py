"""Calls overlap as far as `concurrency` says and no further, and change no result."""

import asyncio
import functools
import os
import random
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loader as ds
from tests.concurrency.support import Gauge, flat, numbers
from tests.processes import Rows, eventually, resources

SHAPES = {
    "one batch": lambda data: data.batch(400),
    "small batches": lambda data: data.batch(4),
    "single rows": lambda data: data,
}


@pytest.mark.parametrize("shape", ["small batches", "single rows"])
@pytest.mark.parametrize(("workers", "kind"), [(0, "meet"), (3, "meet"), (2, "meet_async")])
def test_so_many_calls_overlap_in_all(shape, workers, kind):
    gauge = Gauge(50)
    data = SHAPES[shape](numbers(400).map(getattr(gauge, kind), concurrency=50))
    assert flat(data.iterator(1, num_workers=workers)) == list(range(400))
    assert (gauge.peak, gauge.calls) == (50, 400)


def test_the_rows_of_one_batch_overlap():
    gauge = Gauge(100)
    data = numbers(100).map(gauge.meet, num_parallel_workers=1, concurrency=128).batch(100)
    assert flat(data.iterator(1)) == list(range(100)) and gauge.peak == 100


@pytest.mark.parametrize("kind", ["meet", "meet_async"])
def test_thousands_of_calls(kind):
    gauge = Gauge(2000)
    data = numbers(4000).map(getattr(gauge, kind), concurrency=2000).batch(100)
    assert flat(data.iterator(1, num_workers=2)) == list(range(4000)) and gauge.peak == 2000


def test_fewer_calls_than_workers():
    gauge = Gauge(2)
    data = numbers(60).map(gauge.meet, concurrency=2).batch(3)
    assert flat(data.iterator(1, num_workers=4)) == list(range(60)) and gauge.peak == 2


def after_the_first_rows(gauge):
    """Before a barrier, the first 8 rows go by themselves."""
    return lambda x: x if x < 8 else gauge.meet(x)


@pytest.mark.parametrize("workers", [0, 2])
def test_calls_overlap_before_a_barrier(workers):
    gauge = Gauge(80)
    data = numbers(600).map(after_the_first_rows(gauge), concurrency=80).filter(lambda x: x % 3).batch(7)
    assert flat(data.iterator(1, num_workers=workers)) == [x for x in range(600) if x % 3]
    assert (gauge.peak, gauge.calls) == (80, 592)


@pytest.mark.parametrize("shape", ["small batches", "single rows"])
@pytest.mark.parametrize("before", ["generator", "barrier"])
def test_calls_overlap_on_rows_that_arrive_loaded(shape, before):
    gauge = Gauge(80)
    rows = numbers(400).filter(lambda x: True).take(400)
    if before == "generator":
        rows = ds.GeneratorDataset(lambda: iter(range(400)), ["x"])
    data = SHAPES[shape](rows.map(gauge.meet, concurrency=80))
    assert flat(data.iterator(1, num_workers=2)) == list(range(400)) and gauge.peak == 80


@pytest.mark.parametrize("shape", ["small batches", "single rows"])
@pytest.mark.parametrize("before", ["index", "generator"])
def test_a_map_on_the_trainers_threads_keeps_them_all_busy(shape, before):
    gauge = Gauge(64)
    rows = numbers(600) if before == "index" else ds.GeneratorDataset(lambda: iter(range(600)), ["x"])
    data = SHAPES[shape](rows.map(gauge.meet, num_parallel_workers=64, python_multiprocessing=False))
    assert flat(data.iterator(1)) == list(range(600)) and gauge.peak == 64


def test_later_batches_go_on_while_a_row_is_slow(tmp_path):
    def fetch(x):
        if x == 200:
            (tmp_path / "reached").touch()
        return x if x != 40 or eventually((tmp_path / "reached").exists) else -1

    assert flat(numbers(300).map(fetch, concurrency=32).batch(8).iterator(1, num_workers=1)) == list(
        range(300)
    )


class AsyncRows(Rows):
    async def __getitem__(self, index):
        return await self.make(index)


@pytest.mark.parametrize("options", [{}, {"num_parallel_workers": 1}, {"python_multiprocessing": False}])
@pytest.mark.parametrize("awaits", [False, True])
def test_a_source_takes_concurrency(options, awaits):
    gauge = Gauge(24)
    source = AsyncRows(96, gauge.meet_async) if awaits else Rows(96, gauge.meet)
    batches = ds.GeneratorDataset(source, ["x"], concurrency=24, **options).batch(4).iterator(1)
    assert sorted(flat(batches)) == list(range(96)) and gauge.peak == 24
    assert bool(batches.stats().workers) == ("python_multiprocessing" not in options)


def test_a_source_and_a_map_each_have_their_own():
    reads, calls = Gauge(6), Gauge(20)
    data = ds.GeneratorDataset(Rows(200, reads.meet), ["x"], shuffle=False, concurrency=6)
    data = data.map(np.negative).map(calls.meet_async, concurrency=20).batch(2)
    assert flat(data.iterator(1, num_workers=2)) == [-x for x in range(200)]
    assert (reads.peak, calls.peak) == (6, 20)


async def add(x, amount=1):
    await asyncio.sleep(0)
    return x + amount


class Adder:
    async def __call__(self, x):
        return await add(x)


def test_any_async_callable_is_awaited_without_being_asked():
    data = numbers(5).map([add, np.negative, Adder()]).map(functools.partial(add, amount=10))
    assert flat(data.iterator(1)) == [10 - x for x in range(5)]
    assert "up to 64 awaited at once" in data.explain()
    assert data.output_types() == [np.int64]


def test_async_stages_share_one_loop():
    async def loop_id(*_):
        return id(asyncio.get_running_loop())

    data = numbers(4).map(loop_id).map(lambda x: (x, x), "x", ["x", "y"]).map(loop_id, "y")
    assert all(row["x"] == row["y"] for row in data.iterator(1, num_workers=2))


def test_spawned_workers():
    ds.config.set_multiprocessing_start_method("spawn")
    data = numbers(20, concurrency=4).map(lambda x: (x + 1, os.getpid()), "x", ["x", "pid"], concurrency=4)
    rows = list(data.batch(5).iterator(1, num_workers=1))
    assert flat(rows) == list(range(1, 21)) and os.getpid() not in rows[0]["pid"]


def test_a_getter_makes_only_the_calls_that_it_needs():
    gauge = Gauge(8)
    assert numbers(1000).map(gauge.meet, concurrency=100).batch(8).output_shapes() == [[8]]
    assert (gauge.peak, gauge.calls) == (8, 8)


def test_a_buffer_may_be_refilled_before_and_inside_a_call():
    shared, local = np.zeros(5000), threading.local()

    def read(index):
        shared[:] = index
        return shared

    def double(x):
        time.sleep(0.001)
        return np.multiply(x, 2, out=vars(local).setdefault("buffer", np.zeros(5000)))

    data = ds.GeneratorDataset(Rows(64, read), ["x"], shuffle=False).map(double, concurrency=4).batch(16)
    assert [row for batch in data.iterator(1, num_workers=1) for row in batch["x"][:, -1]] == list(
        range(0, 128, 2)
    )


@pytest.mark.parametrize("function", [abs, add])
def test_nothing_is_left_behind_in_the_trainer(function):
    before, draws = resources(), (random.random, np.random.rand)
    with numbers(10_000).map(function, concurrency=30).batch(4).iterator(num_workers=0) as batches:
        next(batches)
    assert eventually(lambda: resources() <= before), resources() - before
    assert (random.random, np.random.rand) == draws


def test_a_state_resumes_under_another_concurrency():
    def build(concurrency):
        ds.config.set_seed(3)
        data = numbers(90, shuffle=True).map(abs, concurrency=concurrency).filter(lambda x: x % 4)
        return data.map(lambda x: x + np.random.rand()).batch(5).iterator(1, num_workers=2)

    whole, first, second = flat(build(None)), build(16), build(3)
    taken = flat(next(first) for _ in range(4))
    second.load_state_dict(first.state_dict())
    assert taken + flat(second) == whole


OPERATORS = {
    "map": lambda data, n: data.map(lambda x: x + 1, "x", concurrency=n),
    "async": lambda data, n: data.map(add if n else lambda x: x + 1, "x", concurrency=n),
    "built in": lambda data, n: data.map(ds.transforms.TypeCast(np.int64), "x", concurrency=n),
    "plain": lambda data, n: data.map(lambda x: x * 2, "x"),
    "in the trainer": lambda data, n: data.map(abs, "x", python_multiprocessing=False, concurrency=n),
    "filter": lambda data, n: data.filter(lambda x: x.sum() % 3 != 0, "x"),
    "batch": lambda data, n: data.batch(2, drop_remainder=True),
    "concat": lambda data, n: data + data,
    "zip": lambda data, n: ds.zip((data, data.rename("x", "y"))).map(np.add, ["x", "y"], "x"),
    "shuffle": lambda data, n: data.shuffle(5),
    "repeat": lambda data, n: data.repeat(2),
    "map_batches": lambda data, n: data.map_batches(lambda rows: {"x": rows["x"][::-1]}, 3),
}


@settings(max_examples=40)
@given(
    names=st.lists(st.sampled_from(sorted(OPERATORS)), min_size=1, max_size=5),
    concurrency=st.sampled_from([1, 3, 40]),
    workers=st.sampled_from([0, 0, 2]),
    caches=st.booleans(),
)
def test_any_pipeline_gives_the_rows_that_it_gives_without(names, concurrency, workers, caches):
    def run(n, workers):
        ds.config.set_seed(1)
        data = numbers(70, shuffle=True, concurrency=n)
        data = data.cache() if caches else data
        for name in names:
            data = OPERATORS[name](data, n)
        with data.iterator(2, num_workers=workers) as rows:
            return flat(rows), flat(rows)

    assert run(concurrency, workers) == run(None, 0)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"concurrency": 0}, ValueError),
        ({"concurrency": 10**6}, ValueError),
        ({"concurrency": 2.0}, TypeError),
        ({"retries": -1}, ValueError),
        ({"retries": True}, TypeError),
    ],
)
def test_bad_arguments_are_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        numbers(3).map(abs, **options)
    with pytest.raises(error, match=next(iter(options))):
        numbers(3, **options)


def test_a_stream_has_no_concurrency():
    with pytest.raises(ValueError, match="need a source with __getitem__"):
        ds.GeneratorDataset(lambda: iter(range(3)), ["x"], concurrency=4)


@pytest.mark.parametrize("kind", ["meet", "meet_async"])
def test_items_from_shards(kind):
    gauge = Gauge(40)
    rows = ds.from_shards(range(4), lambda shard: ({"x": 100 * shard + n} for n in range(100)))
    data = rows.map(getattr(gauge, kind), concurrency=40).batch(8)
    assert flat(data.iterator(1, num_workers=2)) == flat(rows.batch(8).iterator(1, num_workers=0))
    assert gauge.peak == 40


@pytest.mark.parametrize("awaits", [False, True])
def test_from_items_takes_concurrency(awaits):
    gauge = Gauge(24)
    source = AsyncRows(96, gauge.meet_async) if awaits else Rows(96, gauge.meet)
    batches = ds.from_items(source, concurrency=24).batch(4).iterator(1, num_workers=2)
    assert np.concatenate(list(batches)).tolist() == list(range(96)) and gauge.peak == 24
    with pytest.raises(ValueError, match="need a source with __getitem__"):
        ds.from_items(iter([1]), retries=1)


@pytest.mark.parametrize("prefetch", [2, 16])
def test_the_window_stretches_past_rows_that_are_often_slow(tmp_path, prefetch):
    ds.config.set_prefetch_size(prefetch)

    def read(x):
        if x == 3400:  # further ahead than 16 rows for each call
            (tmp_path / "reached").touch()
        elif x == 3000:
            assert eventually((tmp_path / "reached").exists)
        elif x % 400 == 0:
            time.sleep(0.2)
        return x

    data = numbers(3500).map(read, concurrency=16).batch(4)
    assert flat(data.iterator(1, num_workers=2)) == list(range(3500))
