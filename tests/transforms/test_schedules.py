"""A schedule must know the epoch wherever a map runs, also ahead of the trainer and after a resume."""

import numpy as np
import pytest

import loader as ds
from loader import vision
from loader.transforms import ByEpoch
from tests.vision.support import encode, photograph

SIDES = [8, 8, 12, 16, 16]


def growing(source, **options):
    def recipe(side):
        return [vision.Decode(), vision.RandomResizedCrop(side), vision.HWC2CHW()]

    return source.map(ByEpoch({3: recipe(16), 0: recipe(8), 2: recipe(12)}), "image", **options).batch(2)


def columns():
    return ds.GeneratorDataset([(encode(photograph()),)] * 6, ["image"])


def sides(iterator):
    return [batch["image"].shape[-1] for batch in iterator]


@pytest.mark.parametrize(
    ("build", "workers"),
    [
        (lambda: growing(columns()), 0),
        (lambda: growing(columns()), 2),
        (lambda: growing(columns(), concurrency=2), None),
        (lambda: growing(columns().filter(lambda image: True)), 2),
        (lambda: growing(ds.from_items([{"image": encode(photograph())}] * 6).shuffle()), 2),
    ],
    ids=["serial", "workers", "concurrent", "filtered", "items"],
)
def test_each_epoch_has_its_size(build, workers):
    with build().iterator(num_workers=workers) as iterator:
        assert [sides(iterator) for _ in SIDES] == [[side] * 3 for side in SIDES]


def test_a_resumed_run_goes_on_with_the_schedule():
    with growing(columns()).iterator() as iterator:
        sides(iterator), sides(iterator), next(iterator)
        state = iterator.state_dict()
    with growing(columns()).iterator() as iterator:
        iterator.load_state_dict(state)
        assert [sides(iterator), sides(iterator)] == [[12] * 2, [16] * 3]


def test_a_period_may_have_a_function_or_nothing():
    data = ds.NumpySlicesDataset([3], ["a"]).map(ByEpoch({0: np.negative, 1: []}))
    with data.iterator() as iterator:
        assert [int(row["a"]) for _ in range(2) for row in iterator] == [-3, 3]


def test_what_has_no_epoch_is_refused():
    with pytest.raises(ValueError, match="start at epoch 0"):
        ByEpoch({1: np.negative})
    with pytest.raises(RuntimeError, match=r"Pass it to map\(\)"):
        ByEpoch({0: np.negative})(np.ones(2))
    with pytest.raises(RuntimeError, match="random"):
        list(ds.NumpySlicesDataset([3], ["a"]).map(ByEpoch({0: np.negative})).cache())
