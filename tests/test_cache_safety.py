"""A cache must never change what an epoch delivers: it gives the right rows, or refuses."""

import random

import numpy as np
import pytest

import loader as ds

GENERATOR = np.random.default_rng(0)
CROP = ds.vision.RandomCrop(1)


class Noisy:
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return random.random()


class NoisyInBulk(Noisy):
    def __getitems__(self, indices):
        return np.random.rand(len(indices)).tolist()


def numbers():
    return ds.from_items(range(20))


RANDOM = {
    "numpy": lambda: numbers().map(lambda n: n + np.random.rand()),
    "own generator": lambda: numbers().map(lambda n: GENERATOR.random()),
    "fresh generator": lambda: numbers().map(lambda n: np.random.default_rng().random()),
    "built-in inside": lambda: numbers().map(lambda n: CROP(np.arange(900.0).reshape(30, 30, 1))),
    "in the trainer": lambda: numbers().map(lambda n: random.random(), python_multiprocessing=False),
    "an earlier place": lambda: (
        numbers().map(lambda n: random.random()).map(str, python_multiprocessing=False)
    ),
    "source": lambda: ds.from_items(Noisy()),
    "bulk source": lambda: ds.from_items(NoisyInBulk()),
    "filter": lambda: ds.from_items(range(60)).filter(lambda n: random.random() < 0.5),
    "collator": lambda: numbers().batch(4, collate_fn=lambda rows: random.random()),
    "map_batches": lambda: numbers().map_batches(lambda rows: rows + np.random.rand(), 4),
}


@pytest.mark.parametrize("build", RANDOM.values(), ids=RANDOM)
def test_random_code_before_a_cache_is_refused(build):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with pytest.raises(ds.DatasetError, match=r"cannot be cached after .* random.*Cache before it"):
        list(build().cache().batch(5))


def test_a_function_that_seeds_itself_from_its_row_is_cached():
    def noise(n):
        np.random.seed(n)
        return np.random.rand()

    cache = ds.DatasetCache()
    assert list(numbers().map(noise).cache(cache)) == list(map(noise, range(20)))
    assert cache.get_stat().num_mem_cached == 20


def test_not_random_keeps_the_draws():
    data = ds.GeneratorDataset(range(9), "n", shuffle=False)
    data = data.map(ds.transforms.not_random(lambda n: random.random())).cache()
    assert [float(x) for (x,) in data] == [float(x) for (x,) in data]


def test_a_collator_that_reads_its_epoch_is_run_in_each():
    def with_epoch(rows, info):
        return [info.get_epoch_num()] * len(rows)

    for source in (ds.from_items(range(2)), ds.GeneratorDataset(range(2), "n", shuffle=False)):
        with source.batch(2, collate_fn=with_epoch).cache().create_tuple_iterator(num_epochs=2) as batches:
            assert [list(batch) for _ in range(2) for (batch,) in batches] == [[0, 0], [1, 1]]


def shuffled(shard=0):
    yield from random.sample(range(600), 600)


SHUFFLING = {
    "generator": lambda: ds.GeneratorDataset(shuffled, "n"),
    "items": lambda: ds.from_items(shuffled),
    "shards": lambda: ds.from_shards([0], shuffled),
}
STEPS = {
    "map": lambda data: data.map(np.positive),
    "filter": lambda data: data.filter(lambda n: n >= 0).map(np.positive),
    "batches": lambda data: data.batch(3).map(np.positive),
}


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("source", SHUFFLING.values(), ids=SHUFFLING)
def test_a_stream_that_shuffles_itself_gives_each_row_once_and_in_new_orders(source, steps):
    data = steps(source()).cache()
    next(iter(data.take(50)))
    with data.create_tuple_iterator(num_epochs=2, output_numpy=True) as rows:
        first, second = (np.ravel(list(rows)).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(600)) and first != second
