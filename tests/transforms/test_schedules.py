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


def negated_later(data):
    return data.map(ByEpoch({0: [], 1: np.negative}))


@pytest.mark.parametrize(
    "build",
    [
        lambda data: negated_later(data).repeat().take(2),
        lambda data: negated_later(data.filter(bool).repeat()).take(2),
        lambda data: negated_later(data.repeat().take(2)).filter(bool),
    ],
    ids=["indexed", "after the repeat", "after the take"],
)
def test_epochs_of_an_endless_dataset_follow_the_schedule(build):
    with build(ds.from_items([1, 2, 3])).iterator() as iterator:
        assert [list(iterator), list(iterator)] == [[1, 2], [-3, -1]]


@pytest.mark.parametrize(
    ("then", "mode"),
    [
        (lambda data: data.filter(bool), "RETURN"),
        (lambda data: data.map_batches(abs, 2), "RETURN"),
        (lambda data: data, "SKIP"),
    ],
    ids=["filter", "map_batches", "skip"],
)
def test_a_schedule_that_would_stay_in_the_first_epoch_is_refused(then, mode):
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode[mode])
    with pytest.raises(RuntimeError, match=r"behind the take\(\)"):
        list(then(negated_later(ds.from_items([1, 2, 3]))).repeat().take(2))
