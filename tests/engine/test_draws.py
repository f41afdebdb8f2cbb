"""Random numbers in user code and in built-in operations."""

import random

import numpy as np
import pytest

import loader as ds
from tests.small import count, epochs, stream, values

SEEDED_OR_NOT = pytest.mark.parametrize("seed", [1, 5489])


def draw(*_):
    return np.array([np.random.random(), random.random()])


class Drawing:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return draw()


def drawn_twice(workers, **options):
    """Rows that hold the draws of a source, a map and, after a cut, a collator."""
    data = ds.GeneratorDataset(Drawing(), "a", num_parallel_workers=workers, **options)
    data = data.map(lambda a: np.append(a, draw())).filter(lambda a: a[0] < 0.9).repeat(2)
    return data.batch(4, True, per_batch_map=lambda a, info: np.append(a, draw()))


@pytest.mark.parametrize(("workers", "method"), [(3, "fork"), (5, "fork"), (2, "spawn")])
def test_a_seed_gives_one_stream_for_any_workers(workers, method):
    ds.config.set_seed(1)
    expected = epochs(drawn_twice(2), 2)
    ds.config.set_multiprocessing_start_method(method)
    assert epochs(drawn_twice(workers), 2) == expected
    ds.config.set_debug_mode(True)
    assert epochs(drawn_twice(workers), 2) == expected
    ds.config.set_seed(2)
    assert epochs(drawn_twice(workers), 2) != expected


@SEEDED_OR_NOT
def test_rows_stages_passes_epochs_and_shards_share_no_draw(seed):
    ds.config.set_seed(seed)
    shards = (epochs(drawn_twice(2, num_shards=2, shard_id=shard), 2) for shard in range(2))
    numbers = [number for shard in shards for epoch in shard for batch in epoch for number in batch]
    assert len(set(numbers)) == len(numbers) > 500


@SEEDED_OR_NOT
@pytest.mark.parametrize("source", [count, stream])
def test_a_dataset_that_is_used_twice_draws_twice(source, seed):
    ds.config.set_seed(seed)
    data = source(5).map(draw, num_parallel_workers=2)
    data = (data + data).zip(data.rename("a", "b").repeat(2)).map(np.append, ["a", "b"], "a")
    assert len(set(np.ravel(values(data)))) == 40


def test_unseeded_iterators_and_loops_share_no_draw():
    data = count(5).map(draw, num_parallel_workers=2)
    assert len(set(np.ravel([values(data), values(data), [row[0] for row in data]]))) == 30


def test_built_in_operations_draw_the_same_wherever_they_run():
    def crops(**placement):
        images = ds.GeneratorDataset([np.arange(400).reshape(20, 20)] * 12, "a", shuffle=False)
        return epochs(images.map(ds.vision.RandomCrop(1), **placement).batch(3), 2)

    ds.config.set_seed(1)
    expected = crops()
    assert len(set(np.ravel(expected))) > 12
    assert (
        crops(num_parallel_workers=2)
        == crops(num_parallel_workers=3, python_multiprocessing=False)
        == expected
    )


def test_iteration_leaves_the_trainers_generators_alone():
    ds.config.set_seed(1)
    expected = draw().tolist()
    ds.config.set_seed(1)
    values(drawn_twice(2).shuffle(4))
    assert draw().tolist() == expected
